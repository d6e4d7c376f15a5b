"""From the tensors of an NVFP4 checkpoint to the operands of the FP4 GEMM."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from .._errors import ArgumentError, refusal, renamed
from .._torch import global_scale_on, require_tensor, torch
from ._fp4 import convert_fp4_scales, scale_codes

if TYPE_CHECKING:
    from torch import Tensor

_E4M3_NAN = 0x7F
_E4M3_MINUS_ZERO = 0x80


class Nvfp4Layer(NamedTuple):
    """For `mm_fp4(a, layer.weight.T, a_scales, layer.weight_scale.T, layer.alpha)`."""

    weight: Tensor
    weight_scale: Tensor  # uint8, in the 128x4 layout, which `mm_fp4` need not be told
    alpha: Tensor  # one element, or one for each part of a fused layer, whose rows `mm_fp4` then needs as `parts`
    input_global_scale: Tensor | None  # what the activations are quantised with; None if they are not


def _checked(name: str, scale: Tensor, what: str = "be") -> Tensor:
    limits = torch.finfo(torch.float32)
    for each in scale.tolist():
        if not limits.tiny <= each <= limits.max:
            raise refusal(name, f"must {what} positive, finite and normal in float32, not {each}")
    return scale


def _numbers(name: str, value: Tensor, weight: Tensor) -> Tensor:
    """One, or if they differ, one for each part of a fused layer."""
    require_tensor(name, value, 0, 1)
    if value.numel() == 0:
        raise refusal(name, "must not be empty")
    numbers = _checked(name, global_scale_on(weight.device, name, value).reshape(-1))
    return numbers[:1] if len(set(numbers.tolist())) == 1 else numbers


def from_modelopt(
    weight: Tensor, weight_scale: Tensor, weight_scale_2: Tensor, input_scale: Tensor | None = None
) -> Nvfp4Layer:
    """Takes a linear layer's tensors under the names that the checkpoint gives them. Call it once, at load.

    It waits for the GPU, to refuse scales that are not finite, negative, or for the global ones, 0.

    Args:
        weight: uint8, int8 or float4_e2m1fn_x2 [n, k / 2]. It is used as it is.
        weight_scale: float8_e4m3fn [n, k / 16], or its bytes, or its values in 16 or 32 bits.
        weight_scale_2: Multiplies the weights. One number, or one for each part of a fused layer.
        input_scale: Divides the activations. Leave it out if they stay in 16 bits. A fused layer's parts share their
            activations, which take the greatest, so that none is clipped sooner.
    """
    require_tensor("weight", weight, 2)
    require_tensor("weight_scale", weight_scale, 2)
    if weight.dtype not in (torch.uint8, torch.int8, getattr(torch, "float4_e2m1fn_x2", None)):
        raise refusal("weight", f"must be uint8, int8 or float4_e2m1fn_x2, not {weight.dtype}")
    n, k = weight.shape[0], weight.shape[1] * 2
    if (weight_scale.shape[0], weight_scale.shape[1] * 16) != (n, k):
        raise refusal("weight_scale", f"must be [n, k / 16] for n = {n} and k = {k}, not {list(weight_scale.shape)}")
    alpha = _numbers("weight_scale_2", weight_scale_2, weight)
    step = None if input_scale is None else _numbers("input_scale", input_scale, weight).amax(0, keepdim=True)
    if step is not None:
        alpha = _checked("input_scale", alpha * step, "have a product with 'weight_scale_2' that is")
    weight_scale = scale_codes("weight_scale", weight_scale, "nvfp4")
    if weight_scale.dtype not in (torch.float8_e4m3fn, torch.uint8):
        raise refusal(
            "weight_scale", f"must hold E4M3, as float8_e4m3fn, uint8, or 16 or 32 bits, not {weight_scale.dtype}"
        )
    codes = weight_scale.view(torch.uint8)
    bad = (codes >= _E4M3_NAN) & (codes != _E4M3_MINUS_ZERO)
    if bad.any():
        raise refusal("weight_scale", f"must not be NaN or negative, but it is at {bad.nonzero()[0].tolist()}")
    try:
        tiled = convert_fp4_scales(codes.contiguous(), n, k, from_layout="linear", to_layout="128x4")
    except ArgumentError as error:
        raise renamed(error, {"scale": "weight_scale", "k": "weight"}) from None
    return Nvfp4Layer(weight, tiled, alpha, None if step is None else step.reciprocal())


def from_compressed_tensors(
    weight_packed: Tensor, weight_scale: Tensor, weight_global_scale: Tensor, input_global_scale: Tensor | None = None
) -> Nvfp4Layer:
    """As `from_modelopt`, for compressed-tensors, whose global scales are the reciprocals of ModelOpt's."""
    require_tensor("weight_packed", weight_packed, 2)
    factor = _numbers("weight_global_scale", weight_global_scale, weight_packed).reciprocal()
    given = None
    if input_global_scale is not None:
        given = _numbers("input_global_scale", input_global_scale, weight_packed).amin(0, keepdim=True)
    try:
        layer = from_modelopt(weight_packed, weight_scale, factor, None if given is None else given.reciprocal())
    except ArgumentError as error:
        names = {
            "weight": "weight_packed",
            "weight_scale_2": "weight_global_scale",
            "input_scale": "input_global_scale",
        }
        raise renamed(error, names) from None
    return layer._replace(input_global_scale=given)
