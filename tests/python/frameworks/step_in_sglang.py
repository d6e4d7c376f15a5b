"""The sampling step beside SGLang's own pipeline. in_sglang.py and in_sglang_on_gpu.py take these tests."""

import types

import msgspec
import numpy as np
import pytest
import torch
from sglang_host import server as server

# isort: split
from ingot_plugins import _sglang_step as plugin
from sglang.srt.layers import sampler as samplers
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.model_executor.forward_batch_info import ForwardMode
from sglang.srt.runtime_context import get_context
from sglang.srt.sampling import penalties
from sglang.srt.sampling.logit_bias import LogitBiasRows
from sglang.srt.sampling.sampling_batch_info import ProcessorRows, SamplingBatchInfo, SamplingFacts
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.sampling.sampling_pipeline import SamplingPipeline
from sglang.srt.speculative import eagle_utils
from step_cases import follows
from step_cases import steps as steps

TOKENS = 203
PENALTIES = {"repetition_penalty": 1.3, "frequency_penalty": 0.9, "presence_penalty": -0.2}
# All but the first change the greedy token of the rows that `logits_of` makes.
OWN_EDITS = [{}, PENALTIES, {"min_new_tokens": 9, "stop_token_ids": [9]}, {"grammar": [2, 5, 200]} | PENALTIES]
SGLANGS_EDITS = [{"bias": {7: 30.0}} | PENALTIES, {"processor": True, "min_new_tokens": 9, "stop_token_ids": [9]}]


