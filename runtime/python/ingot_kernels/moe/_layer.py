"""Block-FP8 experts as plain tensors: one call, or its steps apart."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

from .. import _arguments, _core
from .._call import Call
from .._errors import is_second
from .._torch import is_compiling, new_bfloat16, new_e4m3, new_scale_words, require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor

Activation = Literal["swiglu", "swiglu_clamped", "swiglu_oai", "geglu_tanh", "relu2"]

LAYER = Call("moe_layer")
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
    activation: Activation = "swiglu",
    swiglu_limit: float | None = None,
    swiglu_alpha: float | None = None,
    x_scale: Tensor | None = None,
    expert_map: Tensor | None = None,
    workspace: Tensor | None = None,
    alignment: int = 0,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    batch_invariant: bool = False,
    pdl: bool | None = False,
    max_sms: int = 0,
) -> Tensor:
    """Each token through its experts, weighted and summed, on the current stream.

    Args:
        x: bfloat16 [tokens, hidden], or float8_e4m3fn with `x_scale`.
        topk_ids: int32 or int64 [tokens, top_k]. An expert of -1 is served elsewhere, and adds nothing. Any
            other that is out of range makes the token NaN.
        topk_weights: float32 [tokens, top_k].
        gate_up: float8_e4m3fn [experts, 2 * intermediate, hidden], the gate's rows first.
        gate_up_scale: As the grouped GEMM's `b_scale`. Its format is the activations' too.
        down: float8_e4m3fn [experts, hidden, intermediate].
        down_scale: In the same form.
        out: bfloat16 [tokens, hidden], which may be `x`; allocated if it is not given.
        activation: Any but "relu2". With `swiglu_limit`, "swiglu" is clamped; `swiglu_alpha` is for "swiglu_oai".
        x_scale: Contiguous, as `quantize_fp8` gives it, and in the format of the weights' scales.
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
    LAYER.run(
        _arguments.moe_layer(
            x,
            gate_up,
            gate_up_scale,
            down,
            down_scale,
            out,
            topk_ids,
            topk_weights,
            x_scale=x_scale,
            activation=activation,
            swiglu_limit=swiglu_limit or 0.0,
            swiglu_alpha=swiglu_alpha or 0.0,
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
    x_scale: Tensor | None = None,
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
    With `x_scale`, `x` is float8_e4m3fn and is only copied.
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
            x_scale=x_scale,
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
