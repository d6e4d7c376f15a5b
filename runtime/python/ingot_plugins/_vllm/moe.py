"""vLLM's experts. Ingot takes a layer's tensors as they were loaded, before vLLM would reorder them for its kernel."""

import functools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from ingot_kernels import moe
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase, RoutedExperts
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.quantization.fp8 import Fp8MoEMethod
from vllm.model_executor.model_loader import utils

from .. import _moe
from .._choice import Verdict, first_reason, why_not_gpu_for_moe
from .._hooks import wrap

_pdl = ContextVar[bool | None]("pdl", default=None)
_GPT_OSS_METHOD = "GptOssMxfp4MoEMethod"
_METHODS = (
    "UnquantizedFusedMoEMethod",
    "Fp8MoEMethod",
    "Mxfp4MoEMethod",
    "PackedMxfp4MoEMethod",
    _GPT_OSS_METHOD,
    "ModelOptFp8MoEMethod",
    "ModelOptMxFp8FusedMoE",
    "ModelOptNvFp4FusedMoE",
    *(
        f"CompressedTensors{each}MoEMethod"
        for each in ("W8A8Fp8", "W8A8Mxfp8", "W4A4Mxfp4", "W4A4Nvfp4", "WNA16", "WNA16Marlin")
    ),
)
# Other subclasses call the kernel, or read the weights, in ways of their own.
_CLASSES = {
    *("MoERunner", "RoutedExperts", "GptOssRoutedExperts", "DbrxExperts"),
    *("TransformersMoERunner", "TransformersRoutedExperts"),
}
_ACTIVATIONS = {
    "silu": "swiglu",
    "swigluoai_uninterleave": "swiglu_oai",
    "gelu_tanh": "geglu_tanh",
    "relu2_no_mul": "relu2",
}


def install(release: str) -> None:
    wrap(utils, "process_weights_after_loading", _take_over_layers)
    if release == "0.26":
        wrap(Fp8MoEMethod, "create_weights", _create_with_finer_blocks)


def verdicts(model: torch.nn.Module, _: Any) -> Iterator[Verdict]:
    for layer in model.modules():
        if isinstance(layer, RoutedExperts):
            yield "moe", getattr(layer, "ingot_moe_reason", "the model runs its experts in its own way")


def _why_not(layer: Any) -> str | None:
    """What is known before the weights are."""
    config, parallel = layer.moe_config, layer.moe_config.moe_parallel_config
    exchanged = (
        parallel.use_all2all_kernels or parallel.is_sequence_parallel or parallel.dp_size * parallel.pcp_size > 1
    )
    own_way = (
        type(layer).__name__ not in _CLASSES
        or layer.expert_map_manager.num_fused_shared_experts
        or getattr(config, "_defer_moe_finalize", False)
        or getattr(get_current_vllm_config().kernel_config, "monokernel", False)
    )
    return (
        why_not_gpu_for_moe()
        or _moe.why_not_method(layer.quant_method, _METHODS)
        or first_reason(
            (config.moe_backend != "auto", f"--moe-backend names {config.moe_backend}"),
            (config.is_lora_enabled, "LoRA is on"),
            (exchanged, "ranks exchange tokens"),
            (own_way, "the model runs its experts in its own way"),
            (getattr(layer.quant_method, "csf_scales", False), "the scales are compressed"),
            (not _activation(layer), _moe.OTHER_ACTIVATION),
        )
    )


def offloads(config: Any) -> bool:
    return bool(config.offload_config.uva.cpu_offload_gb or config.offload_config.prefetch.offload_group_size)


def _why_not_pack(layer: Any) -> str | None:
    config = get_current_vllm_config()
    return first_reason(
        (layer.moe_config.moe_parallel_config.enable_eplb, "EPLB moves the weights"),
        (offloads(config), "weights are offloaded"),
        (config.model_config.enable_sleep_mode or config.weight_transfer_config, "the weights may be replaced"),
    )


def _activation(layer: Any) -> dict[str, Any] | None:
    name, method = layer.activation.value, type(layer.quant_method).__name__
    limit, alpha, beta = layer.swiglu_limit, layer.swiglu_alpha, layer.swiglu_beta
    if name == "swigluoai" or method == _GPT_OSS_METHOD:
        # Its numbers are fixed. Whether other methods interleave the gate and up depends on their kernel.
        known = name == "swigluoai" and method in (_GPT_OSS_METHOD, "UnquantizedFusedMoEMethod")
        plain = (limit, alpha, beta) == (None, None, None)
        return {"activation": "swiglu_oai", "interleaved": True} if known and plain else None
    kind = _ACTIVATIONS.get(name)
    return _moe.activation(kind, limit, alpha) if (beta or 0) == (kind == "swiglu_oai") else None


def _take_over(layer: Any, why_not_pack: str | None = None) -> str | None:
    config = layer.moe_config
    # gpt-oss's ranks take whole groups of 32, so some have more than an equal share. Others' padding may be rubbish.
    unit = 32 if type(layer.quant_method).__name__ == _GPT_OSS_METHOD else 1
    intermediate = math.ceil(config.intermediate_size / config.tp_size / unit) * unit
    return _moe.take_over(
        layer,
        top_k=layer.top_k,
        weights_on_input=layer.apply_router_weight_on_input,
        why_not_pack=why_not_pack,
        dtype=config.in_dtype,
        unpadded=(config.hidden_dim_unpadded, intermediate),
        **(_activation(layer) or {}),
    )


