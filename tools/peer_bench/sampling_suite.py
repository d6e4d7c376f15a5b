"""Sampling, beside FlashInfer's two samplers."""

import importlib
import itertools
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from importing import importable
from results import Row, medians, with_times
from sampling_calls import bind, cake_functions, cake_steps_of, classes_of, steps_of
from sampling_problems import Problem, Shape, problems_of
from shape_files import WORKLOADS, read_objects
from timing import LONG_LEAD_CYCLES, device_times, host_times

MODULES = {"ingot": "ingot_kernels.sampling", "flashinfer": "flashinfer.sampling", "cake": "flashinfer.cake_sampling"}


@dataclass
class Library:
    name: str
    version: str
    module: ModuleType


def read_shapes(files: list[Path] | None, names: list[str]) -> list[Shape]:
    objects = read_objects(
        files or [WORKLOADS / "sampling.json", Path(__file__).with_name("sampling.json")], "sampling", names
    )
    shapes = [shape for shape in dict.fromkeys(map(Shape.of, objects)) if shape.peers_have_it]
    if not shapes:
        raise ValueError("there are no shapes for sampling that FlashInfer has functions for")
    return shapes


def importable_libraries() -> tuple[list[Library], dict[str, str]]:
    def library(name: str, version: str) -> Library:
        module = importlib.import_module(MODULES[name])
        usual = importlib.import_module("flashinfer.sampling") if name == "cake" else None
        return Library(name, version, cake_functions(usual, module) if usual else module)

    return importable(MODULES, library)


def host_costs(libraries: list[Library], repeats: int) -> dict[str, float]:
    """The problem is small enough that the GPU never holds the host up."""
    problem = Problem(Shape("host", "probs", batch=1, vocab=128), seed=0)
    steps = steps_of(problem.shape, has_fused_call=False)
    calls = {each.name: bind(each.module, steps, [problem], 0) for each in libraries if each.name != "cake"}
    for name, call in list(calls.items())[1:]:
        try:
            call()
        except Exception:  # which `compare` reports
            del calls[name]
    return medians(host_times(calls, repeats))


def compare(shape: Shape, libraries: list[Library], repeats: int, seed: int) -> Row:
    draws = shape.draws(repeats)
    problems = problems_of(shape, draws, seed)
    calls = {}
    rows: dict[str, Row] = {}
    for library in libraries:
        try:
            steps = cake_steps_of(shape) if library.name == "cake" else steps_of(shape, library.name == "ingot")
            call = bind(library.module, steps, problems, seed)
            results = [call() for _ in range(draws if shape.output == "tokens" else 1)]
        except Exception as error:  # A peer compiles at its first call, which fails in many ways.
            if library.name == "ingot":
                raise
            rows[library.name] = {"refused": str(error).strip()}
            continue
        # Bound again, so that the draws that are timed are those that were checked.
        calls[library.name] = bind(library.module, steps, problems, seed)
        wrong = sum(map(Problem.wrong_rows, itertools.cycle(problems), results))
        rows[library.name] = {"calls": [name for name, _ in steps], "wrong_rows": wrong, "agrees": wrong == 0}
    times = device_times(calls, draws, LONG_LEAD_CYCLES)
    return {
        "name": shape.name,
        "group": shape.group,
        "classes": classes_of(shape),
        "repeats": draws,
        "libraries": with_times(rows, times),
    }
