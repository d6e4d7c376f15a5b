"""The grouped GEMM, beside DeepGEMM."""

from pathlib import Path

import ingot_kernels
import torch
from libraries import Library
from libraries import importable_libraries as importable_libraries
from problems import Problem, Shape
from results import Row, medians, with_times
from shape_files import WORKLOADS, read_objects
from timing import device_times, host_times

OP = "grouped_fp8_gemm"
# Two right results differ by their roundings to BF16, of at most 2^-8 each.
MOST_DIFFERENCE = 2**-7


def read_shapes(files: list[Path] | None, names: list[str]) -> list[Shape]:
    objects = read_objects(files or [WORKLOADS / f"{OP}{part}.json" for part in ("", "_variants")], OP, names)
    shapes = [shape for shape in dict.fromkeys(Shape(**each) for each in objects) if shape.peers_have_it]
    if not shapes:
        raise ValueError(f"there are no shapes for {OP} with FP32 scales, no epilogue, and rows in labels or masks")
    return shapes


def compare(shape: Shape, libraries: list[Library], repeats: int, seed: int) -> Row:
    problem = Problem.of(shape, seed)
    calls = {}
    rows: dict[str, Row] = {}
    outputs: dict[str, torch.Tensor] = {}
    for library in libraries:
        out = problem.new_output()
        try:
            call = library.bind(problem, out)
            call()
        except RuntimeError as error:
            if library.name == "ingot":
                raise
            rows[library.name] = {"refused": str(error).strip()}
            continue
        calls[library.name] = call
        outputs[library.name] = out
    for name, out in outputs.items():
        difference = problem.worst_row_difference(out, outputs["ingot"])
        rows[name] = {"difference": difference, "agrees": difference <= MOST_DIFFERENCE}
    return {
        "name": shape.name,
        "group": f"{shape.work}, {shape.layout}",
        "classes": [shape.work],
        "libraries": with_times(rows, device_times(calls, repeats)),
    }


def host_costs(libraries: list[Library], repeats: int) -> dict[str, float]:
    """The problem is small enough that the GPU never holds the host up."""
    problem = Problem.of(Shape("host", m=128, n=128, k=128, groups=1), seed=0)
    out = problem.new_output()
    calls = {library.name: library.bind(problem, out) for library in libraries}
    prepared = ingot_kernels.gemm.prepare_grouped_fp8_gemm(*problem.operands(), out)
    calls["ingot, prepared"] = prepared.launch
    return medians(host_times(calls, repeats))
