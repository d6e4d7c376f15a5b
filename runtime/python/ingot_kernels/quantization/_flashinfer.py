"""FlashInfer's names, arguments and shapes for FP4."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING

from .._errors import ArgumentError, refusal, renamed
from .._fp4_layouts import Format, Layout
from .._torch import E8M0, global_scale_on, require_tensor
from ._fp4 import convert_fp4_scales, quantize_fp4

if TYPE_CHECKING:
    from torch import Tensor


class SfLayout(IntEnum):
    """The layout of scales."""

    layout_128x4 = 0
    layout_8x4 = 1
    layout_linear = 2


_LAYOUTS: tuple[Layout, ...] = ("128x4", "8x4", "linear")
_DIMENSIONS = tuple(range(2, 9))


def _layout_of(layout: SfLayout) -> Layout:
    # FlashInfer's own enum will do. The compiler cannot compare an enum with a number.
    code = getattr(layout, "value", layout)
    if not isinstance(code, int) or not 0 <= code < len(_LAYOUTS):
        raise refusal("sfLayout", f"must be an SfLayout, not {layout!r}")
    return _LAYOUTS[code]


def _quantize(
    x: Tensor,
    global_scale: Tensor | None,
    names: dict[str, str],
    *,
    format: Format,
    layout: Layout,
    enable_pdl: bool | None,
    backend: str,
    inverse: bool = False,
) -> tuple[Tensor, Tensor]:
    if backend != "cuda":
        raise refusal("backend", f"must be 'cuda', not {backend!r}")
    try:
        require_tensor("x", x, *_DIMENSIONS)
        if global_scale is not None:
            require_tensor("global_scale", global_scale, 0, 1, *_DIMENSIONS)
            global_scale = global_scale_on(x.device, "global_scale", global_scale)
        by_columns = x.stride(-2) == 1 and x.stride(-1) != 1
        if by_columns:
            x = x.mT
        q, scale = quantize_fp4(
            x.flatten(0, -2),
            global_scale,
            scale_layout=layout,
            format=format,
            inverse_global_scale=inverse,
            pdl=None if enable_pdl is None else bool(enable_pdl),
        )
    except ArgumentError as error:
        raise renamed(error, names) from None
    if x.dim() > 2:
        q = q.view(*x.shape[:-1], q.shape[1])
    return (q.mT, scale.mT) if by_columns else (q, scale)


def fp4_quantize(
    input: Tensor,
    global_scale: Tensor | None = None,
    sf_vec_size: int = 16,
    sf_use_ue8m0: bool = False,
    is_sf_swizzled_layout: bool = True,
    is_sf_8x4_layout: bool = False,
    is_global_scale_inversed: bool = False,
    enable_pdl: bool | None = None,
    backend: str = "cuda",
) -> tuple[Tensor, Tensor]:
    """`quantize_fp4` of [..., k], or of the columns of a column-major input. Only NVFP4 has a `global_scale`."""
    if sf_vec_size != (32 if sf_use_ue8m0 else 16):
        raise refusal("sf_vec_size", f"must be 16 without 'sf_use_ue8m0' and 32 with it, not {sf_vec_size!r}")
    tiles: Layout = "8x4" if is_sf_8x4_layout else "128x4"
    return _quantize(
        input,
        None if sf_use_ue8m0 else global_scale,
        {"x": "input"},
        format="mxfp4" if sf_use_ue8m0 else "nvfp4",
        layout=tiles if is_sf_swizzled_layout else "linear",
        enable_pdl=enable_pdl,
        backend=backend,
        inverse=bool(is_global_scale_inversed),
    )


def nvfp4_quantize(
    a: Tensor,
    a_global_sf: Tensor,
    sfLayout: SfLayout = SfLayout.layout_128x4,
    do_shuffle: bool = False,
    sf_vec_size: int = 16,
    enable_pdl: bool | None = None,
    backend: str = "cuda",
    per_token_activation: bool = False,
    expanded_idx_to_permuted_idx: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`fp4_quantize` to NVFP4."""
    if do_shuffle:
        raise refusal("do_shuffle", "must be False: no back end of Ingot's reads shuffled rows")
    if sf_vec_size != 16:
        raise refusal("sf_vec_size", f"must be 16, not {sf_vec_size!r}")
    if per_token_activation:
        raise refusal("per_token_activation", "must be False: one global scale serves all rows")
    if expanded_idx_to_permuted_idx is not None:
        raise refusal("expanded_idx_to_permuted_idx", "must be None: rows keep their order")
    names = {"x": "a", "global_scale": "a_global_sf"}
    layout = _layout_of(sfLayout)
    return _quantize(a, a_global_sf, names, format="nvfp4", layout=layout, enable_pdl=enable_pdl, backend=backend)


def mxfp4_quantize(
    a: Tensor, backend: str = "cuda", enable_pdl: bool | None = None, sfLayout: SfLayout = SfLayout.layout_128x4
) -> tuple[Tensor, Tensor]:
    """`fp4_quantize` to MXFP4."""
    layout = _layout_of(sfLayout)
    return _quantize(a, None, {"x": "a"}, format="mxfp4", layout=layout, enable_pdl=enable_pdl, backend=backend)


def block_scale_interleave(unswizzled_sf: Tensor) -> Tensor:
    """Linear scales, [rows, blocks] or [groups, rows, blocks], to one dimension in the 128x4 layout."""
    require_tensor("unswizzled_sf", unswizzled_sf, 2, 3)
    rows, blocks = unswizzled_sf.shape[-2:]
    if unswizzled_sf.element_size() > 1:
        raise refusal("unswizzled_sf", f"must have 8 bits, since {unswizzled_sf.dtype} does not tell NVFP4 from MXFP4")
    # The layouts depend only on the number of blocks, so either format serves for uint8.
    format: Format = "mxfp4" if unswizzled_sf.dtype is E8M0 else "nvfp4"
    k = blocks * (32 if format == "mxfp4" else 16)
    try:
        tiled = convert_fp4_scales(unswizzled_sf, rows, k, from_layout="linear", to_layout="128x4", format=format)
        return tiled.flatten()
    except ArgumentError as error:
        raise renamed(error, dict.fromkeys(("scale", "rows", "k"), "unswizzled_sf")) from None


nvfp4_block_scale_interleave = block_scale_interleave
