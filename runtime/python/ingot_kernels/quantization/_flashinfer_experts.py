"""FlashInfer's quantisers of groups and of SwiGLU. PyTorch does the steps before the quantising."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._errors import ArgumentError, refusal, renamed
from .._torch import global_scale_on, require_tensor, torch
from ._flashinfer import DIMENSIONS, SfLayout, check_block, fp4_quantize, mxfp8_quantize, nvfp4_quantize, quantize
from ._fp4 import convert_fp4_scales
from ._recipes import FROM_ENVIRONMENT, NVFP44Over6Config, recipe_of, round_again

if TYPE_CHECKING:
    from torch import Tensor


def _tiled(linear: Tensor, groups: int, m: int, k: int, mx: bool = False) -> Tensor:
    of_rows = linear.reshape(groups, m, k // (32 if mx else 16))
    return convert_fp4_scales(of_rows, m, k, from_layout="linear", to_layout="128x4", format="mxfp4" if mx else "nvfp4")


def _check_groups(a: Tensor, **of_groups: Tensor) -> None:
    require_tensor("a", a, 3)
    if a.shape[0] == 0:
        raise refusal("a", "must have at least one group")
    for name, each in of_groups.items():
        require_tensor(name, each, 1)
        if each.shape[0] != a.shape[0] or each.device != a.device:
            raise refusal(name, f"must have an element for each of the {a.shape[0]} groups, on {a.device}")
    if a.dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise refusal("a", f"must be bfloat16, float16 or float32, not {a.dtype}")


def _padding(a: Tensor, mask: Tensor) -> Tensor:
    return (torch.arange(a.shape[1], device=a.device) >= mask[:, None])[..., None]


def _groups_last(codes: Tensor, tiled: Tensor) -> tuple[Tensor, Tensor]:
    groups, rows, blocks = tiled.shape
    return codes.permute(1, 2, 0), tiled.view(groups, rows // 128, blocks // 4, 32, 4, 4).permute(3, 4, 1, 5, 2, 0)


def nvfp4_batched_quantize(
    a: Tensor, a_global_sf: Tensor, sf_vec_size: int = 16, nvfp4_4over6: NVFP44Over6Config | None = FROM_ENVIRONMENT
) -> tuple[Tensor, Tensor]:
    """`nvfp4_quantize` of [groups, m, k]. Each group's scales are a row of the second result, in the 128x4 layout."""
    check_block(sf_vec_size, 16)
    require_tensor("a", a, 3)
    q, linear = nvfp4_quantize(a.contiguous(), a_global_sf, SfLayout.layout_linear, nvfp4_4over6=nvfp4_4over6)
    return q, _tiled(linear, *a.shape).flatten(1)


def _swiglu(name: str, x: Tensor) -> Tensor:
    """In PyTorch, rounded once to the type of `x`."""
    require_tensor(name, x, *DIMENSIONS)
    if not x.is_floating_point() or x.shape[-1] % 32:
        raise refusal(name, f"must hold floats, with gate and up in whole blocks, not {x.dtype} {list(x.shape)}")
    gate, up = x.chunk(2, -1)
    return (torch.nn.functional.silu(gate.float()) * up).to(x.dtype)


def silu_and_mul_nvfp4_quantize(
    input: Tensor,
    global_scale: Tensor,
    sf_vec_size: int = 16,
    is_sf_swizzled_layout: bool = True,
    is_sf_8x4_layout: bool = False,
    enable_pdl: bool | None = None,
    nvfp4_4over6: NVFP44Over6Config | None = FROM_ENVIRONMENT,
) -> tuple[Tensor, Tensor]:
    """`fp4_quantize` of the SwiGLU of [..., 2k], gate and then up, with the leading dimensions flattened."""
    rows, layout = _swiglu("input", input).flatten(0, -2), (is_sf_swizzled_layout, is_sf_8x4_layout)
    return fp4_quantize(rows, global_scale, sf_vec_size, False, *layout, False, enable_pdl, "auto", nvfp4_4over6)


def scaled_fp4_grouped_quantize(
    a: Tensor, mask: Tensor, a_global_sf: Tensor, nvfp4_4over6: NVFP44Over6Config | None = FROM_ENVIRONMENT
) -> tuple[Tensor, Tensor]:
    """NVFP4 of the first `mask[g]` rows of each group of [groups, m, k], under a global scale for each group.

    Returns:
        Views with the groups last: [m, k / 2, groups], and tiles [32, 4, ceil(m / 128), 4, ceil(k / 64), groups].
    """
    _check_groups(a, mask=mask, a_global_sf=a_global_sf)
    (groups, m, k), recipe = a.shape, recipe_of(nvfp4_4over6)
    # The quantiser's first step, so the bits are its own. A factor that is not positive makes NaN, for it to count.
    factors = global_scale_on(a.device, "a_global_sf", a_global_sf)
    scaled = (a * factors.where(factors > 0, torch.nan)[:, None, None]).contiguous()
    padding = _padding(a, mask)
    q, linear = quantize(
        scaled.masked_fill_(padding, 0).flatten(0, 1), factors.new_ones(1), {"x": "a"}, layout="linear"
    )
    if recipe is not None:
        round_again(recipe, q, linear, a.masked_fill(padding, 0).flatten(0, 1), factors.repeat_interleave(m))
    return _groups_last(q.view(groups, m, k // 2), _tiled(linear, groups, m, k).view(torch.float8_e4m3fn))


def silu_and_mul_scaled_nvfp4_experts_quantize(
    a: Tensor, mask: Tensor, a_global_sf: Tensor, nvfp4_4over6: NVFP44Over6Config | None = FROM_ENVIRONMENT
) -> tuple[Tensor, Tensor]:
    """`scaled_fp4_grouped_quantize` of the SwiGLU of [groups, m, 2k]."""
    return scaled_fp4_grouped_quantize(_swiglu("a", a), mask, a_global_sf, nvfp4_4over6)


def mxfp8_grouped_quantize(
    a: Tensor, mask: Tensor, backend: str = "auto", *, enable_pdl: bool | None = None
) -> tuple[Tensor, Tensor]:
    """MXFP8 of the first `mask[g]` rows of each group of [groups, m, k], with k padded to a multiple of 128.

    Returns:
        Views with the groups last: [m, k, groups], and uint8 tiles [32, 4, ceil(m / 128), 4, k / 128, groups].
    """
    _check_groups(a, mask=mask)
    live = a.masked_fill(_padding(a, mask), 0).contiguous()
    try:
        q, linear = mxfp8_quantize(live, False, 128, enable_pdl, backend)
    except ArgumentError as error:
        raise renamed(error, {"input": "a"}) from None
    groups, m, k = q.shape
    return _groups_last(q, _tiled(linear, groups, m, k, mx=True))


def silu_and_mul_mxfp8_experts_quantize(
    a: Tensor, mask: Tensor, *, enable_pdl: bool | None = None
) -> tuple[Tensor, Tensor]:
    """`mxfp8_grouped_quantize` of the SwiGLU of [groups, m, 2k]."""
    return mxfp8_grouped_quantize(_swiglu("a", a), mask, enable_pdl=enable_pdl)
