"""FlashInfer's names and arguments. Sums are exact, so `deterministic` and `is_deterministic` change nothing.

Nor does `top_k_max`, which only bounds `top_k`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._torch import torch
from ._calls import Order, check_random_state, draw, draw_chain, filtered, new_outputs

if TYPE_CHECKING:
    from torch import Generator, Tensor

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


def _tokens(
    rows: Tensor,
    from_logits: bool,
    settings: Settings,
    indices: Tensor | None,
    generator: Generator | None,
    check_nan: bool,
    seed: Word,
    offset: Word,
    return_valid: bool = False,
    order: Order = "top_k_first",
    per_token: bool = False,
) -> Any:
    outputs = new_outputs(rows, from_logits, indices, None, return_valid, False)
    state = generator, *_state(seed, offset)
    conventions = per_token and indices is not None, True
    draw(rows, from_logits, settings, order, indices, outputs, *state, check_nan=check_nan, conventions=conventions)
    return outputs[:2] if return_valid else outputs[0]


def softmax(logits: Tensor, temperature: Tensor | float | None = None, enable_pdl: bool | None = None) -> Tensor:
    """float32 probabilities. A temperature of 0 gives all to the first maximum.

    By default the kernel may start early, and releases the next one early only if `enable_pdl` is True.
    """
    settings = (1.0 if temperature is None else temperature, 0, 1.0, 0.0)
    return filtered(logits, True, settings, widen=True, pdl=None if enable_pdl is None else bool(enable_pdl))


def sampling_from_logits(
    logits: Tensor,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
) -> Any:
    """Draws from the softmax of each row. `sample` describes the arguments that these functions share."""
    return _tokens(logits, True, (1.0, 0, 1.0, 0.0), indices, generator, check_nan, seed, offset)


def sampling_from_probs(
    probs: Tensor,
    indices: Tensor | None = None,
    deterministic: bool = True,
    generator: Generator | None = None,
    check_nan: bool = False,
    seed: int | Tensor | None = None,
    offset: int | Tensor | None = None,
    return_valid: bool = False,
) -> Any:
    """Draws in proportion to each row, which need not sum to 1."""
    return _tokens(probs, False, (1.0, 0, 1.0, 0.0), indices, generator, check_nan, seed, offset, return_valid)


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
) -> Any:
    """Draws from the fewest of the likeliest tokens that hold `top_p` of the mass, and their ties."""
    return _tokens(probs, False, (1.0, 0, top_p, 0.0), indices, generator, check_nan, seed, offset, return_valid)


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
) -> Any:
    """Draws from the `top_k` likeliest tokens, and their ties; 1 is greedy. A tensor follows `indices`."""
    settings = (1.0, _for_each_token(top_k, probs, indices), 1.0, 0.0)
    return _tokens(probs, False, settings, indices, generator, check_nan, seed, offset, return_valid, per_token=True)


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
) -> Any:
    """Draws from the tokens that are at least `min_p` times as likely as the likeliest. A tensor follows `indices`."""
    settings = (1.0, 0, 1.0, _for_each_token(min_p, probs, indices))
    return _tokens(probs, False, settings, indices, generator, check_nan, seed, offset, return_valid, per_token=True)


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
) -> Any:
    """`top_k_top_p_sampling_from_probs` on the softmax of each row."""
    settings = (1.0, top_k, top_p, 0.0)
    return _tokens(logits, True, settings, indices, generator, check_nan, seed, offset, order=filter_apply_order)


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
) -> Any:
    """Draws from what both filters keep. `top_p` is a share of what top-k kept, or of the whole row if "joint"."""
    settings = (1.0, top_k, top_p, 0.0)
    return _tokens(
        probs, False, settings, indices, generator, check_nan, seed, offset, return_valid, filter_apply_order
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
