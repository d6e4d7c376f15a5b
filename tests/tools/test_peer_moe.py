"""The peer benchmark's MoE shapes and its check, on the CPU."""

import json
import sys

import pytest
from conftest import ROOT

torch = pytest.importorskip("torch")
sys.path += [str(ROOT / "tools/peer_bench"), str(ROOT / "build/python")]
from moe_problems import Problem, Shape, worst_token_difference  # noqa: E402
from moe_suite import MOST_DIFFERENCE, read_shapes  # noqa: E402

SIZES = {"tokens": 6, "hidden": 256, "intermediate": 128, "experts": 5, "top_k": 2}


def test_the_default_shapes_load():
    assert [shape.tokens for shape in read_shapes(None, [])] == [1, 32, 256, 8192]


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
