"""The package's way to PyTorch, which need not be installed. Only past `require_tensor` is `torch` sure to be there."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import _core
from ._errors import refusal

_HAVE_TORCH = importlib.util.find_spec("torch") is not None

if TYPE_CHECKING or _HAVE_TORCH:
    import torch as torch
    from torch.compiler import is_compiling as is_compiling

    from . import _older_torch

    _core.serve_older_torch(_older_torch)
    _library = torch.library.Library("ingot", "FRAGMENT")  # type: ignore[no-untyped-call]
else:
    torch = None

    def is_compiling() -> bool:
        return False


E8M0: Any = getattr(torch, "float8_e8m0fnu", None)


def custom_op(name: str, parameters: str, run: Callable[..., None]) -> Callable[..., None]:
    """What stands for `run` in a compiled graph. It writes into its arguments, and returns nothing."""
    if not _HAVE_TORCH:
        return run
    # The compiler must not lay out an argument anew: a kernel's strides are part of its contract.
    keep_strides = getattr(torch.Tag, "needs_exact_strides", None) or torch.Tag.needs_fixed_stride_order
    _library.define(f"{name}({parameters}) -> ()", tags=(keep_strides,))  # type: ignore[no-untyped-call]
    # For every device, so that a tensor on the wrong one is refused by name.
    _library.impl(name, run, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"ingot::{name}", lambda *_: None, lib=_library)
    op: Callable[..., None] = getattr(torch.ops.ingot, name).default
    return op


def ordered_op(name: str, parameters: str, run: Callable[..., None]) -> Callable[..., None]:
    """A custom op that a compiled graph neither drops nor reorders. It takes a tensor on its device first, for itself.

    PyTorch orders only ops that write no argument. So this one writes a token, which passes between two of those.
    """
    if not _HAVE_TORCH:
        return run
    from torch._higher_order_ops.effects import _EffectType, _register_effectful_op

    def pass_token(token: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(token)

    _library.define(f"{name}_order(Tensor token) -> Tensor")  # type: ignore[no-untyped-call]
    _library.impl(f"{name}_order", pass_token, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    in_order = getattr(torch.ops.ingot, f"{name}_order").default
    _register_effectful_op(in_order, _EffectType.ORDERED)
    op = custom_op(name, f"Tensor(t!) token, {parameters}", lambda _, *arguments: run(*arguments))

    def traced(like: torch.Tensor, *arguments: object) -> None:
        token = in_order(like.new_empty(1))
        op(token, *arguments)
        in_order(token)

    return traced


def require_tensor(name: str, value: object, *dimensions: int) -> None:
    """For what Python itself looks at, before the extension checks the rest."""
    if not _HAVE_TORCH or not isinstance(value, torch.Tensor):
        raise refusal(name, f"must be a PyTorch tensor here, not {type(value).__name__}")
    if value.dim() not in dimensions:
        wanted = " or ".join(map(str, dimensions))
        raise refusal(name, f"must have {wanted} dimensions, but its shape is {list(value.shape)}")


def widened_number(scale: torch.Tensor) -> torch.Tensor:
    """Checkpoints also save scales in narrower types, whose values float32 holds exactly. All else stays as it is."""
    narrow = _HAVE_TORCH and isinstance(scale, torch.Tensor) and scale.dtype in (torch.bfloat16, torch.float16, E8M0)
    return scale.float() if narrow else scale


def widened(scale: torch.Tensor) -> torch.Tensor:
    """The same for block scales, among which uint8 stands for E8M0."""
    in_bytes = E8M0 is not None and getattr(scale, "dtype", None) is torch.uint8
    return widened_number(scale.view(E8M0) if in_bytes else scale)


def global_scale_on(device: torch.device, name: str, scale: torch.Tensor) -> torch.Tensor:
    """In float32, for the functions that take any real type."""
    if scale.is_complex():
        raise refusal(name, f"must be real, not {scale.dtype}")
    if scale.dtype is torch.uint8:
        raise refusal(name, "must not be uint8, which could be a number or its E8M0 or E4M3 code: view it as its type")
    return scale.to(device, torch.float32)


def _new(like: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, padded: bool) -> torch.Tensor:
    """No kernel writes padding, which must not show what the memory held before."""
    return like.new_zeros(shape, dtype=dtype) if padded else like.new_empty(shape, dtype=dtype)


def new_bfloat16(like: torch.Tensor, shape: Sequence[int], *, padded: bool = False) -> torch.Tensor:
    return _new(like, shape, torch.bfloat16, padded)


def new_e4m3(like: torch.Tensor, shape: Sequence[int], *, padded: bool = False) -> torch.Tensor:
    return _new(like, shape, torch.float8_e4m3fn, padded)


def new_mn_major(like: torch.Tensor, shape: Sequence[int], dtype: torch.dtype, *, padded: bool = False) -> torch.Tensor:
    """Each column is contiguous and aligned to 16 bytes, as DeepGEMM demands."""
    unit = 16 // dtype.itemsize
    column = (shape[-2] + unit - 1) // unit * unit
    # A compiled graph must not branch on a size.
    padded = padded or is_compiling() or column != shape[-2]
    columns = _new(like, (*shape[:-2], shape[-1], column), dtype, padded)
    return columns.as_strided(shape, (shape[-1] * column, 1, column)[-len(shape) :])


def new_scale_words(
    like: torch.Tensor, shape: Sequence[int], *, packed: bool, mn_major: bool, padded: bool = False
) -> torch.Tensor:
    """For FP8 values of that shape: a float32 for each 128 columns, or if packed an int32 for each 512."""
    dtype, per_word = (torch.int32, 512) if packed else (torch.float32, 128)
    shape = (*shape[:-1], (shape[-1] + per_word - 1) // per_word)
    return new_mn_major(like, shape, dtype, padded=padded) if mn_major else _new(like, shape, dtype, padded)


def _new_workspace(like: torch.Tensor, size: int) -> torch.Tensor:
    if not _HAVE_TORCH or not isinstance(like, torch.Tensor):
        raise refusal("workspace", f"must be given, with {size} bytes, since the operands are not PyTorch tensors")
    return like.new_empty(size, dtype=torch.uint8)


_core.allocate_workspaces_with(_new_workspace)


def sm_count() -> int:
    return int(torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count)


def current_device(device: int | str | torch.device | None) -> int:
    """The ordinal of `device`, or else of PyTorch's current one; -1 leaves the choice to the runtime."""
    if isinstance(device, int):
        return device
    if device is not None:
        kind, _, ordinal = str(device).partition(":")
        if kind != "cuda" or not (ordinal or "0").isdigit():
            raise refusal("device", f"must be a CUDA device, not {device}")
        if ordinal:
            return int(ordinal)
    return torch.cuda.current_device() if _HAVE_TORCH and torch.cuda.is_available() else -1
