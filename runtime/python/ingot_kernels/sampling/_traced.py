"""Arguments that are a number or a tensor, as the pairs that an op's schema needs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._torch import torch
from ._casts import as_float32

if TYPE_CHECKING:
    from torch import Tensor

    from ._calls import Settings

SETTINGS = (
    "Tensor? temperatures, float temperature, Tensor? top_ks, SymInt top_k, Tensor? top_ps, float top_p, "
    "Tensor? min_ps, float min_p"
)
RANDOM_STATE = "Tensor? seeds, SymInt? seed, Tensor? offsets, SymInt? offset"


def _split_real(value: float | Tensor, rows: Tensor, count: int) -> tuple[Tensor | None, float]:
    # This takes a second to import, unless the compiler already has.
    from torch.fx.experimental.symbolic_shapes import has_static_value

    if isinstance(value, torch.Tensor):
        return value, 0.0
    if has_static_value(value):
        return None, value
    # An op's float is compiled in, anew for each value. One that only enters arithmetic stays an input.
    return as_float32(rows.new_ones(count, dtype=torch.float64) * value), 0.0


def split_integer(value: int | Tensor | None) -> tuple[Tensor | None, int | None]:
    if isinstance(value, torch.Tensor):
        return value, 0
    # A schema's integers are signed.
    return None, value - 2**64 if value is not None and 2**63 <= value < 2**64 else value


def split_settings(rows: Tensor, count: int, settings: Settings) -> tuple[object, ...]:
    """`count` is the length of a tensor of settings."""
    temperature, top_k, top_p, min_p = settings
    return (
        *_split_real(temperature, rows, count),
        *split_integer(top_k),
        *_split_real(top_p, rows, count),
        *_split_real(min_p, rows, count),
    )


def joined(pairs: tuple[Any, ...]) -> list[Any]:
    return [number if tensor is None else tensor for tensor, number in zip(pairs[::2], pairs[1::2], strict=True)]
