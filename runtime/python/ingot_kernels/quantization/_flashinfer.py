"""FlashInfer's names, arguments and shapes for FP4 and MXFP8. `backend` and `batch_invariant` change no bit."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from .._errors import ArgumentError, refusal, renamed
from .._fp4_layouts import Format, Layout, scale_shape
from .._torch import E8M0, global_scale_on, require_tensor, torch
from ._fp4 import convert_fp4_scales, dequantize_fp4, quantize_fp4, quantize_mxfp8
from ._recipes import FROM_ENVIRONMENT, LARGEST_FINITE, NVFP44Over6Config, Recipe, recipe_of, round_again

if TYPE_CHECKING:
    from torch import Tensor


class SfLayout(IntEnum):
    """The layout of scales."""

    layout_128x4 = 0
    layout_8x4 = 1
    layout_linear = 2


_LAYOUTS: tuple[Layout, ...] = ("128x4", "8x4", "linear")
_BACKENDS = ("auto", "cuda", "cute-dsl", "cutile", "cake")
DIMENSIONS = tuple(range(2, 9))


def _pdl(enable_pdl: bool | None) -> bool | None:
    return None if enable_pdl is None else bool(enable_pdl)


def _layout_of(layout: SfLayout, name: str = "sfLayout") -> Layout:
    # FlashInfer's own enum will do. The compiler cannot compare an enum with a number.
    code = getattr(layout, "value", layout)
    if not isinstance(code, int) or not 0 <= code < len(_LAYOUTS):
        raise refusal(name, f"must be an SfLayout, not {layout!r}")
    return _LAYOUTS[code]


def _layout_by_flags(swizzled: bool, is_8x4: bool) -> Layout:
    return "linear" if not swizzled else "8x4" if is_8x4 else "128x4"


def _check_backend(backend: str) -> None:
    if backend not in _BACKENDS:
        raise refusal("backend", f"must be one of {', '.join(_BACKENDS)}, not {backend!r}")


def check_block(sf_vec_size: int, wanted: int) -> None:
    if sf_vec_size != wanted:
        raise refusal(
            "sf_vec_size", f"must be {wanted} for {'NVFP4' if wanted == 16 else 'MXFP4'}, not {sf_vec_size!r}"
        )


def _laid_out(linear: Tensor, layout: Layout) -> Tensor:
    rows, blocks = linear.shape
    return convert_fp4_scales(linear, rows, blocks * 16, from_layout="linear", to_layout=layout)


def quantize(
    x: Tensor,
    global_scale: Tensor | None,
    names: dict[str, str],
    *,
    layout: Layout,
    format: Format = "nvfp4",
    enable_pdl: bool | None = None,
    backend: str = "auto",
    inverse: bool = False,
    recipe: Recipe | None = None,
) -> tuple[Tensor, Tensor]:
    _check_backend(backend)
    try:
        require_tensor("x", x, *DIMENSIONS)
        if global_scale is not None:
            require_tensor("global_scale", global_scale, 0, 1, *DIMENSIONS)
            global_scale = global_scale_on(x.device, "global_scale", global_scale)
            if x.dtype is torch.float8_e4m3fn:
                # FlashInfer multiplies by 6 / global_scale, so the global scale cancels. A bad one stays bad.
                x, global_scale = x.half() * 6, global_scale / global_scale.abs()
        by_columns = x.stride(-2) == 1 and x.stride(-1) != 1
        if by_columns:
            x = x.mT
        rows = x.flatten(0, -2)
        q, scale = quantize_fp4(
            rows,
            global_scale,
            scale_layout=layout if recipe is None else "linear",
            format=format,
            inverse_global_scale=inverse,
            pdl=_pdl(enable_pdl),
        )
    except ArgumentError as error:
        raise renamed(error, names) from None
    if recipe is not None and global_scale is not None:
        round_again(recipe, q, scale, rows, global_scale.reciprocal() if inverse else global_scale)
        scale = _laid_out(scale, layout)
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
    backend: str = "auto",
    nvfp4_4over6: NVFP44Over6Config | None = FROM_ENVIRONMENT,
    *,
    batch_invariant: bool = False,
) -> tuple[Tensor, Tensor]:
    """`quantize_fp4` of [..., k], or of the columns of a column-major input. Only NVFP4 has a `global_scale`."""
    check_block(sf_vec_size, 32 if sf_use_ue8m0 else 16)
    return quantize(
        input,
        None if sf_use_ue8m0 else global_scale,
        {"x": "input"},
        format="mxfp4" if sf_use_ue8m0 else "nvfp4",
        layout=_layout_by_flags(is_sf_swizzled_layout, is_sf_8x4_layout),
        enable_pdl=enable_pdl,
        backend=backend,
        inverse=bool(is_global_scale_inversed),
        recipe=None if sf_use_ue8m0 else recipe_of(nvfp4_4over6),
    )


def _number(name: str, number: Tensor, like: Tensor) -> Tensor:
    require_tensor(name, number, 0, 1)
    if number.numel() != 1:
        raise refusal(name, f"must have 1 element, but its shape is {list(number.shape)}")
    return global_scale_on(like.device, name, number)


def _quotient(x: Tensor, y: Tensor) -> Tensor:
    """Rounded correctly, which a compiled float32 division is not."""
    return (x.double() / y.double()).float()


def _quantize_tokens(
    a: Tensor, factor: Tensor, layout: Layout, recipe: Recipe | None, **options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Also gives each row's divisor. A factor that is not positive makes the rows NaN, for the quantiser to count."""
    require_tensor("a", a, 2)
    if a.dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise refusal("a", f"must be bfloat16, float16 or float32, not {a.dtype}")
    factor = _number("a_global_sf", factor, a)
    factor, largest = factor.where(factor > 0, torch.nan), a.abs().amax(1).float()
    divisors = largest * factor
    divided = (a / divisors.masked_fill(divisors == 0, 1)[:, None]).contiguous()
    q, scale = quantize(divided, divided.new_ones(1), {"x": "a"}, layout="linear" if recipe else layout, **options)
    if recipe is None:
        return q, scale, divisors
    row_range = _quotient(factor.new_ones(1), factor)
    factors = _quotient(row_range, largest).clamp(max=LARGEST_FINITE)
    round_again(recipe, q, scale, a, factors, row_range)
    return q, _laid_out(scale, layout), _quotient(largest != 0, factors)


