"""vLLM's experts in block FP8."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.model_executor.layers.fused_moe import RoutedExperts, modular_kernel
from vllm.model_executor.layers.fused_moe.activation import MoEActivation
from vllm.model_executor.layers.fused_moe.experts.triton_moe import TritonExperts
from vllm.model_executor.layers.fused_moe.oracle import fp8 as oracle
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceNoOP
from vllm.model_executor.layers.quantization.utils.quant_utils import kFp8Dynamic128Sym, kFp8Static128BlockSym

from .._choice import BLOCK, NOT_BLOCK_FP8, Verdict, first_reason, why_not_gpu, why_not_moe
from .._hooks import wrap
from .._serving import run_experts


def install(release: str) -> None:
    wrap(oracle, "select_fp8_moe_backend", _select)
    if release == "0.26":
        wrap(modular_kernel.FusedMoEKernelModularImpl, "_fused_experts", _write_in_place)


def verdicts(model: torch.nn.Module, _: Any) -> Iterator[Verdict]:
    for layer in model.modules():
        if isinstance(layer, RoutedExperts):
            kernel = getattr(layer.quant_method, "moe_kernel", None)
            served = isinstance(getattr(kernel, "fused_experts", None), IngotExperts)
            yield "moe", None if served else getattr(layer.moe_config, "ingot_reason", None) or NOT_BLOCK_FP8


def _why_not(config: Any, block: Any, *modifiers: float | None) -> str | None:
    parallel = config.moe_parallel_config
    return (
        why_not_gpu()
        or why_not_moe(
            block=block,
            dtype=config.in_dtype,
            swiglu=config.activation == MoEActivation.SILU,
            modifiers=(config.swiglu_limit, config.swiglu_alpha, config.swiglu_beta, *modifiers),
            bias=config.has_bias,
            hidden=config.hidden_dim,
            intermediate=config.intermediate_size_per_partition,
            experts=config.num_local_experts,
            top_k=config.experts_per_token,
        )
        or first_reason(
            (config.moe_backend != "auto", f"--moe-backend names {config.moe_backend}"),
            (config.is_lora_enabled, "LoRA is on"),
            (parallel.use_all2all_kernels or parallel.dp_size * parallel.pcp_size > 1, "ranks exchange tokens"),
        )
    )


def _select(stock: Any, config: Any, weight_key: Any, activation_key: Any, **options: Any) -> Any:
    choice = stock(config, weight_key, activation_key, **options)
    # NONE stands for weights that are about to be quantised to another format.
    in_blocks = (weight_key, activation_key) == (kFp8Static128BlockSym, kFp8Dynamic128Sym) and choice[0].name != "NONE"
    config.ingot_reason = _why_not(config, BLOCK if in_blocks else None)
    # For Triton, vLLM leaves the weights as the checkpoint has them, which is Ingot's layout.
    return choice if config.ingot_reason else (oracle.Fp8MoeBackend.TRITON, IngotExperts)


class IngotExperts(modular_kernel.FusedMoEExpertsModular):  # type: ignore[misc]
    expects_unquantized_inputs = True
    activation_format = staticmethod(TritonExperts.activation_format)
    # Abstract, but asked only by vLLM's own choice, which `_select` overrules.
    _supports_current_device = _supports_no_act_and_mul = _supports_quant_scheme = None
    _supports_activation = _supports_parallel_config = None

    def __new__(cls, moe_config: Any, quant_config: Any) -> Any:
        """Only here is the true block known: 0.26 selects any as 128 x 128."""
        modifiers = quant_config.gemm1_clamp_limit, quant_config.gemm1_alpha, quant_config.gemm1_beta
        moe_config.ingot_reason = _why_not(moe_config, quant_config.block_shape, *modifiers)
        return TritonExperts(moe_config, quant_config) if moe_config.ingot_reason else super().__new__(cls)

    def finalize_weight_and_reduce_impl(self) -> Any:
        return TopKWeightAndReduceNoOP()

    def workspace_shapes(self, tokens: int, _: int, hidden: int, *__: Any) -> tuple[tuple[int, ...], ...]:
        """Ingot takes its workspace from PyTorch's allocator."""
        return (0,), (0,), (tokens, hidden)

    def apply(
        self,
        *,
        output: Tensor,
        hidden_states: Tensor,
        w1: Tensor,
        w2: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        expert_map: Tensor | None,
        apply_router_weight_on_input: bool,
        **_: Any,
    ) -> None:
        if apply_router_weight_on_input:  # which vLLM has done
            topk_weights = torch.ones_like(topk_weights)
        operands = w1, self.w1_scale, w2, self.w2_scale, output
        options = {"expert_map": expert_map, "batch_invariant": bool(envs.VLLM_BATCH_INVARIANT)}
        run_experts(hidden_states, topk_ids, topk_weights, *operands, **options)


def _write_in_place(stock: Any, kernel: Any, *, a1q: Tensor, output_alias: Tensor, **arguments: Any) -> Any:
    """0.26 would have the experts write to its workspace, and then copy that."""
    if not isinstance(kernel.fused_experts, IngotExperts):
        return stock(kernel, a1q=a1q, output_alias=output_alias, **arguments)
    kernel.fused_experts.apply(output=output_alias, hidden_states=a1q, **arguments)
    return output_alias
