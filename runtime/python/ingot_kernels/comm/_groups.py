"""FP8 in groups of the sizes that the kernels lack. PyTorch makes it from the norm, with the kernels' arithmetic."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._errors import refusal
from .._torch import custom_op, is_compiling, require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor

FUSED_SIZES = (None, 0, 16, 32, 64, 128)
_LEAST_EXPONENT = 94  # of a scale of at least 1e-10


def checked_words(words: Tensor | None, input: Tensor, size: object) -> Tensor:
    tokens, hidden = input.shape
    if not isinstance(size, int) or size <= 0 or hidden % size:
        raise refusal("block_quant_group_size", f"must be 16, 32, 64 or 128, or divide {hidden}, not {size!r}")
    require_tensor("scale_out", words, 2)
    assert words is not None
    shape, strides = [tokens, -(-hidden // (4 * size))], [1, -(-tokens // 4) * 4]
    laid_out = all(n <= 1 or got == wanted for n, got, wanted in zip(shape, words.stride(), strides, strict=True))
    if (words.dtype, list(words.shape), words.device) != (torch.int32, shape, input.device) or not laid_out:
        raise refusal("scale_out", f"must be int32 {shape} on {input.device}, with the strides {strides}")
    return words


def _quantize(norm: Tensor, codes: Tensor, words: Tensor, size: int) -> None:
    groups = torch.unflatten(norm.float(), 1, (-1, size))
    largest = groups.abs().amax(2)
    finite = largest.isfinite()
    # 448 is 1.75 * 2^8, so a fraction above three quarters carries into the next exponent.
    exponents = ((largest.view(torch.int32) + 0x1FFFFF >> 23) - 8).clamp(min=_LEAST_EXPONENT).where(finite, 255)
    scales = (exponents << 23).view(torch.float32).where(finite, torch.nan)
    values = (groups / scales[..., None]).to(torch.float8_e4m3fn).view(torch.uint8)
    codes.view(-1).view(torch.uint8)[: norm.numel()] = values.flatten()
    # The last column's padding may lie outside the storage.
    room = words.untyped_storage().nbytes() // 4 - int(words.storage_offset())
    words.as_strided((min(-(-len(words) // 4) * 4 * words.shape[1], room),), (1,)).zero_()
    words.copy_(torch.nn.functional.pad(exponents.byte(), (0, -exponents.shape[1] % 4)).view(torch.int32))


_traced = custom_op("quantize_fp8_groups", "Tensor norm, Tensor(a!) codes, Tensor(b!) words, int size", _quantize)


def quantize_groups(norm: Tensor, codes: Tensor, words: Tensor, size: int) -> None:
    (_traced if is_compiling() else _quantize)(norm, codes, words, size)
