"""DeepGEMM's names and arguments. Its process-wide settings affect these functions only."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._errors import ArgumentError, refusal, renamed
from .._torch import new_mn_major, require_tensor, sm_count, widened
from ._grouped import expected_rows, grouped_fp8_gemm

if TYPE_CHECKING:
    from torch import Tensor

_NAMES = {"a": "a[0]", "a_scale": "a[1]", "b": "b[0]", "b_scale": "b[1]", "out": "d"}


@dataclass
class _Settings:
    alignment: int = 128
    max_sms: int = 0
    pdl: bool = False


_settings = _Settings()


def _check_recipes(
    recipe: Sequence[int] | None, recipe_a: Sequence[int] | None, recipe_b: Sequence[int] | None
) -> None:
    if (recipe_a is None) != (recipe_b is None) or (recipe is not None and recipe_a is not None):
        raise refusal("recipe_a", "must come with 'recipe_b' and without 'recipe'")
    for name, given, only in (
        ("recipe", recipe, (1, 128, 128)),
        ("recipe_a", recipe_a, (1, 128)),
        ("recipe_b", recipe_b, (128, 128)),
    ):
        if given is not None and not (isinstance(given, tuple | list) and tuple(given) == only):
            raise refusal(name, f"must be None or {only}, not {given}")


def _check_call(
    a: object,
    b: object,
    d: object,
    recipe: Sequence[int] | None,
    recipe_a: Sequence[int] | None,
    recipe_b: Sequence[int] | None,
    compiled_dims: str,
) -> None:
    if recipe is not None or recipe_a is not None or recipe_b is not None:
        _check_recipes(recipe, recipe_a, recipe_b)
    if compiled_dims not in ("nk", ""):
        raise refusal("compiled_dims", "must be left at its default: Ingot compiles no size into a kernel")
    if not isinstance(a, (tuple, list)) or len(a) != 2:
        raise refusal("a", "must be a pair of values and scales")
    if not isinstance(b, (tuple, list)) or len(b) != 2:
        raise refusal("b", "must be a pair of values and scales")
    if d is None:
        raise refusal("d", "must be a tensor, not None")


def m_grouped_fp8_gemm_nt_contiguous(
    a: tuple[Tensor, Tensor],
    b: tuple[Tensor, Tensor],
    d: Tensor,
    grouped_layout: Tensor,
    recipe: tuple[int, int, int] | None = None,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
    *,
    valid_rows: int | None = None,
) -> None:
    """`grouped_fp8_gemm` on pairs of values and scales. `valid_rows` is Ingot's addition.

    Scales are never cast, so both values of `disable_ue8m0_cast` hold. `ensure_zero_padding` concerns only
    the psum layout, which is refused.
    """
    if use_psum_layout:
        raise refusal("use_psum_layout", "must be False: 'grouped_layout' must hold one expert for each row")
    if expected_m_for_psum_layout is not None:
        raise refusal("expected_m_for_psum_layout", "must be None; the hint for this layout is 'valid_rows'")
    _check_call(a, b, d, recipe, recipe_a, recipe_b, compiled_dims)
    try:
        grouped_fp8_gemm(
            a[0],
            b[0],
            a[1],
            b[1],
            grouped_layout,
            d,
            alignment=_settings.alignment,
            valid_rows=valid_rows,
            pdl=_settings.pdl,
            max_sms=_settings.max_sms,
        )
    except ArgumentError as error:
        raise renamed(error, {**_NAMES, "m_indices": "grouped_layout"}) from None


def m_grouped_fp8_gemm_nt_masked(
    a: tuple[Tensor, Tensor],
    b: tuple[Tensor, Tensor],
    d: Tensor,
    masked_m: Tensor,
    expected_m: int,
    recipe: tuple[int, int, int] | None = None,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """`grouped_fp8_gemm` in the masked layout. `expected_m`, the rows of a typical group, steers the route."""
    _check_call(a, b, d, recipe, recipe_a, recipe_b, compiled_dims)
    try:
        grouped_fp8_gemm(
            a[0],
            b[0],
            a[1],
            b[1],
            masked_m,
            d,
            layout="masked",
            valid_rows=expected_rows(expected_m, b[0]),
            pdl=_settings.pdl,
            max_sms=_settings.max_sms,
        )
    except ArgumentError as error:
        raise renamed(error, {**_NAMES, "m_indices": "masked_m", "valid_rows": "expected_m"}) from None


fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked


def set_mk_alignment_for_contiguous_layout(new_value: int) -> None:
    if not isinstance(new_value, int) or new_value <= 0 or new_value % 32:
        raise refusal("new_value", f"must be a positive multiple of 32, not {new_value!r}")
    _settings.alignment = new_value


def get_mk_alignment_for_contiguous_layout() -> int:
    return _settings.alignment


get_m_alignment_for_contiguous_layout = get_mk_alignment_for_contiguous_layout


def set_num_sms(new_num_sms: int) -> None:
    """0 takes all."""
    if not isinstance(new_num_sms, int) or new_num_sms < 0:
        raise refusal("new_num_sms", f"must be a whole number that is not negative, not {new_num_sms!r}")
    _settings.max_sms = new_num_sms


def get_num_sms() -> int:
    return _settings.max_sms or sm_count()


def set_pdl(new_enable_pdl: bool) -> None:
    _settings.pdl = bool(new_enable_pdl)


def get_pdl() -> bool:
    return _settings.pdl


def get_tma_aligned_size(x: int, element_size: int) -> int:
    """`x` rounded up to a whole number of 16 bytes."""
    if element_size not in (1, 2, 4, 8, 16):
        raise refusal("element_size", f"must divide 16, but it is {element_size}")
    step = 16 // element_size
    return (x + step - 1) // step * step


def get_mn_major_tma_aligned_tensor(sf: Tensor) -> Tensor:
    """The same scales in 32 bits, with each column contiguous and aligned to 16 bytes. Ingot takes either layout."""
    require_tensor("sf", sf, 2, 3)
    sf = widened(sf)
    rows, columns = sf.shape[-2:]
    column_stride = get_tma_aligned_size(rows, sf.element_size())
    strides = (columns * column_stride, 1, column_stride)[-sf.dim() :]
    return sf if sf.stride() == strides else new_mn_major(sf, sf.shape, sf.dtype).copy_(sf)
