"""Loads a layer's experts from its tensors, as a checkpoint saves them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import refusal
from .._torch import torch
from ._experts import Experts, from_tensors
from ._layer import Activation
from ._projections import Projection, joined, on_device, read_projection, refined

if TYPE_CHECKING:
    from torch import Tensor

    # By projection, and then by field.
    Saved = dict[str, dict[str, Tensor]]

_ALIASES = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}
_NAME = re.compile(
    r"(?:experts\.)?(?:(?P<owner>\d+|shared_experts?)\.)?(?P<projection>(?:gate_up|gate|up|down)_proj|w[123])(?:[._](?P<field>\w+))?"
)
_OF_THE_ROUTER = re.compile(r"(gate|router)\..*|e_score_correction_bias")
_OF_W8A8 = {"weight_scale_inv", "scale_inv", "scale", "input_scale"}


def _sorted_out(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Saved]:
    """By owner: an expert's number, "shared", or "" for tensors that hold all experts."""
    owners: dict[str, Saved] = defaultdict(lambda: defaultdict(dict))
    for key in tensors:
        name = key.removeprefix(prefix)
        if not key.startswith(prefix) or _OF_THE_ROUTER.fullmatch(name) or name == "shared_expert_gate.weight":
            continue
        if not (found := _NAME.fullmatch(name)):
            raise refusal(key, "is no tensor of an expert or of a router; is the prefix that of one MoE block?")
        owner = re.sub("shared.*", "shared", found["owner"] or "")
        projection = _ALIASES.get(found["projection"], found["projection"])
        tensor = tensors[key].detach()
        owners[owner][projection][found["field"] or "weight"] = tensor[None] if owner else tensor
    return owners


def _numbers(
    tensors: Mapping[str, Tensor], prefix: str, owners: dict[str, Saved], experts: Sequence[int] | None
) -> list[int]:
    """Of the experts to load, which must all be there."""
    there = set(owners)
    if there == {""}:
        fused = (each for fields in owners[""].values() for each in fields.values() if each.dim())
        there = set(map(str, range(max(map(len, fused), default=0))))
    routed = (len(tensors.get(f"{prefix}{name}.weight", ())) for name in ("gate", "router"))
    numbers = list(range(max(1, len(there), *routed)) if experts is None else experts)
    if missing := [each for each in numbers if str(each) not in there]:
        raise refusal("tensors", f"have nothing under '{prefix}experts.{missing[0]}'")
    return numbers


def _in_usual_order(saved: Saved) -> Saved:
    """Llama 4, and gpt-oss in 16 bits, save [experts, columns, rows]. gpt-oss also interleaves the gate and up."""
    fused, down = (saved.get(name, {}) for name in ("gate_up_proj", "down_proj"))
    shapes = [fields["weight"].shape for fields in (fused, down) if "weight" in fields]
    transposed = len(shapes) == 2 and len(shapes[1]) == 3 and shapes[0][1:] == (shapes[1][2], 2 * shapes[1][1])
    if transposed:
        for fields in (fused, down):
            # fbgemm has a scale for each row, along another axis in each projection.
            if "scale" in fields and fields["scale"].shape[1:].numel() == fields["weight"].shape[-1]:
                fields["scale"] = fields["scale"].flatten(1)
            fields |= {field: each.mT for field, each in fields.items() if each.dim() == 3}
    if "blocks" in fused or (transposed and "bias" in fused):
        fused = saved.pop("gate_up_proj")
        for first, name in enumerate(("gate_proj", "up_proj")):
            saved[name] = {field: each[:, first::2] if each.dim() > 1 else each for field, each in fused.items()}
    return saved


