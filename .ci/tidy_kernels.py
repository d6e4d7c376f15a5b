"""Runs clang-tidy on each program of the given manifests, with the macros that the runtime would define."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

# An entry point is defined in a header by design, and offsets into shared memory fit 32 bits.
CHECKS = "-misc-definitions-in-headers,-bugprone-implicit-widening-of-multiplication-result,-clang-diagnostic-*"
FLAGS = ["-xc++", "-std=c++20", "--target=nvptx64", "-I.", "-include", ".ci/device_builtins.h", "-w"]


def tidy(folder: Path, program: dict[str, Any]) -> bool:
    build = next(iter(program["targets"].values()))
    macros = {
        "INGOT_ENTRY": "entry",
        "INGOT_THREADS": build["threads"],
        "INGOT_CLUSTER": build.get("cluster", 1),
        "INGOT_SHARED_BYTES": build.get("shared_bytes", 0),
        **program.get("params", {}),
    }
    command = ["clang-tidy", "--quiet", f"--checks={CHECKS}", str(folder / program["source"]), "--", *FLAGS]
    return subprocess.run(command + [f"-D{name}={value}" for name, value in macros.items()]).returncode == 0


def main(manifests: list[Path]) -> int:
    passed = [tidy(path.parent, program) for path in manifests for program in json.loads(path.read_text())["programs"]]
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main([Path(argument) for argument in sys.argv[1:]]))
