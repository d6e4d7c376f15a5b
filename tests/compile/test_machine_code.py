"""The opcodes of every program of the grouped GEMM and every Blackwell one of the FP4 GEMM, for every target that it
lists, from both compilers; and where the sampling step's functions lie."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from shared_cache import SHARED_CACHE, prewarmed

ROOT = Path(__file__).resolve().parents[2]
TCGEN05 = {"UTMALDG", "UTCBAR", "LDTM", "UTCATOMSWS"}
FP4 = TCGEN05 | {"UTCOMMA", "UTCCP", "UBLKCP"}
NEEDED = {
    "sm90_few_rows.cuh": {"UTMALDG", "QGMMA"},
    "sm90_many_rows.cuh": {"UTMALDG", "QGMMA", "USETMAXREG"},
    "sm100_promoting.cuh": TCGEN05 | {"UTCQMMA", "FFMA2"},
    "sm100_split_k.cuh": TCGEN05 | {"UTCQMMA", "FFMA2"},
    "sm100_block_scaled.cuh": TCGEN05 | {"UTCQMMA", "UTCCP"},
    "sm100_few_rows.cuh": FP4 | {"STAS"},
    "sm100_many_rows.cuh": FP4,
    "sm100_weight_only.cuh": TCGEN05 | {"UTCHMMA", "STTM", "UBLKCP"},
}
# Their threads read shared memory that a copy then refills. The emulator cannot see that the fence between is missing.
REFILLED_BY_TMA = {"sm90_many_rows.cuh", "sm100_promoting.cuh", "sm100_weight_only.cuh"}
DISASSEMBLER, NEWER = os.environ.get("INGOT_TEST_NVDISASM"), os.environ.get("INGOT_TEST_NEWER_NVRTC")

pytestmark = pytest.mark.skipif(
    not (DISASSEMBLER and NEWER), reason="INGOT_TEST_NVDISASM and INGOT_TEST_NEWER_NVRTC are not both set"
)


def listing_of(row, tmp_path):
    entry = SHARED_CACHE / row["entry"]
    cubin = tmp_path / entry.name
    cubin.write_bytes(entry.read_bytes().split(b"\n\n", 1)[1][:-32])
    return subprocess.run([DISASSEMBLER, "-c", cubin], check=True, capture_output=True, text=True).stdout


def disassembled(op, compiler, tmp_path, hopper):
    """(program, target, instructions) for each build of the programs that use the tensor cores."""
    manifest = json.loads((ROOT / "kernels" / op / "manifest.json").read_text())
    programs = {program["id"]: program for program in manifest["programs"] if program.get("source") in NEEDED}
    targets = [*["sm_90a"] * hopper, "sm_100a", "sm_103a", "sm_100f", *["sm_107a"] * (compiler == "newer")]
    rows = prewarmed("--op", op, "--arch", ",".join(targets), nvrtc=NEWER if compiler == "newer" else None)
    rows = [row for row in rows if row["id"] in programs]
    assert len(rows) == sum(target in targets for program in programs.values() for target in program["targets"]) > 0

    def instructions(row):
        return tuple(re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\w+ )?(.*?) ?;", listing_of(row, tmp_path)))

    with ThreadPoolExecutor(2) as pool:
        listings = list(pool.map(instructions, rows))
    assert len({(row["target"], listing) for row, listing in zip(rows, listings, strict=True)}) == len(rows)
    return [(programs[row["id"]], row["target"], listing) for row, listing in zip(rows, listings, strict=True)]


def check_opcodes(program, target, listing):
    opcodes = {re.match(r"\w+", line)[0] for line in listing}
    assert NEEDED[program["source"]] <= opcodes, (program["id"], target)
    assert not opcodes & {"LDL", "STL"}, (program["id"], target)
    if program["source"] in REFILLED_BY_TMA:
        accesses = [found[0] for line in listing if (found := re.search(r"LDS|FENCE|SYNCS\.[A-Z]+", line))]
        assert "LDS FENCE SYNCS.ARRIVE" in " ".join(accesses), (program["id"], target)
    # The loop that the assembler puts around an MMA that it cannot tell is issued by one thread.
    next_branches = re.findall(r"(?s)UTC[QOH]MMA.*?\n(BRA\S*)", "\n".join(listing))
    assert "BRA.U.ANY" not in next_branches, (program["id"], target)


@pytest.mark.parametrize("compiler", ["usual", "newer"])
def test_each_program_has_the_tensor_core_instructions_of_its_target(compiler, tmp_path):
    for program, target, listing in disassembled("grouped_fp8_gemm", compiler, tmp_path, hopper=True):
        check_opcodes(program, target, listing)
        scaled = [line.count("tmem[") == 3 for line in listing if line.startswith("UTCQMMA")]
        assert set(scaled) <= {program["id"].startswith("bs_")}, (program["id"], target)
        paired = {".2CTA" in line for line in listing if line.startswith("UTCQMMA")}
        assert paired <= {program["id"].endswith("_pair")}, (program["id"], target)


@pytest.mark.parametrize("compiler", ["usual", "newer"])
def test_blackwells_fp4_programs_multiply_with_the_block_size_of_their_format(compiler, tmp_path):
    for program, target, listing in disassembled("mm_fp4", compiler, tmp_path, hopper=False):
        check_opcodes(program, target, listing)
        forms = {line.split()[0] for line in listing}
        if program["source"] == "sm100_weight_only.cuh":
            assert {"UTCHMMA.2CTA", "F2FP.F16.E2M1.UNPACK_B"} <= forms, (program["id"], target)
            continue
        blocks_of_16 = {bool(re.search(r"\.(4X|BLOCK16)", form)) for form in forms if form.startswith("UTCOMMA")}
        assert blocks_of_16 == {program["params"]["MX"] == 0}, (program["id"], target)
        multicast = {form.split(".")[0] for form in forms if ".MULTICAST" in form}
        paired = program["source"] == "sm100_many_rows.cuh"
        assert multicast == ({"UBLKCP", "UTCBAR"} if paired else set()), (program["id"], target)
        assert {".2CTA" in form for form in forms if form.startswith("UTCOMMA")} == {paired}, (program["id"], target)


def test_all_that_a_usual_step_runs_lies_in_the_code_that_a_launch_prefetches(tmp_path):
    rows = [row for row in prewarmed("--op", "sampling", "--arch", "sm_90a") if row["id"].startswith("step_")]
    assert rows
    for row in rows:
        # Those of INGOT_SELDOM have no mangled name.
        functions = re.findall(r"(?ms)^\$ingot_\w+\$(_Z)?\w+:$.*?/\*([0-9a-f]+)\*/", listing_of(row, tmp_path))
        usual, seldom = ([int(start, 16) for mangled, start in functions if mangled == kind] for kind in ("_Z", ""))
        # The assembler's own division lies between them.
        assert max(usual) < min(seldom) <= (64 + 3) << 10, row["id"]
