"""A dense layer for the few rows of a decode step."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _arguments
from .._call import Call
from .._errors import refusal
from .._torch import require_tensor

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_LINEAR = Call("linear")


def linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor | None = None,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    *,
    out_dtype: torch.dtype | None = None,
    gamma: Tensor | None = None,
    eps: float = 1e-6,
    weight_bias: float = 0.0,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    norm_out: Tensor | None = None,
    constant_weights: bool = False,
    pdl: bool | None = False,
    max_sms: int = 0,
    program: str | None = None,
) -> Tensor:
    """`x @ weight.T + bias` in one kernel, on the current stream. The weights are read once for each eight rows.

    Args:
        weight: [n, k], of `x`'s type; or for bfloat16, in E4M3 with a `weight_scale` for each 128 x 128. The input
            is then quantised as `quantize_fp8` does.
        out_dtype: That of `x`, which is the default, or float32.
        gamma: [k]. With it, the input is RMSNorm(x + residual) * (weight_bias + gamma). `residual_out` gets that sum,
            and `norm_out` that input; neither may overlap another tensor.
        constant_weights: A promise that no kernel that may still be running writes the weights or their scales.
            With `pdl`, they then load while the kernel before is at work.
    """
    if out is None:
        require_tensor("x", x, 2)
        require_tensor("weight", weight, 2)
        out = x.new_empty((x.shape[0], weight.shape[0]), dtype=out_dtype)
    elif out_dtype is not None and out.dtype != out_dtype:
        raise refusal("out_dtype", f"is {out_dtype}, but 'out' is {out.dtype}")
    operands = x, weight, out, weight_scale, bias, gamma, residual, residual_out, norm_out
    _LINEAR.run(
        _arguments.linear(*operands, eps, weight_bias, constant_weights, pdl=pdl, max_sms=max_sms, program=program)
    )
    return out
