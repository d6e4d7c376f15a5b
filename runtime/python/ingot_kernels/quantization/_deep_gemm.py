"""DeepGEMM's names and arguments, with its floor."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._deep_gemm_state import psum_rows
from .._errors import ArgumentError, refusal, renamed
from .._torch import require_tensor, widened
from ._fp8 import pack_ue8m0, quantize_fp8, quantize_fp8_blocks

if TYPE_CHECKING:
    from torch import Tensor

_AMAX_FLOOR = 1e-4


def _check_cast(x: Tensor, gran_k: int) -> None:
    require_tensor("x", x, 2)
    if gran_k != 128:
        raise refusal("gran_k", f"must be 128, not {gran_k!r}")


def per_token_cast_to_fp8(
    x: Tensor, use_ue8m0: bool, gran_k: int = 128, use_packed_ue8m0: bool = False
) -> tuple[Tensor, Tensor]:
    """`quantize_fp8`, with row-major scales."""
    _check_cast(x, gran_k)
    if use_packed_ue8m0 and not use_ue8m0:
        raise refusal("use_packed_ue8m0", "needs 'use_ue8m0': only powers of two can be packed")
    return quantize_fp8(
        x if x.stride(1) == 1 else x.contiguous(),
        scale_format="ue8m0" if use_packed_ue8m0 else "fp32",
        power_of_two=bool(use_ue8m0),
        amax_floor=_AMAX_FLOOR,
    )


def per_block_cast_to_fp8(x: Tensor, use_ue8m0: bool, gran_k: int = 128) -> tuple[Tensor, Tensor]:
    """`quantize_fp8_blocks` on one matrix."""
    _check_cast(x, gran_k)
    return quantize_fp8_blocks(x.contiguous(), power_of_two=bool(use_ue8m0), amax_floor=_AMAX_FLOOR)


def get_mn_major_tma_aligned_packed_ue8m0_tensor(sf: Tensor, psum_layout: Tensor | None = None) -> Tensor:
    """`pack_ue8m0`, with each column contiguous and aligned to 16 bytes. Rows outside `psum_layout` count as 0."""
    if psum_layout is not None:
        require_tensor("sf", sf, 2)
        sf = widened(sf).masked_fill(psum_rows("psum_layout", psum_layout, sf)[0][:, None] < 0, 0)
    try:
        return pack_ue8m0(sf, layout="mn_major")
    except ArgumentError as error:
        raise renamed(error, {"scale": "sf"}) from None
