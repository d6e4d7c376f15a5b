"""From logits to each token's experts and their weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from .. import _arguments
from .._call import Call
from .._errors import refusal
from .._torch import require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor

_MOST_TOP_K = 32
_ROUTE = Call("moe_route")


class Router(NamedTuple):
    """How a layer chooses experts from logits. docs/moe.md has the rules, and each model's settings.

    Attributes:
        score_bias: [experts], added to the scores for the choice but not for the weights.
        groups: Equal groups of experts, of which a token may use only its best `top_groups`.
        renormalize: A token's weights sum to 1. With softmax, that is a softmax after the top-k.
        scaling_factor: Multiplies the weights last.
    """

    top_k: int
    scoring: Literal["softmax", "sigmoid", "sqrt_softplus"] = "softmax"
    score_bias: Tensor | None = None
    groups: int = 1
    top_groups: int = 0
    renormalize: bool = False
    scaling_factor: float = 1.0


def require_router(router: object) -> Router:
    if not isinstance(router, Router):
        raise refusal("router", f"must be a moe.Router, not {type(router).__name__}")
    return router


def route(logits: Tensor, router: Router, *, pdl: bool | None = False, max_sms: int = 0) -> tuple[Tensor, Tensor]:
    """The int32 `topk_ids` and float32 `topk_weights` for logits [tokens, experts] of 16 or 32 bits, best first."""
    require_router(router)
    require_tensor("logits", logits, 2)
    if not 1 <= router.top_k <= _MOST_TOP_K:
        raise refusal("top_k", f"must be from 1 to {_MOST_TOP_K}, not {router.top_k}")
    shape = (logits.shape[0], router.top_k)
    ids, weights = logits.new_empty(shape, dtype=torch.int32), logits.new_empty(shape, dtype=torch.float32)
    _ROUTE.run(
        _arguments.moe_route(
            ids,
            weights,
            logits,
            router.score_bias,
            router.scoring,
            groups=router.groups,
            top_groups=router.top_groups,
            renormalize=router.renormalize,
            scaling_factor=router.scaling_factor,
            pdl=pdl,
            max_sms=max_sms,
        )
    )
    return ids, weights
