"""The sampling step on the emulator, beside vLLM's own samplers in Triton's interpreter. Part of in_vllm.py."""

import functools
import types

import pytest
import step_calls
import torch
from ingot_plugins._vllm import step as plugin
from sampling_problems import Shape
from step_cases import follows
from step_cases import steps as steps
from triton import language as tl
from triton.language.extra import libdevice
from triton.runtime import interpreter, jit
from vllm import SamplingParams
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.gpu import buffer_utils
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler
from vllm.v1.worker.gpu.states import RequestState
from vllm_host import OLD

TOKENS, HISTORY, PROMPT = 203, [3, 5, 5, 8, 9, 9, 1], 3
PENALTIES = {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": -0.2}
# Each changes the greedy token of the rows that `logits_of` makes.
OWN_EDITS = [
    {},
    PENALTIES | {"frequency_penalty": 2},
    {"logit_bias": {7: 30, 9: -1}} | PENALTIES,
    {"min_tokens": 9, "stop_token_ids": [9]},
]
VLLMS_EDITS = [{"allowed_token_ids": [2, 5], "logit_bias": {2: 0.5}} | PENALTIES, {"_bad_words_token_ids": [[1, 9]]}]
SPECULATION = {"num_speculative_tokens": 2, "rejection_sample_method": "standard", "draft_sample_method": "greedy"}
SPECULATION |= {"enable_adaptive_verification": False, "fly_entropy_threshold": 1.0, "fly_entropy_top_k": 1}


@pytest.fixture
def on_cpu(monkeypatch):
    """vLLM's kernels run in Triton's interpreter, and its filters in PyTorch."""

    def host_memory(buffer, size, dtype):
        buffer.cpu = buffer._uva = torch.zeros(size, dtype=dtype)
        buffer.np = buffer.cpu.numpy()
        if OLD:
            buffer.uva = buffer.cpu

    def patch_tensor(tensor, scope, stock=interpreter._patch_lang_tensor):
        """NumPy no longer takes an array of one element for a number."""
        stock(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreted = functools.cache(interpreter.InterpretedFunction)
    monkeypatch.setattr(jit.JITFunction, "run", lambda self, *a, **k: interpreted(self.fn).run(*a, **k))
    monkeypatch.setattr(jit.JITFunction, "__call__", lambda self, *a, **k: interpreted(self.fn)(*a, **k))
    monkeypatch.setattr(interpreter, "_patch_lang_tensor", patch_tensor)
    monkeypatch.setattr(torch.Tensor, "new_empty", torch._C.TensorBase.new_empty)
    monkeypatch.setattr(libdevice, "log1p", lambda x: tl.log(1 + x))
    monkeypatch.setattr(buffer_utils.UvaBuffer, "__init__", host_memory)
    monkeypatch.setattr("vllm.utils.torch_utils.PIN_MEMORY", False)
    monkeypatch.setattr(topk_topp_sampler, "HAS_TRITON", False)
    monkeypatch.setattr("ingot_plugins._vllm.sampling._serves", lambda *_: False)


def logits_of(rows):
    logits = torch.randn(rows, TOKENS)
    logits[:, 9], logits[:, 5] = 5, 4.5
    return logits


class Server:
    """A sampler with a slot for each request, all of which have the same history."""

    def __init__(self, config, requests, mode="raw_logprobs", **options):
        sizes = {"max_num_reqs": len(requests), "vocab_size": TOKENS, "device": torch.device("cpu")}
        state = RequestState(max_model_len=16, max_num_batched_tokens=16, num_speculative_steps=2, **sizes)
        self.sampler = Sampler(*([] if OLD else [config]), req_states=state, logprobs_mode=mode, **sizes, **options)
        self.verifier = RejectionSampler(self.sampler, types.SimpleNamespace(**SPECULATION), sizes["device"])
        state.prompt_len.np[:], state.prefill_len.np[:] = PROMPT, len(HISTORY)
        state.total_len.gpu[:], state.all_token_ids.gpu[:, : len(HISTORY)] = len(HISTORY), torch.tensor(HISTORY)
        for slot, request in enumerate(requests):
            self.sampler.add_request(slot, *([PROMPT] if OLD else []), SamplingParams(**request))
        # Each slot's last request has left its lists behind.
        biases = self.sampler.logit_bias_state if OLD else self.sampler.logits_processors[0]
        biases.logit_bias_token_ids.gpu[:], biases.logit_bias.gpu[:], biases.stop_token_ids.gpu[:] = 4, 99, 5
        state.apply_staged_writes()
        self.sampler.apply_staged_writes()

    def __call__(self, logits, slots, drafts=None, ingot=True):
        inputs = [[HISTORY[-1], *each] for each in drafts or [[]] * len(slots)]
        lengths, slots = torch.tensor(list(map(len, inputs))), torch.tensor(slots, dtype=torch.int32)
        bounds = torch.cat((torch.zeros(1), lengths.cumsum(0))).int()
        places = torch.cat([torch.arange(each) for each in lengths])
        batch = types.SimpleNamespace(
            num_reqs=len(slots),
            idx_mapping=slots,
            idx_mapping_np=slots.numpy(),
            expanded_idx_mapping=slots.repeat_interleave(lengths),
            expanded_local_pos=places.int(),
            cu_num_logits=bounds,
            cu_num_logits_np=bounds.numpy(),
            logits_indices=torch.arange(len(logits)),
            input_ids=torch.tensor(sum(inputs, []), dtype=torch.int32),
            positions=places + len(HISTORY) - 1,
            seq_lens=(lengths + len(HISTORY) - 1).int(),
            seq_lens_cpu_upper_bound=lengths + len(HISTORY) - 1,
        )
        if drafts and not OLD:  # or 0.36 would take the drafts for a prompt's padding
            self.sampler.req_states.prefill_len.gpu[:] = PROMPT
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(plugin, "_serves", ingot)
            return (self.verifier if drafts else self.sampler)(logits.clone(), batch)


@pytest.fixture
def server(config, on_cpu):
    return functools.partial(Server, config)


def check_reports(ours, theirs, rows=slice(None)):
    assert ours.cu_num_generated_tokens == theirs.cu_num_generated_tokens
    assert [each.dtype for each in ours[:3]] == [each.dtype for each in theirs[:3]]
    torch.testing.assert_close(ours.logprobs[rows], theirs.logprobs[rows])
    assert ours.selected_token_ranks[rows].tolist() == theirs.selected_token_ranks[rows].tolist()
    possible = theirs.logprobs[rows] > -torch.inf
    assert ours.logprob_token_ids[rows][possible].tolist() == theirs.logprob_token_ids[rows][possible].tolist()


@pytest.mark.parametrize(
    ("mode", "asked", "reports"),
    [
        ("raw_logprobs", {"logprobs": 3}, [True, False]),
        ("processed_logprobs", {"logprobs": 3}, [True, True]),
        ("processed_logprobs", {"logprobs": 21}, [False, False]),
        ("raw_logits", {"logprob_token_ids": [7, 11]}, [False, False]),
    ],
)
def test_greedy_steps_give_vllms_tokens_and_log_probabilities(server, steps, mode, asked, reports):
    run, logits = server([each | asked | {"temperature": 0} for each in OWN_EDITS + VLLMS_EDITS], mode), logits_of(6)
    for slots in ([3, 1, 0, 2], [3, 5, 1, 0, 4, 2]):
        ours, theirs = (run(logits[: len(slots)], slots, ingot=each) for each in (True, False))
        assert ours.sampled_token_ids.tolist() == theirs.sampled_token_ids.tolist()
        assert [token == 9 for token in ours.sampled_token_ids[:, 0]] == [slot == 0 for slot in slots]
        assert (ours.num_sampled.tolist(), ours.num_rejected.any()) == ([1] * len(slots), False)
        check_reports(ours.logprobs_tensors, theirs.logprobs_tensors)
    assert [each["logprobs"] is not None for each in steps] == reports


@pytest.mark.parametrize("top", [20, 30])
def test_the_filters_keep_what_vllms_keep(server, steps, top):
    filters = [{"top_k": 7}, {"top_p": 0.6}, {"min_p": 0.1, "top_p": 0.8}, {"top_k": 12, "top_p": 0.9, "min_p": 0.02}]
    requests = [each | PENALTIES | {"temperature": 0.8, "logprobs": top} for each in filters]
    run, logits = server([*requests, requests[2] | VLLMS_EDITS[1]], "processed_logprobs"), 2 * torch.randn(5, TOKENS)
    ours, theirs = run(logits, range(5)).logprobs_tensors, run(logits, range(5), ingot=False).logprobs_tensors
    torch.testing.assert_close(ours.logprobs[:, 1:], theirs.logprobs[:, 1:])
    kept = theirs.logprobs[:, 1:] > -torch.inf
    assert ours.logprob_token_ids[:, 1:][kept].tolist() == theirs.logprob_token_ids[:, 1:][kept].tolist()
    assert not kept[:, -1].any() and all(len(set(row[1:].tolist())) == top for row in ours.logprob_token_ids)


def test_no_neighbour_and_no_draft_changes_a_seeded_requests_token(server, steps):
    requests = [each | {"seed": 1, "temperature": 2.0, "top_p": 0.9} for each in OWN_EDITS + VLLMS_EDITS]
    run, logits = server([*requests, {"logprobs": 30}]), logits_of(7).bfloat16()
    alone = [run(logits[[slot]], [slot]).sampled_token_ids.item() for slot in range(6)]
    assert run(logits.flip(0), range(6, -1, -1)).sampled_token_ids[1:, 0].tolist() == alone[::-1]
    verified = run(logits[[0, 0, 1, 4, 4]], [0, 1, 4], [[alone[0]], [], [0]])
    assert verified.sampled_token_ids[:, 0].tolist() == [alone[0], alone[1], alone[4]]
    assert verified.num_sampled.tolist() == [2, 1, 1]


@pytest.mark.parametrize("top", [2, 21])
def test_greedy_drafts_are_verified_as_vllm_verifies_them(server, steps, top):
    edits = [{}, {"frequency_penalty": 0.3}, {"min_tokens": 5, "stop_token_ids": [9]}, {}]
    run, logits = server([each | {"temperature": 0, "logprobs": top} for each in edits]), logits_of(9)
    ours, theirs = (run(logits, [1, 3, 2, 0], [[5, 9], [], [5, 5], [4]], ingot=each) for each in (True, False))
    assert ours.num_sampled.tolist() == theirs.num_sampled.tolist() == [3, 1, 2, 1]
    assert ours.num_rejected.tolist() == theirs.num_rejected.tolist()
    given = torch.arange(3) < ours.num_sampled[:, None]
    assert ours.sampled_token_ids[given].tolist() == theirs.sampled_token_ids[given].tolist()
    check_reports(ours.logprobs_tensors, theirs.logprobs_tensors, [0, 1, 2, 3, 4, 5, 7])


@pytest.mark.skipif(OLD, reason="0.26 verifies all rows at once")
def test_drafts_in_chunks_give_what_they_give_at_once(server, steps, monkeypatch):
    requests = [{"logprobs": 1}, {"logprobs": 3}, VLLMS_EDITS[0], OWN_EDITS[3]]
    run, logits = server([each | {"seed": 2} for each in requests]), logits_of(9)
    arguments = logits, [1, 3, 2, 0], [[5, 9], [], [5, 5], [4]]
    whole = run(*arguments)
    monkeypatch.setattr(plugin.rejection_sampler, "MAX_CHUNK_BYTES", 3 * 3 * 4 * TOKENS)
    chunked = run(*arguments)
    assert len(steps) == 1 + 4
    for name in ("sampled_token_ids", "num_sampled", "num_rejected"):
        assert torch.equal(getattr(chunked, name), getattr(whole, name))
    check_reports(chunked.logprobs_tensors, whole.logprobs_tensors, [0, 3, 4, 7])


def test_a_stop_token_outside_the_vocabulary_changes_nothing(server, steps):
    request = {"seed": 1, "temperature": 2.0, "min_tokens": 9, "logprobs": 0}
    run, logits = server([request | {"stop_token_ids": ids} for ids in ([9], [9, TOKENS])]), logits_of(1)
    out = run(logits.expand(2, -1), [0, 1])
    assert out.sampled_token_ids[0] == out.sampled_token_ids[1] and out.logprobs_tensors.logprobs.isfinite().all()


def test_drawn_tokens_follow_vllms_distribution(server, steps, monkeypatch):
    request, logits = PENALTIES | {"min_p": 0.4, "top_p": 0.8, "temperature": 2.0}, logits_of(1)
    report = server([request | {"logprobs": 20}], "processed_logprobs")(logits, [0], ingot=False).logprobs_tensors
    wanted = torch.zeros(TOKENS).scatter(0, report.logprob_token_ids[0].long(), report.logprobs[0].exp())
    # One slot stands for many requests, each with a seed.
    run, settings = server([request]), plugin._Step._settings
    monkeypatch.setattr(plugin._Step, "_settings", lambda self: settings(self) | {"seed": torch.arange(200)})
    monkeypatch.setattr(plugin, "get_num_sampled_and_rejected", lambda *_: (None, None))
    tokens = run(logits.expand(200, -1), [0] * 200).sampled_token_ids[:, 0]
    assert follows(tokens, wanted) and not follows(tokens, (wanted > 0) / (wanted > 0).sum())


@pytest.mark.skipif(OLD, reason="the second runner of 0.26 has none")
def test_a_custom_processor_comes_after_the_penalties(server, steps):
    def apply(logits, _):
        return logits.mul_(-1)

    negate = types.SimpleNamespace(add_request=lambda *_: True, apply_staged_writes=lambda: None, apply=apply)
    run = server([{"temperature": 0, "frequency_penalty": 2}], custom_logits_processors=[negate])
    assert run(torch.zeros(1, TOKENS), [0]).sampled_token_ids.item() == 9


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({}, None),
        ({"draft_sample_method": "probabilistic"}, "the drafts have probabilities"),
        ({"rejection_sample_method": "block"}, "another rule for drafts is asked for"),
        ({"num_speculative_tokens": 33}, "there are over 32 drafts"),
    ],
)
def test_the_step_is_served_only_if_its_drafts_are(config, monkeypatch, changes, reason):
    monkeypatch.setenv("VLLM_USE_V2_MODEL_RUNNER", "1")
    monkeypatch.setattr(plugin, "_serves", None)
    config.speculative_config = types.SimpleNamespace(**SPECULATION | changes)
    assert list(plugin.verdicts(None, config.model_config)) == [("step", reason)]
    assert plugin._serves == (reason is None)


def test_the_peer_benchmark_gives_both_samplers_the_same_step(on_cpu, steps, monkeypatch):
    monkeypatch.setattr(step_calls, "HISTORY", 100)
    step = step_calls.Step(Shape("", "step", batch=6, vocab=TOKENS, kind="top_k", top_k=1, sigma=1), 1, "cpu")
    wanted = step.problem.input.argmax(1).tolist()
    assert step_calls.ingot(step)().tolist() == step_calls.vllm(step)().tolist() == wanted
    assert wanted != step.logits.masked_fill(~step.allowed, -torch.inf).argmax(1).tolist()
