"""Runs the compiler's front end on each of the project's own files in a build folder's compile_commands.json."""

import json
import subprocess
import sys
from multiprocessing.pool import ThreadPool
from pathlib import Path


def parse(entry: dict[str, str]) -> bool:
    return subprocess.run(entry["command"] + " -fsyntax-only", shell=True, cwd=entry["directory"]).returncode == 0


def main(build: Path) -> int:
    folders = tuple(f"{build.parent / name}/" for name in ("runtime", "jit_cache", "tools"))
    entries = json.loads((build / "compile_commands.json").read_text())
    with ThreadPool() as pool:
        passed = pool.map(parse, [entry for entry in entries if entry["file"].startswith(folders)], chunksize=1)
    print(f"{sum(passed)} of {len(passed)} files compile alone")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
