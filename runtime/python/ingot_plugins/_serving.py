"""The calls of a step, and what becomes of the bad data that they meet."""

import logging
from typing import Any

import ingot_kernels
import torch
from ingot_kernels import sampling
from torch import Tensor

from . import _allreduce

# Of a request in one `sample_step`.
MOST_TOKENS = 33
MOST_LOGPROBS = 20

_logger = logging.getLogger("ingot")
_logged_events = 0


def draw(logits: Tensor, *, top_k: int | Tensor | None, top_p: float | Tensor | None, **options: Any) -> Tensor:
    """int64 tokens. A bad row gets a stand-in from the vocabulary, since a framework would index with a -1."""
    tokens = logits.new_empty(len(logits), dtype=torch.int64)
    top_k, top_p = 0 if top_k is None else top_k, 1.0 if top_p is None else top_p
    sampling.sample(logits, top_k=top_k, top_p=top_p, out=tokens, return_valid=True, **options)
    return tokens


def log_invalid_data() -> None:
    """For each step. Bad data stops nothing: the rubbish in a graph's padding rows is counted too.

    Naming the causes waits for the GPU, so that is done only each time that the count has doubled.
    """
    global _logged_events
    events = ingot_kernels.counters()["invalid_data"]
    if events <= 2 * _logged_events or torch.cuda.is_current_stream_capturing():
        return
    _logged_events = events
    log_causes()


def log_causes() -> None:
    """Waits for the GPU, and takes the report of any bad data so far."""
    try:
        ingot_kernels.check()
    except ingot_kernels.Error as error:
        if error.code != "invalid_data":
            raise
        events = ingot_kernels.counters()["invalid_data"]
        _logger.warning("Ingot: %s (%d events so far, padding rows included)", error, events)


def step(stock: Any, *arguments: Any, **keywords: Any) -> Any:
    """The hook for a server's step."""
    _allreduce.check()
    log_invalid_data()
    return stock(*arguments, **keywords)
