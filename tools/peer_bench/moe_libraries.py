"""The MoE layer from Ingot, and as it is built on DeepGEMM, which has only the two products."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import ModuleType

import ingot_kernels
import torch
from ingot_kernels import moe
from ingot_kernels.gemm import get_mn_major_tma_aligned_tensor
from ingot_kernels.quantization import quantize_fp8
from moe_problems import Problem
from torch import Tensor

Call = Callable[[], object]


@dataclass
class Library:
    name: str
    version: str
    # Writes the layer's result into the tensor once, and gives the call to time.
    bind: Callable[[Problem, Tensor], Call]


def _ingot(problem: Problem, out: Tensor) -> Call:
    call = partial(
        moe.moe_layer, problem.x, problem.topk_ids, problem.topk_weights, *problem.gate_up, *problem.down, out
    )
    call()
    return call


def _contiguous(deep_gemm: ModuleType, alignment: int, problem: Problem, out: Tensor) -> Call:
    """The other three steps are Ingot's, chained by PDL as its own are, so that only the design differs."""
    shape = problem.shape

    def call() -> None:
        deep_gemm.set_mk_alignment_for_contiguous_layout(alignment)
        a, a_scale, labels, rows = moe.dispatch(
            problem.x, problem.topk_ids, shape.experts, alignment=alignment, scale_layout="mn_major"
        )
        both, d = out.new_empty(len(a), 2 * shape.intermediate), out.new_empty(len(a), shape.hidden)
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous((a, a_scale), problem.gate_up, both, labels)
        activated = quantize_fp8(both, swiglu=True, m_indices=labels, scale_layout="mn_major", pdl=True)
        deep_gemm.m_grouped_fp8_gemm_nt_contiguous(activated, problem.down, d, labels)
        moe.combine(d, rows, problem.topk_weights, out, pdl=True)

    call()
    return call


def _masked_products(deep_gemm: ModuleType, problem: Problem, out: Tensor) -> Call:
    """Only the two products are timed: no layer in the masked layout can be faster."""
    shape = problem.shape
    codes, scales, starts, rows = moe.dispatch(problem.x, problem.topk_ids, shape.experts, layout="indptr")
    counts = starts.diff()
    slab = -(-int(counts.max()) // 128) * 128
    sources = (starts[:-1, None] + torch.arange(slab, device=out.device)).clamp(max=len(codes) - 1)
    expected_m = -(-len(codes) // shape.experts)

    def product(a: Tensor, a_scale: Tensor, weights: tuple[Tensor, Tensor]) -> tuple[Call, Tensor]:
        d = out.new_zeros(shape.experts, slab, weights[0].shape[1])
        operand = (
            a.view(shape.experts, slab, -1),
            get_mn_major_tma_aligned_tensor(a_scale.view(shape.experts, slab, -1)),
        )
        call = partial(deep_gemm.m_grouped_fp8_gemm_nt_masked, operand, weights, d, counts, expected_m)
        call()
        return call, d.flatten(0, 1)

    gate_up, both = product(codes.view(torch.uint8)[sources].view(codes.dtype), scales[sources], problem.gate_up)
    down, d = product(*quantize_fp8(both, swiglu=True), problem.down)
    moe.combine(d, problem.topk_ids * slab + rows - starts[problem.topk_ids], problem.topk_weights, out)
    return lambda: (gate_up(), down())


def importable_libraries() -> tuple[list[Library], dict[str, str]]:
    """Ingot first; and if DeepGEMM is missing, why."""
    libraries = [Library("ingot", ingot_kernels.__version__, _ingot)]
    try:
        deep_gemm = importlib.import_module("deep_gemm")
        deep_gemm.set_pdl(True)
    except Exception as error:  # A build for another PyTorch or CUDA fails in many ways.
        return libraries, {"deep_gemm": f"{type(error).__name__}: {error}"}
    version = getattr(deep_gemm, "__version__", "?")
    return [
        *libraries,
        Library("deep_gemm", version, partial(_contiguous, deep_gemm, 128)),
        Library("deep_gemm_aligned_64", version, partial(_contiguous, deep_gemm, 64)),
        Library("deep_gemm_masked_products", version, partial(_masked_products, deep_gemm)),
    ], {}
