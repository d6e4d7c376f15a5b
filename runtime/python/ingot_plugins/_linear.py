"""Dense layers in BF16, FP16 and FP8, from a server's own weights."""

from typing import Any, Literal

import torch
from ingot_kernels import gemm
from torch import Tensor

from ._choice import Verdict, why_not_gpu

# The largest batches that Ingot serves. Beyond the first, cuBLAS is faster on wide layers in 16 bits.
FEW_TOKENS, MOST_TOKENS = 8, 128

# The last is [k, n], with a scale for each column or one for all.
Layout = Literal["16_bits", "block_fp8", "transposed_fp8"]


def scale_of(layer: Any) -> Tensor | None:
    scale: Tensor | None = getattr(layer, "weight_scale_inv", None)
    return getattr(layer, "weight_scale", None) if scale is None else scale


def weight_of(layer: Any) -> Tensor:
    """[n, k]."""
    weight: Tensor = layer.weight
    return weight.T if layer.ingot_linear_layout == "transposed_fp8" else weight


def most_tokens(weight: Tensor) -> int:
    """For [n, k]. A narrow layer, such as a router, gains from splitting K."""
    return MOST_TOKENS if weight.dtype == torch.float8_e4m3fn or len(weight) <= 512 else FEW_TOKENS


def adopt(layer: Any, layout: Layout | None, why_not: str | None) -> Verdict:
    """Readies a layer, whose weights stay as they are. `layout` is how the server's method leaves them, if known."""
    layer.ingot_linear_layout = layout
    other = "the weights are in another format or order"
    reason = why_not_gpu() or (_why_not_sizes(*weight_of(layer).shape) or why_not if _has_layout(layer) else other)
    layer.ingot_linear = reason is None
    return "linear", reason


def _has_layout(layer: Any) -> bool:
    if layer.ingot_linear_layout is None or getattr(layer, "weight", None) is None or layer.weight.dim() != 2:
        return False
    weight, scale = weight_of(layer), scale_of(layer)
    n, k = weight.shape
    if layer.ingot_linear_layout == "16_bits":
        return weight.is_contiguous() and weight.dtype in (torch.bfloat16, torch.float16) and scale is None
    if scale is None or (weight.dtype, scale.dtype) != (torch.float8_e4m3fn, torch.float32):
        return False
    if layer.ingot_linear_layout == "block_fp8":
        fits = scale.shape == (-(-n // 128), -(-k // 128))
    else:
        fits = scale.shape in ((), (1,), (n,), (n, 1)) and n % 16 == 0
    return fits and weight.is_contiguous() and scale.is_contiguous()


def _why_not_sizes(n: int, k: int) -> str | None:
    return "the sizes are beyond Ingot's limits" if k % 16 or not 0 < k <= 2**15 or not 0 < n <= 2**20 else None


def takes(layer: Any, x: Any, bias: Tensor | None) -> bool:
    """But for the number of tokens."""
    if not (getattr(layer, "ingot_linear", False) and isinstance(x, Tensor) and x.dim() == 2):
        return False
    dtype = layer.weight.dtype if scale_of(layer) is None else torch.bfloat16
    return (x.dtype, x.shape[1]) == (dtype, weight_of(layer).shape[1]) and (bias is None or bias.dtype == dtype)


def dense_rows(x: Tensor) -> Tensor:
    return x if x.is_contiguous() and x.data_ptr() % 16 == 0 else x.new_empty(x.shape).copy_(x)


def run(x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None, release: bool, **norm: Any) -> Tensor:
    """With `release`, the next kernel may start early."""
    operands = (None if each is None else each.detach() for each in (scale, bias))
    return gemm.linear(dense_rows(x), weight.detach(), *operands, constant_weights=True, pdl=release or None, **norm)
