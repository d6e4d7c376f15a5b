"""The cache that all tests of a build share, so that each program is compiled once."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

BUILD = Path(os.environ.get("INGOT_TEST_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))
SHARED_CACHE = Path(os.environ.get("INGOT_TEST_CACHE_DIR", BUILD / "test-cache"))


def report(*args, cache=SHARED_CACHE):
    command = [BUILD / "bin/ingot", *args, "--json", "--cache-dir", cache]
    return json.loads(subprocess.run(command, check=True, capture_output=True, timeout=600).stdout)


def prewarmed(*args, nvrtc=None):
    """The rows of `ingot prewarm`, each with the path of its entry in the cache."""
    compiler = ["--nvrtc", nvrtc] if nvrtc else []
    (build_id,) = re.findall(r"build (\w+)", json.dumps(report("doctor", *compiler)))
    rows = report("prewarm", *args, *compiler)["programs"]
    return [{**row, "entry": f"v1/{row['target']}/{row['key']}-{build_id}.bin"} for row in rows]


def copy_programs(cache, arch="sm_90", but_op=None):
    """Makes `cache` what a prewarm would, but for one operator's programs."""
    for row in prewarmed("--arch", arch):
        if row["op"] != but_op:
            (cache / row["entry"]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(SHARED_CACHE / row["entry"], cache / row["entry"])
    return cache
