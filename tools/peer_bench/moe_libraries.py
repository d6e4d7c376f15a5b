"""The MoE layer from each library. Peers are only imported, never built.

Where a peer leaves a step to the server, such as quantising or sorting, it gets the kernel that vLLM would run.
"""

import functools
import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import ingot_kernels
import torch
from ingot_kernels import moe
from ingot_kernels.quantization import quantize_fp8
from moe_problems import BLOCK, Matrix, Shape
from torch import Tensor

Configuration = dict[str, Any]
# Takes x, topk_ids, topk_weights and out.
Layer = Callable[[Tensor, Tensor, Tensor, Tensor], object]
_VLLM_MOE = "vllm.model_executor.layers.fused_moe"


@dataclass
class Library:
    name: str
    version: str
    # Takes the shape, gate_up, down and a configuration. What a server does at load time is done here.
    load: Callable[..., Layer]
    # Those that are worth trying.
    configurations: Callable[[Shape], list[Configuration]]


def _only_one(_: Shape) -> list[Configuration]:
    return [{}]


def _ingot(_: Shape, gate_up: Matrix, down: Matrix) -> Layer:
    """As the plug-ins call it."""
    return lambda x, ids, weights, out: moe.moe_layer(x, ids, weights, *gate_up, *down, out, pdl=None)


def _deep_gemm(shape: Shape, gate_up: Matrix, down: Matrix, alignment: int) -> Layer:
    """It has only the products. The other steps are Ingot's, chained by PDL as its own are."""
    deep_gemm = import_module("deep_gemm")
    deep_gemm.set_pdl(True)

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        deep_gemm.set_mk_alignment_for_contiguous_layout(alignment)
        a, a_scale, labels, rows = moe.dispatch(x, ids, shape.experts, alignment=alignment, scale_layout="mn_major")
        both, d = out.new_empty(len(a), 2 * shape.intermediate), out.new_empty(len(a), shape.hidden)
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous((a, a_scale), gate_up, both, labels)
        activated = quantize_fp8(both, swiglu=True, m_indices=labels, scale_layout="mn_major", pdl=True)
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(activated, down, d, labels)
        moe.combine(d, rows, weights, out, pdl=True)

    return layer


def _quantize(x: Tensor) -> Any:
    fp8 = import_module("vllm.model_executor.layers.quantization.utils.fp8_utils")
    return fp8.per_token_group_quant_fp8(x, BLOCK, use_ue8m0=False)


def _sort(ids: Tensor, block_rows: int, experts: int) -> Any:
    """The rows in blocks of one expert each, each block's expert, and the count of rows with padding."""
    return import_module(f"{_VLLM_MOE}.moe_align_block_size").moe_align_block_size(ids, block_rows, experts)


def _triton_configurations(shape: Shape) -> list[Configuration]:
    """vLLM's own choice, and the nearest row of its table for each Hopper GPU: few shapes have one for all."""
    tiles = []
    pattern = f"E={shape.experts},N={shape.intermediate},device_name=NVIDIA_H*,dtype=fp8_w8a8,block_shape=*128,*128*"
    for file in sorted(Path(str(import_module(_VLLM_MOE).__file__)).with_name("configs").glob(pattern)):
        table = {int(tokens): row for tokens, row in json.loads(file.read_text()).items() if tokens.isdigit()}
        if (nearest := table[min(table, key=lambda tokens: abs(tokens - shape.tokens))]) not in tiles:
            tiles.append(nearest)
    return [{"tiles": each} for each in [None, *tiles]]


def _triton(shape: Shape, gate_up: Matrix, down: Matrix, tiles: Configuration | None) -> Layer:
    """The class that a server runs, which fuses the activation with its quantiser, as `fused_experts` does not."""
    package, config = import_module(_VLLM_MOE), import_module(f"{_VLLM_MOE}.config")
    silu = import_module(f"{_VLLM_MOE}.activation").MoEActivation.SILU
    sizes = config.FusedMoEConfig(
        **dict.fromkeys(("num_experts", "num_local_experts", "num_logical_experts"), shape.experts),
        experts_per_token=shape.top_k,
        hidden_dim=shape.hidden,
        intermediate_size=shape.intermediate,
        activation=silu,
        device=down[0].device,
        routing_method=config.RoutingMethodType.Renormalize,
        moe_parallel_config=config.FusedMoEParallelConfig.make_no_parallel(),
        in_dtype=torch.bfloat16,
    )
    scales = config.fp8_w8a8_moe_quant_config(gate_up[1], down[1], block_shape=[BLOCK, BLOCK])
    experts = import_module(f"{_VLLM_MOE}.experts.triton_moe").TritonExperts(sizes, scales)

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        codes, x_scale = _quantize(x)
        workspaces = x.new_empty((2, ids.numel() * max(2 * shape.intermediate, shape.hidden)))
        operands = out, codes, gate_up[0], down[0], weights, ids, silu, shape.experts
        with package.override_config(tiles):
            experts.apply(*operands, None, x_scale, None, *workspaces, None, False)

    return layer


def _alpha_moe_configurations(shape: Shape) -> list[Configuration]:
    """Its own search, but only of blocks near the rows of an expert. Five stages of the largest do not fit."""
    rows = min(max(8, shape.tokens * shape.top_k / shape.experts), 128)
    return [
        {"block_m": block_m, "block_n": block_n, "stages": stages}
        for block_m in (8, 16, 24, 32, 48, 64, 80, 96, 128)
        for block_n in (32, 64)
        for stages in range(2, 6 if block_m <= 96 else 5)
        if rows / 2 <= block_m <= 4 * rows
    ]


