"""DeepGEMM's names and arguments. Its process-wide settings affect only these, and `compiled_dims` nothing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._deep_gemm_state import psum_rows, settings
from .._errors import ArgumentError, refusal, renamed
from .._torch import new_mn_major, require_tensor, sm_count, torch, widened
from ..quantization import get_mn_major_tma_aligned_packed_ue8m0_tensor, pack_ue8m0
from ._grouped import Layout, as_one_group, expected_rows, grouped_fp8_gemm

if TYPE_CHECKING:
    from torch import Tensor

    # Values and scales.
    Pair = tuple[Tensor, Tensor]

_NAMES = {"a": "a[0]", "a_scale": "a[1]", "b": "b[0]", "b_scale": "b[1]", "out": "d"}
_CONTIGUOUS_NAMES = {"m_indices": "grouped_layout"}
_MASKED_NAMES = {"m_indices": "masked_m", "valid_rows": "expected_m"}
_INT32 = getattr(torch, "int32", "absent")  # PyTorch need not be installed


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
    epilogue: object,
) -> None:
    if recipe is not None or recipe_a is not None or recipe_b is not None:
        _check_recipes(recipe, recipe_a, recipe_b)
    if epilogue is not None:
        raise refusal("epilogue", "must be None")
    if not isinstance(a, (tuple, list)) or len(a) != 2:
        raise refusal("a", "must be a pair of values and scales")
    if not isinstance(b, (tuple, list)) or len(b) != 2:
        raise refusal("b", "must be a pair of values and scales")
    if d is None:
        raise refusal("d", "must be a tensor, not None")


def _packed(name: str, scale: Tensor, m_indices: Tensor, layout: Layout) -> Tensor:
    """Padding may hold anything, which must not count as bad data."""
    require_tensor("m_indices", m_indices, 1)
    require_tensor(name, scale, 2 if name == "a_scale" and layout == "contiguous" else 3)
    if name == "a_scale" and scale.shape[0] == m_indices.shape[0] and scale.device == m_indices.device:
        rows = torch.arange(scale.shape[1], device=scale.device) if layout == "masked" else None
        padding = m_indices < 0 if rows is None else rows >= m_indices[:, None]
        scale = widened(scale).masked_fill(padding[..., None], 0)
    try:
        return pack_ue8m0(scale, layout="mn_major" if name == "a_scale" else "k_major")
    except ArgumentError as error:
        raise renamed(error, {"scale": name}) from None


def _multiply(
    a: Pair,
    b: Pair,
    d: Tensor,
    m_indices: Tensor,
    layout: Layout,
    valid_rows: int | None,
    may_cast: bool,
    names: dict[str, str],
) -> None:
    """If only one operand's scales are packed, the other's are packed too."""
    a_scale, b_scale = a[1], b[1]
    try:
        a_type, b_type = getattr(a_scale, "dtype", None), getattr(b_scale, "dtype", None)
        if a_type is not b_type and may_cast:
            if b_type is _INT32:
                a_scale = _packed("a_scale", a_scale, m_indices, layout)
            elif a_type is _INT32:
                b_scale = _packed("b_scale", b_scale, m_indices, layout)
        grouped_fp8_gemm(
            a[0],
            b[0],
            a_scale,
            b_scale,
            m_indices,
            d,
            layout=layout,
            alignment=settings.alignment,
            valid_rows=valid_rows,
            pdl=settings.pdl,
            max_sms=settings.max_sms,
        )
    except ArgumentError as error:
        raise renamed(error, _NAMES | names) from None


def fp8_gemm_nt(
    a: Pair,
    b: Pair,
    d: Tensor,
    c: Tensor | None = None,
    recipe: tuple[int, int, int] | None = None,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    alpha: None = None,
    epilogue: None = None,
) -> None:
    """`d = a @ b.T + c`, as the grouped GEMM with one group. The product is rounded to bfloat16 before `c` is added."""
    _check_call(a, b, d, recipe, recipe_a, recipe_b, epilogue)
    if alpha is not None:
        raise refusal("alpha", "must be None")
    product = d
    if c is not None:
        require_tensor("c", c, 2)
        require_tensor("d", d, 2)
        if (c.shape, c.dtype, c.device) != (d.shape, d.dtype, d.device):
            raise refusal("c", "must have the shape, the type and the device of 'd'")
        product = d.new_empty(d.shape)
    try:
        weights, labels = as_one_group(a[0], *b)
    except ArgumentError as error:
        raise renamed(error, _NAMES) from None
    _multiply(a, weights, product, labels, "contiguous", None, not disable_ue8m0_cast, {})
    if c is not None:
        torch.add(product, c, out=d)


def m_grouped_fp8_gemm_nt_contiguous(
    a: Pair,
    b: Pair,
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
    epilogue: None = None,
    *,
    valid_rows: int | None = None,
) -> None:
    """`grouped_fp8_gemm` on pairs of values and scales. `valid_rows` is Ingot's addition.

    With `use_psum_layout`, `grouped_layout` has the row at which each expert ends. The next starts at the following
    multiple of the alignment, and `ensure_zero_padding` clears the rows of `d` in between.
    """
    _check_call(a, b, d, recipe, recipe_a, recipe_b, epilogue)
    labels, gaps, names = grouped_layout, None, _CONTIGUOUS_NAMES
    if use_psum_layout:
        require_tensor("a[0]", a[0], 2)
        require_tensor("b[0]", b[0], 3)
        labels, gaps = psum_rows("grouped_layout", grouped_layout, a[0])
        if grouped_layout.shape[0] != b[0].shape[0]:
            raise refusal("grouped_layout", f"must have an end for each of the {len(b[0])} groups")
        if valid_rows is None and expected_m_for_psum_layout is not None:
            valid_rows = expected_rows(expected_m_for_psum_layout, b[0])
            names = names | {"valid_rows": "expected_m_for_psum_layout"}
    elif expected_m_for_psum_layout is not None:
        raise refusal("expected_m_for_psum_layout", "needs 'use_psum_layout'; the hint for this layout is 'valid_rows'")
    _multiply(a, b, d, labels, "contiguous", valid_rows, not disable_ue8m0_cast, names)
    if gaps is not None and ensure_zero_padding:
        d.masked_fill_(gaps[:, None], 0)


def m_grouped_fp8_gemm_nt_masked(
    a: Pair,
    b: Pair,
    d: Tensor,
    masked_m: Tensor,
    expected_m: int,
    recipe: tuple[int, int, int] | None = None,
    recipe_a: tuple[int, int] | None = None,
    recipe_b: tuple[int, int] | None = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    epilogue: None = None,
) -> None:
    """`grouped_fp8_gemm` in the masked layout. `expected_m`, the rows of a typical group, steers the route."""
    _check_call(a, b, d, recipe, recipe_a, recipe_b, epilogue)
    require_tensor("b[0]", b[0], 3)
    _multiply(a, b, d, masked_m, "masked", expected_rows(expected_m, b[0]), not disable_ue8m0_cast, _MASKED_NAMES)


fp8_fp4_gemm_nt = fp8_gemm_nt
m_grouped_fp8_fp4_gemm_nt_contiguous = m_grouped_fp8_gemm_nt_contiguous
m_grouped_fp8_fp4_gemm_nt_masked = fp8_m_grouped_gemm_nt_masked = m_grouped_fp8_gemm_nt_masked


def set_mk_alignment_for_contiguous_layout(new_value: int) -> None:
    if not isinstance(new_value, int) or new_value <= 0 or new_value % 32:
        raise refusal("new_value", f"must be a positive multiple of 32, not {new_value!r}")
    settings.alignment = new_value


def get_mk_alignment_for_contiguous_layout() -> int:
    return settings.alignment


get_m_alignment_for_contiguous_layout = get_mk_alignment_for_contiguous_layout


def get_theoretical_mk_alignment_for_contiguous_layout(
    expected_m: int | None = None, num_groups: int | None = None
) -> int:
    """Whatever the sizes: Ingot skips padding, so a smaller alignment would save only memory."""
    return 128


def set_num_sms(new_num_sms: int) -> None:
    """0 takes all."""
    if not isinstance(new_num_sms, int) or new_num_sms < 0:
        raise refusal("new_num_sms", f"must be a whole number that is not negative, not {new_num_sms!r}")
    settings.max_sms = new_num_sms


def get_num_sms() -> int:
    return settings.max_sms or sm_count()


def set_pdl(new_enable_pdl: bool) -> None:
    settings.pdl = bool(new_enable_pdl)


def get_pdl() -> bool:
    return settings.pdl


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


def transform_sf_into_required_layout(
    sf: Tensor,
    mn: int,
    k: int,
    recipe: Sequence[int],
    num_groups: int | None = None,
    is_sfa: bool | None = None,
    disable_ue8m0_cast: bool = False,
    psum_layout: Tensor | None = None,
) -> Tensor:
    """Scales as DeepGEMM keeps them: packed on Blackwell and Rubin, and else column-major if each row has its own."""
    if not isinstance(recipe, (tuple, list)) or len(recipe) != (2 if is_sfa is None else 3):
        raise refusal("recipe", "must have three numbers with 'is_sfa', and two without it")
    height, width = recipe[1 if is_sfa is not None and not is_sfa else 0], recipe[-1]
    if height not in (1, 128) or width != 128:
        raise refusal("recipe", f"must give blocks of 1 x 128 or 128 x 128, not {height} x {width}")
    require_tensor("sf", sf, 2, 3)
    packed = sf.dtype == torch.int32
    shape = [*([] if num_groups is None else [num_groups]), -(-mn // height), -(-k // (512 if packed else 128))]
    if list(sf.shape) != shape:
        raise refusal("sf", f"must have the shape {shape}, not {list(sf.shape)}")
    if packed or disable_ue8m0_cast or torch.cuda.get_device_capability(sf.device)[0] < 10:
        return get_mn_major_tma_aligned_tensor(sf) if height == 1 else widened(sf)
    if height == 1:
        return get_mn_major_tma_aligned_packed_ue8m0_tensor(sf, psum_layout)
    return pack_ue8m0(sf, layout="mn_major", weight_rows=mn)
