"""Random experts in each format, as a checkpoint holds them, and the values that they stand for."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from ingot_kernels.moe import Matrices
from torch import Tensor

Prepared = TypeVar("Prepared")
BLOCK = 128
E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


class Format(NamedTuple):
    bits: int
    code_rms: float
    # The rows and the columns that share a scale.
    block: tuple[int, int] | None = None
    scale_type: torch.dtype = torch.float32


FORMATS = {
    "fp8_block": Format(8, 100, (BLOCK, BLOCK)),
    "fp8_channel": Format(8, 100),
    "mxfp8": Format(8, 100, (1, 32), torch.float8_e8m0fnu),
    "mxfp4": Format(4, 2.9, (1, 32), torch.float8_e8m0fnu),
    "nvfp4": Format(4, 2.9, (1, 16), torch.float8_e4m3fn),
    "int4": Format(4, 4.2, (1, 32), torch.bfloat16),
    "bf16": Format(16, 1),
}


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@dataclass(frozen=True)
class Projection:
    """Of all experts. It stacks `parts` matrices of n x k, the gate's first. Each starts a new block of scales."""

    weights: str
    parts: int
    n: int
    k: int
    tensors: Matrices

    def scales_for(self, rows: int, columns: int, experts: slice = slice(None)) -> Tensor:
        """In FP32, for smaller blocks, whose sizes divide the format's and the matrix's."""
        scales, block = self.tensors.scales, FORMATS[self.weights].block
        assert scales is not None and block
        spread = torch.unflatten(scales[experts].float(), 1, (self.parts, -1))
        spread = spread.repeat_interleave(block[0] // rows, 2).repeat_interleave(block[1] // columns, 3)
        return spread[:, :, : self.n // rows, : self.k // columns].flatten(1, 2).contiguous()

    def padded(self, n: int, k: int) -> "Projection":
        """With weights of 0, or in INT4 scales of 0."""
        if (n, k) == (self.n, self.k):
            return self

        def pad(tensor: Tensor, rows: int, columns: int) -> Tensor:
            parts = torch.unflatten(tensor.view(torch.uint8), 1, (self.parts, -1))
            margins = 0, columns * tensor.element_size() - parts.shape[3], 0, rows - parts.shape[2]
            return torch.nn.functional.pad(parts, margins).flatten(1, 2).view(tensor.dtype)

        (codes, scales, factors, bias), block = self.tensors, FORMATS[self.weights].block
        codes = pad(codes, n, k * codes.shape[2] // self.k)
        if scales is not None and block:
            scales = pad(scales, -(-n // block[0]), -(-k // block[1]))
        if factors is not None and factors.shape[1] > 1:
            factors = pad(factors[..., None], n, 1)[..., 0]
        if bias is not None:
            bias = pad(bias[..., None], n, 1)[..., 0]
        return Projection(self.weights, self.parts, n, k, Matrices(codes, scales, factors, bias))

    def values(self, expert: int) -> Tensor:
        codes, scales, factors, _ = self.tensors
        codes = codes[expert]
        if FORMATS[self.weights].bits == 4:
            table = range(-8, 8) if self.weights == "int4" else [*E2M1, *(-each for each in E2M1)]
            nibbles = torch.stack((codes & 15, codes >> 4), 2).flatten(1)
            codes = torch.tensor(table, device=codes.device)[nibbles.int()]
        values = codes.float()
        if scales is not None:
            values = values * self.scales_for(1, 1, slice(expert, expert + 1))[0]
        return values if factors is None else values * factors[expert, :, None]

    def product(self, x: Tensor, expert: int) -> Tensor:
        """In FP32."""
        bias = self.tensors.bias
        return x @ self.values(expert).T + (0 if bias is None else bias[expert])

    def expert_bytes(self) -> int:
        return sum(tensor[0].nbytes for tensor in self.tensors if tensor is not None)


def random_projection(weights: str, experts: int, parts: int, n: int, k: int, gain: float, biased: bool) -> Projection:
    """Its products with normal values have a deviation of about `gain`."""
    bits, code_rms, block, scale_type = FORMATS[weights]
    rows, unit = parts * n, gain / (code_rms * k**0.5)
    if bits == 4:
        codes = torch.randint(256, (experts, rows, k // 2), dtype=torch.uint8)
        if weights == "int4":  # -8 becomes 0, for a mean of 0. Humming has a decoder for weights without it.
            codes += (codes & 15 == 0).byte() * 8 + (codes < 16).byte() * 128
    else:
        codes = torch.randn(experts, rows, k, dtype=torch.bfloat16)
        codes = codes.mul_(unit) if bits == 16 else codes.mul_(code_rms).clamp_(-448, 448).to(torch.float8_e4m3fn)
    scales = factors = None
    if weights == "nvfp4":
        factors, unit = (torch.rand(experts, 1) + 0.5) * unit / 256, 256
    if weights == "fp8_channel":  # in BF16's precision, since some peers keep no more
        factors = ((torch.rand(experts, rows) + 0.5) * unit).bfloat16().float()
    if block:
        scales = ((torch.rand(experts, parts * -(-n // block[0]), -(-k // block[1])) + 0.5) * unit).to(scale_type)
    bias = torch.randn(experts, rows, dtype=torch.bfloat16) * (gain / 2) if biased else None
    return Projection(weights, parts, n, k, Matrices(codes, scales, factors, bias))


@dataclass(eq=False)
class Checkpoint:
    gate_up: Projection
    down: Projection
    _prepared: dict[Hashable, Any] = field(default_factory=dict)

    def padded(self, hidden_multiple: int, intermediate_multiple: int) -> tuple[Projection, Projection]:
        hidden, intermediate = round_up(self.down.n, hidden_multiple), round_up(self.down.k, intermediate_multiple)
        return self.gate_up.padded(intermediate, hidden), self.down.padded(hidden, intermediate)

    def once(self, prepare: Callable[..., Prepared], *arguments: Hashable) -> Prepared:
        """`prepare(self, *arguments)`: what a server does at load time, kept for all batch sizes."""
        if (prepare, arguments) not in self._prepared:
            self._prepared[prepare, arguments] = prepare(self, *arguments)
        prepared: Prepared = self._prepared[prepare, arguments]
        return prepared