def _span(intermediate: int, rank: int, ranks: int) -> tuple[int, int]:
    """A rank's columns. If equal shares are no multiples of 32, some ranks take 32 more."""
    if not 0 <= rank < ranks:
        raise refusal("tp_rank", f"must be at least 0 and below 'tp_size', {ranks}, not {rank}")
    if intermediate % 32 or intermediate < 32 * ranks:
        raise refusal("tensors", f"must have an intermediate size of 32 or more a rank, in 32s, not {intermediate}")
    units = intermediate // 32
    return units * rank // ranks * 32, units * (rank + 1) // ranks * 32


def _read(name: str, saved: Saved, dtype: torch.dtype) -> dict[str, Projection]:
    """Projections that fit one another."""
    read = {
        each: read_projection(f"{name}.{each}", fields, dtype, 2 if each == "gate_up_proj" else 1)
        for each, fields in saved.items()
    }
    down = read["down_proj"]
    for projection, each in read.items():
        fused = projection == "gate_up_proj"
        shape = (down.columns * (2 if fused else 1), down.rows)
        if each.weights != down.weights or (each is not down and (each.rows, each.columns) != shape):
            raise refusal(
                f"{name}.{projection}", f"must be {down.weights} of {shape[0]} x {shape[1]}, to fit down_proj"
            )
        if fused and 2 * (down.columns % each.block[0]) > each.block[0]:
            raise refusal(f"{name}.{projection}", "has as many scales whether or not the gate and up share a block")
    return read


def _shard(name: str, saved: Saved, gated: bool, dtype: torch.dtype, *tp: int) -> tuple[Projection, Projection]:
    """A rank's part of the gate and up, and of down."""
    wanted = (
        [{"gate_proj", "up_proj", "down_proj"}, {"gate_up_proj", "down_proj"}] if gated else [{"up_proj", "down_proj"}]
    )
    if set(saved) not in wanted:
        raise refusal(name, f"must have {sorted(wanted[0])} for this activation, but it has {sorted(saved)}")
    read = _read(name, saved, dtype)
    size = read["down_proj"].columns
    first, end = _span(size, *tp)
    read = refined(read, (first, end, size), (first, end))
    if fused := read.get("gate_up_proj"):
        if fused.matrices.bias is not None:
            raise refusal(f"{name}.gate_up_proj", "has biases, so its rows may be interleaved or not: use from_tensors")
        parts = [fused.with_rows(first + offset, end + offset) for offset in (0, size)]
    else:
        parts = [read[each].with_rows(first, end) for each in ("gate_proj", "up_proj") if each in read]
    return joined(name, parts, 1), read["down_proj"].with_columns(first, end)


def from_fused(
    gate_up: dict[str, Tensor],
    down: dict[str, Tensor],
    *,
    activation: Activation,
    dtype: torch.dtype,
    interleaved: bool = False,
    unpadded: tuple[int, int] | None = None,
    **options: Any,
) -> Experts:
    """For the plug-ins: a rank's tensors as a server holds them, under a checkpoint's names for the fields.

    Block FP8 that needs no packing keeps these very codes, and these scales if they are in float32. Packed experts hold
    a copy.

    Args:
        unpadded: The hidden and intermediate sizes. Rows and columns beyond them are left out.
    """
    halves = 1 if activation == "relu2" else 2
    read = _read("experts", {"gate_up_proj" if halves == 2 else "up_proj": gate_up, "down_proj": down}, dtype)
    whole = read["down_proj"].rows, read["down_proj"].columns
    hidden, size = map(min, whole, unpadded or whole)
    cuts = () if (hidden, size) == whole else (hidden, size, whole[1])
    first, second = refined(read, cuts, cuts).values()
    if cuts:
        spans = (
            [(0, 2 * size)] if interleaved else [(each * whole[1], each * whole[1] + size) for each in range(halves)]
        )
        first = joined("gate_up", [first.with_rows(*span).with_columns(0, hidden) for span in spans], 1)
        second = second.with_rows(0, hidden).with_columns(0, size)
    matrices = [on_device(each, dtype, each.matrices.codes.device) for each in (first, second)]
    options |= {"activation": activation, "dtype": dtype, "block": second.block, "interleaved": interleaved}
    return from_tensors(matrices[0], matrices[1], second.weights, **options)


