"""`sample_step`, beside `sample`, one read of its inputs, and the fastest peer for each kind of step."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import step_calls
from importing import importable
from moe_floor import gpu_rates
from results import Row, medians, with_times
from sampling_problems import Shape
from shape_files import read_objects
from step_calls import Call, Step
from timing import LONG_LEAD_CYCLES, device_times, host_times

MODULES = {
    "ingot": "ingot_kernels",
    "ingot_sample": "ingot_kernels",
    "argmax": "torch",
    "cake": "flashinfer.cake_sampling",
    "vllm": "vllm.v1.worker.gpu.sample.sampler",
}
# A top-k of 1 is greedy.
KINDS: dict[str, dict[str, Any]] = {
    "greedy": {"kind": "top_k", "top_k": 1},
    "top_p": {"kind": "top_p"},
    "top_k50_top_p": {"kind": "top_k_top_p"},
    "top_k1000_top_p": {"kind": "top_k_top_p", "top_k": 1000},
    "min_p": {"kind": "min_p"},
    "whole": {"kind": "top_k_top_p", "input": "step", "temperature": 0.7},
}


class Library(NamedTuple):
    name: str
    version: str
    bind: Callable[[Step], Call]


def _usual_shapes() -> Iterator[dict[str, Any]]:
    """Every kind at one vocabulary, and then two kinds at other sizes."""
    rows = ("fp32", "bf16"), (4, 1)
    others = itertools.product(("top_p", "top_k50_top_p"), (32000, 50257, 262144), (7, 48, 200), *rows)
    for kind, vocab, batch, type_, sigma in (*itertools.product(KINDS, [151936], (1, 32, 128, 256), *rows), *others):
        name = f"{kind}_v{vocab}_b{batch}_{type_}{'_flat' * (sigma == 1)}"
        yield {"name": name, "input": "logits", "vocab": vocab, "batch": batch, "type": type_, "sigma": sigma} | KINDS[
            kind
        ]


def read_shapes(files: list[Path] | None, names: list[str]) -> list[Shape]:
    objects = read_objects(files, "sampling", names) if files else _usual_shapes()
    shapes = [Shape.of(each) for each in objects if each["input"] in ("logits", "step")]
    shapes = [
        each for each in shapes if (each.name in names or not names) and each.output == "tokens" and each.peers_have_it
    ]
    if not shapes:
        raise ValueError("there are no such shapes that draw tokens from logits")
    return shapes


def importable_libraries() -> tuple[list[Library], dict[str, str]]:
    return importable(MODULES, lambda name, version: Library(name, version, getattr(step_calls, name)))


def host_costs(libraries: list[Library], repeats: int) -> dict[str, float]:
    step = Step(Shape("host", "logits", batch=1, vocab=128), seed=0)
    return medians(host_times({each.name: each.bind(step) for each in libraries[:2]}, repeats))


def compare(shape: Shape, libraries: list[Library], repeats: int, seed: int) -> Row:
    step, calls = Step(shape, seed), {}
    rows: dict[str, Row] = {}
    for library in libraries:
        try:
            call = library.bind(step)
            wrong = sum(step.problem.wrong_rows(call()) for _ in range(3))
        except Exception as error:  # A peer compiles at its first call, which fails in many ways.
            if library.name == "ingot":
                raise
            rows[library.name] = {"refused": str(error).strip()}
            continue
        calls[library.name], rows[library.name] = call, {"wrong_rows": wrong, "agrees": wrong == 0}
    return {
        "name": shape.name,
        "group": "whole" if step.whole else shape.group,
        "classes": [shape.spread],
        "floor_us": round(step.bytes_read / gpu_rates().bytes_read, 1),
        "libraries": with_times(rows, device_times(calls, repeats, LONG_LEAD_CYCLES)),
    }
