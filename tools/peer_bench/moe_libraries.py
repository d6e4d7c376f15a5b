"""Which libraries have the MoE layer, and in which formats. Peers are only imported, never built.

Where a peer leaves a step to the server, such as routing or sorting, it gets the kernel that vLLM would run.
"""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import moe_block_fp8
import moe_humming
import moe_vllm
from importing import importable
from ingot_kernels import moe
from moe_problems import LIMITS, Choices, Configuration, Layer, Shape
from moe_weights import BLOCK, Checkpoint
from torch import Tensor


@dataclass(frozen=True)
class Library:
    name: str
    package: str
    # Takes the shape, the checkpoint and a configuration. What a server does at load time is done here.
    load: Callable[..., Layer]
    takes: Callable[[Shape], bool] = lambda _: True
    # Whether it quantises the activations. None does so for a weight-only checkpoint.
    quantizes: Callable[[Shape], bool] = lambda shape: shape.w8a8
    # Those that are worth trying.
    configurations: Callable[[Shape], list[Configuration]] = lambda _: [{}]
    # For packed FP8, it may quantise them with a scale for each row, in the batches where it sees fit.
    may_quantize_rows: bool = False
    # From the logits to the operands of its layer.
    route: Callable[[Tensor, Choices], tuple[Tensor, Tensor]] = moe_vllm.top_k
    version: str = "?"


def _ingot_experts(checkpoint: Checkpoint, activation: Any, w8a8: bool) -> moe.Experts:
    weights: Any = checkpoint.down.weights
    projections, block = (checkpoint.gate_up, checkpoint.down), None
    gate_up, down = (each.tensors for each in projections)
    if weights == "fp8_block":  # A rank's share may cut a block, which `from_checkpoint` then divides like this.
        block = (math.gcd(BLOCK, checkpoint.down.k),) * 2
        gate_up, down = (each.tensors._replace(scales=each.scales_for(*block)) for each in projections)
    limit = LIMITS.get(activation)
    return moe.from_tensors(
        gate_up, down, weights, activation=activation, swiglu_limit=limit, block=block, quantize_activations=w8a8
    )


def _ingot(shape: Shape, checkpoint: Checkpoint) -> Layer:
    """With PDL, and with leave to quantise, as the plug-ins have them."""
    experts = checkpoint.once(_ingot_experts, shape.activation, shape.fp8_checkpoint)
    router = moe.Router(shape.top_k, renormalize=True)
    return lambda x, logits, _, out: moe.moe_block(x, experts, out=out, logits=logits, router=router, pdl=None)


def _plain_block_fp8(shape: Shape) -> bool:
    return shape.w8a8 and shape.activation == "swiglu"


LIBRARIES = [
    Library(
        "ingot",
        "ingot_kernels",
        _ingot,
        may_quantize_rows=True,
        route=lambda _, choices: (choices.logits, choices.weights),
    ),
    Library(
        "deep_gemm",
        "deep_gemm",
        moe_block_fp8.deep_gemm,
        _plain_block_fp8,
        configurations=lambda _: [{"alignment": 128}, {"alignment": 64}],
    ),
    Library(
        "vllm_triton",
        "vllm",
        moe_vllm.triton,
        lambda shape: shape.weights in moe_vllm.TRITON_FORMATS,
        lambda shape: shape.fp8_checkpoint,
        moe_vllm.triton_configurations,
    ),
    Library(
        "marlin",
        "vllm",
        moe_vllm.marlin,
        lambda shape: shape.weights != "bf16" and not shape.w8a8,
        configurations=moe_vllm.marlin_configurations,
    ),
    Library(
        "triton_kernels",
        "vllm",
        moe_vllm.triton_kernels,
        lambda shape: shape.weights in ("mxfp4", "bf16"),
        configurations=moe_vllm.triton_kernels_configurations,
        route=lambda _, choices: (choices.ids, choices.weights),  # it runs a top-k kernel of its own
    ),
    Library(
        "alpha_moe",
        "alpha_moe",
        moe_block_fp8.alpha_moe,
        _plain_block_fp8,
        configurations=moe_block_fp8.alpha_moe_configurations,
    ),
    Library(
        "humming",
        "humming",
        moe_humming.load,
        lambda shape: shape.weights != "bf16",
        configurations=lambda shape: moe_humming.configurations(shape, shape.w8a8),
    ),
    Library(
        "humming_w8a8",
        "humming",
        moe_humming.load,
        lambda shape: shape.packed_fp8,
        lambda _: True,
        lambda shape: moe_humming.configurations(shape, True),
    ),
    Library("hpc_ops", "hpc", moe_block_fp8.hpc_ops, _plain_block_fp8),
]


def importable_libraries() -> tuple[list[Library], dict[str, str]]:
    # With DeepGEMM, vLLM would round the activations' scales to powers of two.
    os.environ.update(VLLM_NO_USAGE_STATS="1", VLLM_HOST_IP="127.0.0.1", VLLM_USE_DEEP_GEMM="0")
    named = {library.name: library for library in LIBRARIES}
    modules = {name: library.package for name, library in named.items()}
    return importable(modules, lambda name, version: replace(named[name], version=version))
