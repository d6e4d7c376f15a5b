"""vLLM's NVFP4 linear layers. On Hopper they go to Marlin or Humming, whose place Ingot takes layer by layer."""

from collections.abc import Iterator
from typing import Any

import torch
from ingot_kernels import ArgumentError, gemm, quantization
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.kernels.linear.nvfp4.base import NvFp4LinearKernel
from vllm.model_executor.kernels.linear.nvfp4.humming import HummingNvFp4LinearKernel
from vllm.model_executor.kernels.linear.nvfp4.marlin import MarlinNvFp4LinearKernel
from vllm.model_executor.utils import replace_parameter

from .._choice import Verdict, first_reason, why_not_gpu
from .._hooks import wrap


def install(_: str) -> None:
    for kernel in (MarlinNvFp4LinearKernel, HummingNvFp4LinearKernel):
        wrap(kernel, "process_weights_after_loading", _prepare)
        wrap(kernel, "apply_weights", _apply)


def verdicts(model: torch.nn.Module, _: Any) -> Iterator[Verdict]:
    for layer in model.modules():
        kernel = getattr(getattr(layer, "scheme", getattr(layer, "quant_method", None)), "kernel", None)
        if hasattr(layer, "ingot_reason"):
            yield "fp4", layer.ingot_reason  # type: ignore[misc]
        elif isinstance(kernel, NvFp4LinearKernel):
            yield "fp4", why_not_gpu() or f"vLLM chose {type(kernel).__name__}"


def _prepare(stock: Any, kernel: Any, layer: Any) -> None:
    if not hasattr(layer, "ingot_reason"):  # a reload of the weights keeps the choice
        config = get_current_vllm_config().kernel_config
        named = config.linear_backend != "auto" or getattr(config, "linear_backend_per_quant", None)
        layer.ingot_reason = why_not_gpu() or first_reason(
            (named, "a linear back end is named"),
            (layer.params_dtype not in (torch.bfloat16, torch.float16), f"the activations are {layer.params_dtype}"),
        )
    if layer.ingot_reason is None:
        try:
            operands = quantization.from_modelopt(layer.weight, layer.weight_scale, layer.weight_global_scale)
        except ArgumentError as error:
            layer.ingot_reason = f"Ingot refuses the layer's {error.argument}"
        else:
            replace_parameter(layer, "weight", operands.weight.data)
            replace_parameter(layer, "weight_scale", operands.weight_scale)
            replace_parameter(layer, "weight_global_scale", operands.alpha.data)
            return
    stock(kernel, layer)


def _apply(stock: Any, kernel: Any, layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
    if layer.ingot_reason is not None:
        return stock(kernel, layer, x, bias)
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    operands = layer.weight.T, None, layer.weight_scale.T, layer.weight_global_scale
    out = gemm.mm_fp4(rows, *operands, x.dtype, b_scale_layout="128x4", batch_invariant=bool(envs.VLLM_BATCH_INVARIANT))
    return (out if bias is None else out + bias).view(*x.shape[:-1], out.shape[1])
