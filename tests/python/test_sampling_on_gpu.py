"""Sampling against a sorted reference. Batches have 64 short rows or more, so that few programs are compiled."""

import pytest
import torch
from ingot_kernels import ArgumentError, Error, check, counters
from ingot_kernels import sampling as s
from places import ROOT

pytestmark = pytest.mark.usefixtures("gpu")

ROWS, VOCABULARY = 64, 1003
GOLDEN = [0.125, 0.375, 0.25, 0.125, 0.0625, 0.0625]
FIXED = {"seed": 1, "offset": 2}


def on_gpu(values, dtype=None):
    return torch.as_tensor(values, dtype=dtype).to("cuda")


def random_logits(dtype=torch.float32):
    """With a padded, odd stride."""
    return on_gpu(2 * torch.randn(ROWS, VOCABULARY + 4), dtype)[:, :VOCABULARY]


def flat_logits():
    return on_gpu(torch.zeros(ROWS, VOCABULARY))


def column(values):
    return torch.as_tensor(values).cpu().double().reshape(-1, 1)


def kept(probs, top_k=VOCABULARY, top_p=2.0, min_p=0.0):
    """Top-k first, on the CPU in float64."""
    probs = probs.cpu().double().contiguous()
    ordered = probs.sort(descending=True).values
    above = torch.searchsorted(-ordered, -probs)
    in_top_k = above < column(top_k)
    mass_above = torch.nn.functional.pad(ordered.cumsum(1), (1, 0)).gather(1, above)
    in_top_p = mass_above < column(top_p) * (probs * in_top_k).sum(1, keepdim=True)
    return in_top_k & in_top_p & (probs >= column(min_p) * ordered[:, :1])


def renormalised(probs, mask):
    probs = probs.cpu().double() * mask
    return probs / probs.sum(1, keepdim=True)


def assert_near(got, wanted, rtol=1e-4, atol=1e-7):
    torch.testing.assert_close(got.cpu().double(), wanted, rtol=rtol, atol=atol)


def assert_frequencies(tokens, wanted):
    """Within five deviations, so exactly where the probability is 0 or 1."""
    counts = torch.bincount(tokens.cpu().long(), minlength=len(wanted))
    expected = len(tokens) * wanted
    assert ((counts - expected).abs() <= 5 * (expected * (1 - wanted)).sqrt()).all(), (counts, expected)


@pytest.mark.parametrize(
    ("call", "arguments", "tokens"),
    [
        (s.sampling_from_probs, {}, range(6)),
        (s.sampling_from_logits, {}, range(6)),
        (s.top_k_sampling_from_probs, {"top_k": 2}, [1, 2]),
        (s.top_k_sampling_from_probs, {"top_k": 3}, [0, 1, 2, 3]),
        (s.top_p_sampling_from_probs, {"top_p": 0.625}, [1, 2]),
        (s.top_p_sampling_from_probs, {"top_p": 0.7}, [0, 1, 2, 3]),
        (s.min_p_sampling_from_probs, {"min_p": 0.25}, [0, 1, 2, 3]),
        (s.top_k_top_p_sampling_from_probs, {"top_k": 2, "top_p": 0.5}, [1]),
        (s.top_k_top_p_sampling_from_logits, {"top_k": 2, "top_p": 0.5}, [1]),
        (s.top_k_top_p_sampling_from_probs, {"top_k": 2, "top_p": 0.5, "filter_apply_order": "joint"}, [1, 2]),
        (s.top_k_top_p_sampling_from_logits, {"top_k": 2, "top_p": 0.5, "filter_apply_order": "joint"}, [1, 2]),
    ],
)
def test_the_golden_row_gives_its_kept_tokens_in_proportion(call, arguments, tokens):
    probs = on_gpu([GOLDEN])
    rows = probs.log() if call.__name__.endswith("logits") else probs
    drawn = call(rows, indices=on_gpu(torch.zeros(8192), torch.int32), **arguments, **FIXED)
    assert_frequencies(drawn, renormalised(probs, torch.tensor([token in tokens for token in range(6)]))[0])


