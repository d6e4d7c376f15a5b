"""A dense layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from .. import _arguments
from .._call import Call
from .._errors import refusal
from .._torch import require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor

    from ..moe._experts import Format

_LINEAR = Call("linear")
_PACKED = Call("packed_linear")


class PackedWeight(NamedTuple):
    """A layer's weights and any bias, as `pack_weight` has reordered them."""

    data: Tensor
    weights: Format
    type: Literal["bf16", "fp16"]
    n: int
    k: int
    group_size: int
    biased: bool
    several_factors: bool

    def fields(self) -> dict[str, Any]:
        """All but the data."""
        return dict(zip(self._fields[1:], self[1:], strict=True))


def _scaling(weight: Tensor, scale: Tensor | None) -> tuple[Literal["block", "channel", "tensor"], Tensor | None]:
    """By the scales' shape, and the scales as a matrix."""
    if not isinstance(scale, torch.Tensor) or not isinstance(weight, torch.Tensor):
        return "block", scale
    if scale.dim() < 2 and scale.numel() == 1:
        return "tensor", scale.view(1, 1)
    if scale.shape in (weight.shape[:1], (*weight.shape[:1], 1)) and scale.numel() > 1:
        return "channel", scale.view(-1, 1)
    return "block", scale


def linear(
    x: Tensor,
    weight: Tensor | PackedWeight,
    weight_scale: Tensor | None = None,
    bias: Tensor | None = None,
    out: Tensor | None = None,
    *,
    x_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    gamma: Tensor | None = None,
    eps: float = 1e-6,
    weight_bias: float = 0.0,
    residual: Tensor | None = None,
    residual_out: Tensor | None = None,
    norm_out: Tensor | None = None,
    constant_weights: bool = False,
    batch_invariant: bool = False,
    workspace: Tensor | None = None,
    pdl: bool | None = False,
    max_sms: int = 0,
    program: str | None = None,
) -> Tensor:
    """`x @ weight.T + bias`, on the current stream.

    Args:
        weight: [n, k], of `x`'s type; or for bfloat16, in E4M3. Or `pack_weight`'s result, which takes no scales, no
            `bias` and no `out_dtype`.
        weight_scale: For E4M3: one for each 128 x 128, one for each row, or a 0-D or 1-D one for all. The input is
            then quantised as `quantize_fp8` does, unless it comes so, with `x_scale`.
        out_dtype: That of `x`, which is the default, or float32.
        gamma: [k]. With it, the input is RMSNorm(x + residual) * (weight_bias + gamma). `residual_out` gets that sum,
            and `norm_out` that input; neither may overlap another tensor.
        constant_weights: A promise that no kernel that may still be running writes the weights or their scales.
            With `pdl`, they then load while the kernel before is at work.
    """
    if out is None:
        require_tensor("x", x, 2)
        if isinstance(weight, PackedWeight):
            n = weight.n
        else:
            require_tensor("weight", weight, 2)
            n = weight.shape[0]
        out = x.new_empty((x.shape[0], n), dtype=out_dtype or (None if x_scale is None else torch.bfloat16))
    elif out_dtype is not None and out.dtype != out_dtype:
        raise refusal("out_dtype", f"is {out_dtype}, but 'out' is {out.dtype}")
    options: dict[str, Any] = {
        "gamma": gamma,
        "eps": eps,
        "weight_bias": weight_bias,
        "residual": residual,
        "residual_out": residual_out,
        "norm_out": norm_out,
        # Scales of a narrower type are widened anew for each call.
        "constant_weights": constant_weights and getattr(weight_scale, "dtype", torch.float32) == torch.float32,
        "batch_invariant": batch_invariant,
        "workspace": workspace,
        "pdl": pdl,
        "max_sms": max_sms,
        "program": program,
    }
    if not isinstance(weight, PackedWeight):
        options["scaling"], weight_scale = _scaling(weight, weight_scale)
        options.update(x_scale=x_scale, x_in_fp8=x_scale is not None)
        _LINEAR.run(_arguments.linear(x, weight, out, weight_scale, bias, **options))
        return out
    for name, given in (("weight_scale", weight_scale), ("bias", bias), ("x_scale", x_scale)):
        if given is not None:
            raise refusal(name, "is not for packed weights, which hold their scales and bias and take 16-bit rows")
    _PACKED.run(_arguments.packed_linear(x, out, weight.data, **weight.fields(), **options))
    return out
