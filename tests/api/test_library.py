"""What the built files link and export."""

import os
import subprocess
from pathlib import Path

BUILD = Path(os.environ.get("INGOT_TEST_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))


def output_of(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_nothing_of_nvidias_is_needed_to_load():
    for file in ("lib/libingot.so", "bin/ingot"):
        needed = [line for line in output_of("readelf", "-d", BUILD / file).splitlines() if "NEEDED" in line]
        assert any("libc.so" in line for line in needed)
        assert not any(name in line for line in needed for name in ("libcuda", "libnvrtc", "libcupti"))


def test_only_the_public_api_is_exported():
    listing = output_of("nm", "-DC", "--defined-only", "--format=just-symbols", BUILD / "lib/libingot.so")
    names = {line.split("(")[0].split(" for ")[-1].split("::")[1] for line in listing.splitlines()}
    assert names == {"Error", "Runtime", "grouped_fp8_gemm", "to_string", "version"}
