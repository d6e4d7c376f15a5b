"""The MoE layer from Humming's indexed GEMMs and its own activations and quantisers, with vLLM's sort and sum."""

import functools
import math
from importlib import import_module
from typing import Any

import torch
from moe_problems import LIMITS, OAI_ALPHA, Configuration, Layer, Shape
from moe_vllm import fused_moe, sort
from moe_weights import BLOCK, FORMATS, Checkpoint, Projection
from torch import Tensor

# The multiples to which N and K are padded: vLLM's, and the least for its tiles.
_PADDINGS = (256, 128), (128, 64)
_SCHEMES: dict[str, Configuration] = {
    "fp8_block": {"dtype": "float8e4m3"},
    "fp8_channel": {"dtype": "float8e4m3"},
    "mxfp8": {"dtype": "float8e4m3", "scale_dtype": "float8e8m0"},
    "mxfp4": {"dtype": "float4e2m1", "scale_dtype": "float8e8m0"},
    "nvfp4": {"dtype": "float4e2m1", "scale_dtype": "float8e4m3", "scale_2_type": "tensor"},
    "int4": {"dtype": "uint4"},
}


def configurations(shape: Shape, quantized: bool) -> list[Configuration]:
    if quantized and shape.weights == "fp8_block":
        layouts = [(_PADDINGS[0], False), (_PADDINGS[0], True)]
    else:
        ragged = shape.hidden % 256 or shape.intermediate % 256
        layouts = [(padding, False) for padding in _PADDINGS[: 2 if ragged and not quantized else 1]]
    return [
        {"quantized": quantized, "padding": padding, "block_scales": block_scales, "pdl": pdl}
        for padding, block_scales in layouts
        for pdl in (False, True)
    ]


def _product(projection: Projection, quantized: bool, padding: tuple[int, int], block_scales: bool) -> Any:
    (codes, scales, factors, bias), block = projection.tensors, FORMATS[projection.weights].block
    scheme, tensors = dict(_SCHEMES[projection.weights]), {"weight": codes.view(torch.int32), "bias": bias}
    if block:
        scheme["group_size"] = math.gcd(block[1], projection.k)
        if block_scales:
            scheme["group_size_n"] = block[0]
        elif block[0] > 1:  # a BF16 scale for each row, as its loader makes of block FP8
            scales = projection.scales_for(1, scheme["group_size"])
        tensors |= {"weight_scale": scales, "weight_scale_2": None if factors is None else factors[:, 0]}
    else:
        tensors["weight_scale"] = None if factors is None else factors[..., None]
    inputs = {"dtype": "float8e4m3", "group_size": BLOCK if block else 0, "scale_dtype": "float32"} if quantized else {}
    experts, n, _ = codes.shape
    with torch.device(codes.device):
        product = import_module("humming.layer").HummingLayer(
            n, projection.k, scheme, inputs, *padding, experts, has_bias=bias is not None, torch_dtype=torch.bfloat16
        )
    product.load_from_tensors({name: tensor for name, tensor in tensors.items() if tensor is not None})
    product.transform()
    return product


def _products(checkpoint: Checkpoint, quantized: bool, padding: tuple[int, int], block_scales: bool) -> list[Any]:
    whole_blocks = quantized and checkpoint.down.weights == "fp8_block"
    projections = checkpoint.padded(1, BLOCK if whole_blocks else 1)
    return [_product(each, quantized, padding, block_scales) for each in projections]


def _activation(name: str) -> Configuration:
    """As CUDA source, in which the gate is `a` and the up projection is `b`."""
    if name == "relu2":
        return {"activation_type": "unary", "activation_impl": "fmaxf(a, 0.f) * fmaxf(a, 0.f)"}
    limit = LIMITS.get(name)
    gate, up = (f"fminf(a, {limit}f)", f"fminf(fmaxf(b, -{limit}f), {limit}f)") if limit else ("a", "b")
    # The tanh approximation of GELU is a sigmoid too.
    slope = {"swiglu_oai": f"{OAI_ALPHA}f * ", "geglu_tanh": "(1.5957691f + 0.0713548f * a * a) * "}.get(name, "")
    up = f"({up} + 1.f)" if name == "swiglu_oai" else up
    source = f"{up} * __fdividef({gate}, 1.f + __expf(-{slope}{gate}))"
    return {"activation_type": "binary_split", "activation_impl": source}


def load(
    shape: Shape, checkpoint: Checkpoint, quantized: bool, padding: tuple[int, int], block_scales: bool, pdl: bool
) -> Layer:
    rows = shape.tokens * shape.top_k
    products = checkpoint.once(_products, quantized, padding, block_scales)
    choose, process = import_module("humming.tune").get_heuristics_config, import_module("humming.forward")
    choices = [{**choose(each.humming_config, rows, gemm_type="indexed"), "use_pdl": pdl} for each in products]
    steps = list(zip(products, choices, ({}, _activation(shape.activation)), (shape.top_k, 1), strict=True))

    def layer(x: Tensor, ids: Tensor, weights: Tensor, out: Tensor) -> None:
        in_blocks = functools.cache(lambda block_rows: sort(ids, block_rows, shape.experts))
        for product, choice, activation, top_k in steps:
            order = zip(
                ("sorted_ids", "expert_ids", "num_tokens_padded"), in_blocks(choice["block_shape"][0]), strict=True
            )
            codes, *scales = process.may_process_input(product.humming_config, x, use_pdl=pdl, **activation)
            options = {"compute_config": {"gemm_type": "indexed"}, "tuning_config": choice, "valid_shape_m": rows}
            scale = next((each for each in scales if each is not None), None)
            x = product(codes, input_scale=scale, top_k=top_k, **dict(order), **options)
        fused_moe("moe_fused_mul_sum").moe_fused_mul_sum(x.view(*ids.shape, -1), weights, out)

    return layer
