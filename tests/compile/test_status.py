import re
from pathlib import Path

from shared_cache import report

ROOT = Path(__file__).resolve().parents[2]


def column_of(row):
    # These convert the FP4 GEMM's operands, and have no tensor-core instruction to model.
    if row["id"] in ("expand", "align", "narrow") and row["target"] != "sm_90a":
        return 4
    if row["op"] != "grouped_fp8_gemm":
        return {
            "mm_fp4": 3,
            "fp8_quantize": 4,
            "fp4_quantize": 4,
            "moe_routing": 4,
            "sampling": 5,
            "allreduce_fusion": 6,
        }[row["op"]]
    return 2 if "swiglu" in row["id"] else 1 if row["id"].startswith("bs_") else 0


def test_the_readme_claims_for_each_device_what_the_proof_record_says():
    """If this fails after a kernel has changed, run tools/prove.sh on a GPU."""
    table = [
        line.split("|")[1:-1] for line in (ROOT / "README.md").read_text().splitlines() if line.startswith("| sm_")
    ]
    assert len(table) == 3
    for devices, *cells in table:
        for row in report("programs", "--arch", ",".join(re.findall(r"sm_\d+", devices)))["programs"]:
            assert cells[column_of(row)].strip().startswith(f"`{row['status']}`"), row
