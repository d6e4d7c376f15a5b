"""The second model runner's whole sampler, and its verification of drafts, as one `sample_step`.

A request that asks for an edit that the call lacks has all of its edits made by vLLM, and no other request has any. So
its neighbours never change a request's arithmetic.
"""

import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from ingot_kernels import sampling
from torch import Tensor
from vllm.config import get_current_vllm_config
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.worker.gpu.input_batch import get_num_sampled_and_rejected
from vllm.v1.worker.gpu.metrics.logits import get_num_nans
from vllm.v1.worker.gpu.sample.logprob import compute_topk_scores
from vllm.v1.worker.gpu.sample.output import SamplerOutput
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.spec_decode import rejection_sampler

from .._choice import Verdict, first_reason, why_not_gpu, why_not_sampling
from .._hooks import wrap
from .._serving import MOST_LOGPROBS, MOST_TOKENS

_OF_REQUESTS = "idx_mapping", "idx_mapping_np", "seq_lens", "seq_lens_cpu_upper_bound"

_old = False
_serves = False


def install(release: str) -> None:
    global _old
    _old = release == "0.26"
    wrap(Sampler, "__call__", _sample)
    wrap(rejection_sampler.RejectionSampler, "__call__", _verify)


def verdicts(_: torch.nn.Module, model_config: Any) -> Iterator[Verdict]:
    global _serves
    config = get_current_vllm_config()
    drafter = getattr(config.speculative_config, "draft_model_config", None)
    if model_config.runner_type == "generate" and (model_config is not drafter or drafter is config.model_config):
        reason = _why_not(config, model_config)
        _serves = reason is None
        yield "step", reason


def _why_not(config: Any, model: Any) -> str | None:
    """If vLLM verified the drafts, a request with none would be drawn by it only when a neighbour had some."""
    drafts = config.speculative_config
    return (
        why_not_gpu()
        or why_not_sampling(model.get_vocab_size())
        or first_reason(
            (_old and not config.use_v2_model_runner, "the first model runner is in use"),
            (getattr(model, "return_sampling_mask", False), "the sampling mask is asked for"),
            (getattr(model, "enable_trace_replay", False), "traces are replayed"),
            (getattr(config, "watermark_config", None), "a watermark is asked for"),
            (model.use_fp64_gumbel, "FP64 noise is asked for"),
            (drafts and drafts.draft_sample_method == "probabilistic", "the drafts have probabilities"),
            (drafts and drafts.rejection_sample_method != "standard", "another rule for drafts is asked for"),
            (drafts and drafts.num_speculative_tokens >= MOST_TOKENS, f"there are over {MOST_TOKENS - 1} drafts"),
        )
    )


def _sample(stock: Any, sampler: Any, logits: Tensor, batch: Any) -> Any:
    if not _serves or type(sampler) is not Sampler:
        return stock(sampler, logits, batch)
    return _Step(sampler, logits, batch, batch.positions[batch.logits_indices]).run(batch.idx_mapping_np)


