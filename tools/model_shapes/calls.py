"""One call that a server of some model might make, drawn at random. None is for one that it would not."""

import math
from collections.abc import Callable, Sequence
from random import Random
from typing import TypeVar

import models

Shape = dict[str, int | str]
Model = TypeVar("Model", models.Experts, models.Dense, models.Size)

# Larger calls have so many tiles that they choose as these do, and take long to check.
MOST_PRODUCTS = 5e11
MOST_WEIGHTS = 2e9


def _model(random: Random, among: Sequence[Model], held_out: bool) -> Model:
    return random.choice([model for model in among if model.held_out == held_out])


def _batch(random: Random, most: int) -> int:
    """Each doubling is as likely as the next."""
    return round(math.exp(random.uniform(0, math.log(most))))


def _grouped_gemm(random: Random, held_out: bool) -> Shape | None:
    model = _model(random, models.EXPERTS, held_out)
    split, ranks = random.choice([("tp", 1), ("tp", 2), ("tp", 4), ("tp", 8), ("ep", 4), ("ep", 8), ("ep", 32)])
    tensor_ranks, expert_ranks = (ranks, 1) if split == "tp" else (1, ranks)
    if model.intermediate % (128 * tensor_ranks) or model.experts % expert_ranks:
        return None
    width, groups = model.intermediate // tensor_ranks, model.experts // expert_ranks
    layer, n, k = random.choice([("gate_up", 2 * width, model.hidden), ("down", model.hidden, width)])
    tokens = _batch(random, 16384)
    # With experts apart, each rank brings as many tokens as that.
    rows = tokens * model.top_k
    if rows * n * k > MOST_PRODUCTS or groups * n * k > MOST_WEIGHTS:
        return None
    layout = random.choice(["contiguous", "contiguous", "indptr", "masked" if tokens <= 256 else "contiguous"])
    m = {
        "contiguous": math.ceil((rows + 127 * groups) / 128) * 128,
        "indptr": rows,
        "masked": groups * math.ceil(min(rows, 8 * rows / groups + 64) / 128) * 128,
    }[layout]
    fused = layer == "gate_up" and random.random() < 0.5
    return {
        "name": f"{model.name}_{split}{ranks}_{layer}_t{tokens}",
        **{"m": m, "n": n, "k": k, "groups": groups, "valid_rows": rows},
        **{"layout": layout, "epilogue": "swiglu" if fused else "none"},
    }


def _fp4_gemm(random: Random, held_out: bool) -> Shape | None:
    model = _model(random, models.DENSE, held_out)
    ranks = random.choice([1, 2, 4, 8])
    layer, n, k = random.choice(
        [
            ("qkv", model.qkv // ranks, model.hidden),
            ("out", model.hidden, model.attention // ranks),
            ("gate_up", 2 * model.intermediate // ranks, model.hidden),
            ("down", model.hidden, model.intermediate // ranks),
        ]
    )
    m = _batch(random, 8192)
    # A rank that would hold so little of a layer is not worth its all-reduce.
    too_thin = ranks > 1 and model.hidden * model.intermediate / ranks < 2e7
    if too_thin or k % 32 or m * n * k > MOST_PRODUCTS or n * k > MOST_WEIGHTS / 4:
        return None
    return {
        "name": f"{model.name}_tp{ranks}_{layer}_m{m}",
        **{"m": m, "n": n, "k": k, "format": random.choice(["nvfp4", "nvfp4", "mxfp4"])},
        "activations": random.choice(["fp4", "fp4", "bf16", "bf16", "fp16"]),
    }


def _sampling(random: Random, held_out: bool) -> Shape | None:
    vocabulary = _model(random, models.VOCABULARIES, held_out)
    batch = _batch(random, 512)
    filters = ["plain", "top_k", "top_p", "min_p", "top_k_top_p", "joint"]
    calls: list[Shape] = [{"input": "probs", "kind": kind} for kind in filters]
    calls += [{"input": "logits", "kind": kind} for kind in ("plain", "top_p", "top_k_top_p", "fused")]
    calls += [
        {"input": "logits", "kind": "fused", "type": "bf16"},
        {"input": "logits", "output": "probs"},
        {"input": "drafts", "drafts": 3},
        {"input": "drafts", "drafts": 4},
    ]
    call = random.choice(calls)
    name = "_".join([vocabulary.name, *map(str, call.values()), f"b{batch}"])
    return {"name": name, "vocab": vocabulary.size, "batch": batch, **call}


def _allreduce(random: Random, held_out: bool) -> Shape | None:
    hidden = _model(random, models.HIDDEN, held_out)
    world = random.choice([2, 2, 4, 8])
    tokens = _batch(random, 1024 // world)
    pattern, algorithm = random.choice([0, 1, 1, 2, 3]), random.choice(["oneshot", "twoshot"])
    return {
        "name": f"{hidden.name}_w{world}_t{tokens}_p{pattern}_{algorithm}",
        **{"tokens": tokens, "hidden": hidden.size, "world": world, "pattern": pattern, "algorithm": algorithm},
    }


DRAW: dict[str, Callable[[Random, bool], Shape | None]] = {
    "grouped_fp8_gemm": _grouped_gemm,
    "mm_fp4": _fp4_gemm,
    "sampling": _sampling,
    "allreduce_fusion": _allreduce,
}
