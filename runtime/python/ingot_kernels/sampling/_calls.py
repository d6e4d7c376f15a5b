"""The four calls, made at once or as ops of a compiled graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from .. import _arguments
from .._call import Call
from .._errors import ArgumentError, refusal, renamed
from .._torch import is_compiling, require_tensor, torch
from ._generator import reserve, reserve_between_graphs
from ._settings import as_int32, settings_as_read, split_for_op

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


def _run_eagerly(call: Call, arguments: _arguments.Arguments, from_logits: bool, check_nan: bool) -> None:
    try:
        if check_nan:
            _refuse_nan(arguments[0])
        call.run_eagerly(arguments)
    except ArgumentError as error:
        raise (error if from_logits else renamed(error, {"logits": "probs"})) from None


def _run(call: Call, arguments: _arguments.Arguments, from_logits: bool, check_nan: bool = False) -> None:
    if is_compiling():
        named = dict(zip(call.names, arguments, strict=True))
        per_token = named.get("settings_per_token")
        split_for_op(named, named["out"] if per_token else named["tokens"] if "tokens" in named else arguments[0])
        call.traced(*named.values(), check_nan)
    else:
        _run_eagerly(call, arguments, from_logits, check_nan)


def _refuse_nan(rows: Tensor) -> None:
    if rows.is_cuda and torch.cuda.is_current_stream_capturing():
        raise refusal("check_nan", "waits for the GPU, which a graph cannot capture")
    if rows.isnan().any():
        raise refusal("logits", "holds NaN")


def _in_graph(call: Call, arguments: dict[str, Any]) -> None:
    """With no seed, the op reserves one each time that it runs."""
    check_nan = arguments.pop("check_nan")
    if arguments.get("seed", 0) is None:
        arguments["seed"], arguments["offset"] = reserve(next(iter(arguments.values())), None)
        arguments["seed_words"] = arguments["seed"]
    _run_eagerly(call, tuple(arguments.values()), arguments.get("scores") != "probabilities", check_nan)


def _forms(name: str) -> tuple[Call, Call]:
    """The second advances its offsets. They would otherwise count as a mutated input of every graph."""
    advancing = Call(name, _in_graph, f"{name}_advancing", check_nan="bool", offset_words="Tensor(o!)?")
    return Call(name, _in_graph, check_nan="bool"), advancing


SAMPLE = _forms("sample")
_CHAIN = _forms("sample_chain")
STEP = _forms("sample_step")
_FILTER = Call("filter_tokens", _in_graph, check_nan="bool")


def reserved(rows: Tensor, generator: Generator | None) -> tuple[Word, Word]:
    if not is_compiling():
        return reserve(rows, generator)
    return (None, None) if generator is None else reserve_between_graphs(rows, generator)


def check_random_state(seed: Word, offset: Word, advance_offsets: bool = False) -> None:
    if seed is None and offset is not None:
        raise refusal("seed", "must be given with 'offset'")
    if advance_offsets and not isinstance(offset, torch.Tensor):
        raise refusal("advance_offsets", "needs 'offset' to be a tensor of the shape [batch]")


def check_own_random_state(generator: Generator | None, seed: Word, offset: Word, advance_offsets: bool) -> None:
    """Stricter than the functions under FlashInfer's names."""
    check_random_state(seed, offset, advance_offsets)
    if seed is not None and offset is None:
        raise refusal("offset", "must be given with 'seed'")
    if seed is not None and generator is not None:
        raise refusal("generator", "must be None when 'seed' is given")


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
    if indices is not None:
        indices = indices.contiguous()
    if seed is None:
        seed, offset = reserved(rows, generator)
    scores: Any = "logits" if from_logits else "probabilities"
    (out, valid, logprobs), (pdl, max_sms, program) = outputs, options
    temperature, top_k, top_p, min_p = settings_as_read(settings)
    # In order, since so many keywords would take Python's slow way of calling.
    arguments = _arguments.sample(
        rows, out, indices, valid, logprobs, scores, temperature, top_k, top_p, min_p, order, seed, offset, advance,
        conventions[0], conventions[1], pdl=pdl, max_sms=max_sms, program=program,
    )  # fmt: skip
    _run(SAMPLE[1 if advance else 0], arguments, from_logits, check_nan)


def filtered(
    rows: Tensor, from_logits: bool, settings: Settings, *, widen: bool, masks: bool = False, pdl: bool | None = False
) -> Tensor:
    """The kept probabilities, or with `masks` the kept logits; as float32 with `widen`, or else in the same type."""
    require_tensor("logits" if from_logits else "probs", rows, 2)
    out = rows.new_empty(rows.shape, dtype=torch.float32 if widen else rows.dtype)
    temperature, top_k, top_p, min_p = settings_as_read(settings)
    arguments = _arguments.filter_tokens(
        rows,
        out,
        scores="logits" if from_logits else "probabilities",
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        output_scores="logits" if masks else "probabilities",
        pdl=pdl,
    )
    _run(_FILTER, arguments, from_logits)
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
    out = draft_probs.new_empty((batch, drafts + 1), dtype=torch.int32)
    accepted = draft_probs.new_zeros(batch, dtype=torch.int32) if accepted is None else accepted
    emitted = draft_probs.new_zeros(batch, dtype=torch.int32) if emitted is None else emitted
    if seed is None:
        seed, offset = reserved(draft_probs, generator)
    arguments = _arguments.sample_chain(
        draft_probs,
        draft_token_ids,
        target_probs,
        out,
        maybe_output_emitted_draft_token_num=emitted,
        maybe_output_accepted_token_num=accepted,
        seed=seed,
        offset=offset,
        advance_offsets=advance,
    )
    _run(_CHAIN[1 if advance else 0], arguments, True)
    return out, accepted, emitted


def draw_step(arguments: _arguments.Arguments, advance: bool) -> None:
    _run(STEP[1 if advance else 0], arguments, True)
