"""FlashInfer's names and arguments. `valid_rows` is Ingot's addition.

The route table picks the program, whatever `backend` and `mma_sm` ask for, and `skip_check` skips nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._errors import ArgumentError, refusal, renamed
from .._torch import new_bfloat16, require_tensor, torch
from ._grouped import as_one_group, expected_rows, grouped_fp8_gemm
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


def _check_hints(backend: str, known: tuple[str, ...], mma_sm: int = 1) -> None:
    if backend != "auto" and backend not in known:
        raise refusal("backend", f"must be one of auto, {', '.join(known)}, not {backend!r}")
    if mma_sm not in (1, 2):
        raise refusal("mma_sm", f"must be 1 or 2, not {mma_sm!r}")


def _k_major(
    scale_major_mode: str | None, a_scale: Tensor, b_scale: Tensor, b_dimensions: int
) -> tuple[Tensor, Tensor]:
    if scale_major_mode == "K":
        return a_scale, b_scale
    if scale_major_mode != "MN":
        raise refusal("scale_major_mode", f'must be "MN" or "K", not {scale_major_mode!r}')
    require_tensor("a_scale", a_scale, 2)
    require_tensor("b_scale", b_scale, b_dimensions)
    return a_scale.mT, b_scale.mT


def _explained(error: ArgumentError, scale_major_mode: str | None) -> ArgumentError:
    if scale_major_mode == "MN" and error.argument.endswith("_scale"):
        error.args = (f'{error}, once "MN" has been undone by swapping its last two dimensions',)
    return error


def _as_trtllm_reads(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> tuple[Tensor, Tensor]:
    """It goes by memory, where those of `a` are MN-major and those of `b` K-major. Callers give either view."""
    for name, each in (("a", a), ("b", b), ("a_scale", a_scale), ("b_scale", b_scale)):
        require_tensor(name, each, 2)
    a_is_swapped = a_scale.is_contiguous() and a_scale.shape[1] == a.shape[0]
    b_is_plain = b_scale.is_contiguous() and b_scale.shape[0] == (b.shape[0] + 127) // 128
    a_scale, b_scale = a_scale.T if a_is_swapped else a_scale, b_scale if b_is_plain else b_scale.T
    # In the other order they would be right until a batch or a layer made them square.
    for name, each, along, order in (("a_scale", a_scale, 0, "MN"), ("b_scale", b_scale, 1, "K")):
        if min(each.shape) > 1 and each.stride(along) != 1:
            raise refusal(name, f'must be {order}-major in memory for the backend "trtllm"')
    return a_scale, b_scale


def gemm_fp8_nt_groupwise(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    scale_major_mode: str | None = None,
    mma_sm: int = 1,
    scale_granularity_mnk: tuple[int, int, int] = (1, 128, 128),
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    backend: str = "cutlass",
    *,
    batch_invariant: bool = False,
    skip_check: bool = False,
) -> Tensor:
    """`a @ b.T`, as the grouped GEMM with one group. "MN" scales have their dimensions swapped.

    A float16 result is cast from the bfloat16 one.
    """
    in_fp16 = getattr(out, "dtype", out_dtype) is torch.float16
    _check_formats(scale_granularity_mnk, None if in_fp16 and out_dtype is torch.float16 else out_dtype)
    _check_hints(backend, ("cutlass", "trtllm", "cutile", "cute-dsl", "specialized"), mma_sm)
    mode = None if backend == "trtllm" else scale_major_mode or ("K" if backend == "cutile" else None)
    if backend == "trtllm":
        a_scale, b_scale = _as_trtllm_reads(a, b, a_scale, b_scale)
    else:
        a_scale, b_scale = _k_major(mode, a_scale, b_scale, 2)
    (b, b_scale), labels = as_one_group(a, b, b_scale)
    product = new_bfloat16(a, (a.shape[0], b.shape[1])) if out is None or in_fp16 else out
    if in_fp16 and out is not None and (out.shape, out.device) != (product.shape, product.device):
        raise refusal("out", f"must have the shape {list(product.shape)}, on {product.device}")
    try:
        grouped_fp8_gemm(a, b, a_scale, b_scale, labels, product, batch_invariant=batch_invariant)
    except ArgumentError as error:
        raise _explained(error, mode) from None
    if not in_fp16:
        return product
    return product.half() if out is None else out.copy_(product)


def gemm_fp8_nt_blockscaled(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    scale_major_mode: str = "MN",
    mma_sm: int = 1,
    out: Tensor | None = None,
    out_dtype: dtype | None = None,
    *,
    skip_check: bool = False,
) -> Tensor:
    """`gemm_fp8_nt_groupwise` where `a` too has a scale for each 128 x 128."""
    require_tensor("a", a, 2)
    require_tensor("a_scale", a_scale, 2)
    a_scale, b_scale = _k_major(scale_major_mode, a_scale, b_scale, 2)
    if a_scale.shape[0] != (a.shape[0] + 127) // 128:
        raise refusal("a_scale", f"must have scales for each 128 of the {a.shape[0]} rows, not {a_scale.shape[0]} sets")
    of_rows = a_scale.repeat_interleave(128, 0)[: a.shape[0]]
    return gemm_fp8_nt_groupwise(a, b, of_rows, b_scale, "K", mma_sm, out=out, out_dtype=out_dtype)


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
    skip_check: bool = False,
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
    skip_check: bool = False,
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
    *,
    skip_check: bool = False,
) -> Tensor:
    """`grouped_fp8_gemm` in the masked layout. `expected_m`, the rows of a typical group, steers the route."""
    _check_formats(scale_granularity_mnk, out_dtype)
    _check_hints(backend, ("deepgemm", "cake"))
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
    skip_check: bool = False,
    valid_rows: int | None = None,
) -> Tensor:
    """`grouped_fp8_gemm` in the indptr layout. "MN" scales have their last two dimensions swapped.

    Offsets may be any rows, so whatever `segment_alignment` promises holds.
    """
    _check_formats(scale_granularity_mnk, out_dtype)
    _check_hints(backend, ("trtllm", "cutile"), mma_sm)
    a_scale, b_scale = _k_major(scale_major_mode, a_scale, b_scale, 3)
    try:
        return grouped_fp8_gemm(a, b, a_scale, b_scale, m_indptr, out, layout="indptr", valid_rows=valid_rows)
    except ArgumentError as error:
        raise _explained(renamed(error, {"m_indices": "m_indptr"}), scale_major_mode) from None