def test_the_golden_row_is_renormalised():
    probs = on_gpu([GOLDEN] * ROWS)
    wanted = torch.tensor([[0, 0.6, 0.4, 0, 0, 0]] * ROWS, dtype=torch.float64)
    assert_near(s.top_k_renorm_probs(probs, 2), wanted)
    assert_near(s.top_p_renorm_probs(probs, 0.625), wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_filters_match_the_reference(dtype):
    logits = random_logits(dtype)
    temperature, top_p = on_gpu(torch.rand(ROWS) + 0.5), on_gpu(0.1 + 0.8 * torch.rand(ROWS))
    top_k = on_gpu(torch.randint(1, 400, (ROWS,)))
    assert_near(s.softmax(logits, temperature), (logits.cpu().double() / column(temperature)).softmax(1))

    masked = s.top_k_mask_logits(logits, top_k)
    assert masked.dtype == dtype
    assert torch.equal(masked.cpu(), logits.cpu().masked_fill(~kept(logits.double().exp(), top_k), -torch.inf))

    probs = logits.float().softmax(1).to(dtype)
    narrowed = s.top_k_renorm_probs(probs, top_k)
    assert narrowed.dtype == dtype
    assert_near(narrowed, renormalised(probs, kept(probs, top_k)), rtol=max(1e-4, torch.finfo(dtype).eps))
    assert_near(s.top_p_renorm_probs(probs, top_p), renormalised(probs, kept(probs, top_p=top_p)))


@pytest.mark.parametrize(("dtype", "ids"), [(torch.float32, torch.int32), (torch.bfloat16, torch.int64)])
def test_the_fused_call_draws_kept_tokens_with_their_log_probabilities(dtype, ids):
    logits = random_logits(dtype)
    temperature, top_k = on_gpu(torch.rand(ROWS) + 0.5), on_gpu(torch.randint(1, 60, (ROWS,)))
    top_p, min_p = on_gpu(0.3 + 0.6 * torch.rand(ROWS)), on_gpu(0.1 * torch.rand(ROWS))
    rows = torch.arange(ROWS).flip(0).repeat(50)
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    tokens, logprobs, valid = s.sample(
        logits, **settings, indices=on_gpu(rows, ids), return_logprobs=True, return_valid=True, **FIXED
    )
    assert tokens.dtype == ids
    assert valid.all()
    probs, tokens = (logits.cpu().double() / column(temperature)).softmax(1), tokens.cpu().long()
    assert kept(probs, top_k, top_p + 1e-4, min_p * 0.999)[rows, tokens].all()
    assert (tokens != probs.argmax(1)[rows]).any()
    assert_near(logprobs, probs[rows, tokens].log(), atol=1e-4)


def test_a_temperature_of_zero_is_greedy_and_a_spoilt_row_is_flagged():
    logits = random_logits()
    logits[3] = torch.nan
    tokens, valid = s.sample(logits, temperature=0, return_valid=True)
    wanted = logits.argmax(1).tolist()
    wanted[3] = 0
    assert (tokens.tolist(), valid.tolist()) == (wanted, [row != 3 for row in range(ROWS)])
    with pytest.raises(ArgumentError, match="'logits' holds NaN"):
        s.sampling_from_logits(logits, check_nan=True)


def test_bad_data_gives_invalid_results_that_are_counted():
    logits = on_gpu([[-torch.inf, 0], [torch.nan, 0], [torch.nan] * 2, [-torch.inf] * 2, [0, torch.inf]])
    before = counters()["invalid_data"]
    assert s.sample(logits, **FIXED).tolist() == [1, -1, -1, -1, -1]
    assert counters()["invalid_data"] == before + 4
    assert s.sample(logits, indices=on_gpu([0, -1, 5, 2**32]), **FIXED).tolist() == [1, -1, -1, -1]
    assert s.sample(logits[[0, 0]], temperature=on_gpu([1.0, -1.0]), **FIXED).tolist() == [1, -1]
    probs = s.softmax(logits)
    assert probs[0].tolist() == [0, 1]
    assert probs[1:].isnan().all()
    assert s.top_k_renorm_probs(on_gpu([[-0.5, 1.5]]), 1).isnan().all()
    with pytest.raises(Error, match="an index that names no row"):
        check()

    assert s.sampling_from_probs(probs, on_gpu([0, 1, -1]), **FIXED).tolist() == [1, 0, -1]
    with pytest.raises(Error, match="holds NaN"):
        check()
    chained = s.chain_speculative_sampling(probs[None, :1], on_gpu([[2**32 + 1]]), probs[None, [0, 0]], **FIXED)
    assert chained[0].tolist() == [[-1, -1]]
    with pytest.raises(Error, match="a draft token"):
        check()


def test_top_k_takes_the_first_maximum_at_one_and_keeps_all_past_int32():
    probs = on_gpu([[0.2, 0.4, 0.4]] * ROWS)
    assert s.top_k_sampling_from_probs(probs, 1).tolist() == [1] * ROWS
    assert s.sample(probs, top_k=on_gpu([1] * ROWS), top_p=0.9).tolist() == [1] * ROWS
    assert_near(s.top_k_renorm_probs(probs, on_gpu([2**32 + 1] * ROWS)), probs.cpu().double())


def test_settings_follow_the_indices_or_the_rows_as_flashinfers_do():
    probs, indices = on_gpu([[0.4, 0.3, 0.3]] * 256), on_gpu(torch.arange(256).flip(0))
    greedy = torch.arange(256) < 128
    for call, narrow, wide, narrowed in (
        (s.top_k_sampling_from_probs, 1, 3, greedy),
        (s.min_p_sampling_from_probs, 0.9, 0.0, greedy),
        (s.top_p_sampling_from_probs, 0.1, 1.0, ~greedy),
    ):
        tokens = call(probs, on_gpu(torch.where(greedy, narrow, wide)), indices, **FIXED).cpu()
        assert not tokens[narrowed].any()
        assert tokens[~narrowed].any()


def test_a_seed_alone_repeats_its_tokens():
    probs = flat_logits() + 1
    assert torch.equal(s.sampling_from_probs(probs, seed=1), s.sampling_from_probs(probs, seed=1))
    assert not torch.equal(s.sampling_from_probs(probs, seed=1), s.sampling_from_probs(probs, seed=2))


def test_a_request_with_its_own_seed_draws_the_same_in_any_batch():
    logits, seeds, offsets = random_logits(), on_gpu(torch.arange(ROWS) + 100), on_gpu(torch.arange(ROWS) * 3)
    tokens = s.sample(logits, seed=seeds, offset=offsets)
    assert torch.equal(s.sample(logits.flip(0), seed=seeds.flip(0), offset=offsets.flip(0)), tokens.flip(0))
    for row in (0, 17, ROWS - 1):
        alone = slice(row, row + 1)
        for state in ({"seed": seeds[alone], "offset": offsets[alone]}, {"seed": 100 + row, "offset": 3 * row}):
            assert torch.equal(s.sample(logits[alone], **state, program="logits_pair"), tokens[alone])


def test_generators_reproduce_and_advance():
    logits = flat_logits()
    generator = torch.Generator("cuda").manual_seed(5)
    first, second = (s.sampling_from_logits(logits, generator=generator) for _ in range(2))
    assert generator.get_offset() == 8
    assert not torch.equal(first, second)
    assert torch.equal(second, s.sample(logits, seed=5, offset=1))
    torch.manual_seed(5)
    assert torch.equal(s.sampling_from_logits(logits), first)
    assert torch.equal(s.prepare_sample(logits).launch(), second)


def test_replays_advance_the_offsets_and_read_new_settings():
    logits, seeds = flat_logits(), on_gpu(torch.arange(ROWS))
    temperature = on_gpu(torch.ones(ROWS))
    offsets = torch.zeros_like(seeds)
    state = {"temperature": temperature, "seed": seeds, "offset": offsets, "advance_offsets": True}
    prepared = s.prepare_sample(logits, **state)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        drawn = s.sample(logits, **state), prepared()
    for replay in range(2):
        graph.replay()
        for offset, tokens in enumerate(drawn, 2 * replay):
            assert torch.equal(tokens, s.sample(logits, seed=seeds, offset=offset))
    assert offsets.tolist() == [4] * ROWS
    temperature.zero_()
    graph.replay()
    assert [tokens.tolist() for tokens in drawn] == [[0] * ROWS] * 2


def test_replays_without_a_seed_draw_afresh_and_reproducibly():
    logits, generator = flat_logits(), torch.Generator("cuda")
    prepared = s.prepare_sample(logits)
    graph = torch.cuda.CUDAGraph()
    graph.register_generator_state(generator)
    with torch.cuda.graph(graph):
        drawn = s.sampling_from_logits(logits), prepared(), s.sample(logits, generator=generator)

    def two_replays():
        torch.manual_seed(1)
        generator.manual_seed(2)
        results = []
        for _ in range(2):
            graph.replay()
            results += [tuple(tokens.tolist()) for tokens in drawn]
        return results

    results = two_replays()
    assert len(set(results)) == 6
    assert two_replays() == results


def test_a_compiled_step_matches_eager_and_draws_afresh_in_its_graphs():
    def step(logits, top_k, seeds, offsets):
        probs = s.softmax(logits, 0.75)
        seeded = s.sample(logits, top_k=top_k, top_p=0.9, seed=seeds, offset=offsets, advance_offsets=True)
        return probs, seeded, s.top_p_sampling_from_probs(probs, 0.9)

    compiled = torch.compile(step, fullgraph=True, mode="reduce-overhead")
    inputs = random_logits(), on_gpu(torch.arange(ROWS) + 20, torch.int32), on_gpu(torch.arange(ROWS))
    offsets, eager_offsets = torch.zeros_like(inputs[2]), torch.zeros_like(inputs[2])
    # The compiler captures no graph that writes to an input which may move.
    torch._dynamo.mark_static_address(offsets)
    unseeded = set()
    for _ in range(4):
        probs, seeded, fresh = (each.cpu() for each in compiled(*inputs, offsets))
        wanted = step(*inputs, eager_offsets)
        assert torch.equal(probs, wanted[0].cpu())
        assert torch.equal(seeded, wanted[1].cpu())
        unseeded.add(tuple(fresh.tolist()))
    assert (len(unseeded), offsets.tolist()) == (4, [4] * ROWS)


def test_a_chain_stops_where_a_certain_target_disagrees():
    drafts = 3
    wanted = torch.randint(0, VOCABULARY - 1, (ROWS, drafts + 1))
    agreed = torch.arange(ROWS) % (drafts + 1)
    ids = wanted[:, :drafts] + (torch.arange(drafts) == agreed[:, None])
    draft, target = (on_gpu(torch.nn.functional.one_hot(each, VOCABULARY), torch.bfloat16) for each in (ids, wanted))
    counts = on_gpu([10] * ROWS, torch.int32)
    tokens, accepted, emitted = s.chain_speculative_sampling(draft, on_gpu(ids), target, None, counts)
    assert tokens.tolist() == wanted.masked_fill(torch.arange(drafts + 1) > agreed[:, None], -1).tolist()
    assert emitted.tolist() == (agreed + 10).tolist()
    assert accepted.tolist() == (drafts - (agreed < drafts).long()).tolist()


def test_a_chains_first_token_follows_the_target():
    batch = 8192
    draft, target = torch.tensor(GOLDEN[::-1]).repeat(batch, 1, 1), torch.tensor(GOLDEN).repeat(batch, 2, 1)
    ids = torch.multinomial(draft[:, 0], 1)
    tokens, _, _ = s.chain_speculative_sampling(on_gpu(draft), on_gpu(ids), on_gpu(target), **FIXED)
    assert_frequencies(tokens[:, 0], torch.tensor(GOLDEN, dtype=torch.float64))


def test_a_chain_shares_no_random_number_with_the_sampler_and_advances_its_offsets():
    batch, wanted = 8192, [0, 0.5, 0.5]
    draft, target = on_gpu([[[0.5, 0.25, 0.25]]] * batch), on_gpu([[wanted] * 2] * batch)
    state = {"seed": 1, "offset": on_gpu([2] * batch)}
    ids = s.sample(draft[:, 0].log(), **state)
    tokens, _, _ = s.chain_speculative_sampling(draft, ids[:, None], target, **state, advance_offsets=True)
    assert_frequencies(tokens[:, 0], torch.tensor(wanted, dtype=torch.float64))
    assert state["offset"].tolist() == [3] * batch


def test_the_example_in_the_manual_draws_from_the_top_k():
    names = {}
    exec((ROOT / "docs/python.md").read_text().split("```python")[3].split("```")[0], names)
    logits, tokens = names["logits"], names["tokens"].long()
    assert ((logits > logits.gather(1, tokens[:, None])).sum(1) < 50).all()
    assert names["offsets"].unique().tolist() == [1]
