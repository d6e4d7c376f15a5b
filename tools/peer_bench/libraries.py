"""How each library's grouped GEMM is called."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass

import torch
from importing import importable
from problems import Problem

Call = Callable[[], object]

MODULES = {"ingot": "ingot_kernels.gemm", "deep_gemm": "deep_gemm"}


@dataclass
class Library:
    name: str
    version: str
    # Gives a call that writes the problem's result into the tensor.
    bind: Callable[[Problem, torch.Tensor], Call]


def _with_deep_gemms_interface(name: str, version: str) -> Library:
    module = importlib.import_module(MODULES[name])

    def bind(problem: Problem, out: torch.Tensor) -> Call:
        module.set_mk_alignment_for_contiguous_layout(problem.shape.alignment)
        gemm = module.m_grouped_fp8_gemm_nt_contiguous
        a, b, a_scale, b_scale, labels = problem.operands()
        if problem.shape.layout == "masked":
            a, a_scale, counts = problem.masked_operands()
            masked, d = module.m_grouped_fp8_gemm_nt_masked, out.view(*a.shape[:2], -1)
            expected_m = max(1, -(-int(counts.sum()) // len(counts)))
            return lambda: masked((a, a_scale), (b, b_scale), d, counts, expected_m)
        return lambda: gemm((a, a_scale), (b, b_scale), out, labels)

    return Library(name, version, bind)


def importable_libraries() -> tuple[list[Library], dict[str, str]]:
    return importable(MODULES, _with_deep_gemms_interface)
