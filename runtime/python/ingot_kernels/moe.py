"""The experts of a mixture-of-experts layer in FP8: one call, or its steps apart. See docs/moe.md."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from . import _arguments, _core
from ._call import Call
from ._errors import is_second, refusal
from ._torch import is_compiling, new_bfloat16, new_e4m3, new_scale_words, require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor

__all__ = ["Dispatched", "Router", "combine", "dispatch", "moe_block", "moe_layer", "route", "workspace_bytes"]

_MOST_TOP_K = 32
_LAYER = Call("moe_layer")
_ROUTE = Call("moe_route")
_DISPATCH = Call("moe_dispatch")
_COMBINE = Call("moe_combine")


def moe_layer(
    x: Tensor,
    topk_ids: Tensor,
    topk_weights: Tensor,
    gate_up: Tensor,
    gate_up_scale: Tensor,
    down: Tensor,
    down_scale: Tensor,
    out: Tensor | None = None,
    *,
    expert_map: Tensor | None = None,
    workspace: Tensor | None = None,
    alignment: int = 0,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    batch_invariant: bool = False,
    pdl: bool | None = False,
    max_sms: int = 0,
) -> Tensor:
    """Each token through its experts' SwiGLU networks, weighted and summed, on the current stream.

    Args:
        x: bfloat16 [tokens, hidden].
        topk_ids: int32 or int64 [tokens, top_k]. An expert of -1 is served elsewhere, and adds nothing. Any
            other that is out of range makes the token NaN.
        topk_weights: float32 [tokens, top_k].
        gate_up: float8_e4m3fn [experts, 2 * intermediate, hidden], the gate's rows first.
        gate_up_scale: As the grouped GEMM's `b_scale`. Its format is the activations' too.
        down: float8_e4m3fn [experts, hidden, intermediate].
        down_scale: In the same form.
        out: bfloat16 [tokens, hidden], which may be `x`; allocated if it is not given.
        expert_map: int32 [global experts], for expert parallelism. `topk_ids` index it; it holds an expert here or -1.
        workspace: uint8 [bytes], aligned to 256 bytes. Without it, the call gets one from PyTorch.
        alignment: Each expert's rows start at a multiple of this, itself a multiple of 32. 0 leaves no gaps.
        valid_rows: About how many choices are served here, if not all or the map's share. It only steers the routes.
        status: int32 [1]. An expert that is out of range ORs in `gemm.LABEL_OUT_OF_RANGE`.
        batch_invariant: A token gets the same bits in a batch of any size, at any position.
        pdl: Programmatic dependent launch, of the first kernel. The others always have it. None starts early, but
            only True releases the next kernel early.
        max_sms: Leaves the other SMs to other work; 0 takes all.
    """
    if out is None:
        require_tensor("x", x, 2)
        out = new_bfloat16(x, x.shape)
    _LAYER.run(
        _arguments.moe_layer(
            x,
            gate_up,
            gate_up_scale,
            down,
            down_scale,
            out,
            topk_ids,
            topk_weights,
            workspace=workspace,
            status=status,
            expert_map=expert_map,
            alignment=alignment,
            valid_rows=valid_rows,
            batch_invariant=batch_invariant,
            pdl=pdl,
            max_sms=max_sms,
        )
    )
    return out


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


def _require_router(router: object) -> None:
    if not isinstance(router, Router):
        raise refusal("router", f"must be a moe.Router, not {type(router).__name__}")


def moe_block(
    x: Tensor,
    logits: Tensor,
    router: Router,
    gate_up: Tensor,
    gate_up_scale: Tensor,
    down: Tensor,
    down_scale: Tensor,
    out: Tensor | None = None,
    *,
    expert_map: Tensor | None = None,
    workspace: Tensor | None = None,
    alignment: int = 0,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    batch_invariant: bool = False,
    pdl: bool | None = False,
    max_sms: int = 0,
) -> Tensor:
    """`moe_layer` on the choices that `route` makes, with the same bits. For few tokens that takes no more kernels.

    With `expert_map`, `logits` cover the experts of all ranks.
    """
    _require_router(router)
    if out is None:
        require_tensor("x", x, 2)
        out = new_bfloat16(x, x.shape)
    _LAYER.run(
        _arguments.moe_layer(
            x,
            gate_up,
            gate_up_scale,
            down,
            down_scale,
            out,
            logits=logits,
            top_k=router.top_k,
            scoring=router.scoring,
            score_bias=router.score_bias,
            groups=router.groups,
            top_groups=router.top_groups,
            renormalize=router.renormalize,
            scaling_factor=router.scaling_factor,
            workspace=workspace,
            status=status,
            expert_map=expert_map,
            alignment=alignment,
            valid_rows=valid_rows,
            batch_invariant=batch_invariant,
            pdl=pdl,
            max_sms=max_sms,
        )
    )
    return out


def route(logits: Tensor, router: Router, *, pdl: bool | None = False, max_sms: int = 0) -> tuple[Tensor, Tensor]:
    """The int32 `topk_ids` and float32 `topk_weights` for logits [tokens, experts] of 16 or 32 bits, best first."""
    _require_router(router)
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


def workspace_bytes(
    *, tokens: int, hidden: int, intermediate: int, experts: int, top_k: int, alignment: int = 0
) -> int:
    """Enough for `moe_layer` on up to that many tokens, with scales of either format."""
    return _core.moe_workspace_bytes(tokens, hidden, intermediate, experts, top_k, alignment)


class Dispatched(NamedTuple):
    """The first three are the grouped GEMM's. `rows` is int32 [tokens, top_k]: each choice's row.

    That is -1 for an expert of -1, and -2, which `combine` turns into NaN, for any other that is out of range.
    """

    a: Tensor
    a_scale: Tensor
    m_indices: Tensor
    rows: Tensor


def _most_rows(tokens: int, experts: int, top_k: int, layout: Literal["contiguous", "indptr"], alignment: int) -> int:
    indptr = is_second("layout", layout, "contiguous", "indptr")
    if not is_compiling():
        return _core.moe_dispatch_rows(tokens, experts, top_k, indptr, alignment)
    # A compiled graph's sizes are symbols, which the extension cannot take.
    slots = tokens * top_k
    return slots if indptr else (slots + min(slots, experts) * (alignment - 1)) // alignment * alignment


def dispatch(
    x: Tensor,
    topk_ids: Tensor,
    experts: int,
    *,
    expert_map: Tensor | None = None,
    layout: Literal["contiguous", "indptr"] = "contiguous",
    alignment: int = 128,
    scale_format: Literal["fp32", "ue8m0"] = "fp32",
    scale_layout: Literal["k_major", "mn_major"] = "k_major",
    status: Tensor | None = None,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
) -> Dispatched:
    """Quantises each token into a row for each of its experts, with as many rows as any choices can take.

    Experts come in order, and so do each one's tokens. Padding rows of `a` and `a_scale` are zeros.
    """
    require_tensor("x", x, 2)
    require_tensor("topk_ids", topk_ids, 2)
    packed = is_second("scale_format", scale_format, "fp32", "ue8m0")
    mn_major = is_second("scale_layout", scale_layout, "k_major", "mn_major")
    tokens, hidden = x.shape
    m = _most_rows(tokens, experts, topk_ids.shape[1], layout, alignment)
    result = Dispatched(
        new_e4m3(x, (m, hidden), padded=True),
        new_scale_words(x, (m, hidden), packed=packed, mn_major=mn_major, padded=True),
        x.new_empty(experts + 1 if layout == "indptr" else m, dtype=torch.int32),
        x.new_empty(topk_ids.shape, dtype=torch.int32),
    )
    _DISPATCH.run(
        _arguments.moe_dispatch(
            x,
            topk_ids,
            *result,
            status=status,
            expert_map=expert_map,
            experts=experts,
            layout=layout,
            alignment=alignment,
            pdl=pdl,
            max_sms=max_sms,
            program=program,
        )
    )
    return result


def combine(
    d: Tensor, rows: Tensor, topk_weights: Tensor, out: Tensor | None = None, *, pdl: bool = False, max_sms: int = 0
) -> Tensor:
    """`out[t] = sum_j topk_weights[t, j] * d[rows[t, j]]` in FP32, but for rows of -1.

    `d` and `out` are bfloat16. Any other row that `d` lacks makes the token NaN.
    """
    if out is None:
        require_tensor("d", d, 2)
        require_tensor("rows", rows, 2)
        out = new_bfloat16(d, (rows.shape[0], d.shape[1]))
    _COMBINE.run(_arguments.moe_combine(d, rows, topk_weights, out, pdl=pdl, max_sms=max_sms))
    return out
