"""Runs clang-tidy on each program of the given manifests, with the macros that the runtime would define."""

import json
import subprocess
import sys
import tempfile
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

# An entry point is defined in a header by design, and offsets into shared memory fit 32 bits.
CHECKS = "-misc-definitions-in-headers,-bugprone-implicit-widening-of-multiplication-result,-clang-diagnostic-*"
FLAGS = ["-xc++", "-std=c++20", "--target=nvptx64", "-I.", "-include", ".ci/device_builtins.h", "-w"]


def declarations(manifest: dict[str, Any]) -> str:
    """Near enough to the struct that the runtime declares for a user's operator, if all that it takes is float."""
    if "arguments" not in manifest:
        return ""
    members = [f"float{'*' * ('tensor' in each)} {name};" for name, each in manifest["arguments"].items()]
    return "struct Arguments {" + "".join(members + [f"long long {name};" for name in manifest["features"]]) + "};"


def tidy(folder: Path, manifest: dict[str, Any], program: dict[str, Any], analyze: bool) -> bool:
    build = next(iter(program["targets"].values()))
    macros = {
        "INGOT_ENTRY": "entry",
        "INGOT_THREADS": build["threads"],
        "INGOT_CLUSTER": build.get("cluster", 1),
        "INGOT_SHARED_BYTES": build.get("shared_bytes", 0),
        **program.get("params", {}),
    }
    checks = CHECKS if analyze else CHECKS + ",-clang-analyzer-*"
    command = ["clang-tidy", "--quiet", f"--checks={checks}", str(folder / program["source"]), "--", *FLAGS]
    command += [f"-D{name}={value}" for name, value in macros.items()]
    with tempfile.NamedTemporaryFile("w") as prelude:
        print(declarations(manifest), file=prelude, flush=True)
        return subprocess.run([*command, "-include", prelude.name]).returncode == 0


def main(manifests: list[Path]) -> int:
    jobs = []
    for path in manifests:
        manifest = json.loads(path.read_text())
        # The static analyzer is 95% of the time, so it takes each value of a source's switches once, and no sizes.
        analyzed: set[tuple[str, ...]] = set()
        for program in manifest["programs"]:
            if "source" in program:
                switches = [(name, value) for name, value in program.get("params", {}).items() if value <= 2]
                traits = {(program["source"], *each) for each in [(), *switches]}
                jobs.append((path.parent, manifest, program, not traits <= analyzed))
                analyzed |= traits
    with ThreadPool() as pool:
        passed = pool.starmap(tidy, jobs, chunksize=1)
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
