"""FlashInfer's names for the weight-only FP4 GEMM. The route table picks the program, whatever `backend` asks for."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._errors import refusal
from .._fp4_layouts import scale_shape
from .._torch import require_tensor, torch
from ._fp4 import mm_fp4

if TYPE_CHECKING:
    from torch import Tensor, dtype

_BACKENDS = ("auto", "cudnn", "cute-dsl", "cute-dsl-native", "blackwell-native", "blackwell-tiled")


def prepare_bf16_fp4_weights(
    b: Tensor, b_descale: Tensor, alpha: Tensor | None = None, *, backend: str, block_size: int = 16
) -> tuple[Tensor, Tensor, Tensor | None]:
    """NVFP4 [n, k / 2] with scales in the 128x4 layout. Nothing is copied, and any spare scales are left out."""
    if backend not in _BACKENDS:
        raise refusal("backend", f"must be one of {', '.join(_BACKENDS)}, not {backend!r}")
    if block_size != 16:
        raise refusal("block_size", f"must be 16, not {block_size!r}")
    require_tensor("b", b, 2)
    require_tensor("b_descale", b_descale, 1, 2)
    rows, blocks = scale_shape(b.shape[0], 2 * b.shape[1], "nvfp4", "b_descale", "128x4")
    if not b_descale.is_contiguous() or b_descale.numel() < rows * blocks:
        raise refusal("b_descale", f"must be contiguous, with the {rows * blocks} scales of the 128x4 layout")
    if b_descale.dim() == 2 and b_descale.numel() > rows * blocks and b_descale.shape[1] != blocks:
        raise refusal("b_descale", f"has rows of {b_descale.shape[1]} scales, where those of 'b' need {blocks}")
    return b, b_descale.view(-1)[: rows * blocks], alpha


def mm_bf16_fp4(
    a: Tensor,
    b: Tensor,
    b_descale: Tensor,
    alpha: Tensor | None = None,
    *,
    backend: str,
    out_dtype: dtype | None = None,
    out: Tensor | None = None,
    block_size: int = 16,
    enable_pdl: bool | None = None,
    skip_check: bool = False,
) -> Tensor:
    """`mm_fp4` of 16-bit activations with what `prepare_bf16_fp4_weights` takes or gives."""
    require_tensor("a", a, 2)
    b, scales, alpha = prepare_bf16_fp4_weights(b, b_descale, alpha, backend=backend, block_size=block_size)
    out_dtype = out_dtype or (out.dtype if isinstance(out, torch.Tensor) else a.dtype)
    return mm_fp4(a, b.T, None, scales, alpha, out_dtype, out, enable_pdl=enable_pdl, b_scale_layout="128x4")
