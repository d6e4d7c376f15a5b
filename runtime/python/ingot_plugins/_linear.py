"""Dense layers in BF16, FP16 and block FP8, from a server's own weights."""

from typing import Any

import torch
from ingot_kernels import gemm
from torch import Tensor

from ._choice import first_reason, why_not_gpu

# From eight on, each block of Ingot's kernel spends longer on normalising than a kernel for that does. The tiles
# for more have not been timed against the servers' kernels.
MOST_TOKENS = 4


def scale_of(layer: Any) -> Tensor | None:
    scale: Tensor | None = getattr(layer, "weight_scale_inv", None)
    return getattr(layer, "weight_scale", None) if scale is None else scale


def why_not(layer: Any, *, block_fp8: bool, as_saved: bool) -> str | None:
    """`as_saved` is whether the server leaves the weights in a checkpoint's order, with any blocks 128 x 128."""
    weight, scale, other = getattr(layer, "weight", None), scale_of(layer), "the weights are in another format or order"
    if not as_saved or weight is None or weight.dim() != 2 or not weight.is_contiguous():
        return why_not_gpu() or other
    n, k = weight.shape
    if block_fp8:
        wanted = torch.float8_e4m3fn, torch.float32, (-(-n // 128), -(-k // 128)), True
        known = scale is not None and (weight.dtype, scale.dtype, scale.shape, scale.is_contiguous()) == wanted
    else:
        known = weight.dtype in (torch.bfloat16, torch.float16) and scale is None
    return why_not_gpu() or first_reason(
        (not known, other), (k % 16 or not 0 < k <= 2**15 or not 0 < n <= 2**20, "the sizes are beyond Ingot's limits")
    )


def takes(layer: Any, x: Any, bias: Tensor | None) -> bool:
    """But for the number of tokens."""
    if not (getattr(layer, "ingot_linear", False) and isinstance(x, Tensor) and x.dim() == 2):
        return False
    dtype = layer.weight.dtype if scale_of(layer) is None else torch.bfloat16
    return x.dtype == dtype and (bias is None or bias.dtype == dtype)


def dense_rows(x: Tensor) -> Tensor:
    return x if x.is_contiguous() and x.data_ptr() % 16 == 0 else x.new_empty(x.shape).copy_(x)


def run(x: Tensor, weight: Tensor, scale: Tensor | None, bias: Tensor | None, release: bool, **norm: Any) -> Tensor:
    """With `release`, the next kernel may start early."""
    operands = (None if each is None else each.detach() for each in (scale, bias))
    return gemm.linear(dense_rows(x), weight.detach(), *operands, constant_weights=True, pdl=release or None, **norm)
