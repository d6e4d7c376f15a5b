"""The whole MoE layer in CUDA graphs, beside each peer at its best configuration."""

import functools
import statistics
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import Any

import ingot_kernels
import torch
from isolation import Sandbox
from moe_libraries import Configuration, Library
from moe_libraries import importable_libraries as importable_libraries
from moe_problems import BLOCK, Problem, Shape, worst_token_difference
from results import Row, medians, with_times
from shape_files import WORKLOADS, read_objects
from timing import Call, captured, event_times, host_times

OP = "moe_layer"
# The tensor cores' short sums put a few activations across a step of E4M3. A wrong expert, row or weight gives about 1.
MOST_DIFFERENCE = 0.04
CALLS_PER_GRAPH = 8
SIZES = [field.name for field in fields(Shape) if field.name not in ("name", "skewed")]
KIND = {"weights": "fp8_block", "activation": "swiglu"}
# A peer compiles its kernels in this time.
_sandbox = Sandbox(timeout_seconds=180)
# Each takes long, so a peer is given up after so many.
MOST_CRASHES = 3
_crashes: Counter[str] = Counter()


def _peers_have_it(shape: dict[str, Any]) -> bool:
    """The adapters are for SwiGLU on whole blocks of FP8."""
    return all(shape.get(key, value) == value for key, value in KIND.items()) and shape["intermediate"] % BLOCK == 0


def _check(shape: dict[str, Any]) -> None:
    sizes = {key: value for key, value in shape.items() if key not in ("name", *KIND)}
    if odd := set(sizes) ^ set(SIZES):
        raise ValueError(f"key '{min(odd)}' is {'unknown' if min(odd) in sizes else 'missing'}; a shape has {SIZES}")
    ingot_kernels.explain_route(OP, shape, arch="sm_90")
    if (_peers_have_it(shape) and sizes["hidden"] % BLOCK) or sizes["tokens"] < 1 or sizes["top_k"] > sizes["experts"]:
        raise ValueError(f"{shape['name']} needs tokens, whole blocks of {BLOCK} in 'hidden', and 'top_k' experts")


def read_shapes(files: list[Path] | None, names: list[str]) -> list[Shape]:
    """Each with uniform loads, and with skewed ones if it has several tokens."""
    shapes = [
        Shape(each["name"] + "_skewed" * skewed, **{key: each[key] for key in SIZES}, skewed=skewed)
        for each in read_objects(files or [WORKLOADS / f"{OP}.json"], OP, names, _check)
        if _peers_have_it(each)
        for skewed in (False, True)[: each["tokens"]]
    ]
    if not shapes:
        raise ValueError(f"there are no shapes for {OP} with SwiGLU on whole blocks of FP8")
    return list(dict.fromkeys(shapes))


@functools.lru_cache(maxsize=1)
def _problem(shape: Shape, seed: int) -> tuple[Problem, torch.Tensor]:
    problem = Problem(shape, seed)
    return problem, problem.definition()


def _checked_graph(library: Library, configuration: Configuration, shape: Shape, seed: int) -> tuple[Call, Row]:
    """What replays it, and the verdict on a replay's result."""
    problem, wanted = _problem(shape, seed)
    layer = library.load(shape, problem.gate_up, problem.down, **configuration)
    out, all_ids = torch.empty_like(problem.x), problem.rotated_ids(CALLS_PER_GRAPH)
    replay = captured(lambda: [layer(problem.x, ids, problem.topk_weights, out) for ids in all_ids])
    out.fill_(torch.nan)
    replay()
    difference = worst_token_difference(out, wanted)
    return replay, {"configuration": configuration, "difference": difference, "agrees": difference <= MOST_DIFFERENCE}


def _search(library: Library, shape: Shape, seed: int) -> Row:
    """The verdict on the quickest configuration that is right; or else on one that is wrong; or else a refusal."""
    best: tuple[float, Row] = float("inf"), {}
    for configuration in library.configurations(shape):
        try:
            replay, verdict = _checked_graph(library, configuration, shape, seed)
        except Exception as error:  # Peers refuse with assertions, too.
            torch.cuda.synchronize()  # which ends this process if the context is spoilt
            best = best[0], best[1] or {"refused": f"{type(error).__name__}: {error}".strip()}
            continue
        if verdict["agrees"]:
            best = min(best, (statistics.median(event_times({"": replay}, 3)[""]), verdict), key=lambda each: each[0])
        elif not best[1].get("agrees"):
            best = best[0], verdict
    return best[1]


def _search_by_name(name: str, shape: Shape, seed: int) -> Row:
    return _search(next(each for each in _libraries() if each.name == name), shape, seed)


@functools.cache
def _libraries() -> list[Library]:
    return importable_libraries()[0]


def _search_in_sandbox(name: str, shape: Shape, seed: int) -> Row:
    if _crashes[name] == MOST_CRASHES:
        return {"refused": f"it has crashed or hung {MOST_CRASHES} times"}
    try:
        return _sandbox.call(_search_by_name, name, shape, seed)
    except ChildProcessError as error:
        _crashes[name] += 1
        return {"refused": str(error)}


def compare(shape: Shape, libraries: list[Library], repeats: int, seed: int) -> Row:
    """A peer runs in this process, in turns with the others, only once it has been right in the sandbox."""
    replays = {}
    rows: dict[str, Row] = {}
    for library in libraries:
        name = library.name
        rows[name] = {"agrees": True} if name == "ingot" else _search_in_sandbox(name, shape, seed)
        if rows[name].get("agrees"):
            replays[name], rows[name] = _checked_graph(library, rows[name].get("configuration", {}), shape, seed)
    times = {name: [us / CALLS_PER_GRAPH for us in each] for name, each in event_times(replays, repeats).items()}
    loads = "skewed" if shape.skewed else "uniform"
    group = f"{shape.tokens} token{'s' * (shape.tokens > 1)}"
    return {"name": shape.name, "group": group, "classes": [loads], "libraries": with_times(rows, times)}


def host_costs(libraries: list[Library], repeats: int) -> dict[str, float]:
    """Only Ingot's: no peer has been through the sandbox yet."""
    problem = Problem(Shape("host", tokens=1, hidden=128, intermediate=128, experts=1, top_k=1), seed=0)
    layer = libraries[0].load(problem.shape, problem.gate_up, problem.down)
    call = functools.partial(layer, problem.x, problem.topk_ids, problem.topk_weights, torch.empty_like(problem.x))
    return medians(host_times({"ingot": call}, repeats))
