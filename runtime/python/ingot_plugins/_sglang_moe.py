"""SGLang's experts. Ingot takes a layer's tensors as they were loaded, before SGLang would reorder them."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import torch
from sglang.srt.batch_invariant_ops import is_batch_invariant_mode_enabled
from sglang.srt.layers.moe.fused_moe_triton.layer import FusedMoE
from sglang.srt.layers.moe.token_dispatcher.standard import StandardCombineInput, StandardDispatcher
from sglang.srt.layers.moe.utils import get_moe_a2a_backend
from sglang.srt.runtime_context import get_exec, get_lora, get_model, get_parallel

from . import _moe
from ._choice import Verdict, first_reason, why_not_gpu_for_moe
from ._hooks import wrap

_GPT_OSS_METHODS = ("UnquantizedFusedMoEMethod", "Mxfp4MoEMethod")
_METHODS = (
    *_GPT_OSS_METHODS,
    "Fp8MoEMethod",
    "Mxfp4MarlinMoEMethod",
    "ModelOptFp8MoEMethod",
    "ModelOptNvFp4FusedMoEMethod",
    *(f"CompressedTensors{each}MoE" for each in ("W8A8Fp8", "W4A16Mxfp4", "W4A16Nvfp4", "WNA16", "WNA16Triton")),
)
# By name, and by whether there is a gate.
_ACTIVATIONS = {("silu", True): "swiglu", ("gelu_tanh", True): "geglu_tanh", ("relu2", False): "relu2"}


def install() -> None:
    wrap(FusedMoE, "__init__", _hook_method)


def verdicts(model: torch.nn.Module) -> Iterator[Verdict]:
    for layer in model.modules():
        if isinstance(layer, FusedMoE):
            yield "moe", getattr(layer, "ingot_moe_reason", "the loader gives weights that are already reordered")


def _hook_method(stock: Any, layer: Any, *arguments: Any, **keywords: Any) -> None:
    """Each of SGLang's loaders has its own loop over the layers."""
    stock(layer, *arguments, **keywords)
    method = layer.quant_method
    method.process_weights_after_loading = functools.partial(_take_over, method.process_weights_after_loading)


def _method(layer: Any) -> Any:
    wrapper = type(layer.quant_method).__name__ == "CompressedTensorsFusedMoEMethod"
    return layer.scheme if wrapper else layer.quant_method


def _why_not_runner(layer: Any) -> str | None:
    """Other runners route for themselves, or take other ids, quantised tokens or another order of the rows."""
    runner = getattr(layer.runner_backend, "value", "the method's own")
    # For MXFP8, SGLang's command line allows neither of the usual two.
    mxfp8 = getattr(layer.quant_method, "use_mxfp8", False)
    if runner in ("triton", "marlin") or (mxfp8 and runner == "deep_gemm"):
        return None
    return f"the runner is {runner}, not {'deep_gemm' if mxfp8 else 'triton or marlin'}"


def _why_not(layer: Any) -> str | None:
    config = layer.moe_runner_config
    # Then only the quantised copy of the layer's input is filled in.
    gathered_in_fp8 = get_parallel().enable_prefill_cp and get_parallel().enable_cp_tp_group_sharing
    # MegaMoE exchanges them within its own kernel, and leaves the dispatcher standard.
    exchanged = type(layer.dispatcher) is not StandardDispatcher or not get_moe_a2a_backend().is_none()
    own_way = (
        type(layer) is not FusedMoE
        or config.no_combine
        or config.no_combine_rows
        or (config.apply_router_weight_on_input and layer.with_bias)
    )
    own_order = (
        layer.weight_load_method
        or getattr(layer.quant_method, "load_up_proj_weight_first", False)
        or getattr(layer, "inference_moe_w13_interleaved", False)
    )
    return (
        why_not_gpu_for_moe()
        or _moe.why_not_method(_method(layer), _METHODS)
        or _why_not_runner(layer)
        or first_reason(
            (get_lora().enable_lora, "LoRA is on"),
            (exchanged or gathered_in_fp8, "ranks exchange tokens"),
            (own_way or own_order, "the model runs its experts in its own way"),
            (not _activation(layer), _moe.OTHER_ACTIVATION),
        )
    )


def _why_not_pack() -> str | None:
    server = get_exec()
    return first_reason(
        (server.moe.enable_eplb or server.moe.elastic_ep_backend, "EPLB moves the weights"),
        (server.offload.cpu_offload_gb > 0 or server.offload.offload_group_size > 0, "weights are offloaded"),
        ((get_parallel().dwdp_size or 1) > 1 or get_model().weight_cache_mode != "off", "processes share the weights"),
        (server.features.enable_memory_saver, "the weights may be replaced"),
    )


def _activation(layer: Any) -> dict[str, Any] | None:
    config, method = layer.moe_runner_config, type(_method(layer)).__name__
    kind = _ACTIVATIONS.get((config.activation, config.is_gated))
    if config.gemm1_alpha is None:
        # That limit alone clamps after the SiLU.
        plain = config.gemm1_clamp_limit is None and config.gemm1_beta is None
        return _moe.activation(kind, config.swiglu_limit) if plain else None
    # Other methods differ in whether they heed `gate_up_interleaved`.
    order_known = method in _GPT_OSS_METHODS or not (config.gate_up_interleaved or method == "Mxfp4MarlinMoEMethod")
    known = kind == "swiglu" and config.gemm1_beta in (None, 1) and order_known
    options = _moe.activation("swiglu_oai", config.gemm1_clamp_limit, config.gemm1_alpha)
    return options | {"interleaved": config.gate_up_interleaved} if options and known else None


def _take_over(stock: Any, layer: Any) -> None:
    config = layer.moe_runner_config
    if not hasattr(layer, "ingot_moe_reason"):  # an update of the weights keeps the choice
        layer.ingot_moe_reason = _why_not(layer) or _moe.take_over(
            layer,
            top_k=config.top_k or 1,
            weights_on_input=config.apply_router_weight_on_input,
            why_not_pack=_why_not_pack(),
            dtype=config.params_dtype,
            # gpt-oss's ranks take whole groups of 32, so some have more than an equal share.
            unpadded=(layer.hidden_size_unpadded, math.ceil(layer.intermediate_size_per_partition / 32) * 32),
            **(_activation(layer) or {}),
        )
    if layer.ingot_moe_reason is not None:
        stock(layer)
        return
    layer.quant_method.apply = _apply
    if layer.ingot_layout.packed:
        layer._derived_weight_cache_error = _moe.PACKED  # SGLang then refuses an update before it writes any weight


def _apply(layer: Any, dispatch_output: Any) -> Any:
    """Ids are this rank's, with -1 for the others' experts."""
    config, x, choices = layer.moe_runner_config, dispatch_output.hidden_states, dispatch_output.topk_output
    ids, weights = choices.topk_ids, choices.topk_weights
    if config.routed_scaling_factor not in (None, 1.0) and not layer.should_fuse_routed_scaling_factor_in_topk:
        weights = weights.float() * config.routed_scaling_factor
    out = x if config.inplace and layer.runner_backend.is_triton() else None  # Marlin leaves its input
    valid_rows = (ids.numel() * config.num_local_experts + config.num_experts - 1) // config.num_experts
    invariant = is_batch_invariant_mode_enabled()
    return StandardCombineInput(_moe.run(layer, x, ids, weights, out, valid_rows=valid_rows, batch_invariant=invariant))
