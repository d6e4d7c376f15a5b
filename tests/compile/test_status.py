import json
import os
import re
from pathlib import Path

import pytest
from shared_cache import report

ROOT = Path(__file__).resolve().parents[2]
RECORD = ROOT / "kernels/proof.json"
STATUSES = ["compiled", "modelled", "ran"]


def column_of(row):
    if (row["op"] == "sampling" and row["id"].startswith("step_")) or row["id"] == "pack_fp4":
        return 7
    if row["op"] != "grouped_fp8_gemm":
        return {
            "mm_fp4": 3,
            "fp8_quantize": 7,
            "fp4_quantize": 7,
            "moe_routing": 4,
            "moe_experts": 4,
            "moe_decode": 4,
            "linear": 7,
            "qk_norm_rope": 7,
            "sampling": 5,
            "allreduce_fusion": 6,
        }[row["op"]]
    return 2 if "swiglu" in row["id"] else 1 if row["id"].startswith("bs_") else 0


def test_the_readme_claims_for_each_device_what_the_proof_record_says():
    """If this fails after a kernel's machine code has changed, run tools/prove.sh, on a GPU or with --emulate."""
    table = [
        line.split("|")[1:-1] for line in (ROOT / "README.md").read_text().splitlines() if line.startswith("| sm_")
    ]
    assert len(table) == 2
    for devices, *cells in table:
        weakest = {}
        for row in report("programs", "--arch", ",".join(re.findall(r"sm_\d+", devices)))["programs"]:
            # Only the libraries' calls use this helper, and the emulator cannot run those.
            if row["id"] == "narrow" and row["target"] != "sm_90a":
                assert row["status"] == "compiled"
                continue
            column = column_of(row)
            weakest[column] = min(weakest.get(column, "ran"), row["status"], key=STATUSES.index)
        # Hopper has no programs of their own for UE8M0 scales.
        weakest.setdefault(1, weakest[0])
        assert [cell.split("`")[1] for cell in cells] == [weakest[column] for column in range(len(cells))], devices


def records_in(file):
    return json.loads(file.read_text())["records"]


def reproduces(record, folder, tries):
    """NVRTC allocates the registers of a few programs in two ways, by chance, so one compile can miss the record's."""
    folder.mkdir()
    file = folder / "proof.json"
    file.write_text(json.dumps({"schema": 1, "records": [record]}))
    return any(report("proof", file, cache=folder / str(turn))["unreproduced"] == [] for turn in range(tries))


def test_the_record_is_of_todays_source_and_machine_code(tmp_path):
    """If this fails after an edit of the kernels, run tools/prove.sh --carry."""
    newer = os.environ.get("INGOT_TEST_NEWER_NVRTC")
    if not newer:
        pytest.skip("INGOT_TEST_NEWER_NVRTC is not set")
    copy = tmp_path / "proof.json"
    copy.write_text(RECORD.read_text())
    runs = [report("proof", copy), report("proof", copy, "--nvrtc", newer)]
    assert records_in(copy) == records_in(RECORD)
    # The newer NVRTC varies too much for this.
    for index, record in enumerate(records_in(RECORD)):
        if "{op}/{program} for {target}".format(**record) in runs[0]["unreproduced"]:
            assert reproduces(record, tmp_path / str(index), tries=64), record
    if unchecked := {record["nvrtc"] for record in records_in(RECORD)} - {run["nvrtc"] for run in runs}:
        pytest.skip(f"some records are of NVRTC {unchecked}, which the tests do not use here")


def test_a_record_is_carried_over_only_if_its_machine_code_is_the_same(tmp_path):
    def carry(**changes):
        file.write_text(json.dumps({"schema": 1, "records": [{**proof, **changes}]}))
        return report("proof", file)

    file = tmp_path / "proof.json"
    row = report("programs", "--arch", "sm_90", "--op", "moe_routing")["programs"][0]
    proof = {"op": row["op"], "program": row["id"], "target": row["target"], "key": row["key"]}
    proof |= {"status": "ran", "gpu": "some GPU"}
    carry()
    (proof,) = records_in(file)
    assert (proof["status"], proof["code"]) == ("ran", row["code"])

    assert carry(key="of an earlier source")["carried"] == 1 and records_in(file) == [proof]
    for code in ("of earlier code", ""):
        assert len(carry(key="of an earlier source", code=code)["lost"]) == 1
        assert records_in(file) == [{**proof, "status": "compiled", "gpu": ""}]
    assert carry(key="of an earlier source", nvrtc="12.0")["checked"] == 0
    assert records_in(file)[0]["key"] == "of an earlier source"
    assert carry(program="removed")["checked"] == 0 and records_in(file) == []
    assert len(carry(code="of other code")["unreproduced"]) == 1 and records_in(file)[0]["code"] == "of other code"
    assert reproduces(proof, tmp_path / "right", tries=64)
    assert not reproduces({**proof, "code": "of other code"}, tmp_path / "wrong", tries=2)
