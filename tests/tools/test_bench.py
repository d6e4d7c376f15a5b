"""What `ingot bench` accepts and refuses before it opens a GPU."""

import pytest
from conftest import ROOT

SHAPE = {"op": "sampling", "name": "mine", "input": "probs", "batch": 2, "vocab": 1000}


def wants_a_gpu(ingot, *args):
    return ingot.json("bench", *args, status=1)["error"]["code"] == "driver_unavailable"


@pytest.mark.parametrize(
    "workload", sorted((ROOT / "tools/bench/workloads").glob("*.json")), ids=lambda path: path.stem
)
def test_every_workload_is_accepted(ingot, workload):
    assert wants_a_gpu(ingot, "--shapes", workload)


def test_the_built_in_workloads_follow_op(ingot):
    assert wants_a_gpu(ingot, "--name", "dsv3_down", "--name", "chain_b1")
    assert wants_a_gpu(ingot, "--op", "sampling", "--name", "chain_b1")
    assert "unknown shape" in ingot("bench", "--op", "sampling", "--name", "dsv3_down", status=2).stderr
    assert wants_a_gpu(ingot, "--op", "mm_fp4", "--name", "n8192_k8192_m1")
    assert "no reference" in ingot("bench", "--op", "moe_routing", status=2).stderr


def test_a_named_program_skips_the_shapes_of_others(ingot):
    assert wants_a_gpu(ingot, "--program", "many_rows")
    names = ("--name", "dsv3_down", "--name", "plain_b1", "--name", "fused_b1")
    assert "skipped: 2 of the shapes" in ingot("bench", *names, "--program", "logits_eight", status=1).stderr
    assert "for none of these shapes" in ingot("bench", *names, "--program", "chain_eight", status=2).stderr


def test_a_program_that_only_converts_operands_is_not_timed(ingot):
    assert "for none of these shapes" in ingot("bench", "--op", "mm_fp4", "--program", "expand", status=2).stderr


def test_shapes_need_no_settings(ingot):
    shapes = [{**SHAPE, "kind": kind} for kind in ("top_k", "top_p", "min_p", "top_k_top_p", "joint", "fused")]
    shapes += [
        {**SHAPE, "input": "drafts"},
        {**SHAPE, "kind": "top_k", "vocab": 1},
        {**SHAPE, "kind": "fused", "top_p": 1},
    ]
    assert wants_a_gpu(ingot, "--shapes", ingot.write("shapes.json", shapes))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"top_k": 5}, "'top_k' is 5 in shape 'mine', which contradicts kind plain"),
        ({"kind": "top_k", "top_k": 1000}, "keep every token"),
        ({"kind": "joint", "top_p": 1}, "keep every token"),
        ({"kind": "top_p", "min_p": 0.1}, "no such filter"),
        ({"kind": "fused", "top_k": 0, "top_p": 1}, "contradicts kind fused"),
        ({"kind": "fused", "min_p": 0}, "contradicts kind fused"),
        ({"temperature": 0.5}, "contradicts input probs"),
        ({"drafts": 2}, "only a chain"),
        ({"input": "drafts", "kind": "top_k"}, "no filters"),
        ({"input": "drafts", "output": "probs"}, "gives tokens"),
        ({"output": "logits"}, "only logits"),
        ({"input": "logits", "output": "logits", "kind": "top_p"}, "only top-k"),
        ({"input": "logits", "output": "logits", "temperature": 2}, "contradicts output logits"),
    ],
)
def test_a_contradiction_is_refused(ingot, change, message):
    assert message in ingot("bench", "--shapes", ingot.write("shapes.json", [{**SHAPE, **change}]), status=2).stderr


def test_a_rule_on_a_workload_feature_is_refused(ingot):
    rule = {"id": "flat", "when": {"sigma": {"max": 1}}, "use": ["probs_eight"]}
    table = ingot.write("table.json", {"schema": 1, "op": "sampling", "rules": [rule]})
    (error,) = ingot.json("routes", "check", table, status=1)["errors"]
    assert error["rule"] == "flat" and "'sigma' describes a benchmark's data" in error["cause"]