class Grammar:
    """Allows a few tokens, in xgrammar's layout."""

    finished = False

    def __init__(self, allowed):
        self.allowed = allowed

    def is_terminated(self):
        return False

    def allocate_vocab_mask(self, vocab_size, batch_size, device):
        return torch.full((batch_size, -(-vocab_size // 32)), -1, dtype=torch.int32)

    def fill_vocab_mask_batched(self, entries, mask):
        for entry in entries:
            mask[entry.row] = 0
            for token in entry.grammar.allowed:
                mask[entry.row, token // 32] |= 1 << token % 32

    def move_vocab_mask(self, mask, device):
        return mask

    def apply_vocab_mask(self, logits, vocab_mask):
        tokens = torch.arange(TOKENS)
        logits.masked_fill_(vocab_mask[:, tokens // 32] >> tokens % 32 & 1 == 0, -torch.inf)


def device():
    return torch.get_default_device().type


def logits_of(rows):
    logits = torch.randn(rows, TOKENS)
    logits[:, 9], logits[:, 5] = 5, 4.5
    return logits


def batch_of(requests):
    """Each has generated the same tokens."""
    own, tokenizer = (
        ("grammar", "bias", "processor"),
        types.SimpleNamespace(additional_stop_token_ids=None, eos_token_id=None),
    )
    settings = [SamplingParams(**{key: each[key] for key in each if key not in own}) for each in requests]
    same = {"output_ids": [8, 9, 9, 1], "penalty_index": None, "eos_token_ids": None, "tokenizer": tokenizer}
    held, pool = (
        [types.SimpleNamespace(sampling_params=each, **same) for each in settings],
        penalties.PenaltyStatePool(TOKENS, device()),
    )
    pool.alloc(held[::-1])
    pool.reset_history(held)
    slots = np.array([-1 if each.penalty_index is None else each.penalty_index for each in held])

    def column(name, dtype=torch.float32):
        return torch.tensor([getattr(each, name) for each in settings], dtype=dtype)

    batch = SamplingBatchInfo(TOKENS, device(), column("temperature")[:, None], column("top_p"))
    batch.top_ks, batch.min_ps = column("top_k", torch.int32), column("min_p")
    batch.penalties = penalties.PenaltyRows.build(pool, torch.tensor(slots), slots)
    if any("sampling_seed" in each for each in requests):
        batch.sampling_seeds = torch.tensor([each.get("sampling_seed", 0) for each in requests])
    if any("grammar" in each for each in requests):
        batch.grammars = [Grammar(each["grammar"]) if "grammar" in each else None for each in requests]
    if biases := [(row, *bias) for row, each in enumerate(requests) for bias in each.get("bias", {}).items()]:
        batch.logit_bias = LogitBiasRows(*map(torch.tensor, zip(*biases, strict=True)))
    if rows := [row for row, each in enumerate(requests) if "processor" in each]:
        batch.custom_params = [None] * len(requests)
        batch.custom_logit_processors = [ProcessorRows(lambda logits, _: logits.roll(1, 1), rows, torch.tensor(rows))]
    needs = {"need_top_p": bool((batch.top_ps < 1).any()), "need_min_p": bool(batch.min_ps.any())}
    facts = SamplingFacts.from_top_ks(int(batch.top_ks.min()), int(batch.top_ks.max()), **needs)
    batch.facts = msgspec.structs.replace(facts, custom_logit_processor=bool(rows))
    return batch


@pytest.fixture
def decode(server, monkeypatch):
    """Returns the tokens and the output."""
    monkeypatch.setattr(penalties, "apply_scaling_penalties", penalties.apply_scaling_penalties.__wrapped__)
    monkeypatch.setattr(samplers.Sampler, "ingot_serves", False, raising=False)

    def decode(logits, batch, top=None, named=None, ingot=True):
        monkeypatch.setattr(plugin, "_serves", ingot)
        forward = types.SimpleNamespace(sampling_info=batch, forward_mode=ForwardMode.DECODE)
        forward.return_logprob, forward.positions = top is not None, torch.full((len(logits),), 6)
        forward.top_logprobs_nums, forward.token_ids_logprobs = [1] + [top] * (len(logits) - 1), [named] * len(logits)
        output, pipeline = LogitsProcessorOutput(logits.clone()), SamplingPipeline(samplers.Sampler(), None)
        return pipeline.sample(output, forward, observer=None, graph_token_ids=None), output

    with get_context().override_server_args(device="cpu", sampling_backend="pytorch"):
        yield decode


@pytest.mark.parametrize("edits", [OWN_EDITS, OWN_EDITS + SGLANGS_EDITS], ids=["own", "mixed"])
@pytest.mark.parametrize(("top", "named", "reports"), [(3, None, True), (21, None, False), (2, [7, 11], False)])
def test_greedy_steps_give_sglangs_tokens_and_log_probabilities(decode, steps, edits, top, named, reports):
    logits, batches = logits_of(len(edits)), [batch_of([each | {"temperature": 0} for each in edits]) for _ in "ab"]
    (tokens, ours), (wanted, theirs) = (decode(logits, batches[each], top, named, each == 0) for each in (0, 1))
    assert tokens.tolist() == wanted.tolist() and (tokens == 9).tolist() == [not each for each in edits]
    for name in ("logprobs", "top_logprobs_val", "token_ids_logprobs_val"):
        torch.testing.assert_close(getattr(ours, f"next_token_{name}"), getattr(theirs, f"next_token_{name}"))
    assert [each[:3].tolist() for each in ours.next_token_top_logprobs_idx] == [
        each[:3].tolist() for each in theirs.next_token_top_logprobs_idx
    ]
    assert torch.equal(*(each.penalties.pool.tables.counts for each in batches))
    (call,) = steps
    assert (call["logprobs"] is not None, call["bitmask"] is not None) == (reports, reports and edits is OWN_EDITS)


def test_drawn_tokens_follow_sglangs_distribution(decode, steps):
    request, logits = PENALTIES | {"temperature": 1.7, "top_k": 9, "top_p": 0.3, "min_p": 0.1}, logits_of(1)
    masked = batch_of([request])
    masked.sampling_mask_batch_indices = masked.sampling_support_logprobs_capture_indices = torch.tensor([0])
    token, output = decode(logits, masked, 1)
    support, wanted = output.sampling_mask_output, torch.zeros(TOKENS)
    size = support.lengths[0]
    wanted[support.token_ids[0, :size]] = support.support_logprobs[0, :size].exp()
    assert (
        size > 2 and wanted[token] > 0 and support.selected_logprobs.exp().item() == pytest.approx(wanted[token].item())
    )

    tokens, ours = decode(
        logits.expand(200, -1), batch_of([request | {"sampling_seed": each} for each in range(200)]), 1
    )
    assert follows(tokens, wanted) and not follows(tokens, (wanted > 0) / size)
    torch.testing.assert_close(ours.next_token_top_logprobs_val[0], output.next_token_top_logprobs_val[0])


def test_no_neighbour_changes_a_seeded_requests_token(decode, steps):
    requests = [each | {"sampling_seed": 1, "temperature": 2.0, "top_p": 0.9} for each in OWN_EDITS + SGLANGS_EDITS]
    logits = logits_of(7)
    alone = [decode(logits[[row]], batch_of([each]))[0].item() for row, each in enumerate(requests)]
    assert decode(logits.flip(0), batch_of([{"min_p": 0.1}, *requests[::-1]]), 21)[0][1:].tolist() == alone[::-1]


@pytest.mark.parametrize("request_", [{"temperature": 0}, {"top_p": 0.5}])
@pytest.mark.parametrize("branches", [1, 2])
def test_eagles_tree_is_verified_in_one_call(server, steps, monkeypatch, request_, branches):
    monkeypatch.setattr(plugin, "_serves", True)
    logits = 20 * torch.eye(TOKENS)[[5, 6, 7, 8, 4, 3, 2, 1]]
    tree = types.SimpleNamespace(draft_token=torch.tensor([0, 4, 5, 7] * 2), draft_token_num=4, tree_topk=branches)
    tree.retrieve_next_token, tree.retrieve_next_sibling = torch.tensor([[[1, -1, 3, -1]] * 2, [[-1, 2, -1, -1]] * 2])
    tree.max_tree_depth = 3
    batch = types.SimpleNamespace(
        device=device(), forward_mode=ForwardMode.TARGET_VERIFY, seq_lens=torch.tensor([4, 9])
    )
    tokens, lengths, rows = eagle_utils.eagle_sample(
        tree, batch, LogitsProcessorOutput(logits), logits, batch_of([request_] * 2), watermark=False
    )
    first = [0, 2, 3] if branches == 2 else [0, -1, -1]
    assert (rows.tolist(), lengths.tolist()) == ([first, [4, 5, -1]], [3 if branches == 2 else 1, 2])
    assert tokens[rows[rows >= 0]].tolist() == logits.argmax(1)[rows[rows >= 0]].tolist() and len(tokens) == 8


def test_a_watermark_keeps_the_step_sglangs(server, monkeypatch):
    monkeypatch.setattr(plugin, "_serves", None)
    assert (plugin.verdict(TOKENS), plugin._serves) == (("step", None), True)
    with get_context().override_server_args(device="cpu", enable_watermark=True):
        assert (plugin.verdict(TOKENS), plugin._serves) == (("step", "a watermark is asked for"), False)