def _verify(stock: Any, verifier: Any, logits: Tensor, batch: Any, draft_logits: Any = None) -> Any:
    sampler = verifier.sampler
    if not _serves or type(sampler) is not Sampler:
        return stock(verifier, logits, batch, draft_logits)
    if _old:
        drafts, positions = batch.input_ids[batch.logits_indices], batch.positions[batch.logits_indices]
    else:
        rows = batch.logits_indices, batch.expanded_idx_mapping, batch.expanded_local_pos
        drafts, positions = rejection_sampler.gather_draft_sampled(
            batch.input_ids, batch.positions, *rows, sampler.req_states.prefill_len.gpu
        )
        # vLLM leaves memory for one copy of a chunk's logits in FP32, and a step may make three.
        most_rows = max(rejection_sampler.get_max_chunk_logits(logits.shape[1]) // 3, 1)
        if len(logits) > most_rows and not verifier.enable_adaptive_verification:
            return _verify_in_chunks(verifier, logits, batch, positions, drafts, most_rows)
    return _Step(sampler, logits, batch, positions, verifier, drafts).run(batch.idx_mapping_np)


def _verify_in_chunks(verifier: Any, logits: Tensor, batch: Any, positions: Any, drafts: Any, most_rows: int) -> Any:
    bounds, outputs = batch.cu_num_logits_np, []
    for first, end in rejection_sampler._iter_request_chunks(bounds, most_rows):
        rows = slice(bounds[first], bounds[end])
        chunk = SimpleNamespace(
            num_reqs=end - first,
            cu_num_logits=batch.cu_num_logits[first : end + 1] - int(rows.start),
            cu_num_logits_np=bounds[first : end + 1] - rows.start,
            **{name: getattr(batch, name)[first:end] for name in _OF_REQUESTS},
            **{name: getattr(batch, name)[rows] for name in ("expanded_idx_mapping", "expanded_local_pos")},
        )
        step = _Step(verifier.sampler, logits[rows], chunk, positions[rows], verifier, drafts[rows])
        outputs.append(step.run(batch.idx_mapping_np))

    def joined(name: str, join: Any = torch.cat) -> Any:
        parts = [getattr(each, name) for each in outputs]
        return None if parts[0] is None else join(parts)

    report = joined("logprobs_tensors", lambda parts: LogprobsTensors.cat(parts, bounds.tolist()))
    return SamplerOutput(joined("sampled_token_ids"), report, *map(joined, ("num_nans", "num_sampled", "num_rejected")))


@functools.lru_cache(maxsize=1)
def _on_device(arrays: tuple[tuple[str, Any, bytes], ...], device: torch.device) -> dict[str, Tensor]:
    """A later step may reuse them, since vLLM samples on one stream, and outside its graphs."""
    packed = async_tensor_h2d(np.concatenate([np.frombuffer(data, np.uint8) for _, _, data in arrays]), device)
    parts = packed.split([len(data) for _, _, data in arrays])
    return {name: part.view(getattr(torch, type_.name)) for (name, type_, _), part in zip(arrays, parts, strict=True)}


def _uploaded(arrays: dict[str, Any], device: torch.device) -> dict[str, Tensor]:
    """In one copy, or in none while they stay the same, as they do in most steps. The widest type must come first."""
    return _on_device(tuple((name, each.dtype, each.tobytes()) for name, each in arrays.items()), device)


def _padded(tokens: Tensor, lengths: Tensor) -> Tensor:
    """vLLM leaves an earlier request's tokens past the end of a list."""
    return tokens.where(torch.arange(tokens.shape[1], device=tokens.device) < lengths[:, None], -1)


class _Step:
    """`positions` and `drafts` have a value for each row of the logits."""

    def __init__(
        self, sampler: Any, logits: Tensor, batch: Any, positions: Tensor, verifier: Any = None, drafts: Any = None
    ) -> None:
        self.sampler, self.logits, self.batch, self.positions = sampler, logits, batch, positions
        self.verifier, self.drafts, self.slots = verifier, drafts, batch.idx_mapping_np
        self.states = sampler.sampling_states
        self.biases = sampler.logit_bias_state if _old else sampler.logits_processors[0]
        self.by_vllm = self._edited_by_vllm()
        self.edited: Tensor | None = None

    def run(self, all_slots: Any) -> Any:
        """The report has as many columns as any of `all_slots` asks for."""
        sampler, batch, logits = self.sampler, self.batch, self.logits
        options: dict[str, Any] = self._settings() | self._lists() | {"offset": self.positions}
        if self.verifier is not None:
            options["offset"] = self.positions[batch.cu_num_logits[:-1]]
            options |= {"draft_tokens": self.drafts, "draft_offsets": batch.cu_num_logits}
            options["max_tokens"] = self.verifier.num_speculative_steps + 1
        if self.by_vllm.any():
            rows = async_tensor_h2d(self._by_slot(self.by_vllm), logits.device)[batch.expanded_idx_mapping]
            logits = torch.where(rows[:, None], self._vllms_edits(), logits)

        top = self.states.max_num_logprobs(all_slots)
        named = sampler.logprob_token_ids_state.max_num_token_ids(all_slots)
        mode, _, scores = sampler.logprobs_mode.partition("_")
        as_given = mode == "processed" or logits is self.logits
        if 0 <= top <= MOST_LOGPROBS and not named and scores == "logprobs" and as_given:
            options |= {"logprobs": top, "logprobs_mode": mode}
        # With `valid`, a token stands in for a -1.
        step = sampling.sample_step(logits, filter_apply_order="min_p_first", return_valid=True, **options)

        tokens, report = step.tokens.long(), None
        if step.logprobs is not None:
            report = self._own_report(step)
        elif top >= 0 or named:
            report = self._vllms_report(step, max(top, 0), named)
        counts = batch.seq_lens.new_ones(batch.num_reqs) if step.accepted is None else step.accepted + 1
        sampled, rejected = get_num_sampled_and_rejected(
            counts, batch.seq_lens, batch.cu_num_logits, batch.idx_mapping, sampler.req_states.prefill_len.gpu
        )
        nans = get_num_nans(self.logits) if sampler.compute_nans else None
        return SamplerOutput(tokens, report, nans, sampled, rejected)

    def _by_slot(self, of_requests: Any) -> Any:
        of_slots = np.zeros(self.states.max_num_reqs, of_requests.dtype)
        of_slots[self.slots] = of_requests
        return of_slots

    def _edited_by_vllm(self) -> Any:
        sampler = self.sampler
        bad_words = sampler.bad_words_state if _old else sampler.logits_processors[2]
        asks = (self.biases.num_allowed_token_ids.np > 0) | (bad_words.num_bad_words.np > 0)
        if not _old:
            has_custom_processors = len(sampler.logits_processors) > 3
            asks |= has_custom_processors | (self.biases.restore_when_all_masked.np != 0)
            asks |= getattr(sampler.thinking_budget_state, "use_thinking_budget", False)
        return asks[self.slots]

    def _vllms_edits(self) -> Tensor:
        """Every row in FP32, up to and including the temperature and min-p."""
        if self.edited is None:
            batch = self.batch
            tokens = batch.input_ids[batch.logits_indices] if self.drafts is None else self.drafts
            rows = self.slots, self.positions, tokens, batch.expanded_local_pos
            arguments: tuple[Any, ...]
            if _old:
                arguments = self.logits.to(torch.float32, copy=True), batch.expanded_idx_mapping, *rows
            else:
                lengths = batch.seq_lens_cpu_upper_bound.numpy()
                arguments = self.logits, batch.expanded_idx_mapping, batch.idx_mapping, *rows, lengths
            self.edited = self.sampler.apply_sampling_params(*arguments, skip_top_k_top_p=True).float()
        return self.edited

    def _settings(self) -> dict[str, Any]:
        states, penalties, slots = self.states, self.sampler.penalties_state, self.slots
        temperature = states.temperature.np[slots]
        arrays = {
            "seed": states.seeds.np[slots],
            "temperature": np.where(self.by_vllm, np.sign(temperature), temperature),
            "top_k": states.top_k.np[slots],
            "top_p": states.top_p.np[slots],
            "min_p": states.min_p.np[slots] * ~self.by_vllm,
            "slots": np.where(self.by_vllm, -1, slots).astype(np.int32),
        }
        tables = {}
        if penalties.use_penalty[slots].any():
            names = "repetition_penalty", "frequency_penalty", "presence_penalty"
            arrays |= {name: getattr(penalties, name).np for name in names}
            tables = {"output_counts": penalties.output_bin_counts, "prompt_mask": penalties.prompt_bin_mask}
        return _uploaded(arrays, self.logits.device) | tables

    def _lists(self) -> dict[str, Any]:
        """Biases, and the stop tokens that `min_tokens` bans."""
        biases, own, lists = self.biases, self.slots[~self.by_vllm], {}
        if width := biases.num_logit_bias.np[own].max(initial=0):
            lists["bias_tokens"] = _padded(biases.logit_bias_token_ids.gpu[:, :width], biases.num_logit_bias.gpu)
            lists["biases"] = biases.logit_bias.gpu[:, :width]
        if width := biases.num_stop_token_ids.np[own].max(initial=0):
            rows = self.batch.expanded_idx_mapping
            lengths = self._by_slot(biases.num_stop_token_ids.np[self.slots] * ~self.by_vllm)
            early = self.positions + 1 < biases.min_lens.gpu[rows]
            banned = async_tensor_h2d(lengths, self.logits.device)[rows] * early
            stops = biases.stop_token_ids.gpu[rows, :width]
            known = (stops >= 0) & (stops < self.logits.shape[1])  # 0.26 takes any number for one
            lists["banned_tokens"] = _padded(stops.where(known, -1), banned)
        return lists

    def _by_row(self, step: sampling.Step, values: Tensor) -> Tensor:
        """From each request's places to the rows of the logits. Those with no token go to a spare row."""
        values = values.flatten(0, 1)
        if step.source_rows is None:
            return values
        by_row = values.new_zeros((len(self.logits) + 1, *values.shape[1:]))
        by_row[step.source_rows.flatten()] = values
        return by_row[:-1]

    def _boundaries(self) -> Any:
        if len(self.logits) == self.batch.num_reqs:
            return None
        on_gpu_only = getattr(self.verifier, "enable_adaptive_verification", False)
        return self.batch.cu_num_logits.clone() if on_gpu_only else self.batch.cu_num_logits_np.tolist()

    def _own_report(self, step: Any) -> Any:
        tokens, logprobs = step.tokens[..., None].long(), step.logprobs[..., None]
        if step.top_tokens is not None:
            # A bad row's are -1, which vLLM would look up.
            tokens = torch.cat((tokens, step.top_tokens), 2).clamp_(min=0)
            logprobs = torch.cat((logprobs, step.top_logprobs), 2)
        columns = [self._by_row(step, each) for each in (tokens, logprobs, step.ranks.long())]
        boundaries = self._boundaries()
        return LogprobsTensors(*columns, *([None, boundaries] if isinstance(boundaries, Tensor) else [boundaries]))

    def _vllms_report(self, step: sampling.Step, top: int, named: int) -> Any:
        logits, rows = self.logits, self.batch.expanded_idx_mapping
        if self.sampler.logprobs_mode.startswith("processed"):
            # vLLM's own filters may drop a token that ties at a cut-off, and that may have been drawn.
            logits = sampling.top_k_mask_logits(self._vllms_edits(), self.states.top_k.gpu[rows])
            top_p = self.states.top_p.gpu[rows]
            dropped = sampling.top_p_renorm_probs(logits.softmax(1), top_p) == 0
            logits.masked_fill_(dropped & (top_p < 1)[:, None], -torch.inf)
        return compute_topk_scores(
            logits,
            top,
            self._by_row(step, step.tokens).long(),
            self._boundaries(),
            logprob_token_ids_state=self.sampler.logprob_token_ids_state,
            expanded_idx_mapping=rows,
            max_per_req_token_ids=named,
            logits_mode=self.sampler.logprobs_mode.endswith("logits"),
        )
