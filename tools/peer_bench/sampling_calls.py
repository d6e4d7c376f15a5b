"""The public functions that do a sampling shape's work, in a module with FlashInfer's names."""

import itertools
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from sampling_problems import Problem, Shape

# A function's name and its settings. Each step takes the result of the one before.
Step = tuple[str, dict[str, Any]]
# More random numbers than any one call uses.
OFFSET_STEP = 1 << 32


def _renormalising(filters: dict[str, float]) -> list[Step]:
    return [(f"{key}_renorm_probs", {key: value}) for key, value in filters.items() if key != "min_p"]


def _drawing(shape: Shape, scores: str) -> list[Step]:
    filters = shape.filters
    if "min_p" in filters:
        return [*_renormalising(filters), ("min_p_sampling_from_probs", {"min_p": shape.min_p})]
    order = {"filter_apply_order": "joint" if shape.kind == "joint" else "top_k_first"} if len(filters) == 2 else {}
    return [("_".join([*filters, "sampling_from", scores]), {**filters, **order})]


def steps_of(shape: Shape, has_fused_call: bool) -> list[Step]:
    if shape.input == "drafts":
        return [("chain_speculative_sampling", {})]
    if shape.output == "logits":
        return [("top_k_mask_logits", shape.filters)]
    softmax: list[Step] = [("softmax", {"temperature": shape.temperature})] if shape.input == "logits" else []
    if shape.output == "probs":
        return softmax + _renormalising(shape.filters)
    if shape.input == "logits" and shape.temperature == 1 and list(shape.filters) in ([], ["top_k", "top_p"]):
        return _drawing(shape, "logits")
    if shape.input == "logits" and has_fused_call and shape.kind != "joint":
        return [("sample", {"temperature": shape.temperature, **shape.filters})]
    return softmax + _drawing(shape, "probs")


def cake_steps_of(shape: Shape) -> list[Step]:
    """FlashInfer's `cake_sampling` draws from FP32 probabilities, after top-k and then top-p. Raises ValueError."""
    filters = ["top_k"] if shape.kind == "joint" else ["top_k", "top_p"]
    if shape.input == "drafts" or shape.output != "tokens" or list(shape.filters) not in (["top_k"], filters):
        raise ValueError("it only draws after top-k, or after top-k and then top-p")
    softmax: list[Step] = [("softmax", {"temperature": shape.temperature})] if shape.input == "logits" else []
    return [*softmax, ("draw", {"top_k": shape.top_k, "top_p": float(shape.top_p)})]


def cake_functions(flashinfer_sampling: Any, cake: Any) -> Any:
    """A module for `cake_steps_of`."""

    def draw(probs: torch.Tensor, top_k: int, top_p: float, seed: int, offset: int) -> Any:
        if (route := cake.cake_sampling_route(probs, top_k)) != "pipeline":
            raise ValueError(f"it would call FlashInfer's other sampler ({route})")
        return cake.top_k_top_p_sampling_from_probs(probs, top_k, top_p, philox_seed=seed, philox_offset=offset)

    return SimpleNamespace(softmax=flashinfer_sampling.softmax, draw=draw)


def classes_of(shape: Shape) -> list[str]:
    """Where FlashInfer needs several calls, a ratio also measures that it has no fused one."""
    single = len(steps_of(shape, has_fused_call=False)) == 1
    return [shape.spread, *(["single call", f"{shape.spread}, single call"] if single else [])]


def bind(module: ModuleType, steps: list[Step], problems: list[Problem], seed: int) -> Callable[[], torch.Tensor]:
    """Each call takes the next problem and a new offset. Every binding goes through the same sequence."""
    turns = zip(itertools.cycle(problems), itertools.count(0, OFFSET_STEP))
    *earlier, (last, settings) = [(getattr(module, name), settings) for name, settings in steps]
    shape = problems[0].shape
    # Given to a chain, so that no call has to clear its own.
    counts = [torch.zeros(shape.batch, dtype=torch.int32, device=problems[0].input.device) for _ in range(2)]

    def call() -> torch.Tensor:
        problem, offset = next(turns)
        rows = problem.input
        for function, its_settings in earlier:
            rows = function(rows, **its_settings)
        result: torch.Tensor
        if shape.input == "drafts":
            result = last(problem.drafts, problem.draft_tokens, rows, *counts, seed=seed, offset=offset)[0]
        elif shape.output == "tokens":
            result = last(rows, **settings, seed=seed, offset=offset)
        else:
            result = last(rows, **settings)
        return result

    return call