def _alpha_moe(shape: Shape, gate_up: Matrix, down: Matrix, block_m: int, block_n: int, stages: int) -> Layer:
    interleave = import_module("alpha_moe_python.utils").interleave_tensor
    codes = interleave(gate_up[0].view(torch.uint8), rep=8).view(gate_up[0].dtype)
    matrices = codes, interleave(gate_up[1], rep=1), *down

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        operands = *_quantize(x), *matrices, *_sort(ids, block_m, shape.experts), weights, out.zero_()
        torch.ops.alpha_moe.fused_moe_w8a8_up_down(*operands, shape.top_k, block_m, block_n, 256 // block_n, stages, 1)

    return layer


def _hpc_ops(shape: Shape, gate_up: Matrix, down: Matrix) -> Layer:
    """It chooses its own tiles, and takes scales in rows of a multiple of 4."""
    fuse = import_module("hpc").fuse_moe_blockwise
    matrices = [
        each
        for codes, scales in (gate_up, down)
        for each in (codes, torch.nn.functional.pad(scales, (0, -scales.shape[2] % 4)))
    ]
    return lambda x, ids, weights, out: fuse(*_quantize(x), *matrices, ids, weights, 0, shape.experts, output=out)


def _humming_product(matrix: Matrix, rows: int, block_scales: bool) -> tuple[Any, Configuration]:
    """With the weights repacked, and its own choice of kernel for so many rows."""
    codes, scales = matrix
    experts, n, k = codes.shape
    if block_scales:
        scheme: Configuration = {"dtype": "float8e4m3", "group_size": BLOCK, "group_size_n": BLOCK}
        tensors = {"weight": codes.view(torch.int32), "weight_scale": scales}
    else:  # which it turns into a BF16 scale for each row
        scheme = {"quant_method": "fp8", "weight_block_size": [BLOCK, BLOCK]}
        tensors = {"weight": codes, "weight_scale_inv": scales}
    inputs = {"dtype": "float8e4m3", "group_size": BLOCK, "scale_dtype": "float32"}
    with torch.device(codes.device):
        product = import_module("humming.layer").HummingLayer(
            n, k, scheme, inputs, num_experts=experts, torch_dtype=torch.bfloat16
        )
    product.load_from_tensors(tensors)
    product.transform()
    choices = import_module("humming.tune").get_heuristics_config(product.humming_config, gemm_type="indexed")
    return product, next(choice for _, most_rows, choice in choices if rows <= most_rows)


def _humming(shape: Shape, gate_up: Matrix, down: Matrix, block_scales: bool) -> Layer:
    """Its indexed GEMMs, and its own quantisers."""
    rows = shape.tokens * shape.top_k
    products = [_humming_product(matrix, rows, block_scales) for matrix in (gate_up, down)]
    process = import_module("humming.forward").may_process_input
    combine = import_module(f"{_VLLM_MOE}.moe_fused_mul_sum").moe_fused_mul_sum
    swiglu = {"activation_type": "binary_split", "activation_impl": "b * __fdividef(a, 1.f + __expf(-a))"}

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        sort = functools.cache(lambda block_rows: _sort(ids, block_rows, shape.experts))
        for (product, choice), activation, top_k in zip(products, ({}, swiglu), (shape.top_k, 1), strict=True):
            order = dict(
                zip(("sorted_ids", "expert_ids", "num_tokens_padded"), sort(choice["block_shape"][0]), strict=True)
            )
            codes, scales, _ = process(product.humming_config, x, **activation)
            options = {"compute_config": {"gemm_type": "indexed"}, "tuning_config": choice, "valid_shape_m": rows}
            x = product(codes, input_scale=scales, top_k=top_k, **order, **options)
        combine(x.view(*ids.shape, -1), weights, out)

    return layer


# Each peer's package, its loader and its configurations.
_PEERS: dict[str, tuple[str, Callable[..., Layer], Callable[[Shape], list[Configuration]]]] = {
    "deep_gemm": ("deep_gemm", _deep_gemm, lambda _: [{"alignment": 128}, {"alignment": 64}]),
    "vllm_triton": ("vllm", _triton, _triton_configurations),
    "alpha_moe": ("alpha_moe", _alpha_moe, _alpha_moe_configurations),
    "humming": ("humming", _humming, lambda _: [{"block_scales": False}, {"block_scales": True}]),
    "hpc_ops": ("hpc", _hpc_ops, _only_one),
}


def importable_libraries() -> tuple[list[Library], dict[str, str]]:
    """Ingot first; and for each peer that is missing, why."""
    # With DeepGEMM, vLLM would round the activations' scales to powers of two.
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", VLLM_USE_DEEP_GEMM="0")
    libraries, missing = [Library("ingot", ingot_kernels.__version__, _ingot, _only_one)], {}
    for name, (package, load, configurations) in _PEERS.items():
        try:
            libraries.append(Library(name, getattr(import_module(package), "__version__", "?"), load, configurations))
        except Exception as error:  # A build for another PyTorch or CUDA fails in many ways.
            missing[name] = f"{type(error).__name__}: {error}"
    return libraries, missing
