"""Shapes of the MoE layer, random operands for them, and the layer's definition."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

BLOCK = 128
# The codes of all experts, and their block scales.
Matrix = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Shape:
    name: str
    tokens: int
    hidden: int
    intermediate: int
    experts: int
    top_k: int
    skewed: bool = False


def _values(codes: Tensor, scales: Tensor, tile_rows: int) -> Tensor:
    return codes.float() * scales.repeat_interleave(tile_rows, 0).repeat_interleave(BLOCK, 1)


def _rounded(x: Tensor) -> Tensor:
    scales = x.view(len(x), -1, BLOCK).abs().amax(2).clamp(1e-10) / 448
    return _values((x / scales.repeat_interleave(BLOCK, 1)).to(torch.float8_e4m3fn), scales, 1)


def _random_weights(experts: int, n: int, k: int) -> Matrix:
    codes = torch.randn(experts, n, k, dtype=torch.bfloat16).mul_(100).clamp_(-448, 448).to(torch.float8_e4m3fn)
    return codes, (torch.rand(experts, n // BLOCK, k // BLOCK) + 0.5) / (100 * k**0.5)


@functools.lru_cache(maxsize=1)
def _matrices(experts: int, hidden: int, intermediate: int, seed: int, device: str) -> tuple[Matrix, Matrix]:
    torch.manual_seed(seed)
    with torch.device(device):
        return _random_weights(experts, 2 * intermediate, hidden), _random_weights(experts, hidden, intermediate)


class Problem:
    """Each token picks distinct experts: uniformly, or if skewed, the nth most popular with odds of 1 / n."""

    def __init__(self, shape: Shape, seed: int, device: str = "cuda") -> None:
        self.shape = shape
        self.gate_up, self.down = _matrices(shape.experts, shape.hidden, shape.intermediate, seed, device)
        torch.manual_seed(seed + 1)
        with torch.device(device):
            self.x = torch.randn(shape.tokens, shape.hidden, dtype=torch.bfloat16)
            odds = 1 / (1 + torch.randperm(shape.experts) * shape.skewed)
            self.topk_ids = odds.expand(shape.tokens, -1).multinomial(shape.top_k).int()
            self.topk_weights = torch.rand(shape.tokens, shape.top_k).softmax(1)

    def rotated_ids(self, count: int) -> list[Tensor]:
        """The same loads on other experts, so that no call finds its weights in L2. The last are the problem's own."""
        experts = self.shape.experts
        return [(self.topk_ids + turn * experts // count) % experts for turn in range(1, count + 1)]

    def definition(self) -> Tensor:
        x = _rounded(self.x.float())
        out = torch.zeros_like(x)
        for expert in self.topk_ids.unique().tolist():  # type: ignore[no-untyped-call]
            tokens, choices = torch.where(self.topk_ids == expert)
            gate_up, down = (
                _values(codes[expert], scales[expert], BLOCK) for codes, scales in (self.gate_up, self.down)
            )
            gate, up = (x[tokens] @ gate_up.T).bfloat16().float().chunk(2, 1)
            activated = _rounded(torch.nn.functional.silu(gate).mul_(up).bfloat16().float())
            out[tokens] += self.topk_weights[tokens, choices, None] * (activated @ down.T)
        return out


def worst_token_difference(out: Tensor, wanted: Tensor) -> float:
    """Relative. A token that was left unwritten counts as 1."""
    return round(float(((out.float() - wanted).norm(dim=1) / wanted.norm(dim=1)).nan_to_num(1, 1).max()), 6)
