"""FlashInfer's names and arguments. `valid_rows` is Ingot's addition."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._errors import refusal
from .._torch import require_tensor
from ._grouped import PreparedGroupedFp8Gemm, grouped_fp8_gemm, prepare_grouped_fp8_gemm

if TYPE_CHECKING:
    from torch import Tensor, dtype


def _check_formats(scale_granularity_mnk: tuple[int, int, int], out_dtype: dtype | None) -> None:
    if scale_granularity_mnk not in ((1, 128, 128), [1, 128, 128]):
        raise refusal("scale_granularity_mnk", f"must be (1, 128, 128), not {scale_granularity_mnk}")
    if out_dtype is not None and str(out_dtype) != "torch.bfloat16":
        raise refusal("out_dtype", f"must be torch.bfloat16, not {out_dtype}")


def _check_labels(m_indices: Tensor, b: Tensor, alignment: int) -> None:
    """Waits for the GPU."""
    require_tensor("m_indices", m_indices, 1)
    require_tensor("b", b, 3)
    labels = m_indices.cpu()
    for row in ((labels < -1) | (labels >= len(b))).nonzero()[:1, 0].tolist():
        raise refusal("m_indices", f"must hold -1 or experts below {len(b)}, but row {row} has {int(labels[row])}")
    starts = ((labels[1:] != labels[:-1]) & (labels[1:] >= 0)).nonzero()[:, 0] + 1
    for row in starts[starts % alignment != 0][:1].tolist():
        raise refusal("m_indices", f"must start each run at a multiple of {alignment}, but one starts at row {row}")


def group_deepgemm_fp8_nt_groupwise(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    scale_granularity_mnk: tuple[int, int, int] = (1, 128, 128),
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    *,
    valid_rows: int | None = None,
) -> Tensor:
    """`grouped_fp8_gemm` with runs that start at multiples of 128. Scales need not be powers of two."""
    _check_formats(scale_granularity_mnk, out_dtype)
    return grouped_fp8_gemm(a, b, a_scale, b_scale, m_indices, out, valid_rows=valid_rows)


def group_gemm_fp8_nt_groupwise_contiguous(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    scale_granularity_mnk: tuple[int, int, int] = (1, 128, 128),
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    validate_indices: bool = False,
    *,
    valid_rows: int | None = None,
) -> Tensor:
    """`grouped_fp8_gemm` with runs that start at multiples of 128. `validate_indices` waits for the GPU."""
    _check_formats(scale_granularity_mnk, out_dtype)
    if validate_indices:
        _check_labels(m_indices, b, 128)
    return grouped_fp8_gemm(a, b, a_scale, b_scale, m_indices, out, valid_rows=valid_rows)


def prepare_group_gemm_fp8_nt_groupwise_contiguous(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    out: Tensor | None = None,
    *,
    validate_indices: bool = False,
    fill_padding: bool = False,
    alignment: int | None = None,
    valid_rows: int | None = None,
) -> PreparedGroupedFp8Gemm:
    """`prepare_grouped_fp8_gemm`. Rows labelled -1 are skipped, with or without `fill_padding`.

    With FP32 scales FlashInfer lets a run start at any row. Ingot does not, so `alignment` must be given.
    """
    if alignment is None:
        raise refusal("alignment", "must be given: each expert's rows must start at a multiple of it, and it of 32")
    prepared = prepare_grouped_fp8_gemm(
        a, b, a_scale, b_scale, m_indices, out, alignment=alignment, valid_rows=valid_rows
    )
    if validate_indices:
        _check_labels(m_indices, b, alignment)
    return prepared
