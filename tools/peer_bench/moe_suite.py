"""The whole MoE layer, from its logits, in CUDA graphs, beside each peer at its best configuration."""

import functools
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

import ingot_kernels
import torch
from isolation import Sandbox
from moe_floor import floor_us, gpu_rates
from moe_libraries import Library
from moe_libraries import importable_libraries as importable_libraries
from moe_problems import Configuration, Problem, Shape, relative_error, worst_token_difference
from moe_weights import BLOCK
from results import Row, medians, with_times
from shape_files import WORKLOADS, read_objects
from timing import Call, captured, event_times, host_times

OP = "moe_layer"
# The tensor cores' short sums put a few activations across a step of E4M3. A wrong expert, row or weight gives about 1.
MOST_DIFFERENCE = 0.04
# With 16-bit activations only a few roundings to BF16 remain, of 2^-9 each.
MOST_16_BIT_DIFFERENCE = 2**-6
CALLS_PER_GRAPH = 8
SIZES = ["tokens", "hidden", "intermediate", "experts", "top_k"]
OPTIONAL = ["name", "weights", "activation", "skewed"]
# A peer compiles its kernels in this time.
_sandbox = Sandbox(timeout_seconds=180)
# Each takes long, so a peer is given up after so many.
MOST_CRASHES = 3
_crashes: Counter[str] = Counter()


def _check(shape: dict[str, Any]) -> None:
    sizes = {key: value for key, value in shape.items() if key not in OPTIONAL}
    if odd := set(sizes) ^ set(SIZES):
        raise ValueError(f"key '{min(odd)}' is {'unknown' if min(odd) in sizes else 'missing'}; a shape has {SIZES}")
    if not isinstance(shape.get("skewed", False), bool):
        raise ValueError("'skewed' must be true or false")
    ingot_kernels.explain_route(OP, {key: value for key, value in shape.items() if key != "skewed"}, arch="sm_90")
    cut_blocks = Shape(**shape).weights == "fp8_block" and sizes["hidden"] % BLOCK
    if cut_blocks or sizes["tokens"] < 1 or sizes["top_k"] > sizes["experts"]:
        raise ValueError(f"{shape['name']} needs tokens, whole blocks of scales in 'hidden', and 'top_k' experts")


def read_shapes(files: list[Path] | None, names: list[str]) -> list[Shape]:
    """Unless it says which, each with uniform loads, and with skewed ones if it has several tokens."""
    shapes = [
        Shape(**{**each, "name": each["name"] + "_skewed" * skewed, "skewed": skewed})
        for each in read_objects(files or [WORKLOADS / f"{OP}.json"], OP, names, _check)
        for skewed in ([each["skewed"]] if "skewed" in each else [False, True][: each["tokens"]])
    ]
    if not shapes:
        raise ValueError(f"there are no shapes for {OP}")
    return list(dict.fromkeys(shapes))


@functools.lru_cache(maxsize=1)
def _problem(shape: Shape, seed: int) -> Problem:
    return Problem(shape, seed)


@functools.lru_cache(maxsize=3)
def _definition(shape: Shape, seed: int, quantized: bool, by_row: bool = False) -> torch.Tensor:
    return _problem(shape, seed).definition(quantized, by_row)


def _checked_graph(library: Library, configuration: Configuration, shape: Shape, seed: int) -> tuple[Call, Row]:
    """What replays it, and the verdict on a replay's result."""
    problem, quantized = _problem(shape, seed), library.quantizes(shape)
    layer = library.load(shape, problem.checkpoint, **configuration)
    out, turns = torch.empty_like(problem.x), [problem.choices(ids) for ids in problem.rotated_ids(CALLS_PER_GRAPH)]
    replay = captured(lambda: [layer(problem.x, *library.route(problem.x, each), out) for each in turns])
    out.fill_(torch.nan)
    replay()
    difference = worst_token_difference(out, _definition(shape, seed, quantized))
    if library.may_quantize_rows and shape.packed_fp8 and difference > MOST_16_BIT_DIFFERENCE:
        quantized, difference = True, worst_token_difference(out, _definition(shape, seed, True, True))
    return replay, {
        "configuration": configuration,
        "activations": "fp8" if quantized else "bf16",
        "error": relative_error(out, _definition(shape, seed, False)),
        "difference": difference,
        "agrees": difference <= (MOST_DIFFERENCE if quantized else MOST_16_BIT_DIFFERENCE),
    }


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


def _error_beside_vllm(rows: dict[str, Row], libraries: list[Library]) -> Row:
    """Ingot's over that of vLLM's most accurate kernel with activations of the same type."""
    errors = {
        each.name: row["error"]
        for each in libraries
        if each.package == "vllm" and (row := rows[each.name]).get("agrees")
        if row["activations"] == rows["ingot"]["activations"] and row["error"]
    }
    if not errors:
        return {}
    name = min(errors, key=errors.__getitem__)
    return {"error_ratio": round(rows["ingot"]["error"] / errors[name], 3), "error_ratio_to": name}


def compare(shape: Shape, libraries: list[Library], repeats: int, seed: int) -> Row:
    """A peer runs in this process, in turns with the others, only once it has been right in the sandbox."""
    libraries = [library for library in libraries if library.takes(shape)]
    replays = {}
    rows: dict[str, Row] = {}
    for library in libraries:
        name = library.name
        rows[name] = {"agrees": True} if name == "ingot" else _search_in_sandbox(name, shape, seed)
        if rows[name].get("agrees"):
            replays[name], rows[name] = _checked_graph(library, rows[name].get("configuration", {}), shape, seed)
    times = {name: [us / CALLS_PER_GRAPH for us in each] for name, each in event_times(replays, repeats).items()}
    return {
        "name": shape.name,
        "group": f"{shape.tokens} token{'s' * (shape.tokens > 1)}",
        "classes": ["skewed" if shape.skewed else "uniform", shape.weights],
        "floor_us": floor_us(_problem(shape, seed), gpu_rates(), rows["ingot"]["activations"] == "fp8"),
        **_error_beside_vllm(rows, libraries),
        "libraries": with_times(rows, times),
    }


def host_costs(libraries: list[Library], repeats: int) -> dict[str, float]:
    """Only Ingot's: no peer has been through the sandbox yet."""
    problem = Problem(Shape("host", tokens=1, hidden=128, intermediate=128, experts=1, top_k=1), seed=0)
    layer = libraries[0].load(problem.shape, problem.checkpoint)
    operands = libraries[0].route(problem.x, problem.choices(problem.topk_ids))
    call = functools.partial(layer, problem.x, *operands, torch.empty_like(problem.x))
    return medians(host_times({"ingot": call}, repeats))
