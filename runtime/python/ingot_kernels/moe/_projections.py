"""From one projection's tensors, under the names that checkpoints give them, to one form for all formats."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from .._errors import refusal
from .._torch import torch, widened
from ._experts import Format, Matrices

if TYPE_CHECKING:
    from torch import Tensor

_CODES = ("weight", "weight_packed", "blocks")
_SCALES = ("weight_scale_inv", "scale_inv", "weight_scale", "scale", "scales")
# All but the last are for activations, which stay in 16 bits or get scales of their own.
_UNUSED = (*(f"{each}_scale" for each in ("input", "input_global", "output", "q", "k", "v")), "weight_shape")
_KNOWN = {*_CODES, *_SCALES, *_UNUSED, "weight_scale_2", "weight_global_scale", "bias"}
_FP8_BLOCKS = tuple(itertools.product((128, 64, 32, 1), (128, 64, 32)))


class Projection(NamedTuple):
    """Its codes are bytes, its scales float32, and its factors one for each row."""

    weights: Format
    columns: int
    block: tuple[int, int]
    matrices: Matrices

    @property
    def rows(self) -> int:
        return self.matrices.codes.shape[1]

    def refined(self, block: tuple[int, int]) -> Projection:
        """With smaller blocks, whose sizes divide these."""
        scales = self.matrices.scales
        if scales is None or block == self.block:
            return self._replace(block=block)
        for axis, size in enumerate((self.rows, self.columns)):
            firsts = torch.arange(0, size, block[axis], device=scales.device)
            scales = scales.index_select(axis + 1, firsts // self.block[axis])
        return self._replace(block=block, matrices=self.matrices._replace(scales=scales))

    def with_rows(self, first: int, end: int) -> Projection:
        """They must not cut a block."""
        codes, scales, factors, bias = self.matrices
        rows, blocks = slice(first, end), slice(first // self.block[0], end // self.block[0])
        parts = ((scales, blocks), (factors, rows), (bias, rows))
        return self._replace(
            matrices=Matrices(codes[:, rows], *(None if each is None else each[:, part] for each, part in parts))
        )

    def with_columns(self, first: int, end: int) -> Projection:
        """Likewise. Only the part that starts at 0 keeps the bias, since the parts' results are summed."""
        codes, scales, factors, bias = self.matrices
        codes = codes[..., first * codes.shape[2] // self.columns : end * codes.shape[2] // self.columns]
        scales = None if scales is None else scales[..., first // self.block[1] : end // self.block[1]]
        return self._replace(columns=end - first, matrices=Matrices(codes, scales, factors, None if first else bias))


def joined(name: str, parts: Sequence[Projection], axis: int) -> Projection:
    """Side by side along the experts or the rows."""

    def kind(each: Projection) -> object:
        return each[:3], each.matrices.codes.shape[1 - axis], [field is None for field in each.matrices]

    if any(kind(each) != kind(parts[0]) for each in parts):
        raise refusal(name, "must all have one format and one shape")
    fields = zip(*(each.matrices for each in parts), strict=True)
    return parts[0]._replace(
        matrices=Matrices._make(None if each[0] is None else torch.cat(each, axis) for each in fields)
    )


def refined(read: dict[str, Projection], rows: Sequence[int], columns: Sequence[int]) -> dict[str, Projection]:
    """With one size of block, which a cut at any of those rows and columns leaves whole."""
    heights, widths = zip(*(each.block for each in read.values()), strict=True)
    block = math.gcd(*rows, *heights), math.gcd(*columns, *widths)
    return {projection: each.refined(block) for projection, each in read.items()}


def on_device(projection: Projection, dtype: torch.dtype, device: torch.device | str) -> Matrices:
    codes, *others = (None if each is None else each.to(device).contiguous() for each in projection.matrices)
    assert codes is not None
    eight_bits = "fp8" in projection.weights
    return Matrices(
        codes.view(torch.float8_e4m3fn if eight_bits else dtype if projection.weights == "bf16" else torch.uint8),
        *others,
    )


def _for_each_row(name: str, values: Tensor, codes: Tensor, parts: int) -> Tensor:
    experts, rows, _ = codes.shape
    values = values.float().reshape(experts if values.numel() > 1 else 1, -1)
    if values.shape[1] not in (1, parts, rows) or rows % values.shape[1]:
        raise refusal(name, f"has {values.shape[1]} values for {rows} rows, so it is not known which rows each is for")
    return values.repeat_interleave(rows // values.shape[1], 1).expand(experts, -1)


def _format_of(name: str, codes: Tensor, scales: Tensor | None, global_scale: bool) -> tuple[Format, int]:
    """And the columns."""
    columns = codes.shape[2]
    e8m0 = scales is not None and scales.dtype in (torch.uint8, getattr(torch, "float8_e8m0fnu", None))
    if scales is None:
        if codes.dtype in (torch.bfloat16, torch.float16, torch.float32):
            return "bf16", columns
    elif codes.dtype == torch.float8_e4m3fn:
        return "mxfp8" if e8m0 and scales.shape[1:] == (codes.shape[1], columns // 32) else "fp8_block", columns
    elif codes.dtype == torch.int32 and not e8m0:
        return "int4", columns * 8
    elif codes.dtype in (torch.uint8, torch.int8, getattr(torch, "float4_e2m1fn_x2", None)):
        if global_scale and scales.dtype in (torch.float8_e4m3fn, torch.uint8):
            return "nvfp4", columns * 2
        if e8m0:
            return "mxfp4", columns * 2
    scaled = (
        "no scales" if scales is None else f"scales of {scales.dtype}{'' if global_scale else ' and no global scale'}"
    )
    raise refusal(name, f"is in no format that Ingot serves: it has codes of {codes.dtype}, with {scaled}")


def _block_of(name: str, weights: Format, rows: int, columns: int, scales: Tensor) -> tuple[int, int]:
    if weights == "int4":
        blocks: Sequence[tuple[int, int]] = [(1, size) for size in (32, 64, 128, columns)]
    else:
        blocks = _FP8_BLOCKS if weights == "fp8_block" else [(1, 16 if weights == "nvfp4" else 32)]
    for block in blocks:
        if scales.shape[1:] == (-(-rows // block[0]), -(-columns // block[1])):
            return block
    raise refusal(
        name, f"has scales of the shape {list(scales.shape[1:])}, which fit no {weights} of {rows} x {columns}"
    )


def read_projection(name: str, fields: dict[str, Tensor], dtype: torch.dtype, parts: int = 1) -> Projection:
    """Each field's first index is the expert's. It may have a scale for each of so many equal `parts`."""
    if unknown := sorted(set(fields) - _KNOWN):
        raise refusal(f"{name}.{unknown[0]}", "belongs to a kind of quantisation that Ingot does not serve")
    all_codes, all_scales = ([fields[each] for each in names if each in fields] for names in (_CODES, _SCALES))
    if len(all_codes) != 1 or len(all_scales) > 1:
        raise refusal(name, f"must have one tensor of weights and at most one of scales, but it has {sorted(fields)}")
    codes, scales = all_codes[0].flatten(2) if "blocks" in fields else all_codes[0], next(iter(all_scales), None)
    if codes.dim() != 3:
        raise refusal(name, "must be a matrix for each expert")
    factors = None
    if "weight_scale_2" in fields:
        factors = _for_each_row(f"{name}.weight_scale_2", fields["weight_scale_2"], codes, parts)
    elif "weight_global_scale" in fields:  # a divisor
        factors = 1 / _for_each_row(f"{name}.weight_global_scale", fields["weight_global_scale"], codes, parts)
    if factors is not None and not (factors.isfinite() & (factors > 0)).all():
        raise refusal(name, "must have a global scale that is positive and finite")
    weights, columns = _format_of(name, codes, scales, factors is not None)
    if "weight_shape" in fields and fields["weight_shape"].flatten()[-1].item() != columns:
        raise refusal(f"{name}.weight_shape", f"does not give the {columns} columns of 4-bit codes")

    block = (1, 32)
    if scales is not None:
        scales = widened(scales.view(torch.float8_e4m3fn) if weights == "nvfp4" else scales).float()
        if scales.dim() == 5 and scales.shape[2::2] == (1, 1):  # ModelOpt's blocks
            scales = scales[:, :, 0, :, 0]
        rows = codes.shape[1]
        whole_rows = scales.dim() < 3 or ("weight_scale" in fields and scales.shape[1:] in ((rows, 1), (1, 1)))
        if weights == "fp8_block" and whole_rows:
            factors = _for_each_row(name, scales, codes, parts) * (1 if factors is None else factors)
            weights, scales = "fp8_channel", None
        else:
            block = _block_of(name, weights, rows, columns, scales)
    codes = (codes.to(dtype) if weights == "bf16" else codes).contiguous().view(torch.uint8)
    bias = fields["bias"].float() if "bias" in fields else None
    return Projection(weights, columns, block, Matrices(codes, scales, factors, bias))
