"""Shapes of sampling, random rows for them, and a sorted double-precision check of a result."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
USUAL_SETTINGS = {"top_k": 50, "top_p": 0.9, "min_p": 0.1}
FILTERS_OF_KIND = {
    "plain": [],
    "top_k": ["top_k"],
    "top_p": ["top_p"],
    "min_p": ["min_p"],
    "top_k_top_p": ["top_k", "top_p"],
    "joint": ["top_k", "top_p"],
    "fused": ["top_k", "top_p", "min_p"],
}
# Added to the target's logits, it leaves about 4 in 5 drafts accepted.
DRAFT_NOISE = 0.5
# Logits of a greater deviation put most of a row's mass on a few tokens.
MOST_FLAT_SIGMA = 2
# Different inputs are made until they have about this many requests between them.
REQUESTS_PER_SHAPE = 256
SEED_STEP = 1_000_003


@dataclass(frozen=True)
class Shape:
    name: str
    input: str
    batch: int
    vocab: int
    kind: str = "plain"
    type: str = "fp32"
    output: str = "tokens"
    sigma: float = 4
    temperature: float = 1
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    drafts: int = 4

    @staticmethod
    def of(keys: dict[str, Any]) -> "Shape":
        """Gives each filter of the kind a usual setting if it has none. Raises ValueError."""
        filters = FILTERS_OF_KIND[keys.get("kind", "plain")]
        shape = Shape(**{**{key: USUAL_SETTINGS[key] for key in filters}, **keys})
        if extra := set(shape.filters) - set(filters):
            raise ValueError(f"{min(extra)} contradicts kind {shape.kind} in shape {shape.name}")
        if shape.input not in ("logits", "step") and (shape.temperature != 1 or shape.output == "logits"):
            raise ValueError(f"a temperature or masking contradicts input {shape.input} in shape {shape.name}")
        return shape

    @property
    def filters(self) -> dict[str, float]:
        """Those in use, in the order in which they apply."""
        used = {"top_k": 0 < self.top_k < self.vocab, "top_p": self.top_p < 1, "min_p": self.min_p > 0}
        return {key: getattr(self, key) for key, in_use in used.items() if in_use}

    @property
    def peers_have_it(self) -> bool:
        if self.batch == 0 or self.temperature == 0 or self.top_p == 0:
            return False
        if self.input == "drafts":
            return (self.kind, self.output) == ("plain", "tokens") and self.drafts > 0
        if self.output == "logits":
            return list(self.filters) == ["top_k"] and self.temperature == 1
        if self.output == "probs":
            has_work = self.input == "logits" or bool(self.filters)
            return has_work and self.kind != "joint" and self.min_p == 0
        return True

    @property
    def spread(self) -> str:
        return "peaked" if self.sigma > MOST_FLAT_SIGMA else "flat"

    def draws(self, repeats: int) -> int:
        """How many calls to time. A rejection sampler's time is luck, which only a large batch evens out."""
        if self.output != "tokens":
            return repeats
        return repeats * (13 if self.batch < 32 else 3 if self.batch < 256 else 1)

    @property
    def group(self) -> str:
        if self.input == "drafts":
            return "chain"
        if self.output == "probs":
            return "renorm" if self.filters else "softmax"
        return "mask" if self.output == "logits" else self.kind


