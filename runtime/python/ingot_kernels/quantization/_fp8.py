"""The FP8 quantisers. Each runs on the current stream, and takes `pdl` and `max_sms` as the GEMM does."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from .. import _arguments
from .._call import Call
from .._errors import is_second, refusal
from .._torch import new_e4m3, new_scale_words, require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor

# The bit of `status`.
SCALE_NOT_POWER_OF_TWO = 4

_BLOCK = 128

_TOKENS = Call("quantize_fp8")
_BLOCKS = Call("quantize_fp8_blocks")
_PACK = Call("pack_ue8m0")


def _parts(size: int, part: int) -> int:
    return (size + part - 1) // part


def _refuse_beside(output: str, name: str, value: object) -> None:
    if value is not None:
        raise refusal(name, f"must be None when '{output}' is given, since that tensor decides it")


def _new_block_outputs(x: Tensor) -> tuple[Tensor, Tensor]:
    require_tensor("x", x, 2, 3)
    shape = (*x.shape[:-2], _parts(x.shape[-2], _BLOCK), x.shape[-1])
    return new_e4m3(x, x.shape), new_scale_words(x, shape, packed=False, mn_major=False)


def quantize_fp8(
    x: Tensor,
    out: Tensor | None = None,
    out_scale: Tensor | None = None,
    *,
    scale_format: Literal["fp32", "ue8m0"] | None = None,
    scale_layout: Literal["k_major", "mn_major"] | None = None,
    power_of_two: bool = False,
    amax_floor: float = 1e-10,
    swiglu: bool = False,
    m_indices: Tensor | None = None,
    pdl: bool = False,
    max_sms: int = 0,
) -> tuple[Tensor, Tensor]:
    """Quantises each 128 columns of each row with a scale of their own, and returns `out` and `out_scale`.

    Args:
        x: bfloat16, float16 or float32 [m, k], with k a multiple of 16. Rows may be strided.
        out: float8_e4m3fn [m, k]; allocated if it is not given.
        out_scale: float32 [m, ceil(k / 128)], or int32 [m, ceil(k / 512)] for packed UE8M0; row-major or
            column-major. Allocated if it is not given.
        scale_format: Of the scales to allocate; "fp32" by default.
        scale_layout: Of the scales to allocate; "k_major" by default. "mn_major" has DeepGEMM's strides.
        power_of_two: Rounds float32 scales up to powers of two, as UE8M0 scales always are.
        amax_floor: The floor on each group's amax.
        swiglu: `x` is bfloat16 [m, 2k], gate and then up, and their SwiGLU is quantised.
        m_indices: int32 [m]. A row labelled -1 is neither read nor written; in outputs allocated here it is zeros.
    """
    if out is None or out_scale is None:
        require_tensor("x", x, 2)
        m, k = x.shape[0], x.shape[1] // 2 if swiglu else x.shape[1]
    if out is None:
        out = new_e4m3(x, (m, k), padded=m_indices is not None)
    if out_scale is None:
        packed = is_second("scale_format", scale_format, "fp32", "ue8m0")
        mn_major = is_second("scale_layout", scale_layout, "k_major", "mn_major")
        out_scale = new_scale_words(x, (m, k), packed=packed, mn_major=mn_major, padded=m_indices is not None)
    else:
        _refuse_beside("out_scale", "scale_format", scale_format)
        _refuse_beside("out_scale", "scale_layout", scale_layout)
    _TOKENS.run(
        _arguments.quantize_fp8(
            x,
            out,
            out_scale,
            m_indices,
            amax_floor=amax_floor,
            power_of_two=power_of_two,
            swiglu=swiglu,
            pdl=pdl,
            max_sms=max_sms,
        )
    )
    return out, out_scale


def quantize_fp8_blocks(
    x: Tensor, *, power_of_two: bool = False, amax_floor: float = 1e-10, pdl: bool = False, max_sms: int = 0
) -> tuple[Tensor, Tensor]:
    """Quantises contiguous weights, [n, k] or [groups, n, k], with a float32 scale for each 128 x 128."""
    out, out_scale = _new_block_outputs(x)
    _BLOCKS.run(
        _arguments.quantize_fp8_blocks(
            x, out, out_scale, amax_floor=amax_floor, power_of_two=power_of_two, pdl=pdl, max_sms=max_sms
        )
    )
    return out, out_scale


def requantize_fp8_blocks(
    x: Tensor, x_scale: Tensor, *, inplace: bool = False, amax_floor: float = 1e-10, pdl: bool = False, max_sms: int = 0
) -> tuple[Tensor, Tensor]:
    """Quantises float8_e4m3fn weights again, so that their block scales are float32 powers of two.

    `x_scale` is float32, or if not `inplace` also bfloat16, float16 or E8M0 (float8_e8m0fnu or uint8).
    """
    require_tensor("x_scale", x_scale, 2, 3)
    if inplace and x_scale.dtype != torch.float32:
        raise refusal("x_scale", f"must be float32 to be replaced in place, not {x_scale.dtype}")
    out, out_scale = (x, x_scale) if inplace else _new_block_outputs(x)
    _BLOCKS.run(
        _arguments.quantize_fp8_blocks(
            x, out, out_scale, x_scale, amax_floor=amax_floor, power_of_two=True, pdl=pdl, max_sms=max_sms
        )
    )
    return out, out_scale


def pack_ue8m0(
    scale: Tensor,
    out: Tensor | None = None,
    *,
    layout: Literal["k_major", "mn_major"] | None = None,
    weight_rows: int | None = None,
    status: Tensor | None = None,
    pdl: bool = False,
    max_sms: int = 0,
) -> Tensor:
    """Packs powers of two, four to an int32. 0 takes the least code, and any other scale 255, which is NaN.

    Args:
        scale: float32, bfloat16, float16 or E8M0, [rows, Q] or [groups, rows, Q], with any strides but 0.
        out: int32 [..., rows, ceil(Q / 4)], row-major or column-major; allocated if it is not given.
        layout: Of the output to allocate; "k_major" by default. "mn_major" has DeepGEMM's strides.
        weight_rows: `scale` has the block scales of weights with this many rows, and each row gets its own words.
        status: int32 [1]. If given, a scale that became NaN ORs in SCALE_NOT_POWER_OF_TWO.
    """
    require_tensor("scale", scale, 2, 3)
    rows = scale.shape[-2]
    if weight_rows is not None:
        if not isinstance(weight_rows, int) or weight_rows < 0 or _parts(weight_rows, _BLOCK) != rows:
            raise refusal("weight_rows", f"must be a number of rows that makes {rows} blocks, not {weight_rows!r}")
        rows = weight_rows
    if out is None:
        shape = (*scale.shape[:-2], rows, scale.shape[-1] * _BLOCK)
        out = new_scale_words(scale, shape, packed=True, mn_major=is_second("layout", layout, "k_major", "mn_major"))
    else:
        _refuse_beside("out", "layout", layout)
        require_tensor("out", out, scale.dim())
        if out.shape[-2] != rows:
            raise refusal("out", f"must have {rows} rows, but its shape is {list(out.shape)}")
    rows_per_scale = 1 if weight_rows is None else _BLOCK
    _PACK.run(_arguments.pack_ue8m0(scale, out, status, rows_per_scale=rows_per_scale, pdl=pdl, max_sms=max_sms))
    return out
