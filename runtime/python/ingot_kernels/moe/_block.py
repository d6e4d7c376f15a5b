"""The whole block, for experts of any format."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _arguments
from .._call import Call
from .._errors import refusal
from .._torch import require_tensor
from ._experts import Experts, Packed
from ._layer import LAYER
from ._router import Router, require_router

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK = Call("moe_block")
_NO_SHARED = (None, "fp8_block", "bf16", 0, 0, 0, False, False)
_FIELDS = ("routed", *Packed._fields[1:], "shared", *(f"shared_{name}" for name in Packed._fields[1:]))


def moe_block(
    x: Tensor,
    experts: Experts,
    topk_ids: Tensor | None = None,
    topk_weights: Tensor | None = None,
    out: Tensor | None = None,
    *,
    logits: Tensor | None = None,
    router: Router | None = None,
    x_scale: Tensor | None = None,
    expert_map: Tensor | None = None,
    workspace: Tensor | None = None,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    batch_invariant: bool = False,
    pdl: bool | None = False,
    max_sms: int = 0,
    program: str | None = None,
) -> Tensor:
    """Each token through its experts and any shared one, weighted and summed, on the current stream.

    Give either `topk_ids` and `topk_weights`, or `logits` and a `router`; the latter gives the bits that `route`'s
    choices would. With `expert_map`, both cover the experts of all ranks. `x` and `out` have the experts' dtype,
    but that `x` is float8_e4m3fn with `x_scale`, whose format is free if the experts are packed.
    The other arguments are `moe_layer`'s, and `experts.workspace_bytes` gives the workspace's size.
    """
    if not isinstance(experts, Experts):
        raise refusal("experts", f"must be a moe.Experts, not {type(experts).__name__}")
    if out is None:
        require_tensor("x", x, 2)
        out = x.new_empty(x.shape) if x_scale is None else x.new_empty(x.shape, dtype=experts.dtype)
    options: dict[str, Any] = {
        "x_scale": x_scale,
        "logits": logits,
        "workspace": workspace,
        "status": status,
        "expert_map": expert_map,
        "activation": experts.activation,
        "swiglu_limit": experts.swiglu_limit,
        "swiglu_alpha": experts.swiglu_alpha,
        "valid_rows": valid_rows,
        "batch_invariant": batch_invariant,
        "pdl": pdl,
        "max_sms": max_sms,
        "program": program,
    }
    if router is not None or logits is not None:
        options.update(zip(Router._fields, require_router(router), strict=True))
    routed = experts.routed
    if not isinstance(routed, Packed):
        LAYER.run(_arguments.moe_layer(x, *routed, out, topk_ids, topk_weights, **options))
        return out
    shared = experts.shared or _NO_SHARED
    options.update(zip(_FIELDS, (*routed, *shared), strict=True))
    options.update(
        x_in_fp8=x_scale is not None,
        shared_gate=experts.shared_gate,
        weights_on_input=experts.weights_on_input,
        quantize_activations=experts.quantizes_activations,
    )
    _BLOCK.run(_arguments.moe_block(x, out, topk_ids, topk_weights, **options))
    return out
