"""The peer benchmark's MoE shapes and its check, on the CPU."""

import json
import os
import sys
import time
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import pytest
from conftest import ROOT

torch = pytest.importorskip("torch")
sys.path += [str(ROOT / "tools/peer_bench"), str(ROOT / "build/python")]
import moe_suite  # noqa: E402
from ingot_kernels.moe import Matrices  # noqa: E402
from isolation import Sandbox  # noqa: E402
from moe_floor import Rates, floor_us  # noqa: E402
from moe_libraries import LIBRARIES, Library  # noqa: E402
from moe_problems import Problem, Shape, worst_token_difference  # noqa: E402
from moe_suite import MOST_16_BIT_DIFFERENCE, MOST_DIFFERENCE, read_shapes  # noqa: E402
from moe_weights import FORMATS, Projection, random_projection  # noqa: E402

SIZES = {"tokens": 6, "hidden": 256, "intermediate": 128, "experts": 5, "top_k": 2}


def test_the_default_shapes_are_the_workloads_with_both_loads():
    assert Counter(shape.skewed for shape in read_shapes(None, [])) == {False: 60, True: 50}


def test_a_shape_may_ask_for_one_load(tmp_path):
    shapes = [{**SIZES, "name": "a", "skewed": False}, {**SIZES, "name": "b", "skewed": True}]
    (tmp_path / "shapes.json").write_text(json.dumps(shapes))
    read = read_shapes([tmp_path / "shapes.json"], [])
    assert [(shape.name, shape.skewed) for shape in read] == [("a", False), ("b_skewed", True)]


def test_every_row_has_a_vllm_kernel_like_ingots_and_no_peer_quantises_for_a_weight_only_checkpoint():
    for shape in read_shapes(None, []):
        peers = [each for each in LIBRARIES[1:] if each.takes(shape)]
        in_vllm = {each.quantizes(shape) for each in peers if each.package == "vllm"}
        assert in_vllm == {shape.w8a8, shape.fp8_checkpoint}, shape
        assert shape.weights.startswith("fp8") or not any(each.quantizes(shape) for each in peers), shape


