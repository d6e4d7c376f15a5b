"""SGLang's sampling pipeline, and EAGLE's verification of a tree of drafts, as one `sample_step` each.

A request that asks for an edit that the call lacks has all of its edits made by SGLang, and no other request has any.
So its neighbours never change a request's arithmetic.
"""

import dataclasses
from typing import Any

import torch
from ingot_kernels import sampling
from sglang.srt.environ import envs
from sglang.srt.layers import sampler as samplers
from sglang.srt.layers.dp_attention import is_dp_attention_enabled
from sglang.srt.runtime_context import get_exec, get_parallel, get_spec
from sglang.srt.sampling import penalties, sampling_pipeline
from sglang.srt.sampling.grammar_mask import build_grammar_mask
from sglang.srt.sampling.logit_bias import apply_logit_bias
from sglang.srt.speculative import eagle_utils, spec_utils
from sglang.srt.utils.async_probe import maybe_detect_nan
from torch import Tensor

from ._choice import Verdict, first_reason, why_not_gpu, why_not_sampling
from ._hooks import wrap
from ._serving import MOST_LOGPROBS, MOST_TOKENS

_serves = False


def install() -> None:
    wrap(sampling_pipeline.SamplingPipeline, "sample", _sample)
    wrap(eagle_utils, "_tree_accept", _verify)


def verdict(vocabulary: int) -> Verdict:
    global _serves
    reason = (
        why_not_gpu()
        or why_not_sampling(vocabulary)
        or first_reason(
            (get_exec().features.enable_watermark, "a watermark is asked for"),
            (get_exec().deterministic.rl_on_policy_target, "a trainer's arithmetic is asked for"),
        )
    )
    _serves = reason is None
    return "step", reason


def _filters(batch: Any) -> dict[str, Any]:
    """SGLang's graphs fill only the arrays that are in use. It makes a greedy request by a top-k of 1."""
    facts = batch.facts
    if facts.all_greedy:
        return {"temperature": 0.0}
    return {
        "temperature": batch.temperatures.view(-1),
        "top_k": batch.top_ks if facts.need_top_k else 0,
        "top_p": batch.top_ps if facts.need_top_p else 1.0,
        "min_p": batch.min_ps if facts.need_min_p else 0.0,
        "filter_apply_order": "joint",
    }


