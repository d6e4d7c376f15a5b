"""The peer benchmark's sampling calls and its check, on the CPU, over plain PyTorch stand-ins."""

import functools
import json
import sys
from types import SimpleNamespace

import pytest
from conftest import BUILD, ROOT

torch = pytest.importorskip("torch")
sys.path += [str(ROOT / "tools/peer_bench"), str(BUILD / "python")]
from sampling_calls import bind, cake_functions, cake_steps_of, classes_of, steps_of  # noqa: E402
from sampling_problems import Problem, Shape, problems_of  # noqa: E402

WORKLOAD = json.loads((ROOT / "tools/bench/workloads/sampling.json").read_text())
SHAPES = [
    Shape.of({**{key: value for key, value in row.items() if key != "op"}, "vocab": 500})
    for row in WORKLOAD
    if row["batch"] == 32 and row["vocab"] == 129280
]


def renorm(probs, top_k=0, top_p=1, min_p=0, filter_apply_order="top_k_first"):
    greater = probs[:, None, :] > probs[:, :, None]
    kept = probs * (greater.sum(-1) < (top_k or probs.shape[1]))
    of = probs if filter_apply_order == "joint" else kept
    if top_p < 1:
        kept = kept * ((greater * of[:, None, :]).sum(-1) < top_p * of.sum(-1, keepdim=True))
    kept = kept * (probs >= min_p * probs.amax(-1, keepdim=True))
    return kept / kept.sum(-1, keepdim=True)


def softmax(logits, temperature=1):
    return (logits.float() / temperature).softmax(-1)


def draw(probs, seed, offset, **filters):
    return renorm(probs, **filters).multinomial(1)[:, 0].int()


def chain(drafts, draft_tokens, targets, accepted, emitted, seed, offset):
    tokens = torch.full(targets.shape[:2], -1, dtype=torch.int32)
    for request, out in enumerate(tokens):
        for position, target in enumerate(targets[request]):
            if position < drafts.shape[1]:
                token = out[position] = draft_tokens[request, position]
                if torch.rand(()) * drafts[request, position, token] < target[token]:
                    continue
                target = (target - drafts[request, position]).clamp(min=0)
            out[position] = target.multinomial(1)
            break
    return tokens, accepted, emitted


STAND_IN = SimpleNamespace(
    **{f"{name}sampling_from_probs": draw for name in ("", "top_k_", "top_p_", "min_p_", "top_k_top_p_")},
    top_k_renorm_probs=renorm,
    top_p_renorm_probs=renorm,
    softmax=softmax,
    sample=lambda logits, temperature, **rest: draw(softmax(logits, temperature), **rest),
    top_k_mask_logits=lambda logits, top_k: logits.masked_fill(renorm(softmax(logits), top_k) == 0, -torch.inf),
    chain_speculative_sampling=chain,
)


@pytest.mark.parametrize("has_fused_call", [False, True])
@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.name)
def test_a_right_result_passes_and_a_spoilt_row_does_not(shape, has_fused_call):
    assert shape.peers_have_it
    problem = Problem(shape, seed=1, device="cpu")
    result = bind(STAND_IN, steps_of(shape, has_fused_call), [problem], 1)()
    assert problem.wrong_rows(result) == 0
    if shape.output != "tokens":
        result[3, problem.input[3].argmin()] = 1e-3
    else:
        result[3] = problem.input[3].argmin() if shape.filters else shape.vocab
    assert problem.wrong_rows(result) == 1


def test_a_setting_that_contradicts_the_kind_is_refused():
    with pytest.raises(ValueError, match="top_k contradicts kind plain"):
        Shape.of({"name": "mine", "input": "probs", "batch": 1, "vocab": 100, "top_k": 5})


@pytest.fixture
def compare(monkeypatch):
    """The suite's own, on the CPU, for a library that records its draws and a peer that spoils one of them."""
    pytest.importorskip("ingot_kernels")
    import sampling_suite

    def run(spoilt=None):
        seen = {"ingot": [], "flashinfer": []}

        def recording(name, probs, seed, offset):
            seen[name].append((float(probs[0, 0]), seed, offset))
            return draw(probs, seed, offset) + 1000 * (name != "ingot" and len(seen[name]) == spoilt)

        libraries = [
            sampling_suite.Library(name, "1", SimpleNamespace(sampling_from_probs=functools.partial(recording, name)))
            for name in seen
        ]
        return sampling_suite.compare(Shape("one", "probs", batch=1, vocab=50), libraries, repeats=3, seed=1), seen

    def device_times(calls, repeats, _):
        return {name: [float(call().numel()) for _ in range(repeats)] for name, call in calls.items()}

    monkeypatch.setattr(sampling_suite, "problems_of", functools.partial(problems_of, device="cpu"))
    monkeypatch.setattr(sampling_suite, "device_times", device_times)
    return run