@pytest.mark.parametrize(("weights", "wanted"), [("int4", [-7, 7, -1, 2]), ("nvfp4", [0.5, -6, 6, -1])])
def test_4_bit_codes_are_read_low_half_first_with_their_scale_and_factor(weights, wanted):
    codes = torch.tensor([[[0xF1, 0xA7] * 8]], dtype=torch.uint8)
    scales = torch.full((1, 1, 32 // FORMATS[weights].block[1]), 3.0)
    projection = Projection(weights, 1, 1, 32, Matrices(codes, scales, torch.tensor([[0.5]])))
    assert projection.values(0).tolist() == [[1.5 * each for each in wanted] * 8]


@pytest.mark.parametrize("weights", FORMATS)
def test_random_weights_keep_the_tokens_size_and_padding_adds_only_zeros(weights):
    torch.manual_seed(1)
    projection, x = random_projection(weights, 3, 2, 192, 192, gain=1, biased=True), torch.randn(64, 256)
    product = projection.product(x[:, :192], 2)
    assert 0.5 < product.std() < 2
    wanted = torch.nn.functional.pad(product.view(64, 2, 192), (0, 64)).flatten(1)
    torch.testing.assert_close(projection.padded(256, 256).product(x, 2), wanted)


def test_the_up_projection_starts_a_new_block_of_scales_where_a_rank_cuts_one():
    scales = torch.tensor([1.0, 2, 3, 4]).view(1, 4, 1)
    projection = Projection("fp8_block", 2, 192, 128, Matrices(torch.ones(1, 384, 128), scales))
    assert projection.scales_for(64, 64).tolist() == [[[each] * 2 for each in (1, 1, 2, 3, 3, 4)]]


@pytest.mark.parametrize("activation", ["swiglu_clamped", "swiglu_oai"])
def test_an_ignored_limit_is_noticed(monkeypatch, activation):
    problem = Problem(Shape("small", **SIZES, weights="mxfp4", activation=activation), seed=1, device="cpu")
    wanted = problem.definition()
    monkeypatch.setattr("moe_problems.LIMITS", {})
    assert worst_token_difference(problem.definition(), wanted) > 4 * MOST_16_BIT_DIFFERENCE


@pytest.mark.parametrize("weights", ["fp8_block", "fp8_channel"])
def test_quantised_activations_do_not_pass_for_16_bits(weights):
    problem = Problem(Shape("small", **SIZES | {"intermediate": 192}, weights=weights), seed=1, device="cpu")
    assert 2 * MOST_16_BIT_DIFFERENCE < worst_token_difference(problem.definition(True), problem.definition()) < 0.1


def verdict_on(monkeypatch, problem, result):
    """As if Ingot had given it."""
    monkeypatch.setattr(moe_suite, "_problem", lambda *_: problem)
    monkeypatch.setattr(moe_suite, "captured", lambda call: call)
    library = replace(LIBRARIES[0], load=lambda *_: lambda *operands: operands[3].copy_(result))
    return moe_suite._checked_graph(library, {}, problem.shape, 1)[1]


@pytest.mark.parametrize(("quantized", "activations"), [(False, "bf16"), (True, "fp8")])
def test_with_packed_fp8_ingot_is_held_to_the_definition_that_it_chose(monkeypatch, quantized, activations):
    problem = Problem(Shape(activations, **SIZES | {"intermediate": 192}), seed=1, device="cpu")
    verdict = verdict_on(monkeypatch, problem, problem.definition(quantized, by_row=True))
    assert verdict["activations"] == activations and verdict["difference"] < 2**-8


@pytest.mark.parametrize("weights", ["fp8_block", "mxfp4"])
def test_ingot_may_not_quantise_rows_of_a_weight_only_format_or_in_place_of_blocks(monkeypatch, weights):
    problem = Problem(Shape("rows", **SIZES, weights=weights), seed=1, device="cpu")
    result = problem.definition(True, by_row=True)
    verdict = verdict_on(monkeypatch, problem, result)
    assert verdict["difference"] > MOST_16_BIT_DIFFERENCE and (weights == "fp8_block" or not verdict["agrees"])


def test_the_floor_counts_the_active_experts_and_the_rate_of_the_type_that_is_multiplied():
    problem = Problem(Shape("small", **SIZES | {"tokens": 1}, weights="mxfp4"), seed=1, device="cpu")
    weights = 2 * 3 * 256 * 128
    assert floor_us(problem, Rates(1, 1e9), False) == weights / 2 + weights / 32 + 2 * 2 * 256
    assert [floor_us(problem, Rates(1e9, 1), in_fp8) for in_fp8 in (True, False)] == [2 * weights, 4 * weights]


def test_skewed_loads_crowd_a_few_experts_and_each_call_of_a_graph_takes_others():
    uniform, skewed = (Problem(Shape("", 512, 128, 128, 64, 4, each), seed=1, device="cpu") for each in (False, True))
    assert uniform.topk_ids.flatten().bincount().max() < 2 * 32 < 8 * 32 < skewed.topk_ids.flatten().bincount().max()
    assert all(len(set(row)) == 4 for row in skewed.topk_ids.tolist())
    rotated = skewed.rotated_ids(8)
    assert len({int(ids[0, 0]) for ids in rotated}) == 8 and torch.equal(rotated[-1], skewed.topk_ids)


def test_the_logits_give_the_ids_and_the_weights_of_the_definition():
    problem = Problem(Shape("small", **SIZES), seed=1, device="cpu")
    logits, ids, weights = problem.choices(problem.topk_ids)
    best = logits.float().topk(SIZES["top_k"])
    assert torch.equal(best.indices.sort().values, ids.long().sort().values)
    torch.testing.assert_close(best.values.softmax(1), weights.sort(descending=True).values)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"expert": 1}, "'expert' is unknown"),
        ({"top_k": None}, "'top_k' is missing"),
        ({"intermediate": 100}, "'intermediate'"),
        ({"tokens": 1.5}, "'tokens'"),
        ({"top_k": 6}, "'top_k' experts"),
        ({"weights": "fp6"}, "'weights'"),
        ({"skewed": 1}, "'skewed' must be true or false"),
        ({"op": "sampling"}, "no shapes"),
    ],
)
def test_a_bad_shape_is_refused_with_its_cause(tmp_path, changes, cause):
    (tmp_path / "shapes.json").write_text(json.dumps({**SIZES, **changes}))
    with pytest.raises(ValueError, match=cause):
        read_shapes([tmp_path / "shapes.json"], [])


