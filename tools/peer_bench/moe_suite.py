"""The whole MoE layer, beside the same layer built on DeepGEMM."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from ingot_kernels import moe
from moe_libraries import Library
from moe_libraries import importable_libraries as importable_libraries
from moe_problems import BLOCK, Problem, Shape, worst_token_difference
from results import Row, medians, with_times
from shape_files import read_objects
from timing import LONG_LEAD_CYCLES, device_times, host_times

OP = "moe_layer"
# The tensor cores' short sums put a few activations across a step of E4M3. A wrong expert, row or weight gives about 1.
MOST_DIFFERENCE = 0.04


def _check(shape: dict[str, Any]) -> None:
    sizes = {key: value for key, value in shape.items() if key != "name"}
    keys = [field.name for field in fields(Shape) if field.name != "name"]
    if odd := set(sizes) ^ set(keys):
        raise ValueError(f"key '{min(odd)}' is {'unknown' if min(odd) in sizes else 'missing'}; a shape has {keys}")
    moe.workspace_bytes(**sizes)
    if sizes["hidden"] % BLOCK or sizes["tokens"] < 1 or sizes["top_k"] > sizes["experts"]:
        raise ValueError(f"{shape['name']} needs tokens, whole blocks of {BLOCK} in 'hidden', and 'top_k' experts")


def read_shapes(files: list[Path] | None, names: list[str]) -> list[Shape]:
    objects = read_objects(files or [Path(__file__).with_name(f"{OP}.json")], OP, names, _check)
    if not objects:
        raise ValueError(f"there are no shapes for {OP}")
    return list(dict.fromkeys(Shape(**each) for each in objects))


def compare(shape: Shape, libraries: list[Library], repeats: int, seed: int) -> Row:
    problem = Problem(shape, seed)
    wanted = problem.definition()
    calls = {}
    rows: dict[str, Row] = {}
    for library in libraries:
        out = torch.full_like(problem.x, torch.nan)
        try:
            calls[library.name] = library.bind(problem, out)
        except RuntimeError as error:
            if library.name == "ingot":
                raise
            rows[library.name] = {"refused": str(error).strip()}
            continue
        difference = worst_token_difference(out, wanted)
        rows[library.name] = {"difference": difference, "agrees": difference <= MOST_DIFFERENCE}
    return {"name": shape.name, "libraries": with_times(rows, device_times(calls, repeats, LONG_LEAD_CYCLES))}


def host_costs(libraries: list[Library], repeats: int) -> dict[str, float]:
    problem = Problem(Shape("host", tokens=1, hidden=128, intermediate=128, experts=1, top_k=1), seed=0)
    calls = {library.name: library.bind(problem, torch.empty_like(problem.x)) for library in libraries}
    return medians(host_times(calls, repeats))