def nvfp4_quantize(
    a: Tensor,
    a_global_sf: Tensor | float,
    sfLayout: SfLayout = SfLayout.layout_128x4,
    do_shuffle: bool = False,
    sf_vec_size: int = 16,
    enable_pdl: bool | None = None,
    backend: str = "auto",
    per_token_activation: bool = False,
    expanded_idx_to_permuted_idx: Tensor | None = None,
    out_scale: Tensor | None = None,
    nvfp4_4over6: NVFP44Over6Config | None = FROM_ENVIRONMENT,
    *,
    batch_invariant: bool = False,
) -> tuple[Tensor, ...]:
    """`fp4_quantize` to NVFP4.

    With `per_token_activation`, a row is divided by its amax times `a_global_sf`, which is usually 1 / (448 * 6). A
    third result has those divisors, times any `out_scale`.
    """
    if do_shuffle:
        raise refusal("do_shuffle", "must be False: no back end of Ingot's reads shuffled rows")
    check_block(sf_vec_size, 16)
    if out_scale is not None and not per_token_activation:
        raise refusal("out_scale", "needs 'per_token_activation'")
    if expanded_idx_to_permuted_idx is not None:
        raise refusal("expanded_idx_to_permuted_idx", "must be None: rows keep their order")
    layout, recipe = _layout_of(sfLayout), recipe_of(nvfp4_4over6)
    if isinstance(a_global_sf, (int, float)):
        require_tensor("a", a, *DIMENSIONS)
        a_global_sf = a.new_full((1,), a_global_sf, dtype=torch.float32)
    options: dict[str, Any] = {"layout": layout, "recipe": recipe, "enable_pdl": enable_pdl, "backend": backend}
    if not per_token_activation:
        return quantize(a, a_global_sf, {"x": "a", "global_scale": "a_global_sf"}, **options)
    q, scale, divisors = _quantize_tokens(a, a_global_sf, **options)
    return q, scale, divisors if out_scale is None else divisors * _number("out_scale", out_scale, a)


def mxfp4_quantize(
    a: Tensor,
    backend: str = "auto",
    enable_pdl: bool | None = None,
    sfLayout: SfLayout = SfLayout.layout_128x4,
    *,
    batch_invariant: bool = False,
) -> tuple[Tensor, Tensor]:
    """`fp4_quantize` to MXFP4."""
    layout = _layout_of(sfLayout)
    return quantize(a, None, {"x": "a"}, format="mxfp4", layout=layout, enable_pdl=enable_pdl, backend=backend)


