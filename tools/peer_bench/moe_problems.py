"""Shapes of the MoE layer, random operands for them, and the layer's definition."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from moe_weights import BLOCK, Checkpoint, random_projection
from torch import Tensor
from torch.nn import functional

Configuration = dict[str, Any]
# Takes x, what its library's `route` gives (for a peer, topk_ids and topk_weights), and out.
Layer = Callable[[Tensor, Tensor, Tensor, Tensor], object]
# As in DeepSeek V4 and gpt-oss.
LIMITS = {"swiglu_clamped": 10.0, "swiglu_oai": 7.0}
OAI_ALPHA = 1.702


@dataclass(frozen=True)
class Shape:
    name: str
    tokens: int
    hidden: int
    intermediate: int
    experts: int
    top_k: int
    skewed: bool = False
    weights: str = "fp8_block"
    activation: str = "swiglu"

    @property
    def fp8_checkpoint(self) -> bool:
        """These are published with activations to be quantised, unlike the weight-only formats."""
        return self.weights in ("fp8_block", "fp8_channel")

    @property
    def w8a8(self) -> bool:
        """Whether Ingot reads the weights as they are, and so quantises the activations of every batch."""
        takes_activation = self.activation not in ("relu2", "swiglu_oai")
        return self.weights == "fp8_block" and self.intermediate % BLOCK == 0 and takes_activation

    @property
    def packed_fp8(self) -> bool:
        """Ingot then quantises the activations only where that is faster."""
        return self.fp8_checkpoint and not self.w8a8


class Choices(NamedTuple):
    """A softmax router that renormalises makes the ids and the weights of the logits."""

    logits: Tensor
    ids: Tensor
    weights: Tensor


def _rounded(x: Tensor, group: int) -> Tensor:
    """To E4M3, with a scale for each group of columns. The last group may be short."""
    groups = functional.pad(x, (0, -x.shape[1] % group)).view(len(x), -1, group)
    # On a GPU, PyTorch divides by a number through its inverse, which would move every tie of some rows.
    scales = groups.abs().amax(2, keepdim=True).clamp(1e-10) / x.new_full((), 448)
    return ((groups / scales).to(torch.float8_e4m3fn).float() * scales).flatten(1)[:, : x.shape[1]]


def _activated(both: Tensor, activation: str) -> Tensor:
    if activation == "relu2":
        return both.relu().square()
    gate, up = both.chunk(2, 1)
    if limit := LIMITS.get(activation):
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if activation == "swiglu_oai":
        return (up + 1) * gate * (OAI_ALPHA * gate).sigmoid()
    return up * (functional.gelu(gate, approximate="tanh") if activation == "geglu_tanh" else functional.silu(gate))


@functools.lru_cache(maxsize=1)
def _checkpoint(
    weights: str, activation: str, experts: int, hidden: int, intermediate: int, seed: int, device: str
) -> Checkpoint:
    # Some products pass any limit, so that a library which ignores it is found out. Only gpt-oss has biases.
    gain, biased = LIMITS.get(activation, 1.5) / 1.5, activation == "swiglu_oai"
    torch.manual_seed(seed)
    with torch.device(device):
        return Checkpoint(
            random_projection(weights, experts, 1 if activation == "relu2" else 2, intermediate, hidden, gain, biased),
            random_projection(weights, experts, 1, hidden, intermediate, 1, biased),
        )


class Problem:
    """Each token picks distinct experts: uniformly, or if skewed, the nth most popular with odds of 1 / n."""

    def __init__(self, shape: Shape, seed: int, device: str = "cuda") -> None:
        self.shape = shape
        sizes = shape.experts, shape.hidden, shape.intermediate
        self.checkpoint = _checkpoint(shape.weights, shape.activation, *sizes, seed, device)
        torch.manual_seed(seed + 1)
        with torch.device(device):
            self.x = torch.randn(shape.tokens, shape.hidden, dtype=torch.bfloat16)
            odds = 1 / (1 + torch.randperm(shape.experts) * shape.skewed)
            self.topk_ids = odds.expand(shape.tokens, -1).multinomial(shape.top_k).int()
            self._chosen_logits = torch.rand(shape.tokens, shape.top_k).bfloat16()
            self.topk_weights = self._chosen_logits.float().softmax(1)

    def choices(self, ids: Tensor) -> Choices:
        others = -1 - torch.rand(len(ids), self.shape.experts, dtype=torch.bfloat16, device=ids.device)
        return Choices(others.scatter(1, ids.long(), self._chosen_logits), ids, self.topk_weights)

    def rotated_ids(self, count: int) -> list[Tensor]:
        """The same loads on other experts, so that no call finds its weights in L2. The last are the problem's own."""
        experts = self.shape.experts
        return [(self.topk_ids + turn * experts // count) % experts for turn in range(1, count + 1)]

    def active_experts(self) -> list[int]:
        return sorted(set(self.topk_ids.flatten().tolist()))

    def definition(self, quantized: bool = False, by_row: bool = False) -> Tensor:
        """In FP32 throughout; or with each product's input quantised to FP8, and the values before that in BF16.

        Those inputs have a scale for each row, or for block FP8 one for each block. `by_row` is as Ingot's packed
        experts have it: always one for each row, and with the gate and up in FP32.
        """
        in_blocks = self.shape.weights == "fp8_block" and not by_row

        def stored(x: Tensor) -> Tensor:
            return x.bfloat16().float() if quantized else x

        def operand(x: Tensor) -> Tensor:
            return _rounded(x, BLOCK if in_blocks else x.shape[1]) if quantized else x

        x = operand(self.x.float())
        out = torch.zeros_like(x)
        for expert in self.active_experts():
            tokens, choices = torch.where(self.topk_ids == expert)
            both = self.checkpoint.gate_up.product(x[tokens], expert)
            activated = operand(stored(_activated(both if by_row else stored(both), self.shape.activation)))
            out[tokens] += self.topk_weights[tokens, choices, None] * self.checkpoint.down.product(activated, expert)
        return out


def worst_token_difference(out: Tensor, wanted: Tensor) -> float:
    """Relative. A token that was left unwritten counts as 1."""
    return round(float(((out.float() - wanted).norm(dim=1) / wanted.norm(dim=1)).nan_to_num(1, 1).max()), 6)


def relative_error(out: Tensor, wanted: Tensor) -> float:
    return round(float(((out.float() - wanted).norm() / wanted.norm()).nan_to_num(1, 1)), 6)
