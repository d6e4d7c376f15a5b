"""The peer benchmark's MoE shapes and its check, on the CPU."""

import json
import os
import sys
import time
from collections import Counter
from types import SimpleNamespace

import pytest
from conftest import ROOT

torch = pytest.importorskip("torch")
sys.path += [str(ROOT / "tools/peer_bench"), str(ROOT / "build/python")]
import moe_suite  # noqa: E402
from isolation import Sandbox  # noqa: E402
from moe_libraries import Library  # noqa: E402
from moe_problems import Problem, Shape, worst_token_difference  # noqa: E402
from moe_suite import MOST_DIFFERENCE, read_shapes  # noqa: E402

SIZES = {"tokens": 6, "hidden": 256, "intermediate": 128, "experts": 5, "top_k": 2}


def test_the_default_shapes_are_the_workloads_with_both_loads():
    shapes = read_shapes(None, [])
    assert {shape.name.rpartition("_t")[0] for shape in shapes} == {
        "qwen3_30b_tp1",
        "qwen35_397b_tp4",
        "deepseek_v3_tp8",
    }
    assert Counter(shape.skewed for shape in shapes) == {False: 18, True: 15}


def test_skewed_loads_crowd_a_few_experts_and_each_call_of_a_graph_takes_others():
    uniform, skewed = (Problem(Shape("", 512, 128, 128, 64, 4, each), seed=1, device="cpu") for each in (False, True))
    assert uniform.topk_ids.flatten().bincount().max() < 2 * 32 < 8 * 32 < skewed.topk_ids.flatten().bincount().max()
    assert all(len(set(row)) == 4 for row in skewed.topk_ids.tolist())
    rotated = skewed.rotated_ids(8)
    assert len({int(ids[0, 0]) for ids in rotated}) == 8 and torch.equal(rotated[-1], skewed.topk_ids)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"expert": 1}, "'expert' is unknown"),
        ({"top_k": None}, "'top_k' is missing"),
        ({"intermediate": 100}, "'intermediate'"),
        ({"tokens": 1.5}, "'tokens'"),
        ({"top_k": 6}, "'top_k' experts"),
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
    wanted = problem.definition()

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
    tried = {"ingot": [], "mixed": [wrong, {"us": 30}, {"us": 8}, refused, {"us": 9}, wrong], "crashes": []}
    tried |= {"wrong": [refused, wrong, refused], "refuses": [refused]}
    libraries = [Library(name, "1", load, lambda _, each=each: each) for name, each in tried.items()]
    stand_ins = {"_problem": lambda *_: (problem, wanted), "captured": lambda call: call, "event_times": event_times}
    stand_ins |= {"_libraries": lambda: libraries, "_sandbox": SimpleNamespace(call=in_sandbox), "_crashes": Counter()}
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(moe_suite, name, stand_in)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    first, *_ = (moe_suite.compare(problem.shape, libraries, 3, 1)["libraries"] for _ in range(5))
    assert [first["mixed"][key] for key in ("configuration", "us", "x_ingot")] == [{"us": 8}, 8, 0.8]
    assert not first["wrong"]["agrees"] and "us" not in first["wrong"]
    assert "no such tile" in first["refuses"]["refused"] and first["crashes"] == {"refused": "it ended"}
    assert (searches["crashes"], searches["mixed"]) == (3, 5)
