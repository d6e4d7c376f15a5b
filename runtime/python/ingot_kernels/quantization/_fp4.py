"""The FP4 and MXFP8 quantisers. Each runs on the current stream, and takes `pdl` and `max_sms` as the GEMM does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .. import _arguments
from .._call import Call
from .._errors import refusal
from .._fp4_layouts import Format, Layout, remember_layout, scale_shape, split_rows
from .._torch import E8M0, require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor

_QUANTIZE = Call("quantize_fp4")
_TO_MXFP8 = Call("quantize_mxfp8")
_DEQUANTIZE = Call("dequantize_fp4")
_CONVERT = Call("convert_fp4_scales")


def quantize_fp4(
    x: Tensor,
    global_scale: Tensor | None = None,
    out: Tensor | None = None,
    out_scale: Tensor | None = None,
    *,
    scale_layout: Layout,
    format: Format = "nvfp4",
    inverse_global_scale: bool = False,
    pdl: bool | None = False,
    max_sms: int = 0,
) -> tuple[Tensor, Tensor]:
    """Quantises each block of each row with a scale of its own, and returns `out` and `out_scale`.

    Args:
        x: bfloat16, float16 or float32 [m, k], with k in whole blocks. Rows may be strided.
        global_scale: One float32, which multiplies `x` first: usually 448 * 6 over its amax. NVFP4
            requires it, and MXFP4 takes none.
        out: uint8 [m, k / 2]; allocated if it is not given. Rows may be strided.
        out_scale: Contiguous uint8, as long as the layout needs. Allocated as [padded m, padded blocks].
        inverse_global_scale: `global_scale` is the reciprocal, as in a ModelOpt checkpoint.
    """
    if out is None or out_scale is None:
        require_tensor("x", x, 2)
        m, k = x.shape
    if out is None:
        out = x.new_empty((m, k // 2), dtype=torch.uint8)
    if out_scale is None:
        out_scale = x.new_empty(scale_shape(m, k, format, "scale_layout", scale_layout), dtype=torch.uint8)
        remember_layout(out_scale, scale_layout)
    _QUANTIZE.run(
        _arguments.quantize_fp4(
            x,
            out,
            out_scale,
            global_scale,
            format=format,
            scale_layout=scale_layout,
            inverse_global_scale=inverse_global_scale,
            pdl=pdl,
            max_sms=max_sms,
        )
    )
    return out, out_scale


def quantize_mxfp8(
    x: Tensor, *, scale_layout: Layout, pdl: bool | None = False, max_sms: int = 0
) -> tuple[Tensor, Tensor]:
    """`quantize_fp4` to MXFP8: float8_e4m3fn [m, k], with scales laid out as MXFP4's are."""
    require_tensor("x", x, 2)
    m, k = x.shape
    out = x.new_empty((m, k), dtype=torch.float8_e4m3fn)
    out_scale = x.new_empty(scale_shape(m, k, "mxfp4", "scale_layout", scale_layout), dtype=torch.uint8)
    _TO_MXFP8.run(_arguments.quantize_mxfp8(x, out, out_scale, scale_layout=scale_layout, pdl=pdl, max_sms=max_sms))
    return out, out_scale


def dequantize_fp4(
    q: Tensor,
    scale: Tensor,
    global_scale: Tensor | None = None,
    *,
    scale_layout: Layout,
    format: Format = "nvfp4",
    inverse_global_scale: bool = False,
    dtype: torch.dtype | None = None,
    parts: Sequence[int] | None = None,
    pdl: bool = False,
    max_sms: int = 0,
) -> Tensor:
    """Undoes `quantize_fp4`, given the same options. `dtype` is bfloat16 by default, or float16 or float32.

    `parts` has the rows of each part of a fused layer, if `global_scale` has an element for each.
    """
    require_tensor("q", q, 2)
    if dtype not in (None, torch.bfloat16, torch.float16, torch.float32):
        raise refusal("dtype", f"must be bfloat16, float16 or float32, not {dtype}")
    out = q.new_empty((q.shape[0], q.shape[1] * 2), dtype=torch.bfloat16 if dtype is None else dtype)
    calls = [(out, q, scale, global_scale)]
    if parts is not None:
        require_tensor("scale", scale, 1, 2)
        shape = scale_shape(1, out.shape[1], format, "scale_layout", scale_layout)
        split = split_rows(parts, "global_scale", global_scale, len(q), scale, shape)
        calls = [(out[rows], q[rows], scales, number) for rows, scales, number in split]
    for tensors in calls:
        _DEQUANTIZE.run(
            _arguments.dequantize_fp4(
                *tensors,
                format=format,
                scale_layout=scale_layout,
                inverse_global_scale=inverse_global_scale,
                pdl=pdl,
                max_sms=max_sms,
            )
        )
    return out


def scale_codes(name: str, scale: Tensor, format: Format) -> Tensor:
    """Undoes a loader's cast of block scales to 16 or 32 bits, for which it waits for the GPU."""
    if scale.dtype not in (torch.bfloat16, torch.float16, torch.float32):
        return scale
    codes = scale.to(torch.float8_e4m3fn if format == "nvfp4" else E8M0)
    for at in (codes.float() != scale).nonzero()[:1].tolist():
        kind = "E4M3 values" if format == "nvfp4" else "powers of two"
        raise refusal(name, f"must hold {kind}, as {format} does, but it has {scale[tuple(at)].item()} at {at}")
    return codes


def convert_fp4_scales(
    scale: Tensor,
    rows: int,
    k: int,
    *,
    from_layout: Layout,
    to_layout: Layout,
    format: Format = "nvfp4",
    pdl: bool = False,
    max_sms: int = 0,
) -> Tensor:
    """Copies the scales of `rows` rows of `k` values to another layout, with zeros for padding.

    Args:
        scale: Contiguous uint8, or the format's float8 type. With three dimensions, the first counts matrices.
            16 or 32 bits that hold values of that float8 type become it; checking them waits for the GPU.

    Returns:
        [padded rows, padded blocks] of the same type, for each matrix.
    """
    require_tensor("scale", scale, 1, 2, 3)
    for name, size in (("rows", rows), ("k", k)):
        if not isinstance(size, (int, torch.SymInt)) or size < 0:
            raise refusal(name, f"must be a whole number that is not negative, not {size!r}")
    shape = scale_shape(rows, k, format, "to_layout", to_layout)
    scale = scale_codes("scale", scale, format)
    out = scale.new_empty((scale.shape[0], *shape) if scale.dim() == 3 else shape)
    _CONVERT.run(
        _arguments.convert_fp4_scales(
            scale,
            out,
            rows=rows,
            k=k,
            format=format,
            from_layout=from_layout,
            to_layout=to_layout,
            pdl=pdl,
            max_sms=max_sms,
        )
    )
    remember_layout(out, to_layout)
    return out
