"""The MoE layer from the peers that have only SwiGLU on whole blocks of FP8."""

from importlib import import_module
from typing import Any

import torch
from ingot_kernels import moe
from ingot_kernels.quantization import quantize_fp8
from moe_problems import Configuration, Layer, Shape
from moe_vllm import quantize, sort
from moe_weights import Checkpoint
from torch import Tensor


def _codes_and_scales(checkpoint: Checkpoint) -> list[Any]:
    return [each.tensors[:2] for each in (checkpoint.gate_up, checkpoint.down)]


def deep_gemm(shape: Shape, checkpoint: Checkpoint, alignment: int) -> Layer:
    """It has only the products. The other steps are Ingot's, chained by PDL as its own are."""
    gate_up, down = _codes_and_scales(checkpoint)
    library = import_module("deep_gemm")
    library.set_pdl(True)

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        library.set_mk_alignment_for_contiguous_layout(alignment)
        a, a_scale, labels, rows = moe.dispatch(x, ids, shape.experts, alignment=alignment, scale_layout="mn_major")
        both, d = out.new_empty(len(a), 2 * shape.intermediate), out.new_empty(len(a), shape.hidden)
        library.m_grouped_fp8_gemm_nt_contiguous((a, a_scale), gate_up, both, labels)
        activated = quantize_fp8(both, swiglu=True, m_indices=labels, scale_layout="mn_major", pdl=True)
        library.m_grouped_fp8_gemm_nt_contiguous(activated, down, d, labels)
        moe.combine(d, rows, weights, out, pdl=True)

    return layer


def alpha_moe_configurations(shape: Shape) -> list[Configuration]:
    """Its own search, but only of blocks near the rows of an expert. Five stages of the largest do not fit."""
    rows = min(max(8, shape.tokens * shape.top_k / shape.experts), 128)
    return [
        {"block_m": block_m, "block_n": block_n, "stages": stages}
        for block_m in (8, 16, 24, 32, 48, 64, 80, 96, 128)
        for block_n in (32, 64)
        for stages in range(2, 6 if block_m <= 96 else 5)
        if rows / 2 <= block_m <= 4 * rows
    ]


def alpha_moe(shape: Shape, checkpoint: Checkpoint, block_m: int, block_n: int, stages: int) -> Layer:
    gate_up, down = _codes_and_scales(checkpoint)
    interleave = import_module("alpha_moe_python.utils").interleave_tensor
    codes = interleave(gate_up[0].view(torch.uint8), rep=8).view(gate_up[0].dtype)
    matrices = codes, interleave(gate_up[1], rep=1), *down

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        operands = *quantize(x), *matrices, *sort(ids, block_m, shape.experts), weights, out.zero_()
        torch.ops.alpha_moe.fused_moe_w8a8_up_down(*operands, shape.top_k, block_m, block_n, 256 // block_n, stages, 1)

    return layer


def hpc_ops(shape: Shape, checkpoint: Checkpoint) -> Layer:
    """It chooses its own tiles, and takes scales in rows of a multiple of 4."""
    fuse = import_module("hpc").fuse_moe_blockwise
    matrices = [
        each
        for codes, scales in _codes_and_scales(checkpoint)
        for each in (codes, torch.nn.functional.pad(scales, (0, -scales.shape[2] % 4)))
    ]
    return lambda x, ids, weights, out: fuse(*quantize(x), *matrices, ids, weights, 0, shape.experts, output=out)
