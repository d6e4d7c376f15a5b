"""Runs the compiler's front end on each of the project's own files in a build folder's compile_commands.json."""

import json
import subprocess
import sys
from multiprocessing.pool import ThreadPool
from pathlib import Path
from shlex import quote

# These are most of the time to parse a file, so they are precompiled, and a file that lacks one goes unseen.
COMMON = "fmt/format.h", "filesystem", "functional", "map", "memory", "optional", "span", "string", "vector"


def run(entry: dict[str, str], arguments: str) -> bool:
    flags = entry["command"].partition(" -o ")[0]
    return subprocess.run(f"{flags} {arguments}", shell=True, cwd=entry["directory"]).returncode == 0


def main(build: Path) -> int:
    folders = tuple(f"{build.parent / name}/" for name in ("runtime", "jit_cache", "tools"))
    entries = json.loads((build / "compile_commands.json").read_text())
    entries = [entry for entry in entries if entry["file"].startswith(folders)]
    common = build / "common.h"
    common.write_text("".join(f"#include <{name}>\n" for name in COMMON))
    # A file with other flags reads the text instead.
    run(entries[0], f"-x c++-header {quote(str(common))}")
    with ThreadPool() as pool:
        arguments = f"-fsyntax-only -include {quote(str(common))}"
        passed = pool.map(lambda entry: run(entry, f"{arguments} {quote(entry['file'])}"), entries, chunksize=1)
    print(f"{sum(passed)} of {len(passed)} files compile alone")
    return 0 if passed and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute()))