def _mask(logits: Tensor, batch: Any, in_place: bool) -> Tensor | None:
    """The grammars' bitmask, unless it has been applied."""
    mask = build_grammar_mask(batch.grammars, vocab_size=batch.vocab_size, device=batch.device)
    if mask is None:
        return None
    bits: Tensor = mask.vocab_mask
    if not in_place and bits.dtype is torch.int32 and bits.shape == (len(logits), -(-logits.shape[1] // 32)):
        return bits
    mask.apply(logits)
    return None


def _edited_by_sglang(batch: Any, logits: Tensor) -> Tensor | None:
    """Its biases are listed by row of the batch, where the call needs them by row of the penalties' tables."""
    rows = [each.rows for each in batch.custom_logit_processors or ()]
    if batch.logit_bias is not None:
        rows.append(batch.logit_bias.rows)
    if batch.sampling_mask_batch_indices is not None:
        rows.append(batch.sampling_mask_batch_indices)
    if not rows and not batch.facts.sanitize:
        return None
    theirs = torch.full((len(logits),), batch.facts.sanitize, device=logits.device)
    return theirs.index_fill_(0, torch.cat(rows).long(), True) if rows else theirs


def _penalties(batch: Any, logits: Tensor, by_sglang: Tensor | None) -> dict[str, Any]:
    rows = batch.penalties
    tables = rows and rows.pool.live_tables()
    if not tables:
        return {}
    slots = torch.full((len(logits),), -1, device=logits.device).index_copy_(0, rows.rows, rows.penalty_indices)
    if by_sglang is not None:
        slots.masked_fill_(by_sglang, -1)
    edits = {"slots": slots, "output_counts": tables.counts, "penalty_order": "bias_last"}
    edits |= {f"{name}_penalty": getattr(tables, name) for name in ("repetition", "frequency", "presence")}
    if rows.kinds & penalties._MIN_NEW_TOKENS:
        early, stops = (tables.lens < tables.min_new_tokens)[slots] & (slots >= 0), tables.stop_token_ids[slots]
        edits["banned_tokens"] = stops.where(early[:, None] & (stops < logits.shape[1]), -1)
    return edits


def _sglangs_edits(logits: Tensor, batch: Any, uncommitted_output_ids: Any) -> Tensor:
    """Of every row, whose grammar's mask has been applied."""
    edited = logits.clone()
    if batch.penalties is not None:
        batch.penalties.apply(edited)
    apply_logit_bias(edited, batch)
    sampling_pipeline._adjust_after_watermark(edited, batch, uncommitted_output_ids=uncommitted_output_ids)
    return edited


def _reported_by_sglang(sampler: Any, forward: Any) -> bool:
    """Its deterministic mode promises the bits that scoring a prompt gives."""
    return bool(
        max(forward.top_logprobs_nums) > MOST_LOGPROBS
        or any(each is not None for each in forward.token_ids_logprobs)
        or forward.sampling_info.sampling_mask_batch_indices is not None
        or samplers.SGLANG_RETURN_ORIGINAL_LOGPROB
        or sampler.enable_deterministic
    )


def _sample(stock: Any, pipeline: Any, output: Any, forward: Any, **options: Any) -> Any:
    sampler, batch, logits = pipeline.sampler, forward.sampling_info, output.next_token_logits
    watched = options["observer"] is not None or options["graph_token_ids"] is not None
    if not _serves or watched or type(sampler) is not samplers.Sampler or len(logits) == 0:
        return stock(pipeline, output, forward, **options)
    maybe_detect_nan(logits, "sampler: model logits")
    positions = forward.positions if forward.forward_mode.is_decode() else forward.seq_lens - 1
    by_sglang = _edited_by_sglang(batch, logits)
    sglang_reports = forward.return_logprob and _reported_by_sglang(sampler, forward)
    copies = by_sglang is not None or sglang_reports
    arguments = _filters(batch) | _penalties(batch, logits, by_sglang) | {"bitmask": _mask(logits, batch, copies)}
    if batch.sampling_seeds is not None:
        arguments |= {"seed": batch.sampling_seeds, "offset": positions.long().contiguous()}
    if forward.return_logprob and not sglang_reports:
        arguments["logprobs"] = max(forward.top_logprobs_nums)
    edited = _sglangs_edits(logits, batch, options.get("uncommitted_output_ids")) if copies else logits
    if by_sglang is not None:
        logits = torch.where(by_sglang[:, None], edited, logits)

    # With `valid`, a token stands in for a -1.
    step = sampling.sample_step(logits, return_valid=True, **arguments)
    tokens = step.tokens[:, 0]
    if (masks := batch.sampling_mask_batch_indices) is not None:
        # A request that wants its support back is drawn by the code that finds the support.
        theirs = dataclasses.replace(output, next_token_logits=edited.clone())
        tokens[masks] = sampler(theirs, batch, False, [], [], positions)[masks].int()
        output.sampling_mask_output = theirs.sampling_mask_output
    if sglang_reports:
        unscaled = batch.facts.all_greedy or samplers.SGLANG_RETURN_ORIGINAL_LOGPROB
        logprobs = (edited if unscaled else edited.div_(batch.temperatures)).log_softmax(1)
        asked = forward.top_logprobs_nums, forward.token_ids_logprobs
        sampler.output_logprob_processor.compute_logprobs(logprobs, *asked, tokens).write_output_to(output)
    elif forward.return_logprob:
        _report(step, output, forward.top_logprobs_nums)
    sampler._sync_token_ids_across_tp(tokens, batch)
    if batch.penalties is not None:
        batch.penalties.commit(tokens)
    return tokens


def _report(step: Any, output: Any, counts: list[int]) -> None:
    """SGLang returns no -inf, and would look up a bad row's -1."""
    least = torch.finfo(torch.float32).min
    output.next_token_logprobs = step.logprobs[:, 0].clamp_(min=least)
    if step.top_tokens is not None:
        logprobs, tokens = step.top_logprobs[:, 0].clamp_(min=least), step.top_tokens[:, 0].long().clamp_(min=0)
        output.next_token_top_logprobs_val = [row[:count] for row, count in zip(logprobs, counts, strict=True)]
        output.next_token_top_logprobs_idx = [row[:count] for row, count in zip(tokens, counts, strict=True)]


def _verifies(tree: Any) -> bool:
    """These hold for a server's life, and each of its decoding requests is verified at every step."""
    spec = get_spec()
    exact = spec.speculative_accept_threshold_single == spec.speculative_accept_threshold_acc == 1
    other_rule = spec.speculative_use_rejection_sampling or spec_utils.SIMULATE_ACC_LEN > 0
    in_graphs = envs.SGLANG_ENABLE_EAGLE_POST_VERIFY_CUDA_GRAPH.get()
    return bool(_serves and exact and not other_rule and not in_graphs and tree.max_tree_depth <= MOST_TOKENS)


def _verify(stock: Any, **arguments: Any) -> Any:
    """SGLang has edited the rows, which it also reports on."""
    tree, batch = arguments["verify_input"], arguments["sampling_info"]
    if not _verifies(tree):
        return stock(**arguments)
    sharded = arguments["vocab_shard"] is not None
    logits = arguments["logits_output"].gather_vocab_shard() if sharded else arguments["next_token_logits"]
    positions, seeds = arguments["batch"].seq_lens.long(), batch.sampling_seeds
    options = _filters(batch) | {"seed": torch.empty_like(positions).random_() if seeds is None else seeds}
    if tree.tree_topk != 1:
        options |= {"draft_first_child": tree.retrieve_next_token, "draft_next_sibling": tree.retrieve_next_sibling}
    step: Any = sampling.sample_step(
        logits,
        draft_tokens=arguments["candidates"],
        max_tokens=tree.max_tree_depth,
        offset=positions,
        return_valid=True,
        **options,
    )
    # Places with no token go to a spare row.
    tokens = step.tokens.new_zeros(len(logits) + 1)
    tokens[step.source_rows] = step.tokens
    results = tokens[:-1], step.accepted + 1, step.source_rows
    group = get_parallel().attn_tp_group if is_dp_attention_enabled() else get_parallel().tp_group
    if group.world_size > 1 and not batch.facts.all_greedy:
        for each in results:
            group.broadcast(each, src=0)
    return results
