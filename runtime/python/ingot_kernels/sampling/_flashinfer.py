"""FlashInfer's names and arguments. Sums are exact, so `deterministic` and `is_deterministic` change nothing.

Nor does `top_k_max`, which only bounds `top_k`. The kernels are always batch-invariant, so that keyword asks only for a
seed for each token, and for FlashInfer's conventions under it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._errors import refusal
from .._torch import require_tensor, torch
from ._calls import Order, check_random_state, draw, draw_chain, filtered, new_outputs

if TYPE_CHECKING:
    from torch import Generator, Tensor, dtype

    from ._calls import Settings, Word


def _state(seed: Word, offset: Word, advance_offsets: bool = False) -> tuple[Word, Word]:
    """A seed alone starts at offset 0."""
    check_random_state(seed, offset, advance_offsets)
    return seed, 0 if seed is not None and offset is None else offset


def _for_each_token(setting: Any, rows: Tensor, indices: Tensor | None) -> Any:
    """FlashInfer wants a setting for each row even where it reads one for each index, from the start."""
    if indices is None or not all(
        isinstance(each, torch.Tensor) and each.dim() > 0 for each in (setting, rows, indices)
    ):
        return setting
    return setting[: indices.shape[0]] if setting.shape[0] == rows.shape[0] else setting


def _check_own_seeds(seed: Word, batch: int) -> None:
    """Tokens that share a seed are told apart by their positions."""
    if batch > 1 and not (isinstance(seed, torch.Tensor) and seed.numel() == batch):
        raise refusal("seed", f"must be a tensor of the shape [{batch}] for 'batch_invariant'")


def _tokens(
    rows: Tensor,
    from_logits: bool,
    settings: Settings,
    indices: Tensor | None,
    generator: Generator | None,
    check_nan: bool,
    seed: Word,
    offset: Word,
    invariant: bool,
    out: Tensor | None,
    return_valid: bool = False,
    order: Order = "top_k_first",
    per_token: bool = False,
    return_logprob: bool = False,
    logprob_out: Tensor | None = None,
) -> Any:
    """With `invariant`, a spoilt row gives -1, as in FlashInfer."""
    out, valid, logprobs = new_outputs(
        rows, from_logits, indices, out, return_valid, return_logprob and logprob_out is None
    )
    logprobs = logprobs if logprob_out is None else logprob_out
    if invariant:
        _check_own_seeds(seed, (rows if indices is None else indices).shape[0])
    state = generator, *_state(seed, offset)
    conventions = per_token and indices is not None, not invariant
    outputs = out, valid, logprobs
    draw(rows, from_logits, settings, order, indices, outputs, *state, check_nan=check_nan, conventions=conventions)
    return (out, valid) if return_valid else out if logprobs is None else (out, logprobs)


def softmax(
    logits: Tensor,
    temperature: Tensor | float | None = None,
    enable_pdl: bool | None = None,
    *,
    batch_invariant: bool = False,
    out_dtype: dtype | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Probabilities in float32, or with `batch_invariant` by default in the type of `logits`.

    A temperature of 0 gives all to the first maximum. By default the kernel may start early, and releases the next one
    early only if `enable_pdl` is True. `out` costs a copy.
    """
    require_tensor("logits", logits, 2)
    wanted = out_dtype or (logits.dtype if batch_invariant else torch.float32)
    if wanted not in (torch.float32, logits.dtype):
        raise refusal("out_dtype", f"must be torch.float32 or the type of 'logits', not {wanted}")
    if out is not None:
        require_tensor("out", out, 2)
        if (out.shape, out.dtype, out.device) != (logits.shape, wanted, logits.device):
            raise refusal("out", f"must be {wanted}, with the shape and the device of 'logits'")
    settings = (1.0 if temperature is None else temperature, 0, 1.0, 0.0)
    pdl = None if enable_pdl is None else bool(enable_pdl)
    probs = filtered(logits, True, settings, widen=wanted is torch.float32, pdl=pdl)
    return probs if out is None else out.copy_(probs)


def sampling_from_logits(
    logits: Tensor,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    *,
    batch_invariant: bool = False,
    temperature: Tensor | float | None = None,
    return_logprob: bool = False,
    out: Tensor | None = None,
    logprob_out: Tensor | None = None,
) -> Any:
    """Draws from the softmax of each row. `sample` describes the arguments that these functions share.

    A tensor of temperatures follows `indices`.
    """
    settings = (1.0 if temperature is None else temperature, 0, 1.0, 0.0)
    return _tokens(
        logits, True, settings, indices, generator, check_nan, seed, offset, batch_invariant, out,
        per_token=temperature is not None, return_logprob=return_logprob, logprob_out=logprob_out,
    )  # fmt: skip


