"""What the command says of mm_fp4's back ends, over fake libraries."""

import json
import shutil

import jsonschema
import pytest
from conftest import BUILD, ROOT

SCHEMA = jsonschema.Draft202012Validator(json.loads((ROOT / "routes/schema/route_table.schema.json").read_text()))
EXAMPLE = ROOT / "tools/examples/routes/mm_fp4_cudnn.json"
FAKE = BUILD / "lib/libingot_fake_libraries.so"
FAKE_WITH_CUDNNS_NAME = BUILD / "lib/libingot_fake_cudnn.so"


def cudnn(version):
    return {"INGOT_CUDNN": FAKE, "INGOT_FAKE_VERSION": version, "INGOT_CUBLASLT": "off"}


def explain(ingot, *words, arch="sm_90", **env):
    return ingot.json("routes", "explain", "--arch", arch, "--op", "mm_fp4", "m=8", "n=512", "k=512", *words, **env)


def reasons(report):
    return {row["backend"]: row["reason"] for row in report["other_backends"]}


def finding(ingot, topic, **options):
    return next(check for check in ingot.json("doctor", **options)["checks"] if check["topic"] == topic)


def test_the_tables_fit_the_schema():
    for path in (EXAMPLE, ROOT / "routes/mm_fp4.json"):
        SCHEMA.validate(json.loads(path.read_text()))


@pytest.mark.parametrize("arch", ["sm_90", "sm_100", "sm_107"])
def test_the_example_takes_cudnn_from_9_15_on_cuda_13(ingot, arch):
    def backend(*words, version=91500):
        return explain(ingot, "--routes", EXAMPLE, *words, arch=arch, **cudnn(version))["backend"]

    assert backend("cuda=13.0") == backend("cuda=13.1", "cudnn=9.15", version=90100) == "cudnn"
    assert backend("cuda=13.0", version=91401) == backend("cuda=12.9") == backend("cuda=13", "cudnn=none") == "ingot"
    assert backend("cuda=13.0", "backend=ingot") == "ingot"


def test_explain_says_why_each_other_back_end_lost(ingot):
    report = explain(ingot, **cudnn(91900))
    assert report["backend"] == "ingot"
    assert reasons(report) == {
        "cublaslt": "cublaslt_16bit needs cuBLASLt, which is unavailable: INGOT_CUBLASLT is off",
        "cudnn": f"could run it, but rule '{report['rule']}' chose ingot",
    }
    pinned = explain(ingot, INGOT_MM_FP4_BACKEND="cudnn", **cudnn(91900))
    assert (pinned["program"], pinned["rule"]) == ("cudnn_16bit", "pinned_cudnn")
    assert reasons(pinned)["ingot"] == "could run it, but the back end is pinned to cudnn"
    on_blackwell = reasons(explain(ingot, "format=mxfp4", "cublaslt=13.1", arch="sm_100", **cudnn(91200)))
    assert "needs format" in on_blackwell["cublaslt"] and "9.13, but it is 9.12" in on_blackwell["cudnn"]
    refused = explain(ingot, "backend=cublaslt", status=1, **cudnn(91900))["error"]
    assert refused["code"] == "no_route" and "INGOT_CUBLASLT is off" in refused["message"]


def test_evidence_is_stale_where_a_version_differs(ingot, fake_gpu):
    evidence = {"kind": "measured", "versions": {"cuda": "13.0", "cudnn": "9.15"}}
    rule = {"id": "mine", "env": {"cudnn": {"min": "9.13"}}, "use": ["cudnn_16bit"], "evidence": evidence}
    table = {"schema": 1, "op": "mm_fp4", "rules": [rule]}
    SCHEMA.validate(table)
    mine = ("--routes", ingot.write("mine.json", table))
    dump = ("routes", "dump", "--op", "mm_fp4", *mine)

    def dumped(**env):
        return ingot.json(*dump, **env)["tables"][0]["rules"][0]

    same = dumped(**fake_gpu("9.0"), **cudnn(91501))
    assert {key: same[key] for key in rule} == rule
    both = dumped(**fake_gpu("9.0"), INGOT_FAKE_CUDA=13010, **cudnn(91800))["evidence"]["stale"]
    assert both == ["cuda was 13.0 and is 13.1", "cudnn was 9.15 and is 9.18"]
    assert dumped(INGOT_CUDNN="off")["evidence"]["stale"] == ["cudnn was 9.15 and is none"]
    assert "stale     cudnn was 9.15 and is 9.18" in ingot(*dump, "-v", **cudnn(91800)).stdout
    assert "measured but stale" in ingot(*dump, **cudnn(91800)).stdout
    assert explain(ingot, *mine, **cudnn(91800))["evidence"]["stale"] == ["cudnn was 9.15 and is 9.18"]


def test_doctor_minds_a_missing_library_only_if_it_is_pinned(ingot):
    assert finding(ingot, "cudnn", **cudnn(91900))["detail"] == f"9.19, at {FAKE}"
    assert finding(ingot, "cublaslt", **cudnn(91900))["status"] == "note"
    assert finding(ingot, "cublaslt", status=1, INGOT_MM_FP4_BACKEND="cublaslt", **cudnn(91900))["status"] == "error"


def test_a_copy_that_is_loaded_beats_the_search_and_a_named_file_beats_both(ingot):
    installed = shutil.copy(FAKE, ingot.home / "libcudnn.so.9")

    def file(**env):
        return finding(ingot, "cudnn", LD_LIBRARY_PATH=ingot.home, **env)["detail"].split(", at ")[1]

    assert file() == str(installed)
    assert file(LD_PRELOAD=FAKE_WITH_CUDNNS_NAME) == str(FAKE_WITH_CUDNNS_NAME)
    assert file(LD_PRELOAD=FAKE_WITH_CUDNNS_NAME, INGOT_CUDNN=FAKE) == str(FAKE)


def test_prewarm_builds_the_helpers_of_a_pinned_library(ingot):
    shapes = ingot.write("shapes.json", [{"op": "mm_fp4", "m": 8, "n": 512, "k": 512, "backend": "cudnn"}])
    built = ingot.json("prewarm", "--arch", "sm_90", "--shapes", shapes, INGOT_CUDNN="off")["programs"]
    assert {row["id"] for row in built} == {"expand", "narrow", "mend"}


def test_the_libraries_blackwell_programs_are_only_compiled(ingot):
    rows = ingot.json("programs", "--arch", "sm_100", "--op", "mm_fp4")["library_programs"]
    assert [(row["id"], row["min_version"], row["status"]) for row in rows] == [
        ("cublaslt_block_scaled", "12.8", "compiled"),
        ("cudnn_block_scaled", "9.13", "compiled"),
    ]
