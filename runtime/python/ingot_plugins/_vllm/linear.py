"""vLLM's dense layers in BF16, FP16 and FP8. Ingot serves small batches, from vLLM's own weights."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.model_executor.layers.fused_moe.runner.moe_runner import MoERunner
from vllm.model_executor.layers.linear import LinearBase, ReplicatedLinear, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import CompressedTensorsLinearMethod
from vllm.model_executor.layers.quantization.fp8 import Fp8LinearMethod
from vllm.platforms import current_platform

from .._choice import Verdict, first_reason
from .._hooks import wrap
from .._linear import FEW_TOKENS, MOST_TOKENS, Layout, adopt, most_tokens, scale_of, takes, weight_of
from .linear_ops import either, linear
from .moe import offloads

_METHODS = UnquantizedLinearMethod, Fp8LinearMethod, CompressedTensorsLinearMethod
# In 0.26 and in 0.36. On Hopper, their subclasses leave the weights in a checkpoint's order.
_BLOCK_FP8_KERNELS = "Fp8BlockScaledMMLinearKernel", "Fp8BlockLinearKernel"
_CUTLASS_KERNELS = "CutlassFP8ScaledMMLinearKernel", "CutlassFp8LinearKernel"


def install(_: str) -> None:
    for method in _METHODS:
        wrap(method, "apply", _apply)
    wrap(VllmConfig, "_set_compile_ranges", _with_ranges_of_small_batches)
    type(current_platform).get_pass_manager_cls = staticmethod(lambda: f"{__package__}.linear_passes.PassManager")
    wrap(MoERunner, "forward", _with_gate_in_graph)
    wrap(MoERunner, "_forward_impl", _without_gate)


def verdicts(model: torch.nn.Module, _: Any) -> Iterator[Verdict]:
    """It also readies the layers, whose weights stay as they are."""
    layer: Any
    for layer in model.modules():
        if isinstance(layer, LinearBase) and type(layer.quant_method) in _METHODS:
            yield adopt(layer, _layout(layer), _why_not())
    for layer in model.modules():
        if isinstance(layer, MoERunner):
            layer.ingot_gate = _may_take_gate(layer)


def _layout(layer: Any) -> Layout | None:
    if type(layer.quant_method) is UnquantizedLinearMethod:
        return "16_bits"
    kernel: Any = getattr(getattr(layer, "scheme", layer.quant_method), "fp8_linear", None)
    if any(each.__name__ in _BLOCK_FP8_KERNELS for each in type(kernel).__mro__):
        return "block_fp8" if list(layer.weight_block_size) == [128, 128] else None
    unpadded = type(kernel).__name__ in _CUTLASS_KERNELS and kernel.logical_output_size == layer.weight.shape[1]
    return "transposed_fp8" if unpadded else None


def _why_not() -> str | None:
    config = get_current_vllm_config()
    return first_reason(
        (envs.VLLM_BATCH_INVARIANT, "batch invariance is on"),
        (config.lora_config, "LoRA is on"),
        (offloads(config), "weights are offloaded"),
        (config.kernel_config.linear_backend != "auto", "--linear-backend names a kernel"),
    )


def _apply(stock: Any, method: Any, layer: Any, x: Any, bias: Tensor | None = None) -> Any:
    if takes(layer, x, bias):
        release = getattr(layer, "ingot_releases", False)  # only a kernel of Ingot's reads the result
        if torch.compiler.is_compiling():  # for all sizes at once
            return either(stock(method, layer, x, bias), x, weight_of(layer), scale_of(layer), bias, release)
        if len(x) <= most_tokens(weight_of(layer)):
            return linear(x, weight_of(layer), scale_of(layer), bias, release)
    return stock(method, layer, x, bias)


def _with_ranges_of_small_batches(stock: Any, config: Any) -> None:
    """The platform answers without starting CUDA, which this process may yet fork."""
    stock(config)
    if current_platform.is_device_capability(90) and not envs.VLLM_BATCH_INVARIANT:
        ends = config.compilation_config.compile_ranges_endpoints
        own = (end for end in (FEW_TOKENS, MOST_TOKENS) if end < max(ends, default=0))
        config.compilation_config.compile_ranges_endpoints = sorted({*ends, *own})


def _may_take_gate(runner: Any) -> bool:
    """Whether the router's product can move out of vLLM's op, to where a norm can join it. Others branch on sizes."""
    return bool(
        getattr(runner.routed_experts, "ingot_moe_reason", "") is None
        and type(runner.gate) is ReplicatedLinear
        and getattr(runner.gate, "ingot_linear", False)
        and not runner._fse_fuse_gate
        and runner.routed_input_transform is None
    )


def _with_gate_in_graph(
    stock: Any, runner: Any, hidden_states: Tensor, router_logits: Tensor, *rest: Any, **named: Any
) -> Any:
    if getattr(runner, "ingot_gate", False):
        router_logits, _ = runner.gate(hidden_states)
    return stock(runner, hidden_states, router_logits, *rest, **named)


def _without_gate(stock: Any, runner: Any, *arguments: Any, **named: Any) -> Any:
    if not getattr(runner, "ingot_gate", False):
        return stock(runner, *arguments, **named)
    gate, runner.gate = runner.gate, None
    try:
        return stock(runner, *arguments, **named)
    finally:
        runner.gate = gate
