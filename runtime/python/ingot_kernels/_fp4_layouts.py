"""The layouts of FP4 scales, which their length does not always tell apart."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from ._errors import refusal
from ._torch import is_compiling

if TYPE_CHECKING:
    from torch import Tensor

Layout = Literal["128x4", "8x4", "linear"]

_ATTRIBUTE = "ingot_scale_layout"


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
