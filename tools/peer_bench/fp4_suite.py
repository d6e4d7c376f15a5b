"""The FP4 GEMM with FP4 and with BF16 activations, beside Humming, and cuBLAS on dequantised weights."""

import sys
from pathlib import Path

from fp4_libraries import Call, Library
from fp4_libraries import importable_libraries as importable_libraries
from fp4_problems import Problem, Shape
from results import Row, medians, with_times
from shape_files import WORKLOADS, read_objects
from timing import LONG_LEAD_CYCLES, device_times, host_times

OP = "mm_fp4"
# Rounding to BF16 costs at most 2^-8. A peer that splits K may round partial sums too.
MOST_DIFFERENCE = 2**-7


def read_shapes(files: list[Path] | None, names: list[str]) -> list[Shape]:
    objects = read_objects(files or [WORKLOADS / f"{OP}.json"], OP, names)
    shapes = [shape for shape in dict.fromkeys(map(Shape.of, objects)) if shape.m > 0]
    if not shapes:
        raise ValueError(f"there are no shapes for {OP} that have rows")
    return shapes


def checked_calls(problem: Problem, libraries: list[Library]) -> tuple[dict[str, Call], dict[str, Row]]:
    """Of the libraries that can run the problem; and each library's verdict, or why it cannot."""
    calls = {}
    rows: dict[str, Row] = {}
    for library in libraries:
        out = problem.new_output()
        try:
            call = library.bind(problem, out)
            call()
        except Exception as error:  # Peers refuse with assertions, too.
            if library.name == "ingot":
                raise
            rows[library.name] = {"refused": f"{type(error).__name__}: {error}".strip()}
            print(f"{library.name} on {problem.shape.name}: {rows[library.name]['refused']}", file=sys.stderr)
            continue
        calls[library.name] = call
        difference = problem.worst_row_difference(out)
        rows[library.name] = {"difference": difference, "agrees": difference <= MOST_DIFFERENCE}
    return calls, rows


def compare(shape: Shape, libraries: list[Library], repeats: int, seed: int) -> Row:
    calls, rows = checked_calls(Problem(shape, seed), libraries)
    times = device_times(calls, repeats, LONG_LEAD_CYCLES)
    return {"name": shape.name, "group": f"m={shape.m}", "libraries": with_times(rows, times)}


def host_costs(libraries: list[Library], repeats: int) -> dict[str, float]:
    calls, _ = checked_calls(Problem(Shape("host", m=1, n=7168, k=2048), seed=0), libraries)
    return medians(host_times(calls, repeats))