@pytest.fixture
def bench_on(ingot, fake_gpu, shared_cache):
    """Over the fake driver, whose clock is 2 GHz and on which everything takes 10 us."""

    def bench(capability, shapes, *flags, **env):
        env |= {**fake_gpu(capability), "INGOT_DRY_RUN": 1, "INGOT_CACHE_DIR": shared_cache, "CUDA_VISIBLE_DEVICES": ""}
        return ingot.json("bench", "--repeats", 1, "--shapes", ingot.write("shapes.json", shapes), *flags, **env)

    return bench


FP4 = {"op": "mm_fp4", "name": "fp4", "m": 4096, "n": 8192, "k": 8192, "format": "nvfp4"}


def test_a_shape_that_the_gpu_is_not_offered_is_named_and_the_others_run(bench_on):
    sizes = {"tokens": 1, "experts": 8, "top_k": 2, "hidden": 256, "intermediate": 96, "packed": "off"}
    layer = {"op": "moe_layer", "name": "layer", **sizes}
    report = bench_on("10.0", [layer, {**FP4, "activations": "bf16"}])
    assert [[row["name"] for row in report[key]] for key in ("results", "not_applicable")] == [["fp4"], ["layer"]]
    assert "intermediate" in bench_on("10.0", [layer], status=1)["error"]["message"]


@pytest.mark.parametrize(
    ("capability", "sms", "flags", "tflops"),
    [
        ("9.0", 132, [], 1081.3),
        ("9.0", 114, [], 933.9),
        ("10.0", 148, [], 9699.3),
        ("10.3", 160, [], 15728.6),
        ("10.7", 212, [], 27787.3),
        ("10.0", 148, ["--dense-tflops", 3000], 6000),
    ],
)
def test_the_floor_follows_the_gpus_own_peak(bench_on, capability, sms, flags, tflops):
    (row,) = bench_on(capability, [FP4], *flags, INGOT_FAKE_SMS=sms)["results"]
    assert row["peak_us"] == pytest.approx(2 * 4096 * 8192 * 8192 / tflops / 1e6, abs=0.1)
    assert row["floor_us"] == row["min_us"] == 10


LAYER = {"op": "moe_layer", "name": "layer", "tokens": 64, "experts": 2, "top_k": 2, "hidden": 256, "intermediate": 128}


def test_a_layer_or_a_quantiser_that_wrote_nothing_is_wrong_and_an_unserved_layer_is_named(bench_on):
    shapes = [LAYER, {**LAYER, "name": "four_bits", "weights": "mxfp4", "packed": "off"}]
    shapes += [{**LAYER, "name": "packed", "weights": "mxfp4"}]
    shapes += [{"op": "fp8_quantize", "name": "fp8", "job": "tokens_bf16", "m": 3, "k": 256}]
    shapes += [{"op": "fp4_quantize", "name": "fp4", "job": "quantize_bf16", "m": 3, "k": 256}]
    report = bench_on("9.0", shapes, "--dense-tflops", 1, status=1)
    assert [(row["name"], row["program"], row["correct"]) for row in report["results"]] == [
        ("layer", "grouped_fp8", False),
        ("packed", "packed_many_rows", False),
        ("fp8", "tokens_bf16", False),
        ("fp4", "quantize_bf16", False),
    ]
    assert report["results"][0]["peak_us"] == pytest.approx(2 * 64 * 2 * 3 * 256 * 128 / 1e6, abs=0.1)
    assert [row["program"] for row in report["programs"]] == ["grouped_fp8"]
    (unserved,) = report["not_applicable"]
    assert unserved["name"] == "four_bits" and "needs weights in [fp8_block], but it is mxfp4" in unserved["reason"]


def test_for_the_gemm_a_layer_stands_for_its_two_products(bench_on):
    rows = bench_on("9.0", [LAYER], "--op", "grouped_fp8_gemm")["results"]
    assert [(row["name"], "swiglu" in row["program"]) for row in rows] == [
        ("layer/gate_up", True),
        ("layer/down", False),
    ]
