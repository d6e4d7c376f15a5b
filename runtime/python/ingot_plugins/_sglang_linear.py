"""SGLang's dense layers. Ingot serves small batches."""

from collections.abc import Iterator
from typing import Any

import torch
from sglang.srt.batch_invariant_ops import is_batch_invariant_mode_enabled
from sglang.srt.layers.linear import LinearBase
from sglang.srt.layers.quantization.fp8 import Fp8LinearMethod
from sglang.srt.layers.quantization.fp8_utils import get_fp8_gemm_runner_backend
from sglang.srt.layers.quantization.unquant import UnquantizedLinearMethod
from sglang.srt.runtime_context import get_exec
from torch import Tensor

from ._choice import Verdict, first_reason
from ._hooks import wrap
from ._linear import Layout, adopt, most_tokens, run, scale_of, takes

_METHODS = UnquantizedLinearMethod, Fp8LinearMethod


def install() -> None:
    for method in _METHODS:
        wrap(method, "apply", _apply)


def verdicts(model: torch.nn.Module) -> Iterator[Verdict]:
    """It also readies the layers, whose weights stay as they are."""
    layer: Any
    for layer in model.modules():
        if isinstance(layer, LinearBase) and type(layer.quant_method) in _METHODS:
            yield adopt(layer, _layout(layer.quant_method), _why_not(layer.quant_method))


def _layout(method: Any) -> Layout | None:
    if type(method) is UnquantizedLinearMethod:
        return "16_bits"
    as_saved = not method.use_marlin and not method.use_mxfp8 and method.weight_block_size == [128, 128]
    return "block_fp8" if as_saved else None


def _why_not(method: Any) -> str | None:
    fp8, server = type(method) is Fp8LinearMethod, get_exec()
    return first_reason(
        (server.deterministic.enable_deterministic_inference, "batch invariance is on"),
        (server.offload.cpu_offload_gb > 0 or server.offload.offload_group_size > 0, "weights are offloaded"),
        (fp8 and not get_fp8_gemm_runner_backend().is_auto(), "--fp8-gemm-backend names a kernel"),
        (not fp8 and server.kernel.bf16_gemm_backend != "auto", "--bf16-gemm-backend names a kernel"),
        (
            fp8 and getattr(method.quant_config, "scale_fmt", None) == "ue8m0",
            "the input's scales must be powers of two",
        ),
    )


def _apply(stock: Any, method: Any, layer: Any, x: Any, bias: Tensor | None = None) -> Any:
    # A compiled graph is for all sizes.
    eager = not torch.compiler.is_compiling() and not is_batch_invariant_mode_enabled()
    if eager and takes(layer, x, bias) and len(x) <= most_tokens(layer.weight):
        return run(x, layer.weight, scale_of(layer), bias, False)
    return stock(method, layer, x, bias)
