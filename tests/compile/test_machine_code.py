"""The opcodes of every GEMM program, for every target that it lists, from both compilers."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
MANIFEST = json.loads((ROOT / "kernels/grouped_fp8_gemm/manifest.json").read_text())
PROGRAMS = {program["id"]: program for program in MANIFEST["programs"]}
TCGEN05 = {"UTMALDG", "UTCQMMA", "UTCBAR", "LDTM", "UTCATOMSWS"}
NEEDED = {
    "sm90_few_rows.cuh": {"UTMALDG", "QGMMA"},
    "sm90_many_rows.cuh": {"UTMALDG", "QGMMA", "USETMAXREG"},
    "sm100_promoting.cuh": TCGEN05,
    "sm100_block_scaled.cuh": TCGEN05 | {"UTCCP"},
}


def ingot(*args):
    command = [ROOT / "build/bin/ingot", *args, "--json", "--cache-dir", ROOT / "build/test-cache"]
    return json.loads(subprocess.run(command, check=True, capture_output=True, timeout=600).stdout)


@pytest.mark.parametrize("compiler", ["usual", "newer"])
def test_each_program_has_the_tensor_core_instructions_of_its_target(compiler, tmp_path):
    disassembler, newer = os.environ.get("INGOT_TEST_NVDISASM"), os.environ.get("INGOT_TEST_NEWER_NVRTC")
    if not disassembler or not newer:
        pytest.skip("INGOT_TEST_NVDISASM and INGOT_TEST_NEWER_NVRTC are not both set")
    targets = ["sm_90a", "sm_100a", "sm_103a", "sm_100f", *["sm_107a"] * (compiler == "newer")]
    nvrtc = ["--nvrtc", newer] * (compiler == "newer")
    rows = ingot("prewarm", "--op", MANIFEST["op"], "--arch", ",".join(targets), *nvrtc)["programs"]
    assert len(rows) == sum(target in targets for program in PROGRAMS.values() for target in program["targets"])
    (build_id,) = re.findall(r"build (\w+)", json.dumps(ingot("doctor", *nvrtc)))

    def instructions(row):
        entry = ROOT / f"build/test-cache/v1/{row['target']}/{row['key']}-{build_id}.bin"
        cubin = tmp_path / entry.name
        cubin.write_bytes(entry.read_bytes().split(b"\n\n", 1)[1][:-32])
        listing = subprocess.run([disassembler, "-c", cubin], check=True, capture_output=True, text=True).stdout
        return tuple(re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+ )?(.*?) ?;", listing))

    with ThreadPoolExecutor(2) as pool:
        listings = list(pool.map(instructions, rows))
    for row, listing in zip(rows, listings, strict=True):
        opcodes = {re.match(r"\w+", line)[0] for line in listing}
        assert NEEDED[PROGRAMS[row["id"]]["source"]] <= opcodes, row
        assert not opcodes & {"LDL", "STL"}, row
        # The loop that the assembler puts around an MMA that it cannot tell is issued by one thread.
        next_branches = re.findall(r"(?s)UTCQMMA.*?\n(BRA\S*)", "\n".join(listing))
        assert "BRA.U.ANY" not in next_branches, row
        scaled = [line.count("tmem[") == 3 for line in listing if line.startswith("UTCQMMA")]
        assert set(scaled) <= {row["id"].startswith("bs_")}, row
    assert len({(row["target"], listing) for row, listing in zip(rows, listings, strict=True)}) == len(rows)
