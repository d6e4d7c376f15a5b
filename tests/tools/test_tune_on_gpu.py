"""`ingot tune` on a real GPU, on small shapes of each operator."""

import json

import pytest
from timings import read_timings

SHAPES = {
    "grouped_fp8_gemm": [
        {"m": rows + 1016, "n": 512, "k": 1024, "groups": 8, "valid_rows": rows} for rows in (4, 4000)
    ],
    "mm_fp4": [{"m": m, "n": 2048, "k": 2048, "backend": "ingot"} for m in (1, 1024)],
    "sampling": [{"input": "probs", "batch": batch, "vocab": 32000} for batch in (1, 128)],
    "allreduce_fusion": [{"tokens": tokens, "hidden": 7168, "world": 2} for tokens in (1, 256)],
}


@pytest.fixture
def on_gpu(ingot, shared_cache):
    del ingot.env["INGOT_DRIVER"]
    ingot.env["INGOT_CACHE_DIR"] = shared_cache
    with ingot.start("routes", "explain", "op=mm_fp4", "m=1", "n=16", "k=16") as probe:
        error = probe.communicate()[1]
    if "'arch' is needed" in error:
        pytest.skip("there is no GPU that Ingot supports")
    return ingot


@pytest.mark.parametrize("op", SHAPES)
def test_a_run_resumes_and_its_table_has_the_regret_that_it_reports(on_gpu, op):
    shapes = "--op", op, "--shapes", on_gpu.write("shapes.json", SHAPES[op])
    kept = on_gpu.home / "mine.json.timings"
    on_gpu("tune", "--op", op, "--shapes", on_gpu.write("first.json", SHAPES[op][:1]), "-o", "mine.json")
    first = kept.read_text()
    run = on_gpu("tune", *shapes, "-o", "mine.json", "--json")
    assert "resuming: 1 of 2" in run.stderr and kept.read_text().startswith(first)

    samples = max(read_timings(kept)[0]["us"].values(), key=lambda loads: len(loads[0]))
    assert [len(seeds) for seeds in samples] == ([3, 3] if op == "grouped_fp8_gemm" else [3])
    options = "--routes", "mine.json", "--timings", kept, "--threshold", "1000"
    audited = on_gpu.json("tune", "--audit", *shapes, *options)["shapes"]
    assert [row["regret"] for row in audited[:2]] == [row["tuned_regret"] for row in json.loads(run.stdout)["shapes"]]
    assert all(row["rule"].startswith("tuned_") for row in audited)
