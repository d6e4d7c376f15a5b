"""A server's step from Python, on the GPU or the emulator, against PyTorch."""

import ingot_kernels
import pytest
import torch
from fake_gpu import empty
from ingot_kernels import ArgumentError
from ingot_kernels.sampling import prepare_sample_step, sample_step

FIXED = {"seed": 1, "offset": 2}
VOCABULARY = 96


def run(place, logits, **options):
    options = {name: place(each) if isinstance(each, torch.Tensor) else each for name, each in options.items()}
    step = sample_step(place(logits), **options)
    ingot_kernels.check()
    return step._make(None if each is None else each.cpu().as_subclass(torch.Tensor) for each in step)


def packed(mask):
    return (mask.reshape(len(mask), -1, 32).long() << torch.arange(32)).sum(2).int()


def ids(values):
    return torch.tensor(values, dtype=torch.int32)


def test_edits_and_log_probabilities_match_pytorch(place):
    logits = (3 * torch.randn(3, VOCABULARY)).bfloat16()
    allowed, prompt = torch.rand(3, VOCABULARY) < 0.7, torch.rand(5, VOCABULARY) < 0.3
    counts, slots = torch.randint(3, (5, VOCABULARY), dtype=torch.int32), ids([4, 0, 2])
    repetition, biases = 1 + torch.rand(5), 9 * torch.rand(5, 1)
    wanted = logits.float()
    wanted[:, 7] += biases[slots, 0]
    scale = torch.where((prompt | (counts > 0))[slots], repetition[slots, None], 1)
    wanted = wanted * torch.where(wanted > 0, 1 / scale, scale) - 0.3 * counts[slots] - 0.2 * (counts[slots] > 0)
    wanted[:, 9] = -torch.inf
    wanted = (wanted.masked_fill(~allowed, -torch.inf) / 0.5).log_softmax(1)
    step = run(
        place,
        logits,
        temperature=0.5,
        bitmask=packed(allowed),
        banned_tokens=ids([[9, -1]] * 3),
        slots=slots,
        bias_tokens=ids([[7]] * 5),
        biases=biases,
        output_counts=counts,
        prompt_mask=packed(prompt),
        repetition_penalty=repetition,
        frequency_penalty=0.3,
        presence_penalty=0.2,
        logprobs=20,
        return_valid=True,
        **FIXED,
    )
    own = wanted.gather(1, step.tokens.long())
    torch.testing.assert_close(step.logprobs, own)
    torch.testing.assert_close(step.top_logprobs[:, 0], wanted.topk(20).values)
    torch.testing.assert_close(step.top_logprobs[:, 0], wanted.gather(1, step.top_tokens[:, 0].long()))
    assert step.ranks[:, 0].tolist() == (wanted >= own).sum(1).tolist()
    assert (step.valid.all(), step.accepted) == (True, None)


def test_drafts_may_be_even_ragged_or_a_tree(place):
    logits = torch.eye(VOCABULARY)[[1, 2, 3, 4, 5, 6]].log()
    drafts = ids([[0, 1, 2], [0, 9, 4]])
    even = run(place, logits, draft_tokens=drafts, draft_probs=torch.full((2, 2, VOCABULARY), 1 / VOCABULARY), **FIXED)
    assert (even.tokens.tolist(), even.accepted.tolist()) == ([[1, 2, 3], [4, -1, -1]], [2, 0])
    ragged = run(
        place,
        logits,
        draft_tokens=drafts.flatten(),
        draft_offsets=ids([0, 2, 6]),
        max_tokens=2,
        slots=ids([7, 3]),
        **FIXED,
    )
    assert ragged.tokens.tolist() == [[1, 2], [3, -1]]
    links = {"draft_first_child": ids([[1, -1, -1]] * 2), "draft_next_sibling": ids([[-1, 2, -1]] * 2)}
    tree = run(place, logits, draft_tokens=drafts, max_tokens=2, logprobs=0, logprobs_mode="raw", **links, **FIXED)
    assert (tree.tokens.tolist(), tree.source_rows.tolist()) == ([[1, 2], [4, 6]], [[0, 1], [3, 5]])
    assert (tree.logprobs.tolist(), tree.top_tokens) == ([[0, 0], [0, 0]], None)


