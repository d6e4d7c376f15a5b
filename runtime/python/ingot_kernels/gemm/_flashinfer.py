"""FlashInfer's names and arguments. `valid_rows` is Ingot's addition."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._errors import ArgumentError, refusal, renamed
from .._torch import require_tensor
from ._grouped import expected_rows, grouped_fp8_gemm
from ._prepared import (
    PreparedGroupedFp8Gemm,
    PreparedGroupedFp8GemmSwiglu,
    prepare_grouped_fp8_gemm,
    prepare_grouped_fp8_gemm_swiglu,
)

if TYPE_CHECKING:
    from torch import Tensor, dtype


def _check_formats(scale_granularity_mnk: tuple[int, int, int], out_dtype: dtype | None) -> None:
    if scale_granularity_mnk not in ((1, 128, 128), [1, 128, 128]):
        raise refusal("scale_granularity_mnk", f"must be (1, 128, 128), not {scale_granularity_mnk}")
    if out_dtype is not None and str(out_dtype) != "torch.bfloat16":
        raise refusal("out_dtype", f"must be torch.bfloat16, not {out_dtype}")


def _check_labels(m_indices: Tensor, b: Tensor) -> None:
    """Waits for the GPU."""
    require_tensor("m_indices", m_indices, 1)
    require_tensor("b", b, 3)
    labels = m_indices.cpu()
    for row in ((labels < -1) | (labels >= len(b))).nonzero()[:1, 0].tolist():
        raise refusal("m_indices", f"must hold -1 or experts below {len(b)}, but row {row} has {int(labels[row])}")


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
    """`grouped_fp8_gemm` in the contiguous layout. Scales need not be powers of two."""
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
    """`grouped_fp8_gemm` in the contiguous layout. `validate_indices` waits for the GPU."""
    _check_formats(scale_granularity_mnk, out_dtype)
    if validate_indices:
        _check_labels(m_indices, b)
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
    """`prepare_grouped_fp8_gemm`. Rows labelled -1 are skipped, with or without `fill_padding`."""
    prepared = prepare_grouped_fp8_gemm(
        a, b, a_scale, b_scale, m_indices, out, alignment=128 if alignment is None else alignment, valid_rows=valid_rows
    )
    if validate_indices:
        _check_labels(m_indices, b)
    return prepared


def prepare_group_gemm_fp8_nt_groupwise_contiguous_silu_quant(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    out_q: Tensor | None = None,
    out_s: Tensor | None = None,
    workspace: Tensor | None = None,
    *,
    validate_indices: bool = False,
    group_counts: Sequence[int] | None = None,
    fill_padding: bool = False,
) -> PreparedGroupedFp8GemmSwiglu:
    """`prepare_grouped_fp8_gemm_swiglu`, with no limit on m. Like FlashInfer's fused routes, it needs no `workspace`.

    Rows labelled -1 are skipped, with or without `fill_padding`. The sum of `group_counts` steers the route.
    """
    valid_rows = None if group_counts is None else sum(group_counts)
    try:
        prepared = prepare_grouped_fp8_gemm_swiglu(
            a, b, a_scale, b_scale, m_indices, out_q, out_s, valid_rows=valid_rows
        )
    except ArgumentError as error:
        raise renamed(error, {"out": "out_q", "out_scale": "out_s", "valid_rows": "group_counts"}) from None
    if validate_indices:
        _check_labels(m_indices, b)
    return prepared


def batch_deepgemm_fp8_nt_groupwise(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    masked_m: Tensor,
    expected_m: int,
    scale_granularity_mnk: tuple[int, int, int] = (1, 128, 128),
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    backend: str = "deepgemm",
) -> Tensor:
    """`grouped_fp8_gemm` in the masked layout. `expected_m`, the rows of a typical group, steers the route."""
    _check_formats(scale_granularity_mnk, out_dtype)
    if backend != "deepgemm":
        raise refusal("backend", "must be left at its default: the route table picks one of Ingot's programs")
    try:
        return grouped_fp8_gemm(
            a, b, a_scale, b_scale, masked_m, out, layout="masked", valid_rows=expected_rows(expected_m, b)
        )
    except ArgumentError as error:
        raise renamed(error, {"m_indices": "masked_m", "valid_rows": "expected_m"}) from None


def group_gemm_fp8_nt_groupwise(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indptr: Tensor,
    scale_granularity_mnk: tuple[int, int, int] = (1, 128, 128),
    scale_major_mode: str = "MN",
    mma_sm: int = 1,
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    backend: str = "trtllm",
    segment_alignment: int = 1,
    *,
    valid_rows: int | None = None,
) -> Tensor:
    """`grouped_fp8_gemm` in the indptr layout. "MN" scales have their last two dimensions swapped.

    Offsets may be any rows, so whatever `segment_alignment` promises holds.
    """
    _check_formats(scale_granularity_mnk, out_dtype)
    if mma_sm != 1:
        raise refusal("mma_sm", "must be 1: no program shares an MMA between two SMs")
    if backend != "trtllm":
        raise refusal("backend", "must be left at its default: the route table picks one of Ingot's programs")
    if scale_major_mode == "MN":
        require_tensor("a_scale", a_scale, 2)
        require_tensor("b_scale", b_scale, 3)
        a_scale, b_scale = a_scale.mT, b_scale.mT
    elif scale_major_mode != "K":
        raise refusal("scale_major_mode", f'must be "MN" or "K", not {scale_major_mode!r}')
    try:
        return grouped_fp8_gemm(a, b, a_scale, b_scale, m_indptr, out, layout="indptr", valid_rows=valid_rows)
    except ArgumentError as error:
        named = renamed(error, {"m_indices": "m_indptr"})
        if scale_major_mode == "MN" and error.argument.endswith("_scale"):
            named.args = (f'{named}, once "MN" has been undone by swapping its last two dimensions',)
        raise named from None
