"""NVFP4 linear layers, whose tensors both servers name alike by the time that they would repack them for Marlin."""

from collections.abc import Callable
from typing import Any

import torch
from ingot_kernels import ArgumentError, gemm, quantization
from torch import Tensor

from ._choice import first_reason, why_no_kernels


def why_not(dtype: torch.dtype, backend_named: Callable[[], bool]) -> str | None:
    return why_no_kernels() or first_reason(
        (backend_named(), "a linear back end is named"),
        (dtype not in (torch.bfloat16, torch.float16), f"the activations are {dtype}"),
    )


def keep_global_scales(stock: Any, method: Any, layer: Any) -> None:
    """For `prepare`, by when the server has taken one of a fused layer's global scales for all its parts."""
    if hasattr(layer, "weight_scale_2"):
        layer.ingot_global_scales = layer.weight_scale_2.data.clone()
    elif hasattr(layer, "weight_global_scale"):  # compressed-tensors' divisors
        layer.ingot_global_scales = 1 / layer.weight_global_scale.data.float()
    stock(method, layer)


def prepare(layer: Any, replace: Callable[[Any, str, Tensor], object], backend_named: Callable[[], bool]) -> bool:
    """Gives the layer Ingot's operands if Ingot serves it, and sets its `ingot_reason`."""
    if not hasattr(layer, "ingot_reason"):  # a reload of the weights keeps the choice
        layer.ingot_reason = why_not(layer.params_dtype, backend_named)
    if layer.ingot_reason is not None:
        return False
    global_scales = vars(layer).pop("ingot_global_scales", layer.weight_global_scale)
    try:
        operands = quantization.from_modelopt(layer.weight, layer.weight_scale, global_scales)
    except ArgumentError as error:
        layer.ingot_reason = f"Ingot refuses the layer's {error.argument}"
        return False
    replace(layer, "weight", operands.weight.data)
    replace(layer, "weight_scale", operands.weight_scale)
    replace(layer, "weight_global_scale", operands.alpha.data)
    return True


def apply(invariant: Callable[[], bool], stock: Any, method: Any, layer: Any, x: Tensor, bias: Any = None) -> Any:
    if getattr(layer, "ingot_reason", "the server never offered it") is not None:
        return stock(method, layer, x, bias)
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    operands = layer.weight.T, None, layer.weight_scale.T, layer.weight_global_scale
    parts = layer.logical_widths if layer.weight_global_scale.numel() > 1 else None
    out = gemm.mm_fp4(rows, *operands, x.dtype, b_scale_layout="128x4", parts=parts, batch_invariant=invariant())
    return (out if bias is None else out + bias).view(*x.shape[:-1], out.shape[1])
