"""Settings, seeds and ids as the kernels read them. What cannot be cast is left for the extension to refuse."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._torch import is_compiling, torch

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_FLOAT32 = 2.0**-149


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


def split(value: Any, neutral: Any) -> tuple[Any, Any]:
    """A number or a tensor, as the tensor or None, and the number or `neutral`."""
    if type(value) in (float, int) or not hasattr(value, "__dlpack__"):
        return None, value
    return value, neutral


def split_real(value: float | Tensor, neutral: float, like: Tensor) -> tuple[Any, Any]:
    """`like` has a row for each element of a tensor of settings."""
    if is_compiling() and not isinstance(value, torch.Tensor):
        # This takes a second to import, unless the compiler already has.
        from torch.fx.experimental.symbolic_shapes import has_static_value

        # An op's float is compiled in, anew for each value. One that only enters arithmetic stays an input.
        if not has_static_value(value):
            value = like.new_ones(like.shape[0], dtype=torch.float64) * value
    return (None, value) if type(value) is float else split(as_float32(value), neutral)


def split_word(value: int | Tensor | None) -> tuple[Any, Any]:
    """A seed or an offset. An op's integers are signed."""
    if isinstance(value, int):
        return None, value - 2**64 if 2**63 <= value < 2**64 else value
    return split(value, 0)
