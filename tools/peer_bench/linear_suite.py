"""Dense layers in block FP8, quantising included, in CUDA graphs whose weights together exceed L2."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

import torch
from importing import importable
from ingot_kernels import gemm
from moe_floor import gpu_rates
from moe_problems import worst_token_difference
from results import Row, medians, with_times
from shape_files import WORKLOADS, read_objects
from timing import EVICTION_BYTES, captured, event_times, host_times
from torch import Tensor

OP = "linear"
MOST_CALLS = 64
# Rounding the input to E4M3 costs about 2.7%. A wrong scale or row gives about 1.
MOST_DIFFERENCE = 0.04


class Shape(NamedTuple):
    name: str
    m: int
    n: int
    k: int


@dataclass
class Library:
    name: str
    version: str
    run: Callable[[Tensor, Tensor, Tensor], Tensor]  # from BF16 rows, the weights and their scales


def _ingot(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    """As the plug-in calls it."""
    return gemm.linear(x, weight, scale, constant_weights=True, pdl=True)


def _quantized(x: Tensor, *, aligned: bool) -> tuple[Tensor, Tensor]:
    """By vLLM's kernel, for the peers that leave this to the server."""
    quantize = import_module("vllm.model_executor.layers.quantization.utils.fp8_utils").per_token_group_quant_fp8
    codes, scales = quantize(x, 128, column_major_scales=True, tma_aligned_scales=aligned, use_ue8m0=False)
    return codes, scales


def _deep_gemm(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    out = x.new_empty((len(x), len(weight)))
    import_module("deep_gemm").fp8_gemm_nt(_quantized(x, aligned=True), (weight, scale), out)
    return out


def _flashinfer(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    """Its decode kernel, which takes up to 24 rows. Its other backend is a copy of DeepGEMM."""
    out: Tensor = import_module("flashinfer.gemm").fp8_blockscale_gemm_sm90(
        x, weight, weight_scale=scale, out_dtype=x.dtype, backend="specialized"
    )
    return out


def _cutlass(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    codes, scales = _quantized(x, aligned=False)
    out: Tensor = import_module("vllm._custom_ops").cutlass_scaled_mm(codes, weight.T, scales, scale.T, x.dtype)
    return out


def importable_libraries() -> tuple[list[Library], dict[str, str]]:
    modules = {
        "ingot": "ingot_kernels",
        "deep_gemm": "deep_gemm",
        "flashinfer": "flashinfer.gemm",
        "vllm_cutlass": "vllm",
    }
    runs = dict(zip(modules, (_ingot, _deep_gemm, _flashinfer, _cutlass), strict=True))
    return importable(modules, lambda name, version: Library(name, version, runs[name]))


def read_shapes(files: list[Path] | None, names: list[str]) -> list[Shape]:
    """Those in block FP8 that have rows."""
    objects = read_objects(files or [WORKLOADS / f"{OP}.json"], OP, names)
    shapes = [
        Shape(*map(each.__getitem__, Shape._fields))
        for each in objects
        if each["m"] and each.get("weights", "fp8_block") == "fp8_block"
    ]
    if not shapes:
        raise ValueError(f"there are no shapes for {OP} in block FP8 that have rows")
    return shapes


def _operands(shape: Shape, seed: int, device: str = "cuda") -> tuple[Tensor, Tensor, Tensor]:
    generator = torch.Generator(device).manual_seed(seed)
    x, weight = (torch.randn(rows, shape.k, generator=generator, device=device) for rows in (shape.m, shape.n))
    scale = 0.5 + torch.rand(-(-shape.n // 128), -(-shape.k // 128), generator=generator, device=device)
    return x.bfloat16(), (100 * weight).clamp(-448, 448).to(torch.float8_e4m3fn), scale / 100


def exact(x: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    n, k = weight.shape
    return x.float() @ (weight.float() * scale.repeat_interleave(128, 0).repeat_interleave(128, 1)[:n, :k]).T


def compare(shape: Shape, libraries: list[Library], repeats: int, seed: int, device: str = "cuda") -> Row:
    x, weight, scale = _operands(shape, seed, device)
    wanted = exact(x, weight, scale)
    copies = [(weight.clone(), scale.clone()) for _ in range(min(EVICTION_BYTES // weight.nbytes + 1, MOST_CALLS))]

    def run_all(library: Library) -> None:
        for each in copies:
            library.run(x, *each)

    replays = {}
    rows: dict[str, Row] = {}
    for library in libraries:
        try:
            difference = worst_token_difference(library.run(x, weight, scale), wanted)
            replays[library.name] = captured(functools.partial(run_all, library))
        except Exception as error:  # Peers refuse with assertions, too.
            if library.name == "ingot":
                raise
            rows[library.name] = {"refused": f"{type(error).__name__}: {error}".strip()}
            continue
        rows[library.name] = {"difference": difference, "agrees": difference <= MOST_DIFFERENCE}
    times = {name: [us / len(copies) for us in each] for name, each in event_times(replays, repeats).items()}
    rates = gpu_rates()
    floor = max(weight.nbytes / rates.bytes_read, 2 * shape.m * weight.nbytes / rates.fp8_operations)
    return {
        "name": shape.name,
        "group": f"m={shape.m}",
        "floor_us": round(floor, 1),
        "libraries": with_times(rows, times),
    }


def host_costs(libraries: list[Library], repeats: int) -> dict[str, float]:
    """Only Ingot's, since a peer may yet refuse."""
    call = functools.partial(libraries[0].run, *_operands(Shape("host", m=1, n=128, k=128), seed=0))
    return medians(host_times({"ingot": call}, repeats))
