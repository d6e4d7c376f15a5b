"""Times Ingot beside whichever peers can be imported, on the same inputs, and compares their outputs."""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

import ingot_kernels
import torch
from chart import draw
from libraries import Library, importable_libraries
from problems import Problem, Shape, read_shapes
from timing import device_times, host_times

WORKLOADS = [
    Path(__file__).resolve().parents[1] / f"bench/workloads/grouped_fp8_gemm{part}.json" for part in ("", "_variants")
]
# Two right results differ by their roundings to BF16, of at most 2^-8 each.
MOST_DIFFERENCE = 2**-7

Row = dict[str, Any]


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
    times = device_times(calls, repeats)
    measured: dict[str, Row] = {
        name: {
            "us": round(statistics.median(us), 1),
            "min_us": round(min(us), 1),
            "max_us": round(max(us), 1),
            "x_ingot": round(statistics.median(x / own for x, own in zip(us, times["ingot"], strict=True)), 3),
        }
        for name, us in times.items()
    }
    return {"name": shape.name, "libraries": {name: {**measured.get(name, {}), **row} for name, row in rows.items()}}


def host_costs(libraries: list[Library], repeats: int) -> dict[str, float]:
    """The problem is small enough that the GPU never holds the host up."""
    problem = Problem.of(Shape("host", m=128, n=128, k=128, groups=1), seed=0)
    out = problem.new_output()
    calls = {library.name: library.bind(problem, out) for library in libraries}
    prepared = ingot_kernels.gemm.prepare_grouped_fp8_gemm(*problem.operands(), out)
    calls["ingot, prepared"] = prepared.launch
    return {name: round(statistics.median(us), 2) for name, us in host_times(calls, repeats).items()}


def print_row(row: Row) -> None:
    cells = []
    for name, result in row["libraries"].items():
        if "refused" in result:
            cells.append(f"{name} refuses it")
        else:
            verdict = "" if result["agrees"] else f", DIFFERS by {result['difference']:.3g}"
            cells.append(f"{name} {result['us']:7.1f} us ({result['x_ingot']:5.2f} x{verdict})")
    print(f"{row['name']:28}", *cells, sep="  ", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(prog="peer_bench", description=__doc__)
    parser.add_argument(
        "--shapes", type=Path, action="append", help="a shape file; may be repeated. Default: the workloads"
    )
    parser.add_argument("--name", action="append", default=[], help="only the shapes of this name; may be repeated")
    parser.add_argument("--repeats", type=int, default=15, help="timed calls of each library on each shape")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw them here, as SVG or PNG; needs matplotlib")
    arguments = parser.parse_args()
    try:
        shapes = read_shapes(arguments.shapes or WORKLOADS, arguments.name)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not torch.cuda.is_available():
        parser.exit(1, "peer_bench: PyTorch finds no GPU\n")

    libraries, missing = importable_libraries()
    for name, reason in missing.items():
        print(f"{name} is left out: {reason}", file=sys.stderr)
    # Before the profiler first starts, since it slows every later launch.
    host_us = host_costs(libraries, arguments.repeats)
    print("A warm call costs the host:", ", ".join(f"{name} {us} us" for name, us in host_us.items()))
    results = []
    for shape in shapes:
        results.append(compare(shape, libraries, arguments.repeats, arguments.seed))
        print_row(results[-1])

    report = {
        "gpu": torch.cuda.get_device_name(),
        "versions": {"torch": torch.__version__, **{library.name: library.version for library in libraries}},
        "missing": missing,
        "repeats": arguments.repeats,
        "host_us": host_us,
        "results": results,
    }
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    if arguments.chart:
        draw(report, arguments.chart)
    return 0 if all(result.get("agrees", True) for row in results for result in row["libraries"].values()) else 1


if __name__ == "__main__":
    sys.exit(main())
