"""A layer's experts as one object, made at load time, that knows its format and its layout."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from .. import _arguments, _core
from .._call import Call
from .._errors import Error, refusal
from .._runtime import check
from .._torch import require_tensor, torch, widened
from ._layer import Activation, workspace_bytes

if TYPE_CHECKING:
    from torch import Tensor

Format = Literal["fp8_block", "fp8_channel", "mxfp8", "mxfp4", "nvfp4", "int4", "bf16"]

_PACK = Call("moe_pack")


class Matrices(NamedTuple):
    """One projection of all experts. A weight is its code, times its scale, times its factor.

    Attributes:
        codes: [experts, rows, columns], or with two 4-bit codes in each byte; the first is in the low half.
        scales: [experts, blocks of rows, blocks of columns]. uint8 stands for E4M3 in NVFP4, and else for E8M0.
        factors: [experts, count]. Each is for an equal share of the rows: all, the gate's or up's, or a single one.
        bias: [experts, rows].
    """

    codes: Tensor
    scales: Tensor | None = None
    factors: Tensor | None = None
    bias: Tensor | None = None


class Packed(NamedTuple):
    """What `moe_pack` has written, and what for."""

    data: Tensor
    weights: Format
    token_type: Literal["bf16", "fp16"]
    hidden: int
    intermediate: int
    group_size: int
    no_gate: bool
    biased: bool


@dataclass(frozen=True)
class Experts:
    """For `moe_block`. `from_checkpoint` and `from_tensors` make it.

    Attributes:
        routed: Packed weights, or the four tensors of `moe_layer`, whose activations are quantised.
        may_quantize: Whether packed weights are multiplied by FP8 activations where that is faster.
    """

    routed: Packed | tuple[Tensor, Tensor, Tensor, Tensor]
    activation: Activation
    swiglu_limit: float
    swiglu_alpha: float
    weights_on_input: bool = False
    shared: Packed | None = None
    shared_gate: Tensor | None = None
    may_quantize: bool = False

    @property
    def weights(self) -> Format:
        return self.routed.weights if isinstance(self.routed, Packed) else "fp8_block"

    @property
    def dtype(self) -> torch.dtype:
        """Of the tokens."""
        fp16 = isinstance(self.routed, Packed) and self.routed.token_type == "fp16"
        return torch.float16 if fp16 else torch.bfloat16

    @property
    def quantizes_activations(self) -> bool:
        return self.may_quantize or not isinstance(self.routed, Packed)

    def workspace_bytes(self, tokens: int, top_k: int) -> int:
        """Enough for up to that many tokens."""
        routed = self.routed
        if isinstance(routed, Packed):
            shared = self.shared.intermediate if self.shared else 0
            return _core.moe_block_workspace_bytes(
                tokens, routed.hidden, routed.intermediate, len(routed.data), top_k, shared
            )
        experts, hidden, intermediate = routed[2].shape
        return workspace_bytes(tokens=tokens, hidden=hidden, intermediate=intermediate, experts=experts, top_k=top_k)


def _code_types(weights: Format, dtype: torch.dtype) -> tuple[torch.dtype | None, ...]:
    if weights == "int4":
        return torch.int32, torch.uint8
    if weights.endswith("fp4"):
        return torch.uint8, torch.int8, getattr(torch, "float4_e2m1fn_x2", None)
    return (dtype,) if weights == "bf16" else (torch.float8_e4m3fn,)


def _operands(name: str, given: Matrices, weights: Format, dtype: torch.dtype) -> Matrices:
    """As `moe_pack` takes them."""
    if not isinstance(given, Matrices):
        raise refusal(name, f"must be a moe.Matrices, not {type(given).__name__}")
    require_tensor(name, given.codes, 3)
    if given.codes.dtype not in (types := _code_types(weights, dtype)):
        wanted = " or ".join(str(each) for each in types if each)
        raise refusal(name, f"must have codes of {wanted} for {weights}, not {given.codes.dtype}")
    scales = given.scales
    if scales is not None:
        require_tensor(f"{name}_scales", scales, 3)
        nvfp4_bytes = weights == "nvfp4" and scales.dtype == torch.uint8
        scales = (scales.view(torch.float8_e4m3fn) if nvfp4_bytes else scales).contiguous()
    factors, bias = (None if each is None else each.float().contiguous() for each in (given.factors, given.bias))
    return Matrices(given.codes.contiguous().view(torch.uint8), scales, factors, bias)


def token_type_of(dtype: torch.dtype) -> Literal["bf16", "fp16"]:
    """Refuses any other type."""
    if dtype not in (torch.bfloat16, torch.float16):
        raise refusal("dtype", f"must be torch.bfloat16 or torch.float16, not {dtype}")
    return "bf16" if dtype == torch.bfloat16 else "fp16"


def group_size_of(weights: Format, block: tuple[int, int] | None) -> int:
    """The columns that share a scale, or 0 if the format fixes that."""
    return block[1] if block and weights in ("fp8_block", "int4") else 0


def check_packing() -> None:
    try:
        check()
    except Error as error:
        if "a weight, scale or bias" not in str(error):
            raise
        raise refusal("weights", f"cannot be served: {error}") from None


def _pack(
    gate_up: Matrices,
    down: Matrices,
    weights: Format,
    dtype: torch.dtype,
    block: tuple[int, int] | None,
    no_gate: bool,
    interleaved: bool,
) -> Packed:
    gate_up, down = _operands("gate_up", gate_up, weights, dtype), _operands("down", down, weights, dtype)
    (experts, rows, _), hidden = gate_up.codes.shape, down.codes.shape[1]
    # A bias on one product only is zeros on the other.
    biased = gate_up.bias is not None or down.bias is not None
    gate_up_bias, down_bias = (
        each.codes.new_zeros(each.codes.shape[:2], dtype=torch.float32) if biased and each.bias is None else each.bias
        for each in (gate_up, down)
    )
    sizes = hidden, rows if no_gate else rows // 2, group_size_of(weights, block), no_gate, biased
    size = _core.packed_expert_bytes(get_args(Format).index(weights), *sizes)
    packed = Packed(gate_up.codes.new_empty((experts, size)), weights, token_type_of(dtype), *sizes)
    _PACK.run(
        _arguments.moe_pack(
            gate_up.codes,
            down.codes,
            packed.data,
            gate_up.scales,
            gate_up.factors,
            gate_up_bias,
            down.scales,
            down.factors,
            down_bias,
            weights,
            packed.token_type,
            *sizes,
            block_rows=block[0] if block else 1,
            interleaved=interleaved,
        )
    )
    check_packing()
    return packed


def _block_scales(name: str, given: Matrices) -> Tensor:
    scales, (experts, rows, columns) = given.scales, given.codes.shape
    if given.codes.dtype != torch.float8_e4m3fn:
        raise refusal(name, f"must have codes of torch.float8_e4m3fn for fp8_block, not {given.codes.dtype}")
    wanted = [experts, -(-rows // 128), -(-columns // 128)]
    if scales is None or list(scales.shape) != wanted:
        raise refusal(f"{name}_scales", f"must have the shape {wanted}")
    scales = widened(scales).float().contiguous()
    if not scales.isfinite().all():
        raise refusal(f"{name}_scales", "must be finite")
    return scales


def from_tensors(
    gate_up: Matrices,
    down: Matrices,
    weights: Format,
    *,
    activation: Activation,
    swiglu_limit: float | None = None,
    swiglu_alpha: float | None = None,
    dtype: torch.dtype | None = None,
    block: tuple[int, int] | None = None,
    interleaved: bool = False,
    quantize_activations: bool | None = False,
    packed: bool | None = None,
    weights_on_input: bool = False,
    shared: Experts | None = None,
    shared_gate: Tensor | None = None,
) -> Experts:
    """Takes tensors that are on the GPU. It waits for the GPU, to refuse weights that are not finite.

    Args:
        gate_up: The gate's rows first, or with `interleaved` the even ones. For "relu2", only the up projection.
        dtype: Of the tokens: bfloat16, which is the default, or float16.
        block: The rows and columns that share a scale. By default 128 x 128 for "fp8_block", and 1 x 32 for "int4".
        quantize_activations: Lets "fp8_block" and "fp8_channel" multiply in FP8. None does so for those, and is no
            error for others.
        packed: Whether the result holds a reordered copy, so that the tensors may be freed. By default it does unless
            `moe_layer` can read them as they are.
        weights_on_input: A token is multiplied by the router's weight before its expert, as in Llama 4.
        shared: One expert, of any format, that every token passes through. It must be packed, and unless it may
            quantise its activations, no expert does.
        shared_gate: [hidden]. The sigmoid of its product with a token multiplies the shared expert's result.
    """
    dtype = dtype or torch.bfloat16
    if weights not in get_args(Format):
        raise refusal("weights", f"must be one of {', '.join(get_args(Format))}, not {weights!r}")
    if activation not in get_args(Activation):
        raise refusal("activation", f"must be one of {', '.join(get_args(Activation))}, not {activation!r}")
    token_type_of(dtype)
    how = activation, swiglu_limit or 0.0, swiglu_alpha or 0.0
    _core.check_activation(get_args(Activation).index(activation), *how[1:])
    block = block or {"fp8_block": (128, 128), "int4": (1, 32)}.get(weights)
    fp8 = weights in ("fp8_block", "fp8_channel")
    if quantize_activations and not fp8:
        raise refusal("quantize_activations", "needs fp8_block or fp8_channel weights")
    quantize = fp8 and quantize_activations is not False
    if not packed:
        of_moe_layer = (
            (quantize and (weights, block) == ("fp8_block", (128, 128)), "W8A8 in blocks of 128 x 128"),
            (dtype == torch.bfloat16, "bfloat16 tokens"),
            (activation != "relu2" and not interleaved, "a gate in the first half of the rows"),
            (down.codes.shape[-1] % 128 == 0, "an intermediate size that is a multiple of 128"),
            (all(each is None for each in (*gate_up[2:], *down[2:])), "no factors and no biases"),
            (not (weights_on_input or shared) and shared_gate is None, "no shared expert and no weights on the input"),
        )
        needs = next((words for met, words in of_moe_layer if not met), None)
        if needs is None:
            scales = _block_scales("gate_up", gate_up), _block_scales("down", down)
            return Experts((gate_up.codes.contiguous(), scales[0], down.codes.contiguous(), scales[1]), *how)
        if packed is False:
            raise refusal("packed", f"can be False only for experts with {needs}")
    packed_shared = None
    if shared is not None:
        if not isinstance(shared.routed, Packed) or len(shared.routed.data) != 1:
            raise refusal("shared", "must be one packed expert")
        if (shared.activation, shared.swiglu_limit, shared.swiglu_alpha) != how:
            raise refusal("shared", "must have the activation of the routed experts")
        packed_shared = shared.routed
    if shared_gate is not None:
        shared_gate = shared_gate.detach().to(dtype).flatten()
    routed = _pack(gate_up, down, weights, dtype, block, activation == "relu2", interleaved)
    return Experts(
        routed, *how, weights_on_input, packed_shared, shared_gate, quantize and (shared is None or shared.may_quantize)
    )
