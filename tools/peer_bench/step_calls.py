"""A sampling step's inputs, and the call that each library makes of them. A call raises ValueError if it has none."""

import dataclasses
import itertools
from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import torch
from sampling_calls import OFFSET_STEP, cake_functions, cake_steps_of
from sampling_problems import Problem, Shape
from torch import Tensor

Call = Callable[[], Tensor]

PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.2, "presence_penalty": 0.3}
LOGPROBS = 5
# A request's prompt, and as many generated tokens.
HISTORY = 512


def _packed(mask: Tensor) -> Tensor:
    bits = torch.nn.functional.pad(mask, (0, -mask.shape[1] % 32)).view(len(mask), -1, 32).int()
    return (bits << torch.arange(32, dtype=torch.int32, device=mask.device)).sum(2).int()


class Step:
    """Rows of logits. A whole step also has penalties and a mask, which allows half of the tokens."""

    def __init__(self, shape: Shape, seed: int, device: str = "cuda") -> None:
        self.shape, self.whole = shape, shape.input == "step"
        # It judges the tokens, by the edited rows.
        self.problem = Problem(dataclasses.replace(shape, input="logits"), seed, device)
        self.logits = logits = self.problem.input
        self.edits: dict[str, Any] = {}
        if not self.whole:
            return
        self.history = torch.randint(shape.vocab, (shape.batch, 2 * HISTORY), device=device)
        self.allowed = torch.rand(logits.shape, device=device) < 0.5
        zeros = torch.zeros_like(logits, dtype=torch.int32)
        prompt, counts = (zeros.scatter_add(1, each, torch.ones_like(each).int()) for each in self.history.chunk(2, 1))
        self.edits = {"bitmask": _packed(self.allowed), "prompt_mask": _packed(prompt > 0), "output_counts": counts}
        scale = torch.where(prompt + counts > 0, PENALTIES["repetition_penalty"], 1)
        edited = logits * torch.where(logits > 0, 1 / scale, scale)
        edited = edited - PENALTIES["frequency_penalty"] * counts - PENALTIES["presence_penalty"] * (counts > 0)
        self.problem.input = edited.masked_fill(~self.allowed, -torch.inf)

    @property
    def bytes_read(self) -> int:
        return sum(int(each.nbytes) for each in (self.logits, *self.edits.values()))

    @property
    def settings(self) -> dict[str, Any]:
        return {"temperature": self.shape.temperature, **self.shape.filters}

    def require_no_edits(self) -> None:
        if self.whole:
            raise ValueError("it has no masks or penalties")


def _drawing(function: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Any]:
    offsets = itertools.count(0, OFFSET_STEP)
    return lambda: function(*arguments, **options, seed=1, offset=next(offsets))


def ingot(step: Step) -> Call:
    whole = {**step.edits, **PENALTIES, "logprobs": LOGPROBS, "logprobs_mode": "raw"} if step.whole else {}
    order = "joint" if step.shape.kind == "joint" else "top_k_first"
    sample_step = import_module("ingot_kernels.sampling").sample_step
    call = _drawing(sample_step, step.logits, filter_apply_order=order, **step.settings, **whole)
    return lambda: call().tokens[:, 0]


def ingot_sample(step: Step) -> Call:
    """Its kernels keep a row in shared memory."""
    step.require_no_edits()
    order = "joint" if step.shape.kind == "joint" else "top_k_first"
    return _drawing(
        import_module("ingot_kernels.sampling").sample, step.logits, filter_apply_order=order, **step.settings
    )


def argmax(step: Step) -> Call:
    step.require_no_edits()
    if step.shape.top_k != 1:
        raise ValueError("it is greedy")
    return lambda: step.logits.argmax(1)


def cake(step: Step) -> Call:
    """It is given FP32 probabilities, whose softmax is not timed."""
    step.require_no_edits()
    module = cake_functions(import_module("flashinfer.sampling"), import_module("flashinfer.cake_sampling"))
    probabilities = (step.logits.float() / step.shape.temperature).softmax(1)
    return _drawing(module.draw, probabilities, **cake_steps_of(step.shape)[-1][1])


def vllm(step: Step) -> Call:
    """The second model runner's sampler. Its runner applies the mask beforehand, so that is not timed."""
    if not step.whole or step.shape.kind == "joint" or (step.shape.min_p > 0 and step.shape.top_p < 1):
        raise ValueError("it is timed on whole steps, whose filters it applies in the same order")
    package, count, device = import_module("vllm"), step.shape.batch, step.logits.device
    old = package.__version__.startswith("0.26")
    sizes = {"max_num_reqs": count, "vocab_size": step.shape.vocab, "device": device}
    length = {"max_model_len": 2 * HISTORY + 1, "max_num_batched_tokens": count, "num_speculative_steps": 0}
    state = import_module("vllm.v1.worker.gpu.states").RequestState(**length, **sizes)
    config = [] if old else [SimpleNamespace(speculative_config=None, reasoning_config=None)]
    sampler = import_module("vllm.v1.worker.gpu.sample.sampler").Sampler(*config, req_states=state, **sizes)
    state.prompt_len.np[:], state.prefill_len.np[:] = HISTORY, 2 * HISTORY
    state.all_token_ids.gpu[:, : 2 * HISTORY] = step.history
    for slot in range(count):
        settings = package.SamplingParams(logprobs=LOGPROBS, **step.settings, **PENALTIES)
        sampler.add_request(slot, *([HISTORY] if old else []), settings)
    state.apply_staged_writes()
    sampler.apply_staged_writes()

    bounds = torch.arange(count + 1, dtype=torch.int32, device=device)
    slots, zeros = bounds[:-1], torch.zeros_like(bounds[:-1])
    batch = SimpleNamespace(num_reqs=count, idx_mapping=slots, expanded_idx_mapping=slots, logits_indices=slots.long())
    batch.idx_mapping_np, batch.cu_num_logits, batch.cu_num_logits_np = (
        slots.cpu().numpy(),
        bounds,
        bounds.cpu().numpy(),
    )
    batch.expanded_local_pos = batch.input_ids = zeros
    batch.positions, batch.seq_lens = zeros.long() + 2 * HISTORY - 1, zeros + 2 * HISTORY
    batch.seq_lens_cpu_upper_bound = batch.seq_lens.cpu()
    masked = step.logits.masked_fill(~step.allowed, -torch.inf)
    return lambda: sampler(masked, batch).sampled_token_ids[:, 0]