def from_checkpoint(
    tensors: Mapping[str, Tensor],
    prefix: str = "",
    *,
    activation: Activation,
    swiglu_limit: float | None = None,
    swiglu_alpha: float | None = None,
    weights_on_input: bool = False,
    dtype: torch.dtype | None = None,
    quantize_activations: bool | None = None,
    packed: bool | None = None,
    tp_rank: int = 0,
    tp_size: int = 1,
    experts: Sequence[int] | None = None,
    with_shared: bool | None = None,
    device: torch.device | str = "cuda",
) -> Experts:
    """Tells the format from the tensors' names, types and shapes, and refuses by name what it cannot serve.

    Args:
        tensors: On any device. Those whose names start with `prefix`, such as "model.layers.3.mlp.", must be one
            block's: its experts, any shared one, and its router. Give all of them, from every file that has some:
            only the router tells that the last experts are missing, and only `with_shared` that a shared one is.
        quantize_activations: By default, for FP8 that is saved as W8A8: in DeepSeek's or fbgemm's form, or with an
            `input_scale`, whose value is not used. It also goes for a shared expert, which must be in FP8 for any
            activations to be quantised.
        tp_rank: With `tp_size`, takes a share of each intermediate size. The ranks' results must be summed.
        experts: Under expert parallelism, those that this rank holds, in the order of their local ids.
        with_shared: Whether this rank adds the shared expert. With `experts` it has no default, since a sum over
            the ranks must count that expert once.

    The other arguments are those of `from_tensors`.
    """
    dtype = dtype or torch.bfloat16
    owners = _sorted_out(tensors, prefix)
    how: dict[str, Any] = {"activation": activation, "swiglu_limit": swiglu_limit, "swiglu_alpha": swiglu_alpha}

    def load(parts: dict[str, Saved], **options: Any) -> Experts:
        gated = activation != "relu2"
        shards = [_shard(prefix + name, saved, gated, dtype, tp_rank, tp_size) for name, saved in parts.items()]
        gate_up, down = (joined(f"{prefix}experts", each, 0) for each in zip(*shards, strict=True))
        first, second = on_device(gate_up, dtype, device), on_device(down, dtype, device)
        return from_tensors(first, second, down.weights, dtype=dtype, block=down.block, **how, **options)

    saved_shared, gate = owners.pop("shared", None), tensors.get(f"{prefix}shared_expert_gate.weight")
    if gate is not None and not saved_shared:
        raise refusal(f"{prefix}shared_expert_gate.weight", "is there, but the shared expert is not")
    if with_shared and not saved_shared:
        raise refusal("with_shared", f"is True, but 'tensors' have no shared expert under '{prefix}'")
    if saved_shared and experts is not None and with_shared is None:
        raise refusal("with_shared", "must be given with 'experts', so that only one rank adds the shared expert")
    numbers = _numbers(tensors, prefix, owners, experts)
    if set(owners) == {""}:
        chosen = slice(None) if experts is None else numbers
        parts = {
            "experts": {
                name: {field: each[chosen] if each.numel() > 1 else each for field, each in fields.items()}
                for name, fields in _in_usual_order(owners[""]).items()
            }
        }
    else:
        parts = {f"experts.{each}": owners[str(each)] for each in numbers}
    if quantize_activations is None and _OF_W8A8.isdisjoint(next(iter(parts.values())).get("down_proj", ())):
        quantize_activations = False
    shared = None
    if saved_shared and with_shared is not False:
        leave = False if quantize_activations is False else None  # its format may be any
        shared = load({"shared_experts": saved_shared}, quantize_activations=leave, packed=True)
    return load(
        parts,
        quantize_activations=quantize_activations,
        packed=packed,
        weights_on_input=weights_on_input,
        shared=shared,
        shared_gate=None if gate is None or shared is None else gate.to(device),
    )