def test_one_wrong_expert_is_noticed():
    problem = Problem(Shape("small", **SIZES), seed=1, device="cpu")
    wanted = problem.definition()
    assert worst_token_difference(problem.definition().bfloat16(), wanted) < 2**-8
    problem.topk_ids[3] = (problem.topk_ids[3] + 1) % SIZES["experts"]
    assert worst_token_difference(problem.definition(), wanted) > 10 * MOST_DIFFERENCE


def test_the_sandbox_outlives_a_call_that_exits_or_hangs():
    sandbox = Sandbox(timeout_seconds=120)
    first = sandbox.call(os.getpid)
    assert sandbox.call(os.getpid) == first != os.getpid()
    with pytest.raises(ChildProcessError, match="with status 3"):
        sandbox.call(os._exit, 3)
    assert sandbox.call(os.getpid) != first
    sandbox._timeout_seconds = 0.1
    with pytest.raises(ChildProcessError, match="no result in 0.1 s"):
        sandbox.call(time.sleep, 100)


def test_each_peer_is_timed_at_its_best_right_configuration_and_a_failure_costs_only_its_column(monkeypatch):
    problem, clock, searches = Problem(Shape("small", **SIZES), seed=1, device="cpu"), [0], Counter()
    exact, wanted = problem.definition(), problem.definition(quantized=True)

    def load(*_, us=10, factor=1):
        assert us, "no such tile"

        def layer(x, ids, weights, out):
            clock[0] += us
            out.copy_(wanted * factor * torch.equal(ids, problem.topk_ids))

        return layer

    def event_times(calls, repeats):
        times = {}
        for name, call in calls.items():
            start, _ = clock[0], call()
            times[name] = [clock[0] - start] * repeats
        return times

    def in_sandbox(search, name, *arguments):
        searches[name] += 1
        if name == "crashes":
            raise ChildProcessError("it ended")
        return search(name, *arguments)

    wrong, refused = {"us": 1, "factor": 1.1}, {"us": 0}
    tried = {
        "ingot": [],
        "mixed": [wrong, {"us": 30}, {"us": 8, "factor": 1.03}, refused, {"us": 9}, wrong],
        "crashes": [],
    }
    tried |= {"wrong": [refused, wrong, refused], "refuses": [refused]}
    libraries = [Library(name, "vllm", load, configurations=lambda _, each=each: each) for name, each in tried.items()]
    libraries[0] = replace(libraries[0], package="ingot_kernels")
    libraries.append(Library("lacks_it", "vllm", load, takes=lambda _: False))
    libraries.append(
        Library("16_bits", "vllm", lambda *_: lambda *operands: operands[3].copy_(exact), quantizes=lambda _: False)
    )
    libraries = [replace(each, route=lambda _, choices: choices[1:]) for each in libraries]
    stand_ins = {"_problem": lambda *_: problem, "captured": lambda call: call, "event_times": event_times}
    stand_ins |= {"gpu_rates": lambda: Rates(1, 1)}
    stand_ins |= {"_libraries": lambda: libraries, "_sandbox": SimpleNamespace(call=in_sandbox), "_crashes": Counter()}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(moe_suite, name, stand_in)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    row, *_ = (moe_suite.compare(problem.shape, libraries, 3, 1) for _ in range(5))
    first = row["libraries"]
    assert [first["mixed"][key] for key in ("configuration", "us", "x_ingot")] == [{"us": 8, "factor": 1.03}, 8, 0.8]
    assert not first["wrong"]["agrees"] and "us" not in first["wrong"]
    assert "no such tile" in first["refuses"]["refused"] and first["crashes"] == {"refused": "it ended"}
    assert (searches["crashes"], searches["mixed"]) == (3, 5)
    assert "lacks_it" not in first and first["16_bits"]["agrees"] and first["16_bits"]["error"] < 2**-8
    # Ingot's error is set beside that of a kernel which quantises as it does, and not of the most accurate one.
    assert row["error_ratio_to"] == "mixed" and 0.5 < row["error_ratio"] < 0.95
