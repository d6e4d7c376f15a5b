"""The block from the residual stream."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._torch import require_tensor
from ..gemm._linear import linear
from ._block import moe_block
from ._experts import Experts
from ._router import Router

if TYPE_CHECKING:
    import torch
    from torch import Tensor


def moe_block_from_residual(
    x: Tensor,
    residual: Tensor,
    experts: Experts,
    *,
    gamma: Tensor,
    router_weight: Tensor,
    router: Router,
    router_bias: Tensor | None = None,
    logit_dtype: torch.dtype | None = None,
    eps: float = 1e-6,
    weight_bias: float = 0.0,
    constant_weights: bool = False,
    pdl: bool | None = False,
    max_sms: int = 0,
    **options: Any,
) -> tuple[Tensor, Tensor]:
    """The block's output for RMSNorm(x + residual), and that sum, which is the next layer's residual.

    One more kernel than `moe_block` adds, normalises and makes the logits. It is `linear`, whose arguments these
    are, so it is meant for decode.

    Args:
        router_weight: [experts, hidden].
        options: Those of `moe_block`.
    """
    require_tensor("x", x, 2)
    summed, normalised = x.new_empty(x.shape), x.new_empty(x.shape)
    logits = linear(
        x,
        router_weight,
        bias=router_bias,
        out_dtype=logit_dtype,
        gamma=gamma,
        eps=eps,
        weight_bias=weight_bias,
        residual=residual,
        residual_out=summed,
        norm_out=normalised,
        constant_weights=constant_weights,
        pdl=pdl is not False,
        max_sms=max_sms,
    )
    options.setdefault("out", normalised)
    # The block's first kernel waits for the logits, so it may start early whatever the caller asks.
    return moe_block(
        normalised, experts, logits=logits, router=router, pdl=pdl or None, max_sms=max_sms, **options
    ), summed