def sampling_from_probs(
    probs: Tensor,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws in proportion to each row, which need not sum to 1."""
    return _tokens(
        probs,
        False,
        (1.0, 0, 1.0, 0.0),
        indices,
        generator,
        check_nan,
        seed,
        offset,
        batch_invariant,
        out,
        return_valid,
    )


def top_p_sampling_from_probs(
    probs: Tensor,
    top_p: Tensor | float,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws from the fewest of the likeliest tokens that hold `top_p` of the mass, and their ties."""
    return _tokens(
        probs,
        False,
        (1.0, 0, top_p, 0.0),
        indices,
        generator,
        check_nan,
        seed,
        offset,
        batch_invariant,
        out,
        return_valid,
    )


def top_k_sampling_from_probs(
    probs: Tensor,
    top_k: Tensor | int,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws from the `top_k` likeliest tokens, and their ties; 1 is greedy. A tensor follows `indices`."""
    settings = (1.0, _for_each_token(top_k, probs, indices), 1.0, 0.0)
    return _tokens(
        probs,
        False,
        settings,
        indices,
        generator,
        check_nan,
        seed,
        offset,
        batch_invariant,
        out,
        return_valid,
        per_token=True,
    )


def min_p_sampling_from_probs(
    probs: Tensor,
    min_p: Tensor | float,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    return_valid: bool = False,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws from the tokens that are at least `min_p` times as likely as the likeliest. A tensor follows `indices`."""
    settings = (1.0, 0, 1.0, _for_each_token(min_p, probs, indices))
    return _tokens(
        probs,
        False,
        settings,
        indices,
        generator,
        check_nan,
        seed,
        offset,
        batch_invariant,
        out,
        return_valid,
        per_token=True,
    )


def top_k_top_p_sampling_from_logits(
    logits: Tensor,
    top_k: Tensor | int,
    top_p: Tensor | float,
    indices: Tensor | None = None,
    filter_apply_order: Order = "top_k_first",
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    top_k_max: int | None = None,
    *,
    batch_invariant: bool = False,
    temperature: Tensor | float | None = None,
    return_logprob: bool = False,
    return_kept_logprob: bool = False,
    out: Tensor | None = None,
    logprob_out: Tensor | None = None,
    kept_logprob_out: None = None,
) -> Any:
    """`top_k_top_p_sampling_from_probs` on the softmax of each row. A log-probability is taken before the filters."""
    if return_kept_logprob or kept_logprob_out is not None:
        name = "return_kept_logprob" if return_kept_logprob else "kept_logprob_out"
        raise refusal(name, "must be left out: `sample_step` gives these with logprobs_mode='processed'")
    if indices is not None and isinstance(temperature, torch.Tensor):
        raise refusal("temperature", "must be a number with 'indices', since it would follow them and the filters not")
    settings = (1.0 if temperature is None else temperature, top_k, top_p, 0.0)
    return _tokens(
        logits, True, settings, indices, generator, check_nan, seed, offset, batch_invariant, out,
        order=filter_apply_order, return_logprob=return_logprob, logprob_out=logprob_out,
    )  # fmt: skip


def top_k_top_p_sampling_from_probs(
    probs: Tensor,
    top_k: Tensor | int,
    top_p: Tensor | float,
    indices: Tensor | None = None,
    filter_apply_order: Order = "top_k_first",
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    return_valid: bool = False,
    top_k_max: int | None = None,
    *,
    batch_invariant: bool = False,
    out: Tensor | None = None,
) -> Any:
    """Draws from what both filters keep. `top_p` is a share of what top-k kept, or of the whole row if "joint"."""
    settings = (1.0, top_k, top_p, 0.0)
    return _tokens(
        probs,
        False,
        settings,
        indices,
        generator,
        check_nan,
        seed,
        offset,
        batch_invariant,
        out,
        return_valid,
        filter_apply_order,
    )


def top_p_renorm_probs(probs: Tensor, top_p: Tensor | float, is_deterministic: bool = False) -> Tensor:
    """float32: what top-p keeps, scaled to sum to 1, and zeros."""
    return filtered(probs, False, (1.0, 0, top_p, 0.0), widen=True)


def top_k_renorm_probs(probs: Tensor, top_k: Tensor | int, is_deterministic: bool = False) -> Tensor:
    """In the type of `probs`: what top-k keeps, scaled to sum to 1, and zeros."""
    return filtered(probs, False, (1.0, top_k, 1.0, 0.0), widen=False)


top_p_renorm_prob = top_p_renorm_probs
top_k_renorm_prob = top_k_renorm_probs


def top_k_mask_logits(logits: Tensor, top_k: Tensor | int) -> Tensor:
    """In the type of `logits`: what top-k keeps, and -inf."""
    return filtered(logits, True, (1.0, top_k, 1.0, 0.0), widen=False, masks=True)


def chain_speculative_sampling(
    draft_probs: Tensor,
    draft_token_ids: Tensor,
    target_probs: Tensor,
    maybe_output_accepted_token_num: Tensor | None = None,
    maybe_output_emitted_draft_token_num: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    *,
    advance_offsets: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Accepts a prefix of each request's draft tokens, and draws one more, so that all follow the target.

    Args:
        draft_probs: [batch, drafts, vocabulary]; each row sums to 1.
        draft_token_ids: [batch, drafts]. A negative one ends a shorter chain.
        target_probs: [batch, drafts + 1, vocabulary].
        maybe_output_accepted_token_num: int32 [batch], added to: the accepted prefix, and the later draft tokens that
            pass a test of their own.
        maybe_output_emitted_draft_token_num: int32 [batch], added to: the accepted prefix.
        advance_offsets: As for `sample`. FlashInfer lacks it.

    Returns:
        int32 [batch, drafts + 1], padded with -1; and the two counts, which start from 0 if they are not given.
        The token after the accepted prefix is -1 too if its draft is past the vocabulary, or its rows are spoilt.
    """
    counts = maybe_output_accepted_token_num, maybe_output_emitted_draft_token_num
    seed, offset = _state(seed, offset, advance_offsets)
    return draw_chain(draft_probs, draft_token_ids, target_probs, *counts, generator, seed, offset, advance_offsets)
