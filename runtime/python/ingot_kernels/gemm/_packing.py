"""Loads a dense layer from its tensors, as a checkpoint saves them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, get_args

from .. import _arguments, _core
from .._call import Call
from .._torch import torch
from ..moe._experts import Format, check_packing, group_size_of, token_type_of
from ..moe._projections import joined, on_device, read_projection, refined
from ._linear import PackedWeight

if TYPE_CHECKING:
    from torch import Tensor

_PACK = Call("linear_pack")


def pack_weight(
    tensors: Mapping[str, Tensor],
    *prefixes: str,
    dtype: torch.dtype | None = None,
    device: torch.device | str = "cuda",
) -> PackedWeight:
    """Tells the format as `moe.from_checkpoint` does, and waits for the GPU, to refuse weights that are not finite.

    Args:
        tensors: On any device. The result holds a reordered copy, with any bias.
        prefixes: Of one layer's names, such as "model.layers.3.self_attn.o_proj.". Several give one layer that has
            all of their rows in turn, each with its own scales. With none, all of `tensors` are the layer's.
        dtype: Of the input and the output: bfloat16, which is the default, or float16.
    """
    dtype = dtype or torch.bfloat16
    kind = token_type_of(dtype)
    read = {}
    for prefix in prefixes or ("",):
        start = f"{prefix.removesuffix('.')}." if prefix else ""
        fields = {key.removeprefix(start): tensors[key].detach()[None] for key in tensors if key.startswith(start)}
        read[prefix] = read_projection(start[:-1] or "tensors", fields, dtype)
    parts = refined(read, [each.rows for each in read.values()], ())
    whole = joined("tensors", [parts[prefix] for prefix in prefixes or ("",)], 1)
    of_rows = whole.matrices.factors
    several_factors = of_rows is not None and bool((of_rows != of_rows[:, :1]).any())
    codes, scales, factors, bias = on_device(whole, dtype, device)
    if factors is not None and not several_factors:
        factors = factors[:, :1]
    sizes = whole.rows, whole.columns, group_size_of(whole.weights, whole.block), bias is not None, several_factors
    size = _core.packed_matrix_bytes(get_args(Format).index(whole.weights), *sizes)
    packed = PackedWeight(codes.new_empty(size, dtype=torch.uint8), whole.weights, kind, *sizes)
    operands = codes.view(torch.uint8), scales, factors, bias
    _PACK.run(_arguments.linear_pack(packed.data, *operands, block_rows=whole.block[0], **packed.fields()))
    check_packing()
    return packed
