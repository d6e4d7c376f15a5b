"""All that a server does between the LM head and the tokens, in one kernel."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .. import _arguments
from .._call import Prepared, replaced
from .._errors import refusal
from .._torch import is_compiling, require_tensor, torch
from ._calls import STEP, Order, check_own_random_state, draw_step, reserved
from ._settings import as_float32, as_int32

if TYPE_CHECKING:
    from torch import Generator, Tensor

_MOST_TOKENS = 33
_MOST_LOGPROBS = 20


class Step(NamedTuple):
    """Each request has `max_tokens` places. Past its last token they hold -1, or NaN, or a rank of 0."""

    tokens: Tensor  # int32 [batch, max_tokens]: the accepted drafts, and one more
    accepted: Tensor | None  # int32 [batch], with drafts: how many were accepted
    source_rows: Tensor | None  # int32 [batch, max_tokens], with drafts: the row of logits that gave each token
    logprobs: Tensor | None  # float32 [batch, max_tokens]
    ranks: Tensor | None  # int32 [batch, max_tokens]: how many tokens are at least as likely
    top_tokens: Tensor | None  # int32 [batch, max_tokens, logprobs], from the likeliest
    top_logprobs: Tensor | None  # float32, in the same shape
    valid: Tensor | None  # bool [batch]


def _flat(name: str, ids: Tensor | None, drafts: Tensor | None) -> Any:
    if not isinstance(ids, torch.Tensor):
        return ids
    if isinstance(drafts, torch.Tensor) and ids.shape != drafts.shape:
        raise refusal(name, f"must have the shape of 'draft_tokens', {list(drafts.shape)}, not {list(ids.shape)}")
    return as_int32(ids).flatten()


def _check_count(name: str, count: object, least: int, most: int) -> None:
    if isinstance(count, bool) or not isinstance(count, int | torch.SymInt) or not least <= count <= most:
        raise refusal(name, f"must be a whole number from {least} to {most}, not {count!r}")


def _places(logits: Tensor, drafts: Tensor | None, offsets: Tensor | None, max_tokens: int | None) -> tuple[int, int]:
    """The batch, and the places that each request has."""
    if offsets is not None:
        require_tensor("draft_offsets", offsets, 1)
        if max_tokens is None:
            raise refusal("max_tokens", "must be given with 'draft_offsets'")
        batch, usual = max(offsets.shape[0] - 1, 0), max_tokens
    elif drafts is not None:
        require_tensor("draft_tokens", drafts, 2)
        batch, usual = drafts.shape[0], min(drafts.shape[1], _MOST_TOKENS)
    else:
        batch, usual = logits.shape[0], 1
    max_tokens = usual if max_tokens is None else max_tokens
    _check_count("max_tokens", max_tokens, 1, _MOST_TOKENS)
    return batch, max_tokens


def _new_step(logits: Tensor, places: tuple[int, int], drafts: bool, logprobs: int | None, valid: bool) -> Step:
    def new(wanted: bool, dtype: torch.dtype, *shape: int) -> Any:
        return logits.new_empty(shape, dtype=dtype) if wanted else None

    if logprobs is not None:
        _check_count("logprobs", logprobs, 0, _MOST_LOGPROBS)
    reports, top = logprobs is not None, logprobs or 0
    return Step(
        new(True, torch.int32, *places),
        new(drafts, torch.int32, places[0]),
        new(drafts, torch.int32, *places),
        new(reports, torch.float32, *places),
        new(reports, torch.int32, *places),
        new(top > 0, torch.int32, *places, top),
        new(top > 0, torch.float32, *places, top),
        new(valid, torch.bool, places[0]),
    )


def _slot_count(*tables: object) -> int | None:
    for table in tables:
        if isinstance(table, torch.Tensor) and table.dim() > 0:
            return table.shape[0]
    return None


def sample_step(
    logits: Tensor,
    *,
    temperature: float | Tensor = 1.0,
    top_k: int | Tensor = 0,
    top_p: float | Tensor = 1.0,
    min_p: float | Tensor = 0.0,
    filter_apply_order: Order | Literal["min_p_first"] = "top_k_first",
    bitmask: Tensor | None = None,
    banned_tokens: Tensor | None = None,
    slots: Tensor | None = None,
    bias_tokens: Tensor | None = None,
    biases: Tensor | None = None,
    output_counts: Tensor | None = None,
    prompt_mask: Tensor | None = None,
    repetition_penalty: float | Tensor = 1.0,
    frequency_penalty: float | Tensor = 0.0,
    presence_penalty: float | Tensor = 0.0,
    penalty_order: Literal["bias_first", "bias_last"] = "bias_first",
    draft_tokens: Tensor | None = None,
    draft_offsets: Tensor | None = None,
    draft_probs: Tensor | None = None,
    draft_first_child: Tensor | None = None,
    draft_next_sibling: Tensor | None = None,
    max_tokens: int | None = None,
    logprobs: int | None = None,
    logprobs_mode: Literal["temperature", "raw", "processed"] = "temperature",
    generator: Generator | None = None,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    advance_offsets: bool = False,
    return_valid: bool = False,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
    _run: Callable[[_arguments.Arguments, bool], None] = draw_step,
) -> Step:
    """Edits and filters the logits, verifies any drafts, draws, and reports. docs/sampling.md has the exact rules.

    Arguments that are not described here are those of `sample`, with a setting or a seed for each request. In a list
    of tokens, -1 is padding.

    Args:
        logits: [rows, vocabulary]: a row for each request, and then one for each of its drafts. It is not written.
        filter_apply_order: With "min_p_first", as in vLLM, top-p is a share of what top-k and min-p have kept.
        bitmask: int32 [rows, ceil(vocabulary / 32)], as xgrammar fills it.
        banned_tokens: [rows, any].
        slots: [batch]: each request's row in the biases, counts, prompt mask and penalties, or -1 for none. Without
            it, those have a row for each request.
        bias_tokens: [slots, any], with `biases` in the same shape.
        output_counts: int32 [slots, vocabulary]: how often each token has been generated.
        prompt_mask: The prompt's tokens, in the layout of `bitmask`, for the repetition penalty.
        repetition_penalty: A number, or a tensor [slots], as are the other two penalties.
        penalty_order: "bias_first" is vLLM's order and arithmetic, and "bias_last" is SGLang's.
        draft_tokens: The token that each row follows, as [batch, rows of each], or as [rows] with `draft_offsets`.
            That of a request's first row is not read.
        draft_offsets: [batch + 1]: where each request's rows start, and where the last one's end.
        draft_probs: [rows - batch, vocabulary] or [batch, drafts, vocabulary]: what a chain was drawn from.
        draft_first_child: With `draft_next_sibling`, a tree's links, in the shape of `draft_tokens`.
        max_tokens: The most that a request may get, up to 33. By default, the rows of each.
        logprobs: 0 gives each token's log-probability and rank, and up to 20 also that many of the likeliest tokens.
        logprobs_mode: "temperature" is before the filters, "raw" before all, and "processed" after all.
        offset: Needed with drafts. Token i is drawn at `offset + i`, so give the request's position.
    """
    require_tensor("logits", logits, 2)
    places = _places(logits, draft_tokens, draft_offsets, max_tokens)
    step = _new_step(logits, places, draft_tokens is not None, logprobs, return_valid)
    check_own_random_state(generator, seed, offset, advance_offsets)
    if seed is None:
        # A generator sets aside one offset for a call.
        if places[1] > 1:
            raise refusal("seed", "must be given, with 'offset', when a request may get several tokens")
        seed, offset = reserved(logits, generator)
    if isinstance(draft_probs, torch.Tensor) and draft_probs.dim() == 3:
        if draft_probs.shape[0] != places[0]:
            raise refusal("draft_probs", f"must start with the batch of {places[0]}, not {draft_probs.shape[0]}")
        draft_probs = draft_probs.flatten(0, 1)
    slot_count = _slot_count(output_counts, prompt_mask, bias_tokens)
    arguments = _arguments.sample_step(
        logits,
        step.tokens,
        scores="logits",
        temperature=as_float32(temperature),
        top_k=as_int32(top_k),
        top_p=as_float32(top_p),
        min_p=as_float32(min_p),
        filter_apply_order=filter_apply_order,
        bitmask=bitmask,
        banned_tokens=as_int32(banned_tokens),
        slots=None if slot_count is None else as_int32(slots),
        slot_count=slot_count or 0,
        bias_tokens=as_int32(bias_tokens),
        biases=as_float32(biases),
        output_counts=output_counts,
        prompt_mask=prompt_mask,
        repetition_penalty=as_float32(repetition_penalty),
        frequency_penalty=as_float32(frequency_penalty),
        presence_penalty=as_float32(presence_penalty),
        penalty_order=penalty_order,
        draft_tokens=_flat("draft_tokens", draft_tokens, None),
        draft_offsets=as_int32(draft_offsets),
        draft_probs=draft_probs,
        draft_first_child=_flat("draft_first_child", draft_first_child, draft_tokens),
        draft_next_sibling=_flat("draft_next_sibling", draft_next_sibling, draft_tokens),
        accepted_counts=step.accepted,
        source_rows=step.source_rows,
        logprobs_mode=logprobs_mode,
        logprobs=step.logprobs,
        ranks=step.ranks,
        top_tokens=step.top_tokens,
        top_logprobs=step.top_logprobs,
        valid=step.valid,
        seed=seed,
        offset=offset,
        advance_offsets=advance_offsets,
        pdl=pdl,
        max_sms=max_sms,
        program=program,
    )
    _run(arguments, advance_offsets)
    return step


class PreparedSampleStep(Prepared):
    """It keeps the tensors that it was prepared with. Each launch reads what they then hold, and writes `step`."""

    def __init__(self, logits: Tensor, options: dict[str, Any]) -> None:
        if options.get("seed") is None:
            raise refusal("seed", "must be given, with 'offset', to prepare a step")
        self._numbers = {name for name in ("seed", "offset") if not isinstance(options.get(name), torch.Tensor)}
        self.step = sample_step(logits, _run=partial(self._prepare, options), **options)

    def _prepare(self, options: dict[str, Any], arguments: _arguments.Arguments, advance: bool) -> None:
        for name, given in options.items():
            read = arguments[STEP[0].names[name]] if isinstance(given, torch.Tensor) else None
            if isinstance(read, torch.Tensor) and read.data_ptr() != given.data_ptr():
                raise refusal(name, f"must be contiguous {read.dtype}, since a copy would miss later changes")
        self._advance = advance
        super().__init__(STEP[0], arguments)

    def launch(self, logits: Tensor | None = None, *, seed: int | None = None, offset: int | None = None) -> Step:
        """What is given here replaces what was prepared, for this launch only. Shapes and strides must match."""
        for name, number in (("seed", seed), ("offset", offset)):
            if number is not None and name not in self._numbers:
                raise refusal(name, "can replace only a number that the call was prepared with")
        replacements = _arguments.sample_step_replacements(logits, None, seed, offset)
        if is_compiling():
            draw_step(replaced(self._arguments, replacements), self._advance)
        else:
            self._launch(replacements)
        return self.step

    __call__ = launch


def prepare_sample_step(logits: Tensor, **options: Any) -> PreparedSampleStep:
    """Checks and routes a `sample_step`, whose arguments it takes, and loads its program, but launches nothing.

    It needs `seed` and `offset`, and refuses a tensor that would have to be cast.
    """
    return PreparedSampleStep(logits, options)