def test_both_libraries_are_timed_on_the_same_new_rows_and_offsets_that_were_checked(compare):
    row, seen = compare()
    checked, timed = seen["ingot"][: row["repeats"]], seen["ingot"][row["repeats"] :]
    assert seen["flashinfer"] == seen["ingot"] and timed == checked
    rows, _, offsets = map(set, zip(*timed, strict=True))
    assert len(rows) == len(offsets) == row["repeats"] > 3
    assert row["libraries"]["flashinfer"]["agrees"]


def test_a_wrong_last_draw_is_noticed(compare):
    row, _ = compare(spoilt=compare()[0]["repeats"])
    assert [each["wrong_rows"] for each in row["libraries"].values()] == [0, 1]


@pytest.mark.parametrize(
    ("name", "classes"),
    [
        ("top_k_top_p_b32", ["peaked", "single call", "peaked, single call"]),
        ("plain_b32_flat", ["flat", "single call", "flat, single call"]),
        ("fused_b32_flat", ["flat"]),
        ("top_p_logits_b32", ["peaked"]),
    ],
)
def test_shapes_are_classed_by_their_input_and_by_the_calls_that_the_peer_needs(name, classes):
    assert [classes_of(shape) for shape in SHAPES if shape.name == name] == [classes]


def test_cake_is_timed_only_on_what_its_own_kernels_serve():
    def draw(probs, top_k, top_p, *, philox_seed, philox_offset):
        return probs.argmax(1).int()

    route = lambda _, top_k: "pipeline" if top_k <= 20 else "fallback:top_k_gt_slab"  # noqa: E731
    module = cake_functions(STAND_IN, SimpleNamespace(cake_sampling_route=route, top_k_top_p_sampling_from_probs=draw))

    def wrong_rows(**keys):
        problem = Problem(Shape.of({"name": "", "input": "logits", "batch": 2, "vocab": 99, **keys}), 1, "cpu")
        return problem.wrong_rows(bind(module, cake_steps_of(problem.shape), [problem], 1)())

    assert wrong_rows(kind="top_k_top_p", top_k=5, temperature=0.5) == wrong_rows(kind="top_k", top_k=5) == 0
    for keys in ({"kind": "top_k"}, {"kind": "top_p"}, {"kind": "joint", "top_k": 5}, {"kind": "fused", "top_k": 5}):
        with pytest.raises(ValueError, match="it only draws|other sampler"):
            wrong_rows(**keys)


def test_each_step_is_timed_beside_the_peers_that_have_it(monkeypatch):
    pytest.importorskip("ingot_kernels")
    import step_calls
    import step_suite

    shapes = step_suite.read_shapes(None, [])
    assert len({shape.name for shape in shapes}) == len(shapes)
    monkeypatch.setattr(step_suite, "Step", functools.partial(step_calls.Step, device="cpu"))
    monkeypatch.setattr(step_suite, "gpu_rates", lambda: SimpleNamespace(bytes_read=1000))
    monkeypatch.setattr(step_suite, "device_times", lambda calls, *_: {name: [1.0] for name in calls})
    libraries = [
        step_suite.Library("ingot", "1", lambda step: lambda: step.problem.input.argmin(1)),
        step_suite.Library("argmax", "1", step_calls.argmax),
    ]
    names = ["greedy_v151936_b1_bf16", "whole_v151936_b1_fp32"]
    greedy, whole = (step_suite.compare(shape, libraries, 1, 1) for shape in step_suite.read_shapes(None, names))
    assert [each["wrong_rows"] for each in greedy["libraries"].values()] == [3, 0]
    assert (greedy["floor_us"], whole["floor_us"]) == (303.9, 1253.5) and "refused" in whole["libraries"]["argmax"]
