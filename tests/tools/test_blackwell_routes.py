import json
import os
from pathlib import Path

import pytest

HERE = Path(__file__).parent
MANIFEST = json.loads((HERE.parents[1] / "kernels/grouped_fp8_gemm/manifest.json").read_text())
LEAD = "bs_ue8m0_n256_lead_prefetch"
SHORT = {"m": 65536, "n": 4096, "k": 256, "groups": 512, "valid_rows": 5120, "scales": "ue8m0"}
LONG = {**SHORT, "m": 147456, "n": 512, "k": 4096, "valid_rows": 160 * 512}
DENSE = {"m": 128, "n": 16384, "k": 4096, "groups": 1, "valid_rows": 128, "scales": "ue8m0"}
SWIGLU = {"epilogue": "swiglu"}
BLACKWELL = ("sm_100", "sm_103", "sm_107")

# Each pair lies on either side of one boundary.
ROUTES = [
    ("sm_107", SHORT, LEAD),
    ("sm_107", {**SHORT, "valid_rows": 5121}, "bs_ue8m0_n256"),
    ("sm_107", {**SHORT, "k": 272}, "bs_ue8m0_n256"),
    ("sm_107", LONG, LEAD),
    ("sm_107", {**LONG, "valid_rows": 160 * 512 - 1}, "bs_ue8m0_pair"),
    ("sm_107", {**LONG, "k": 272}, LEAD),
    ("sm_107", {**LONG, "k": 256}, "bs_ue8m0_pair"),
    ("sm_107", {**LONG, "m": 1792 * 128}, LEAD),
    ("sm_107", {**LONG, "m": 1792 * 128 + 1}, "bs_ue8m0_n256"),
    ("sm_107", {**LONG, "alignment": 256}, LEAD),
    ("sm_107", {**LONG, "layout": "masked"}, "bs_ue8m0_pair"),
    ("sm_107", {**LONG, "valid_rows": 128 * 512, "n": 256}, "bs_ue8m0_n128"),
    ("sm_107", {**LONG, "valid_rows": 128 * 512, "n": 640}, "bs_ue8m0_n128"),
    ("sm_107", {**LONG, "valid_rows": 32 * 512}, "bs_ue8m0_n128"),
    ("sm_107", {**LONG, "valid_rows": 32 * 512 + 1}, "bs_ue8m0_n256"),
    ("sm_107", {**LONG, "valid_rows": 512, "k": 2048}, "bs_ue8m0_n128"),
    ("sm_107", {**LONG, "valid_rows": 512, "k": 2032}, "bs_ue8m0_n256"),
    ("sm_107", {**LONG, "alignment": 96, "valid_rows": 1023}, "bs_ue8m0_n128_run32"),
    ("sm_107", {**LONG, "alignment": 96, "valid_rows": 1024}, "bs_ue8m0_n256_run32"),
    ("sm_107", {**LONG, "alignment": 160, "n": 128}, "bs_ue8m0_n128_run32"),
    ("sm_107", {**LONG, "alignment": 32, "layout": "indptr", "valid_rows": 128 * 512}, "bs_ue8m0_n256"),
    *((arch, {**LONG, "valid_rows": 16 * 512}, "bs_ue8m0_swap") for arch in ("sm_100", "sm_103")),
    *((arch, {**LONG, "valid_rows": 16 * 512 + 1}, "bs_ue8m0_n128") for arch in ("sm_100", "sm_103")),
    *(
        (arch, shape, program)
        for arch in BLACKWELL
        for shape, program in (
            ({**LONG, "scales": "fp32", "valid_rows": 32 * 512}, "fp32_n128"),
            ({**LONG, "scales": "fp32", "valid_rows": 33 * 512}, "fp32_n256"),
            ({**LONG, "scales": "fp32", "valid_rows": 129 * 512}, "fp32_pair"),
            ({**LONG, **SWIGLU, "scales": "fp32", "valid_rows": 128 * 512}, "fp32_swiglu"),
            ({**LONG, **SWIGLU, "scales": "fp32", "valid_rows": 129 * 512}, "fp32_swiglu_pair"),
            ({**LONG, **SWIGLU, "valid_rows": 128 * 512}, "bs_ue8m0_swiglu"),
            ({**LONG, **SWIGLU, "valid_rows": 129 * 512}, "bs_ue8m0_swiglu_pair"),
            ({**LONG, **SWIGLU, "valid_rows": 85}, "split_k_swiglu"),
            ({**LONG, **SWIGLU, "valid_rows": 86}, "bs_ue8m0_swiglu"),
            (DENSE, "split_k"),
            ({**DENSE, **SWIGLU}, "split_k_swiglu_m128"),
            ({**DENSE, "batch_invariant": "on"}, "fp32_n128"),
            ({**DENSE, "m": 4096, "valid_rows": 4096}, "bs_ue8m0_pair"),
            ({**DENSE, "m": 4096, "valid_rows": 4096, "batch_invariant": "on"}, "fp32_pair"),
        )
    ),
    ("sm_100", {**DENSE, "n": 16392}, "bs_ue8m0_n128"),
    ("sm_107", {**DENSE, "n": 170 * 128}, "split_k"),
    ("sm_107", {**DENSE, "n": 171 * 128}, "bs_ue8m0_n128"),
]


def explain(ingot, arch, shape, *options):
    words = [f"{key}={value}" for key, value in {"op": "grouped_fp8_gemm", **shape}.items()]
    return ingot.json("routes", "explain", "--arch", arch, *words, *options)


def test_sm_107_takes_the_routes_that_flashinfer_reports(ingot):
    shapes = json.loads((HERE / "sm107_shapes.json").read_text())
    routed = {shape["name"]: explain(ingot, "sm_107", shape)["program"] for shape in shapes}
    assert routed == json.loads((HERE / "sm107_reported_routes.json").read_text())


@pytest.mark.parametrize(("arch", "shape", "program"), ROUTES)
def test_each_boundary_is_where_the_table_says(ingot, arch, shape, program):
    why = explain(ingot, arch, shape)
    assert why["program"] == program
    assert why["evidence"]["kind"] in ("reported", "untuned")


def test_every_blackwell_program_wins_some_shape():
    assert {program for _, _, program in ROUTES} == {p["id"] for p in MANIFEST["programs"] if "sm_100f" in p["targets"]}


def test_past_its_table_lead_prefetch_says_why_it_lost(ingot):
    passed_over = explain(ingot, "sm_107", {**LONG, "m": 300000})["passed_over"]
    assert {
        "rule": "long_k_crowded",
        "programs": [LEAD],
        "reason": "needs m <= 229376, but it is 300000",
    } in passed_over


def test_sm_107_has_code_of_its_own_where_the_compiler_knows_it(ingot):
    newer = os.environ.get("INGOT_TEST_NEWER_NVRTC")
    if not newer:
        pytest.skip("INGOT_TEST_NEWER_NVRTC is not set")
    for scales in ("ue8m0", "fp32"):
        assert explain(ingot, "sm_107", {**LONG, "scales": scales}, "--nvrtc", newer)["target"] == "sm_107a"