def _take_over_layers(stock: Any, model: Any, *others: Any) -> None:
    # On Blackwell, Flint decodes with a kernel of its own, from the weights as vLLM reorders them.
    also_read = [each.experts for each in model.modules() if getattr(each, "bf16_decode", None) is not None]
    for runner in model.modules():
        if isinstance(runner, MoERunner) and type(runner).__name__ in _CLASSES and runner not in also_read:
            layer = runner.routed_experts
            if hasattr(layer, "ingot_moe_reason"):  # a reload of the weights keeps the choice
                continue
            layer.ingot_moe_reason = _why_not(layer) or _take_over(layer, _why_not_pack(layer))
            if layer.ingot_moe_reason is None:
                method = layer.quant_method
                method.__class__ = _served(method.__class__)
                # Not as an attribute of a module, which would list the router's parameters again.
                vars(method)["ingot_router"] = runner.router if _may_route(runner) else None
    stock(model, *others)


def starts_with_ingot(runner: Any) -> bool:
    """Whether vLLM's op for the experts runs no router or product of its own first."""
    routes = getattr(runner.routed_experts.quant_method, "ingot_router", None) is not None
    return routes and (runner.gate is None or runner.ingot_gate)


def _may_route(runner: Any) -> bool:
    """Whether Ingot's router can stand for vLLM's. That one may also leave out padding rows, which saves more."""
    config, layer = get_current_vllm_config(), runner.routed_experts
    returns_choices = getattr(config, "aux_output_config", config.model_config).enable_return_routed_experts
    return not (
        returns_choices
        or envs.VLLM_MOE_SKIP_PADDING
        or runner.router.eplb_state
        or runner.shared_expert_gate
        or layer.apply_router_weight_on_input
        or layer.global_num_experts > 1024
        or _router(runner.router) is None
    )


def _router(router: Any) -> moe.Router | None:
    kind, groups = type(router).__name__, (1, 0)
    if kind == "GroupedTopKRouter":
        groups, experts = (router.num_expert_group, router.topk_group), router.global_num_experts
        if groups[0] > min(32, experts - 1) or experts % groups[0] or router.top_k * groups[0] > groups[1] * experts:
            return None
    elif kind == "FusedTopKBiasRouter":
        if router._hash_indices_table is not None or getattr(router, "bias_vl", None) is not None:
            return None
    elif kind != "FusedTopKRouter":
        return None
    scoring, bias = router.scoring_func.replace("sqrt", "sqrt_"), getattr(router, "e_score_correction_bias", None)
    factor = getattr(router, "routed_scaling_factor", 1.0)
    return moe.Router(router.top_k, scoring, None if bias is None else bias.data, *groups, router.renormalize, factor)


@contextmanager
def releasing_early() -> Iterator[None]:
    """For a caller that knows the next kernel to be Ingot's."""
    token = _pdl.set(True)
    try:
        yield
    finally:
        _pdl.reset(token)


def _run(layer: Any, x: Tensor, *routing: Tensor, **options: Any) -> Tensor:
    options |= {"batch_invariant": bool(envs.VLLM_BATCH_INVARIANT), "pdl": _pdl.get()}
    return _moe.run(layer, x, *routing, expert_map=layer.expert_map, **options)


class _Served(FusedMoEMethodBase):  # type: ignore[misc]
    """What changes in the quantisation method of a layer that Ingot serves. It never makes a kernel of vLLM's."""

    ingot_router: Any
    supports_internal_mk = skip_forward_padding = True
    has_unpadded_output = supports_pre_processed_weights = False

    @property
    def is_monolithic(self) -> bool:
        return self.ingot_router is not None

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def process_weights_after_loading(self, layer: Any) -> None:
        """A reload layer by layer brings back the checkpoint's tensors, and copies what they become into the old."""
        if layer.ingot_layout.packed and not hasattr(layer, "ingot_packed") and (reason := _take_over(layer)):
            raise RuntimeError(f"Ingot cannot serve the new weights of {layer.layer_name}: {reason}")

    def apply(self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, *_: Any, **__: Any) -> Tensor:
        return _run(layer, x, topk_ids, topk_weights)

    def apply_monolithic(self, layer: Any, x: Tensor, router_logits: Tensor, input_ids: Any = None) -> Tensor:
        return _run(layer, x, logits=router_logits.contiguous(), router=_router(self.ingot_router))


@functools.cache
def _served(method: type) -> type:
    """It keeps the name, by which vLLM's loaders tell the format."""
    return type(method.__name__, (_Served, method), {})


def _create_with_finer_blocks(stock: Any, method: Any, layer: Any, **sizes: Any) -> None:
    """0.26 refuses a rank's share that cuts a block of scales. Smaller blocks with repeated scales are the same."""
    side = math.gcd(sizes["intermediate_size_per_partition"], 128)
    if method.weight_block_size != [128, 128] or side not in (32, 64) or _why_not(layer) or _why_not_pack(layer):
        return stock(method, layer, **sizes)  # type: ignore[no-any-return]
    method.weight_block_size, load = [side, side], sizes["weight_loader"]
    whole = layer.moe_config.intermediate_size // side, math.ceil(sizes["hidden_size"] / side)

    @functools.wraps(load)
    def load_finer(param: Any, loaded_weight: Tensor, weight_name: str, shard_id: str, *rest: Any, **named: Any) -> Any:
        if "scale" in weight_name:
            rows, columns = reversed(whole) if shard_id == "w2" else whole
            loaded_weight = loaded_weight.float().repeat_interleave(128 // side, -2).repeat_interleave(128 // side, -1)
            loaded_weight = loaded_weight[..., :rows, :columns]
        return load(param, loaded_weight, weight_name, shard_id, *rest, **named)

    stock(method, layer, **sizes | {"weight_loader": load_finer})