def mxfp8_quantize(
    input: Tensor,
    is_sf_swizzled_layout: bool = True,
    alignment: int = 32,
    enable_pdl: bool | None = None,
    backend: str = "auto",
    sf_swizzle_layout: SfLayout | None = None,
    *,
    batch_invariant: bool = False,
) -> tuple[Tensor, Tensor]:
    """`quantize_mxfp8` of [..., k], with flat scales. Rows are first padded with zeros to a multiple of `alignment`.

    As in FlashInfer, an input on the host gives results there.
    """
    _check_backend(backend)
    require_tensor("input", input, *DIMENSIONS)
    if not isinstance(alignment, int) or alignment <= 0 or alignment % 32:
        raise refusal("alignment", f"must be a positive multiple of 32, not {alignment!r}")
    if input.shape[-1] % alignment:
        input = torch.nn.functional.pad(input, (0, -input.shape[-1] % alignment))
    layout = _layout_by_flags(is_sf_swizzled_layout, False)
    if sf_swizzle_layout is not None:
        layout = _layout_of(sf_swizzle_layout, "sf_swizzle_layout")
    rows, on_host = input.flatten(0, -2), input.is_cpu and torch.cuda.is_available()
    try:
        q, scale = quantize_mxfp8(rows.cuda() if on_host else rows, scale_layout=layout, pdl=_pdl(enable_pdl))
    except ArgumentError as error:
        raise renamed(error, {"x": "input"}) from None
    if on_host:
        q, scale = q.cpu(), scale.cpu()
    return q.view(input.shape), scale.view(-1)


def e2m1_and_ufp8sf_scale_to_float(
    e2m1_tensor: Tensor,
    ufp8_scale_tensor: Tensor,
    global_scale_tensor: Tensor | None = None,
    sf_vec_size: int = 16,
    ufp8_type: int = 1,
    is_sf_swizzled_layout: bool = True,
    is_sf_8x4_layout: bool = False,
) -> Tensor:
    """`dequantize_fp4` to float32. `ufp8_type` is 1 for NVFP4, which `global_scale_tensor` multiplies, or 0 for MXFP4.

    FlashInfer's runs on the host, so this too takes tensors from there, and leaves its result there.
    """
    if ufp8_type not in (0, 1):
        raise refusal("ufp8_type", f"must be 0 for UE8M0 or 1 for E4M3, not {ufp8_type!r}")
    check_block(sf_vec_size, 16 if ufp8_type else 32)
    require_tensor("e2m1_tensor", e2m1_tensor, 2)
    require_tensor("ufp8_scale_tensor", ufp8_scale_tensor, 1, *DIMENSIONS)
    q = e2m1_tensor.cuda() if torch.cuda.is_available() else e2m1_tensor
    factor = (
        _number("global_scale_tensor", global_scale_tensor, q)
        if ufp8_type and global_scale_tensor is not None
        else None
    )
    try:
        return dequantize_fp4(
            q,
            ufp8_scale_tensor.to(q.device).reshape(-1),
            factor,
            scale_layout=_layout_by_flags(is_sf_swizzled_layout, is_sf_8x4_layout),
            format="nvfp4" if ufp8_type else "mxfp4",
            inverse_global_scale=factor is not None,
            dtype=torch.float32,
        ).cpu()
    except ArgumentError as error:
        raise renamed(error, {"q": "e2m1_tensor", "scale": "ufp8_scale_tensor"}) from None


def mxfp4_dequantize(a_fp4: Tensor, a_sf: Tensor, sfLayout: SfLayout = SfLayout.layout_128x4) -> Tensor:
    """Undoes `mxfp4_quantize`, into float32 on the host."""
    layout = _layout_of(sfLayout)
    try:
        return e2m1_and_ufp8sf_scale_to_float(a_fp4, a_sf, None, 32, 0, layout != "linear", layout == "8x4")
    except ArgumentError as error:
        raise renamed(error, {"e2m1_tensor": "a_fp4", "ufp8_scale_tensor": "a_sf"}) from None


def block_scale_interleave(unswizzled_sf: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Linear scales, [rows, blocks] or [groups, rows, blocks], to one dimension in the 128x4 layout."""
    require_tensor("unswizzled_sf", unswizzled_sf, 2, 3)
    rows, blocks = unswizzled_sf.shape[-2:]
    if unswizzled_sf.element_size() > 1:
        raise refusal("unswizzled_sf", f"must have 8 bits, since {unswizzled_sf.dtype} does not tell NVFP4 from MXFP4")
    # The layouts depend only on the number of blocks, so either format serves for uint8.
    format: Format = "mxfp4" if unswizzled_sf.dtype is E8M0 else "nvfp4"
    k = blocks * (32 if format == "mxfp4" else 16)
    if out is not None:
        require_tensor("out", out, 1)
        size = math.prod((*unswizzled_sf.shape[:-2], *scale_shape(rows, k, format, "out", "128x4")))
        if (out.shape[0], out.dtype, out.device) != (size, unswizzled_sf.dtype, unswizzled_sf.device):
            raise refusal("out", f"must have {size} elements of {unswizzled_sf.dtype} on {unswizzled_sf.device}")
    try:
        tiled = convert_fp4_scales(unswizzled_sf, rows, k, from_layout="linear", to_layout="128x4", format=format)
    except ArgumentError as error:
        raise renamed(error, dict.fromkeys(("scale", "rows", "k"), "unswizzled_sf")) from None
    return tiled.flatten() if out is None else out.copy_(tiled.flatten())


nvfp4_block_scale_interleave = block_scale_interleave
