"""How each library's FP4 GEMM is called. Peers are only imported, never built."""

import functools
import importlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ingot_kernels
import torch
from fp4_problems import Operand, Problem
from importing import importable

Call = Callable[[], object]


@dataclass
class Library:
    name: str
    version: str
    # Gives a call that writes the problem's result into the tensor. What a server does at load time is done here.
    bind: Callable[[Problem, torch.Tensor], Call]


def _bind_ingot(problem: Problem, out: torch.Tensor, *, fp4_activations: bool) -> Call:
    a, b = problem.a, problem.b
    activations, a_scales, a_global = (
        (a.data, a.tiled_scales(), a.global_scale) if fp4_activations else (a.values, None, 1)
    )
    alpha = b.data.new_tensor([a_global * b.global_scale], dtype=torch.float32)
    options: dict[str, Any] = {"block_size": 32, "use_nvfp4": False} if problem.mx else {}
    # A dependent launch would start its clock while the kernel before it still runs.
    options |= {"out": out, "backend": problem.shape.backend, "enable_pdl": False, "b_scale_layout": "128x4"}
    return functools.partial(
        ingot_kernels.gemm.mm_fp4, activations, b.data.T, a_scales, b.tiled_scales().T, alpha, **options
    )


def _bind_cublas(problem: Problem, out: torch.Tensor) -> Call:
    return functools.partial(torch.mm, problem.a.values, problem.b.values.T, out=out)


@functools.lru_cache(maxsize=1)
def _humming_layer(weights: Operand, mx: bool) -> Any:
    """With the weights repacked."""
    n, k = weights.values.shape
    config = {"quant_method": "mxfp4"} if mx else {"quant_method": "modelopt", "quant_algo": "nvfp4"}
    layer = importlib.import_module("humming.layer").HummingLayer(
        n, k, config, pad_n_to_multiple=256, pad_k_to_multiple=128, torch_dtype=torch.bfloat16
    )
    layer.to(weights.data.device)
    tensors = {"weight": weights.data, "weight_scale": weights.scales}
    if not mx:
        tensors["weight_scale"] = weights.scales.view(torch.float8_e4m3fn)
        tensors["weight_scale_2"] = torch.tensor([weights.global_scale], dtype=torch.float32)
    layer.load_from_tensors(tensors)
    layer.transform()
    return layer


def _bind_humming(problem: Problem, out: torch.Tensor) -> Call:
    layer = _humming_layer(problem.b, problem.mx)
    # Its own choice for this m. Left to itself, it would also compile those for every other.
    choices = importlib.import_module("humming.tune").get_heuristics_config(layer.humming_config)
    choice = next(config for _, most_rows, config in choices if problem.shape.m <= most_rows)
    return functools.partial(layer.forward, problem.a.values, out, tuning_config=json.dumps(choice))


def importable_libraries() -> tuple[list[Library], dict[str, str]]:
    own = [
        Library("ingot", ingot_kernels.__version__, functools.partial(_bind_ingot, fp4_activations=True)),
        Library("ingot_bf16", ingot_kernels.__version__, functools.partial(_bind_ingot, fp4_activations=False)),
        Library("cublas_bf16", f"of PyTorch {torch.__version__}", _bind_cublas),
    ]
    peers, missing = importable({"humming": "humming"}, functools.partial(Library, bind=_bind_humming))
    return own + peers, missing
