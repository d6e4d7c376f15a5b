"""Settings, seeds and ids as the kernels read them. What cannot be cast is left for the extension to refuse."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._torch import torch

if TYPE_CHECKING:
    from torch import Tensor

    from ._calls import Settings

_LEAST_FLOAT32 = 2.0**-149
_REALS = ("temperature", "top_p", "min_p")


def as_float32(value: Any) -> Any:
    """Never rounds to 0, which as a temperature has a meaning of its own."""
    if type(value) is float or not isinstance(value, torch.Tensor) or value.dtype is torch.bool or value.is_complex():
        return value
    if value.dtype is torch.float64:
        value = torch.where(value.abs() < _LEAST_FLOAT32, value.sign() * _LEAST_FLOAT32, value)
    return value.float().contiguous()


def as_int32(value: Any) -> Any:
    """Saturates, since a count or an id that wrapped round would pass for another."""
    if type(value) is int or not isinstance(value, torch.Tensor):
        return value
    if value.dtype is not torch.int32:
        if value.dtype is torch.bool or value.is_floating_point() or value.is_complex():
            return value
        # PyTorch cannot clamp its wider unsigned types.
        wide = value if value.dtype is torch.int64 else value.double()
        value = wide.clamp(-(2**31), 2**31 - 1).int()
    return value.contiguous()


def settings_as_read(settings: Settings) -> Settings:
    temperature, top_k, top_p, min_p = settings
    return as_float32(temperature), as_int32(top_k), as_float32(top_p), as_float32(min_p)


def split_for_op(arguments: dict[str, Any], like: Tensor) -> None:
    """An op takes a setting or a seed as a tensor or None, and a number. `like` has a row for each setting."""
    # This takes a second to import, unless the compiler already has.
    from torch.fx.experimental.symbolic_shapes import has_static_value

    for array in [name for name in arguments if name.endswith(("_per_row", "_words"))]:
        name = array.removesuffix("_per_row").removesuffix("_words")
        value = arguments[name]
        if name in _REALS and not isinstance(value, torch.Tensor) and not has_static_value(value):
            # An op's float is compiled in, anew for each value. One that only enters arithmetic stays an input.
            value = as_float32(like.new_ones(like.shape[0], dtype=torch.float64) * value)
        elif array.endswith("_words") and isinstance(value, int) and 2**63 <= value < 2**64:
            value -= 2**64  # an op's integers are signed
        arguments[array], arguments[name] = (value, 0) if isinstance(value, torch.Tensor) else (None, value)
