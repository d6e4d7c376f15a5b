"""Times Ingot beside whichever peers can be imported, on the same inputs, and compares their outputs."""

import argparse
import json
import sys
from pathlib import Path
from types import ModuleType

import fp4_suite
import gemm_suite
import linear_suite
import moe_suite
import sampling_suite
import step_suite
import torch
from chart import draw
from results import Row, best_peer, geometric_means, print_losses, print_row, summaries

# Each has read_shapes, importable_libraries (with Ingot first), host_costs and compare.
SUITES: dict[str, ModuleType] = {
    "grouped_fp8_gemm": gemm_suite,
    "linear": linear_suite,
    "mm_fp4": fp4_suite,
    "moe_layer": moe_suite,
    "sampling": sampling_suite,
    "sample_step": step_suite,
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="peer_bench", description=__doc__)
    parser.add_argument("--op", choices=SUITES, default="grouped_fp8_gemm", help="default: %(default)s")
    parser.add_argument(
        "--shapes", type=Path, action="append", help="a shape file; may be repeated. Default: the workloads"
    )
    parser.add_argument("--name", action="append", default=[], help="only the shapes of this name; may be repeated")
    parser.add_argument(
        "--repeats",
        type=int,
        default=15,
        help="timed calls of each library on each shape; small sampled batches get a multiple",
    )
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw them here, as SVG or PNG; needs matplotlib")
    arguments = parser.parse_args()
    suite = SUITES[arguments.op]
    try:
        shapes = suite.read_shapes(arguments.shapes, arguments.name)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    if not torch.cuda.is_available():
        parser.exit(1, "peer_bench: PyTorch finds no GPU\n")

    libraries, missing = suite.importable_libraries()
    for name, reason in missing.items():
        print(f"{name} is left out: {reason}", file=sys.stderr)
    # Before the profiler first starts, since it slows every later launch.
    host_us = suite.host_costs(libraries, arguments.repeats)
    print("A warm call costs the host:", ", ".join(f"{name} {us} us" for name, us in host_us.items()))
    results: list[Row] = []
    report: Row = {
        "op": arguments.op,
        "gpu": torch.cuda.get_device_name(),
        "versions": {"torch": torch.__version__, **{library.name: library.version for library in libraries}},
        "missing": missing,
        "repeats": arguments.repeats,
        "host_us": host_us,
        "results": results,
    }
    for shape in shapes:
        results.append(suite.compare(shape, libraries, arguments.repeats, arguments.seed))
        results[-1]["best_peer"] = best_peer(results[-1])
        print_row(results[-1])
        report["geometric_means"] = geometric_means(results)
        report["summaries"] = summaries(results)
        # After each shape, since a fault in a peer's kernel may end the process.
        if arguments.json:
            arguments.json.write_text(json.dumps(report, indent=1) + "\n")
    print_losses(results)
    if arguments.chart:
        try:
            draw([report], arguments.chart)
        except ValueError as error:
            print(f"peer_bench: {error}", file=sys.stderr)
    return 0 if all(result.get("agrees", True) for row in results for result in row["libraries"].values()) else 1


if __name__ == "__main__":
    sys.exit(main())
