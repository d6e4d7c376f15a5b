"""The grouped FP8 GEMM, with all that the runtime offers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from .. import _arguments
from .._call import Call
from .._errors import refusal
from .._torch import new_bfloat16, new_e4m3, new_scale_words, require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor

Layout = Literal["contiguous", "masked", "indptr"]

# Bits of `status`.
LABEL_OUT_OF_RANGE = 1
LABEL_MISPLACED = 2

GEMM = Call("grouped_fp8_gemm")


def expected_rows(expected_m: int, b: Tensor) -> int:
    """The peers' hint for the masked layout, as `valid_rows`."""
    require_tensor("b", b, 3)
    if expected_m is None:
        raise refusal("expected_m", "must be a whole number, not None")
    return expected_m * b.shape[0]


def as_one_group(a: Tensor, b: Tensor, b_scale: Tensor) -> tuple[tuple[Tensor, Tensor], Tensor]:
    """A dense layer's weights and scales, and the `m_indices` that give it every row."""
    for name, each in (("a", a), ("b", b), ("b_scale", b_scale)):
        require_tensor(name, each, 2)
    return (b[None], b_scale[None]), a.new_zeros(a.shape[0], dtype=torch.int32)


def new_output(a: Tensor, b: Tensor) -> Tensor:
    require_tensor("a", a, 2, 3)
    require_tensor("b", b, 3)
    return new_bfloat16(a, (*a.shape[:-1], b.shape[1]), padded=True)


def new_swiglu_outputs(
    a: Tensor, b: Tensor, a_scale: Tensor, out: Tensor | None, out_scale: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Those that are not given."""
    if out is not None and out_scale is not None:
        return out, out_scale
    require_tensor("a", a, 2, 3)
    require_tensor("b", b, 3)
    require_tensor("a_scale", a_scale, 2, 3)
    shape = (*a.shape[:-1], b.shape[1] // 2)
    if out_scale is None:
        packed = a_scale.dtype == torch.int32
        out_scale = new_scale_words(a, shape, packed=packed, mn_major=packed, padded=True)
    return new_e4m3(a, shape, padded=True) if out is None else out, out_scale


def grouped_fp8_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    out: Tensor | None = None,
    *,
    layout: Layout = "contiguous",
    alignment: int = 128,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    batch_invariant: bool = False,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
) -> Tensor:
    """Multiplies each row of `a` by the transposed weights of its expert, on the current stream.

    Args:
        a: float8_e4m3fn [m, k].
        b: float8_e4m3fn [groups, n, k].
        a_scale: float32 [m, ceil(k / 128)], or packed UE8M0 as int32 [m, ceil(k / 512)]; row-major or column-major.
            bfloat16, float16 and E8M0 (float8_e8m0fnu or uint8) count as float32, to which each call widens them.
        b_scale: In the same format, [groups, ceil(n / 128), words]; contiguous or a transposed view. Packed, it may
            have n rows, which are equal within each 128.
        m_indices: int32; see `layout`. A row whose label, count or offset is out of range becomes NaN.
        out: bfloat16 [m, n], whose padding rows are left as they are. If it is not given, those are zeros.
        layout: "contiguous": `m_indices` is [m], each row's expert or -1. "indptr": it is [groups + 1], each expert's
            first row and then the end. "masked": it is [groups], each expert's count of rows, and `a`, `a_scale`
            and `out` are [groups, rows, ...].
        alignment: A multiple of 32. In the contiguous layout, runs are fastest if they start at its multiples.
        valid_rows: About how many rows are not padding. It only steers the route.
        status: int32 [1]. If given, the kernel ORs in the LABEL_* bits.
        batch_invariant: A row gets the same bits in a batch of any size, at any position.
        pdl: Programmatic dependent launch.
        max_sms: Leaves the other SMs to other work; 0 takes all.
        program: Runs this program instead of the table's choice.
    """
    if out is None:
        out = new_output(a, b)
    GEMM.run(
        _arguments.grouped_fp8_gemm(
            a,
            a_scale,
            b,
            b_scale,
            m_indices,
            out,
            status=status,
            alignment=alignment,
            valid_rows=valid_rows,
            layout=layout,
            batch_invariant=batch_invariant,
            pdl=pdl,
            max_sms=max_sms,
            program=program,
        )
    )
    return out


def grouped_fp8_gemm_swiglu(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    out: Tensor | None = None,
    out_scale: Tensor | None = None,
    *,
    layout: Layout = "contiguous",
    alignment: int = 128,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    batch_invariant: bool = False,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
) -> tuple[Tensor, Tensor]:
    """`grouped_fp8_gemm`, SwiGLU and quantising in one kernel. The result is the down projection's `a` and `a_scale`.

    Of each expert's rows of `b`, the first half is the gate and the second the up projection; n is a multiple of 256.

    Args:
        out: float8_e4m3fn [m, n / 2].
        out_scale: One scale for each 128 columns of `out`, in the format of `a_scale`. If it is not given, FP32
            scales are row-major and packed ones column-major.
    """
    out, out_scale = new_swiglu_outputs(a, b, a_scale, out, out_scale)
    GEMM.run(
        _arguments.grouped_fp8_gemm(
            a,
            a_scale,
            b,
            b_scale,
            m_indices,
            out,
            out_scale=out_scale,
            status=status,
            alignment=alignment,
            valid_rows=valid_rows,
            layout=layout,
            batch_invariant=batch_invariant,
            pdl=pdl,
            max_sms=max_sms,
            program=program,
        )
    )
    return out, out_scale