class Problem:
    def __init__(self, shape: Shape, seed: int, device: str = "cuda") -> None:
        self.shape = shape
        torch.manual_seed(seed)
        dtype = TYPES[shape.type]
        rows = (shape.batch, shape.drafts + 1) if shape.input == "drafts" else (shape.batch,)
        logits = torch.randn(*rows, shape.vocab, device=device) * shape.sigma
        self.input = (logits if shape.input == "logits" else logits.softmax(-1)).to(dtype)
        if shape.input == "drafts":
            drafts = (logits[:, :-1] + DRAFT_NOISE * torch.randn_like(logits[:, :-1])).softmax(-1).contiguous()
            self.drafts = drafts.to(dtype)
            self.draft_tokens = drafts.flatten(0, 1).multinomial(1).view(shape.batch, -1).int()
        # As a share of the mass. A peer may sum in FP32, or round to the input's type between its steps.
        self._slack = 1e-4 if shape.type == "fp32" else 1e-2

    @cached_property
    def _weights(self) -> torch.Tensor:
        values = self.input.double()
        return (values / self.shape.temperature).softmax(-1) if self.shape.input == "logits" else values

    def _kept(self, slack: float) -> torch.Tensor:
        """A positive slack widens the top-p and min-p cuts, and a negative one narrows them."""
        shape, weights = self.shape, self._weights
        values, order = self.input.sort(-1, descending=True)
        ranked = weights.gather(-1, order)
        kept = weights >= min(shape.min_p * (1 - slack), 1) * ranked[:, :1]
        if "top_k" in shape.filters:
            lowest = values[:, shape.top_k - 1, None]
            kept &= self.input >= lowest
            ranked = ranked if shape.kind == "joint" else ranked * (values >= lowest)
        if "top_p" in shape.filters:
            above = ranked.cumsum(-1) - ranked
            count = (above < (shape.top_p + slack) * ranked.sum(-1, keepdim=True)).sum(-1, keepdim=True)
            kept &= self.input >= values.gather(-1, (count - 1).clamp(min=0))
        return kept

    @cached_property
    def _may_keep(self) -> torch.Tensor:
        return self._kept(self._slack)

    def _right_tokens(self, tokens: torch.Tensor) -> torch.Tensor:
        index = tokens.long().view(-1, 1).clamp(0, self.shape.vocab - 1)
        return (index[:, 0] == tokens) & (self._may_keep.gather(-1, index) & (self._weights.gather(-1, index) > 0))[
            :, 0
        ]

    def _right_probabilities(self, written: torch.Tensor) -> torch.Tensor:
        # The result shows which of the tokens at a cut it kept, and so what it must have divided by.
        wanted = self._weights * (self._kept(-self._slack) | (self._may_keep & (written != 0)))
        error = (written - wanted / wanted.sum(-1, keepdim=True)).abs().sum(-1)
        return (error <= self._slack) & (self._may_keep | (written == 0)).all(-1)

    def _right_chains(self, tokens: torch.Tensor) -> torch.Tensor:
        """Some drafts, then a token to which the target gives more than a rejected draft's row does, then -1."""
        drafts = self.shape.drafts
        last = ((tokens >= 0).sum(-1) - 1).clamp(min=0)
        requests = torch.arange(len(tokens), device=tokens.device)
        drawn = tokens[requests, last].long()
        token = drawn.clamp(0, self.shape.vocab - 1)
        subtracted = self.drafts[requests, last.clamp(max=drafts - 1), token] * (last < drafts)
        positions = torch.arange(drafts + 1, device=tokens.device) - last[:, None]
        return (
            ((tokens[:, :-1] == self.draft_tokens) | (positions[:, :-1] >= 0)).all(-1)
            & ((tokens == -1) | (positions <= 0)).all(-1)
            & (drawn == token)
            & (self.input[requests, last, token] > subtracted)
        )

    def wrong_rows(self, result: torch.Tensor) -> int:
        if self.shape.input == "drafts":
            right = self._right_chains(result)
        elif self.shape.output == "logits":
            right = (result == self.input.masked_fill(~self._may_keep, -torch.inf)).all(-1)
        elif self.shape.output == "probs":
            right = self._right_probabilities(result)
        else:
            right = self._right_tokens(result)
        return int((~right).sum())


def problems_of(shape: Shape, draws: int, seed: int, device: str = "cuda") -> list[Problem]:
    """Inputs to take in turn: a scan that stops at its token is as quick as the row's likeliest tokens are early."""
    count = min(draws, max(1, REQUESTS_PER_SHAPE // shape.batch)) if shape.output == "tokens" else 1
    return [Problem(shape, seed + index * SEED_STEP, device) for index in range(count)]
