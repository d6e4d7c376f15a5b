"""The layouts of FP4 scales, which their length does not always tell apart."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from ._errors import refusal
from ._torch import is_compiling, require_tensor

if TYPE_CHECKING:
    from torch import Tensor

Layout = Literal["128x4", "8x4", "linear"]
Format = Literal["nvfp4", "mxfp4"]

_BLOCKS = {"nvfp4": 16, "mxfp4": 32}
_TILES = {"128x4": (128, 4), "8x4": (8, 4), "linear": (1, 1)}
_ATTRIBUTE = "ingot_scale_layout"


def scale_shape(rows: int, k: int, format: Format, layout_name: str, layout: Layout) -> tuple[int, int]:
    if not isinstance(format, str) or format not in _BLOCKS:
        raise refusal("format", f"must be 'nvfp4' or 'mxfp4', not {format!r}")
    if not isinstance(layout, str) or layout not in _TILES:
        raise refusal(layout_name, f"must be '128x4', '8x4' or 'linear', not {layout!r}")
    height, width = _TILES[layout]
    return (rows + height - 1) // height * height, (k // _BLOCKS[format] + width - 1) // width * width


def split_rows(
    parts: Sequence[int], name: str, numbers: Tensor | None, rows: int, scales: Tensor, shape: tuple[int, int]
) -> Sequence[tuple[slice, Tensor, Tensor | None]]:
    """The rows, flat scales and global number of each call that a fused layer takes, in the order to make them.

    A call must start on a tile of scales, so it may start in the parts before its own, whose calls then overwrite
    those rows. The first call takes all that is left of the scales, and so is refused if their length is wrong.

    Args:
        shape: `scale_shape` of one row.
    """
    if not isinstance(parts, (tuple, list)) or not all(isinstance(each, int) and each > 0 for each in parts):
        raise refusal("parts", f"must be a list of positive whole numbers, not {parts!r}")
    if sum(parts) != rows:
        raise refusal("parts", f"must add up to the {rows} rows of the weights, not to {sum(parts)}")
    if not scales.is_contiguous():
        raise refusal("parts", "needs scales that are contiguous, or for `mm_fp4` the transposed view of such")
    if numbers is not None:
        require_tensor(name, numbers, 0, 1)
    if numbers is None or numbers.numel() == 1:
        return [(slice(None), scales.view(-1), numbers)]
    if len(numbers) != len(parts):
        raise refusal(name, f"must have one element, or one for each of the {len(parts)} 'parts', not {len(numbers)}")
    (height, width), calls = shape, []
    for index in reversed(range(len(parts))):
        first, end = sum(parts[:index]) // 128 * 128, sum(parts[: index + 1])
        stop = None if end == rows else -(-end // height) * height * width
        calls.append(
            (slice(first, None if end == rows else end), scales.view(-1)[first * width : stop], numbers[index])
        )
    return calls


def remember_layout(scales: Tensor, layout: Layout) -> None:
    """On the storage, so that it holds for every view, and for a `Parameter` made of one."""
    if not is_compiling():
        setattr(scales.untyped_storage(), _ATTRIBUTE, layout)


def layout_of(argument: str, scales: Tensor, rows: int) -> Layout:
    """Of scales whose layout the caller has left out of `argument`."""
    remembered: Layout | None = getattr(scales.untyped_storage(), _ATTRIBUTE, None)
    if remembered is not None:
        return remembered
    if rows > 0 and -rows % 128 < 8:
        raise refusal(
            argument,
            f"must be named, since scales of {rows} rows can have the same length in two layouts: a checkpoint's "
            'are "linear", and swizzled ones "128x4"',
        )
    # Scales in any other layout are shorter, and are refused for that.
    return "128x4"
