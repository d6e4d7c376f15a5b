"""FlashInfer's opt-in roundings of NVFP4. The kernel checks the arguments and marks bad blocks, and PyTorch then
quantises the other blocks again. docs/quantize.md has the arithmetic, in which the order of operations matters."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import refusal
from .._torch import custom_op, is_compiling, torch

if TYPE_CHECKING:
    from torch import Tensor

FROM_ENVIRONMENT: Any = "environment"
LARGEST_FINITE = float.fromhex("0x1.FFFFFEp127")
_NAN_SCALE = 0x7F
_VALUES_AT_ONCE = 1 << 24  # bounds the FP32 temporaries


@dataclass(frozen=True)
class NVFP44Over6Config:
    """Each block's largest magnitude becomes 4 or 6, whichever leaves the smaller error.

    Attributes:
        e4m3_max: 448 or 256. It only records that the global scale is `6 * e4m3_max / amax`.
        err_mode: "MAE" or "MSE".
        err_use_fast_math: Takes the errors after the global scale, not before it.
    """

    e4m3_max: int = 448
    err_mode: str = "MAE"
    err_use_fast_math: bool = False


class Recipe(NamedTuple):
    error_power: int  # 0 without four over six
    scaled_errors: bool


def recipe_of(config: NVFP44Over6Config | None) -> Recipe | None:
    """None stands for the kernel's own rounding. FlashInfer's class will do for `config`."""
    variables = os.environ
    if isinstance(config, str) and config == FROM_ENVIRONMENT:
        config = None
        if variables.get("FLASHINFER_NVFP4_4OVER6") == "1":
            config = NVFP44Over6Config(
                err_mode=variables.get("FLASHINFER_NVFP4_4OVER6_ERR_MODE", "MAE"),
                err_use_fast_math=variables.get("FLASHINFER_NVFP4_4OVER6_ERR_USE_FAST_MATH") == "1",
            )
    if config is None:
        return Recipe(0, False) if variables.get("FLASHINFER_DISABLE_FP4_QUANT_FAST_MATH") == "1" else None
    mode = getattr(config, "err_mode", "")
    name = str(getattr(mode, "name", mode)).upper()
    if name not in ("MAE", "MSE") or config.e4m3_max not in (256, 448):
        raise refusal("nvfp4_4over6", f"must have an err_mode of MAE or MSE and an e4m3_max of 256 or 448: {config!r}")
    return Recipe(1 if name == "MAE" else 2, bool(config.err_use_fast_math))


def _encoded(sizes: Tensor, wanted_scales: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
    """The E2M1 codes of blocks of magnitudes, and their scales, both as floats."""
    scales = wanted_scales.clamp(max=448).to(torch.float8_e4m3fn).float()
    units = sizes * (scales * factors.reciprocal()).reciprocal().nan_to_num()
    # E2M1 has steps of 0.5, 1 and 2.
    return (units * 2).round().minimum(units.round() + 2).minimum((units / 2).round() + 4).clamp(max=7), scales


def _four_or_six(
    sizes: Tensor, factors: Tensor, row_range: Tensor | None, error_power: int, scaled_errors: bool
) -> tuple[Tensor, Tensor]:
    def error_of(codes: Tensor, scales: Tensor) -> Tensor:
        values = (codes / 2).maximum(codes - 2).maximum(codes * 2 - 8) * scales
        if scaled_errors:
            errors = values - sizes * factors
        elif row_range is None:
            errors = values * factors.reciprocal() - sizes
        else:
            errors = values * sizes.amax((1, 2), keepdim=True) / row_range - sizes
        # One at a time, since the order of the sum decides near ties.
        first, *rest = (errors.abs() if error_power == 1 else errors * errors).chunk(16, 2)
        return sum(rest, first)

    # On a GPU, PyTorch would multiply by the reciprocal of a plain 6.
    wanted = sizes.amax(2, keepdim=True) / sizes.new_full((1,), 6) * factors
    four, six = _encoded(sizes, wanted * 1.5, factors), _encoded(sizes, wanted, factors)
    better = error_of(*four) < error_of(*six)
    return four[0].where(better, six[0]), four[1].where(better, six[1])


def _round_again(
    q: Tensor,
    scales: Tensor,
    x: Tensor,
    factors: Tensor,
    row_range: Tensor | None,
    error_power: int,
    scaled_errors: bool,
) -> None:
    factors = factors.clamp(max=LARGEST_FINITE).reshape(-1, 1, 1).expand(len(x), 1, 1)
    step = max(_VALUES_AT_ONCE // x.shape[1], 1)
    for rows in (slice(first, first + step) for first in range(0, len(x), step)):
        blocks, own = torch.unflatten(x[rows], 1, (-1, 16)).float(), factors[rows]
        sizes = blocks.abs()
        if error_power:
            codes, wide = _four_or_six(sizes, own, row_range, error_power, scaled_errors)
        else:
            codes, wide = _encoded(sizes, sizes.amax(2, keepdim=True) * (own * (1 / 6)), own)
        codes = codes.byte() | blocks.signbit().byte() << 3
        pairs, valid = torch.unflatten(q[rows], 1, (-1, 8)), scales[rows] != _NAN_SCALE
        pairs.copy_((codes[..., ::2] | codes[..., 1::2] << 4).where(valid[..., None], pairs))
        scales[rows] = wide[..., 0].to(torch.float8_e4m3fn).view(torch.uint8).where(valid, scales[rows])


# The compiler would fuse the products and approximate the quotients.
_traced = custom_op(
    "round_nvfp4_again",
    "Tensor(a!) q, Tensor(b!) scales, Tensor x, Tensor factors, Tensor? row_range, int error_power, bool scaled_errors",
    _round_again,
)


def round_again(
    recipe: Recipe, q: Tensor, scales: Tensor, x: Tensor, factors: Tensor, row_range: Tensor | None = None
) -> None:
    """Replaces the kernel's codes and linear scales of `x`, [m, k].

    Args:
        factors: The global scale, or one for each row.
        row_range: If the factors are this over each row's amax.
    """
    (_traced if is_compiling() else _round_again)(q, scales, x, factors, row_range, *recipe)
