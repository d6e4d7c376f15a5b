"""The FP4 quantisers. Each runs on the current stream, and takes `pdl` and `max_sms` as the GEMM does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from .._errors import refusal
from .._fp4_layouts import Layout, remember_layout
from .._runtime import runtime
from .._torch import custom_op, is_compiling, require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor

Format = Literal["nvfp4", "mxfp4"]

_BLOCKS = {"nvfp4": 16, "mxfp4": 32}
_TILES = {"128x4": (128, 4), "8x4": (8, 4), "linear": (1, 1)}

_traced_quantize = custom_op(
    "quantize_fp4",
    "Tensor x, Tensor? global_scale, Tensor(o!) out, Tensor(s!) out_scale, str format, str scale_layout, "
    "bool inverse_global_scale, bool? pdl, int max_sms",
    lambda *arguments: runtime().quantize_fp4(*arguments),
)
_traced_dequantize = custom_op(
    "dequantize_fp4",
    "Tensor q, Tensor scale, Tensor? global_scale, Tensor(o!) out, str format, str scale_layout, "
    "bool inverse_global_scale, bool pdl, int max_sms",
    lambda *arguments: runtime().dequantize_fp4(*arguments),
)
_traced_convert = custom_op(
    "convert_fp4_scales",
    "Tensor scale, Tensor(o!) out, SymInt groups, SymInt rows, SymInt k, str format, str from_layout, str to_layout, "
    "bool pdl, int max_sms",
    lambda *arguments: runtime().convert_fp4_scales(*arguments),
)


def _scale_shape(rows: int, k: int, format: Format, layout_name: str, layout: Layout) -> tuple[int, int]:
    if not isinstance(format, str) or format not in _BLOCKS:
        raise refusal("format", f"must be 'nvfp4' or 'mxfp4', not {format!r}")
    if not isinstance(layout, str) or layout not in _TILES:
        raise refusal(layout_name, f"must be '128x4', '8x4' or 'linear', not {layout!r}")
    height, width = _TILES[layout]
    return (rows + height - 1) // height * height, (k // _BLOCKS[format] + width - 1) // width * width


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
        global_scale: One float32, which multiplies `x` first: usually 448 * 6 over its largest magnitude. NVFP4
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
        out_scale = x.new_empty(_scale_shape(m, k, format, "scale_layout", scale_layout), dtype=torch.uint8)
        remember_layout(out_scale, scale_layout)
    run = _traced_quantize if is_compiling() else runtime().quantize_fp4
    run(x, global_scale, out, out_scale, format, scale_layout, inverse_global_scale, pdl, max_sms)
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
    pdl: bool = False,
    max_sms: int = 0,
) -> Tensor:
    """Undoes `quantize_fp4`, given the same options. `dtype` is bfloat16 by default, or float16 or float32."""
    require_tensor("q", q, 2)
    if dtype not in (None, torch.bfloat16, torch.float16, torch.float32):
        raise refusal("dtype", f"must be bfloat16, float16 or float32, not {dtype}")
    out = q.new_empty((q.shape[0], q.shape[1] * 2), dtype=torch.bfloat16 if dtype is None else dtype)
    run = _traced_dequantize if is_compiling() else runtime().dequantize_fp4
    run(q, scale, global_scale, out, format, scale_layout, inverse_global_scale, pdl, max_sms)
    return out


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

    Returns:
        [padded rows, padded blocks] of the same type, for each matrix.
    """
    require_tensor("scale", scale, 1, 2, 3)
    for name, size in (("rows", rows), ("k", k)):
        if not isinstance(size, (int, torch.SymInt)) or size < 0:
            raise refusal(name, f"must be a whole number that is not negative, not {size!r}")
    stacked = scale.dim() == 3
    shape = _scale_shape(rows, k, format, "to_layout", to_layout)
    out = scale.new_empty((scale.shape[0], *shape) if stacked else shape)
    run = _traced_convert if is_compiling() else runtime().convert_fp4_scales
    run(scale, out, scale.shape[0] if stacked else 1, rows, k, format, from_layout, to_layout, pdl, max_sms)
    remember_layout(out, to_layout)
    return out
