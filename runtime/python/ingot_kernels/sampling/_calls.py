"""The three kernels, called at once or as ops of a compiled graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from .._errors import refusal
from .._runtime import runtime
from .._torch import custom_op, is_compiling, require_tensor, torch
from ._casts import as_int32, settings_as_read
from ._generator import reserve, reserve_between_graphs
from ._traced import RANDOM_STATE, SETTINGS, joined, split_integer, split_settings

if TYPE_CHECKING:
    from torch import Generator, Tensor

    # temperature, top_k, top_p, min_p
    Settings = tuple[float | Tensor, int | Tensor, float | Tensor, float | Tensor]
    # out, valid, logprobs
    Outputs = tuple[Tensor, Tensor | None, Tensor | None]
    # pdl, max_sms, program
    Options = tuple[bool, int, str | None]
    # settings_per_token, tolerate_spoilt_rows
    Conventions = tuple[bool, bool]
    Word = int | Tensor | None

Order = Literal["top_k_first", "joint"]


def _refuse_nan(rows: Tensor, from_logits: bool) -> None:
    if rows.is_cuda and torch.cuda.is_current_stream_capturing():
        raise refusal("check_nan", "waits for the GPU, which a graph cannot capture")
    if rows.isnan().any():
        raise refusal("logits" if from_logits else "probs", "holds NaN")


def _traced_state(rows: Tensor, generator: Generator | None, seed: Word, offset: Word) -> tuple[object, ...]:
    """With no generator, a missing seed stays None, and the op reserves one each time that it runs."""
    if seed is None and generator is not None:
        seed, offset = reserve_between_graphs(rows, generator)
    return *split_integer(seed), *split_integer(offset)


def _run_state(rows: Tensor, seed: Word, offset: Word, advanced: Tensor | None) -> tuple[Word, Word, bool]:
    if seed is None:
        seed, offset = reserve(rows, None)
    return (seed, offset, False) if advanced is None else (seed, advanced, True)


def _run_sample(rows: Tensor, from_logits: bool, *arguments: Any) -> None:
    advanced, check_nan, *options = arguments[7:12]
    *settings, seed, offset = joined(arguments[12:])
    if check_nan:
        _refuse_nan(rows, from_logits)
    runtime().sample(rows, from_logits, *settings, *arguments[:7], *_run_state(rows, seed, offset, advanced), *options)


def _run_filter(rows: Tensor, from_logits: bool, out: Tensor, masks: bool, pdl: bool | None, *settings: object) -> None:
    runtime().filter_tokens(rows, from_logits, *joined(settings), "top_k_first", out, masks, pdl)


def _run_chain(*arguments: Any) -> None:
    seed, offset = joined(arguments[7:])
    runtime().sample_chain(*arguments[:6], *_run_state(arguments[0], seed, offset, arguments[6]))


# Offsets go in as `advanced` only if they are written, so that others do not count as mutated inputs.
_traced_sample = custom_op(
    "sample",
    "Tensor rows, bool from_logits, str order, Tensor? indices, Tensor(o!) out, Tensor(v!)? valid, "
    "Tensor(l!)? logprobs, bool settings_per_token, bool tolerate_spoilt_rows, Tensor(a!)? advanced, bool check_nan, "
    f"bool pdl, int max_sms, str? program, {SETTINGS}, {RANDOM_STATE}",
    _run_sample,
)
_traced_filter = custom_op(
    "filter_tokens", f"Tensor rows, bool from_logits, Tensor(o!) out, bool masks, bool? pdl, {SETTINGS}", _run_filter
)
_traced_chain = custom_op(
    "sample_chain",
    "Tensor draft_probs, Tensor draft_token_ids, Tensor target_probs, Tensor(o!) out, Tensor(a!) accepted, "
    f"Tensor(e!) emitted, Tensor(d!)? advanced, {RANDOM_STATE}",
    _run_chain,
)


def check_random_state(seed: Word, offset: Word, advance_offsets: bool = False) -> None:
    if seed is None and offset is not None:
        raise refusal("seed", "must be given with 'offset'")
    if advance_offsets and not isinstance(offset, torch.Tensor):
        raise refusal("advance_offsets", "needs 'offset' to be a tensor of the shape [batch]")


def new_outputs(
    rows: Tensor, from_logits: bool, indices: Tensor | None, out: Tensor | None, valid: bool, logprobs: bool
) -> Outputs:
    require_tensor("logits" if from_logits else "probs", rows, 2)
    if indices is None:
        batch, ids = rows.shape[0], torch.int32
    else:
        require_tensor("indices", indices, 1)
        batch, ids = indices.shape[0], indices.dtype
    return (
        rows.new_empty(batch, dtype=ids) if out is None else out,
        rows.new_empty(batch, dtype=torch.bool) if valid else None,
        rows.new_empty(batch, dtype=torch.float32) if logprobs else None,
    )


def draw(
    rows: Tensor,
    from_logits: bool,
    settings: Settings,
    order: Order,
    indices: Tensor | None,
    outputs: Outputs,
    generator: Generator | None,
    seed: Word,
    offset: Word,
    advance: bool = False,
    check_nan: bool = False,
    options: Options = (False, 0, None),
    conventions: Conventions = (False, False),
) -> None:
    """Both `seed` and `offset` are None, or neither."""
    settings = settings_as_read(settings)
    if indices is not None:
        indices = indices.contiguous()
    if is_compiling():
        count = (outputs[0] if conventions[0] else rows).shape[0]
        pairs = *split_settings(rows, count, settings), *_traced_state(rows, generator, seed, 0 if advance else offset)
        advanced = offset if advance else None
        _traced_sample(rows, from_logits, order, indices, *outputs, *conventions, advanced, check_nan, *options, *pairs)
        return
    if check_nan:
        _refuse_nan(rows, from_logits)
    if seed is None:
        seed, offset = reserve(rows, generator)
    runtime().sample(
        rows, from_logits, *settings, order, indices, *outputs, *conventions, seed, offset, advance, *options
    )


def filtered(
    rows: Tensor, from_logits: bool, settings: Settings, *, widen: bool, masks: bool = False, pdl: bool | None = False
) -> Tensor:
    """The kept probabilities, or with `masks` the kept logits; as float32 with `widen`, or else in the same type."""
    require_tensor("logits" if from_logits else "probs", rows, 2)
    out = rows.new_empty(rows.shape, dtype=torch.float32 if widen else rows.dtype)
    settings = settings_as_read(settings)
    if is_compiling():
        _traced_filter(rows, from_logits, out, masks, pdl, *split_settings(rows, rows.shape[0], settings))
    else:
        runtime().filter_tokens(rows, from_logits, *settings, "top_k_first", out, masks, pdl)
    return out


def draw_chain(
    draft_probs: Tensor,
    draft_token_ids: Tensor,
    target_probs: Tensor,
    accepted: Tensor | None,
    emitted: Tensor | None,
    generator: Generator | None,
    seed: Word,
    offset: Word,
    advance: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Both `seed` and `offset` are None, or neither."""
    require_tensor("draft_probs", draft_probs, 3)
    require_tensor("draft_token_ids", draft_token_ids, 2)
    require_tensor("target_probs", target_probs, 3)
    # The kernel reads one type.
    if draft_probs.dtype != target_probs.dtype and draft_probs.is_floating_point() and target_probs.is_floating_point():
        draft_probs, target_probs = draft_probs.float(), target_probs.float()
    draft_token_ids = as_int32(draft_token_ids)
    batch, drafts, _ = draft_probs.shape
    results = (
        draft_probs.new_empty((batch, drafts + 1), dtype=torch.int32),
        draft_probs.new_zeros(batch, dtype=torch.int32) if accepted is None else accepted,
        draft_probs.new_zeros(batch, dtype=torch.int32) if emitted is None else emitted,
    )
    if is_compiling():
        state = _traced_state(draft_probs, generator, seed, 0 if advance else offset)
        _traced_chain(draft_probs, draft_token_ids, target_probs, *results, offset if advance else None, *state)
        return results
    if seed is None:
        seed, offset = reserve(draft_probs, generator)
    runtime().sample_chain(draft_probs, draft_token_ids, target_probs, *results, seed, offset, advance)
    return results
