"""The speed of `generate`, and how far two models' logits are apart."""

import statistics
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

TIMED_RUNS = 3


def generate(model: Any, prompts: Tensor, new_tokens: int, **options: object) -> tuple[Tensor, float]:
    """The sequences, and the median of new tokens a second, the prompt's time included."""
    seconds = []
    # The first run compiles and allocates.
    for count in [2] + [new_tokens] * TIMED_RUNS:
        start = time.perf_counter()
        sequences = model.generate(
            prompts, attention_mask=torch.ones_like(prompts), min_new_tokens=count, max_new_tokens=count, **options
        ).cpu()
        seconds.append(time.perf_counter() - start)
    return sequences, len(prompts) * new_tokens / statistics.median(seconds[1:])


@dataclass
class Difference:
    """Over positions. The first two are of each position's logits as a vector, relative to the wanted one."""

    median: float
    worst: float
    same_greatest: float
    mean_kl: float

    @staticmethod
    def between(logits: Tensor, wanted: Tensor) -> "Difference":
        logits, wanted = logits.flatten(0, -2).float(), wanted.flatten(0, -2).float()
        errors = ((logits - wanted).norm(dim=1) / wanted.norm(dim=1)).nan_to_num(torch.inf)
        kl = torch.nn.functional.kl_div(
            logits.log_softmax(1), wanted.log_softmax(1), reduction="batchmean", log_target=True
        )
        same = (logits.argmax(1) == wanted.argmax(1)).float().mean()
        return Difference(errors.median().item(), errors.max().item(), same.item(), kl.item())