def test_a_row_that_is_its_own_child_is_invalid(place):
    links = {"draft_first_child": place(ids([[1, 1, -1]])), "draft_next_sibling": place(ids([[-1] * 3]))}
    logits = place(torch.eye(VOCABULARY)[[1, 1, 1]].log())
    step = sample_step(logits, draft_tokens=place(ids([[0, 1, 2]])), return_valid=True, **links, **FIXED)
    with pytest.raises(ingot_kernels.Error, match="names no row"):
        ingot_kernels.check()
    assert not step.valid.any() and -1 in step.tokens.tolist()[0]


def test_a_prepared_step_reads_its_tensors_afresh(place):
    logits, banned = place(torch.arange(2.0 * VOCABULARY).view(2, -1)), place(ids([[-1], [95]]))
    prepared = prepare_sample_step(logits, temperature=0.0, banned_tokens=banned, logprobs=0, **FIXED)
    banned[0] = 95
    step = prepared()
    ingot_kernels.check()
    assert step.tokens.tolist() == [[94], [94]]
    even = place(torch.zeros(2, VOCABULARY))
    step, wanted = prepare_sample_step(logits, **FIXED)(even, offset=7), sample_step(even, seed=1, offset=7)
    ingot_kernels.check()
    assert step.tokens.tolist() == wanted.tokens.tolist()


def test_a_prepared_step_refuses_what_it_could_not_follow(fake):
    logits, words = empty(4, VOCABULARY), empty(4, dtype=torch.int64)
    for argument, attempt in {
        "seed": lambda: prepare_sample_step(logits),
        "top_k": lambda: prepare_sample_step(logits, top_k=words, **FIXED),
        "offset": lambda: prepare_sample_step(logits, seed=1, offset=words)(offset=3),
        "filter_apply_order": lambda: ingot_kernels.sampling.sample(logits, filter_apply_order="min_p_first", **FIXED),
    }.items():
        with pytest.raises(ArgumentError) as raised:
            attempt()
        assert raised.value.argument == argument


def test_a_prepared_step_can_be_compiled(fake):
    prepared, before = prepare_sample_step(empty(4, VOCABULARY), top_p=0.5, logprobs=2, **FIXED), fake.launches
    torch.compile(lambda logits: prepared(logits, offset=3), backend="eager", fullgraph=True)(empty(4, VOCABULARY))
    assert fake.launches == before + 1


def int32(*shape):
    return empty(*shape, dtype=torch.int32)


@pytest.mark.parametrize(
    ("argument", "options"),
    [
        ("logprobs", lambda: {"logprobs": 21}),
        ("logprobs", lambda: {"logprobs": True}),
        ("logprobs_mode", lambda: {"logprobs_mode": "raw_logits"}),
        ("bitmask", lambda: {"bitmask": int32(4, 2)}),
        ("biases", lambda: {"bias_tokens": int32(4, 2)}),
        ("output_counts", lambda: {"output_counts": int32(5, VOCABULARY)}),
        ("prompt_mask", lambda: {"slots": int32(4), "output_counts": int32(5, VOCABULARY), "prompt_mask": int32(6, 3)}),
        ("presence_penalty", lambda: {"presence_penalty": 1.0}),
        ("max_tokens", lambda: {"draft_tokens": int32(4), "draft_offsets": int32(3)}),
        ("draft_tokens", lambda: {"draft_tokens": int32(4)}),
        ("draft_probs", lambda: {"draft_tokens": int32(2, 2), "draft_probs": empty(4, VOCABULARY)}),
        ("draft_next_sibling", lambda: {"draft_tokens": int32(2, 2), "draft_first_child": int32(2, 2)}),
        ("draft_probs", lambda: {"draft_tokens": int32(2, 2), "draft_probs": empty(1, 2, VOCABULARY)}),
        ("draft_first_child", lambda: {"draft_tokens": int32(2, 2), "draft_first_child": int32(4, 1)}),
        ("seed", lambda: {"draft_tokens": int32(2, 2), "seed": None, "offset": None}),
    ],
)
def test_a_bad_argument_is_refused_by_name(fake, argument, options):
    with pytest.raises(ArgumentError) as raised:
        sample_step(empty(4, VOCABULARY), **FIXED | options())
    assert raised.value.argument == argument


def test_an_empty_batch_launches_nothing(fake):
    before = fake.launches
    step = sample_step(
        empty(0, VOCABULARY), output_counts=int32(0, VOCABULARY), presence_penalty=1.0, logprobs=2, **FIXED
    )
    assert (step.top_tokens.shape, fake.launches) == ((0, 1, 2), before)
