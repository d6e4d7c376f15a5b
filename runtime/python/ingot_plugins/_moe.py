"""A framework's layer of experts: taking over its tensors once they are loaded, and running them."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import ingot_kernels
import torch
from ingot_kernels import ArgumentError, moe
from ingot_kernels.moe._checkpoint import from_fused
from ingot_kernels.moe._experts import Packed
from torch import Tensor
from torch.nn import Parameter

from ._choice import first_reason
from ._serving import log_causes

# Ingot has no use for the activations' scales. The rest mean nothing unless `why_not_method` objects.
_UNUSED = ("input_scale", "input_global_scale", "activation_scale", "weight_shape", "g_idx", "g_idx_sort_indices")
OTHER_ACTIVATION = "Ingot does not have this activation"
PACKED = "Ingot has packed these experts and freed the originals, which cannot be loaded or saved now"


class _Layout(NamedTuple):
    """`Experts` without its tensors. Each call takes those from the layer, since a framework may move them."""

    names: tuple[str, ...]
    packed: tuple[Any, ...] | None
    activation: tuple[Any, float, float]
    weights_on_input: bool
    may_quantize: bool


def activation(kind: str | None, limit: float | None, alpha: float | None = None) -> dict[str, Any] | None:
    """Options for `take_over`, or None. Only SwiGLU has a limit, and gpt-oss's must have both numbers."""
    if kind == "swiglu_oai":
        known = bool(limit and alpha)
    else:
        known = kind is not None and alpha is None and (limit is None or kind == "swiglu")
    return {"activation": kind, "swiglu_limit": limit, "swiglu_alpha": alpha} if known else None


def why_not_method(method: Any, known: tuple[str, ...]) -> str | None:
    """A server's quantisation method, whose tensors must be as the checkpoint has them. A subclass's may not be."""
    name = type(method).__name__
    return first_reason(
        (name not in known, f"the weights' method is {name}"),
        (getattr(method, "num_bits", 4) != 4, "the weights are integers of other than 4 bits"),
        (getattr(method, "actorder", None) in ("group", "dynamic"), "the weights' columns are permuted"),
    )


def refuse_change(*_: Any, **__: Any) -> NoReturn:
    raise RuntimeError(PACKED)


def _as_saved(name: str, parameter: Tensor) -> Tensor:
    return parameter.data.mT if getattr(parameter, "is_transposed", False) and parameter.dim() == 3 else parameter.data


def _field(name: str, prefix: str) -> str:
    return name.removeprefix(prefix).strip("_").replace("weight_bias", "bias") or "weight"


def take_over(
    layer: Any,
    prefixes: tuple[str, str] = ("w13_", "w2_"),
    *,
    top_k: int,
    weights_on_input: bool = False,
    why_not_pack: str | None = None,
    as_saved: Callable[[str, Tensor], Tensor] = _as_saved,
    **options: Any,
) -> str | None:
    """Readies the layer for `run`, or leaves it untouched and says why.

    Args:
        prefixes: Of the parameters of the gate and up, and of down.
        why_not_pack: If the framework needs the originals, only block FP8 that is read as it is can be served.
        as_saved: Gives a parameter as a checkpoint would, as [experts, rows, columns].
        options: Those of `from_fused`.
    """
    parameters = dict(sorted(layer.named_parameters(recurse=False)))
    names = [[name for name in parameters if name.startswith(each) and not name.endswith(_UNUSED)] for each in prefixes]
    gate_up, down = (
        {_field(name, prefix): as_saved(name, parameters[name]) for name in its_names}
        for prefix, its_names in zip(prefixes, names, strict=True)
    )
    codes = parameters[names[0][0]]
    if reason := first_reason(
        (len(codes) > 2048 or top_k > 32, "there are over 2048 experts, or over 32 for a token"),
        (codes.dtype == torch.float8_e4m3fn and codes.shape[2] % 16, "the hidden size is no multiple of 16"),
    ):
        return reason
    # `moe_layer` cannot weigh its input, which `run` does for it if a token has one expert.
    options |= {"weights_on_input": weights_on_input and top_k > 1}
    log_causes()  # or packing would take earlier bad data for its own
    try:
        experts = from_fused(
            gate_up, down, quantize_activations=None, packed=False if why_not_pack else None, **options
        )
    except ArgumentError as error:
        return why_not_pack if error.argument == "packed" else str(error)

    routed, held, packed = experts.routed, (*names[0], *names[1]), None
    if isinstance(routed, Packed):
        # Empty ones stay, since some loaders pass over a name that the model lacks.
        for name in (name for name in parameters if name.startswith(prefixes)):
            setattr(layer, name, Parameter(parameters[name].data.new_zeros(0), requires_grad=False))
            getattr(layer, name).weight_loader = refuse_change
        layer.ingot_packed = Parameter(routed.data, requires_grad=False)
        held, packed = ("ingot_packed",), routed[1:]
    else:
        for name, tensor in zip(held, routed, strict=True):
            if tensor.data_ptr() != parameters[name].data_ptr():
                setattr(layer, name, Parameter(tensor, requires_grad=False))
    how = experts.activation, experts.swiglu_limit, experts.swiglu_alpha
    layer.ingot_layout = _Layout(held, packed, how, weights_on_input, experts.may_quantize)
    ingot_kernels.preload("moe_experts" if packed else "grouped_fp8_gemm", device=codes.device.index)
    return None


def run(
    layer: Any, x: Tensor, ids: Tensor | None = None, weights: Tensor | None = None, *out: Any, **options: Any
) -> Tensor:
    """`moe_block`. It starts early, but releases at its end: the framework's next kernel may be any."""
    names, packed, (kind, limit, alpha), on_input, quantize = layer.ingot_layout
    tensors: Any = tuple(getattr(layer, name).detach() for name in names)
    if ids is not None and weights is not None:
        if on_input and not packed:
            x, weights = x * weights.to(x.dtype), torch.ones_like(weights)
        ids, weights = ids.contiguous(), weights.float().contiguous()
    routed = Packed(*tensors, *packed) if packed else tensors
    experts = moe.Experts(routed, kind, limit, alpha, on_input, may_quantize=quantize)
    return moe.moe_block(x.contiguous(), experts, ids, weights, *out, **{"pdl": None, **options})
