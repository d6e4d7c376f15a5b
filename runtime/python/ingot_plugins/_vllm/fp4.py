"""vLLM's NVFP4 linear layers. Ingot takes the place of the weight-only kernels, layer by layer."""

import functools
from collections.abc import Iterator
from typing import Any

import torch
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.kernels.linear.nvfp4 import flashinfer
from vllm.model_executor.kernels.linear.nvfp4.base import NvFp4LinearKernel
from vllm.model_executor.kernels.linear.nvfp4.humming import HummingNvFp4LinearKernel
from vllm.model_executor.kernels.linear.nvfp4.marlin import MarlinNvFp4LinearKernel
from vllm.model_executor.layers.quantization import modelopt
from vllm.model_executor.layers.quantization.compressed_tensors.schemes import CompressedTensorsW4A4Fp4
from vllm.model_executor.layers.quantization.quark.schemes.quark_nvfp4 import QuarkNVFP4
from vllm.model_executor.utils import replace_parameter

from .. import _nvfp4
from .._choice import Verdict, why_no_kernels
from .._hooks import wrap


def install(release: str) -> None:
    kernels: list[Any] = [MarlinNvFp4LinearKernel, HummingNvFp4LinearKernel]
    if release == "0.26":
        methods = [modelopt.ModelOptNvFp4LinearMethod, modelopt.ModelOptNvFp4W4A16LinearMethod]
    else:
        methods = [modelopt.ModelOptLinearMethod]
        kernels.append(flashinfer.FlashInferCuteDslNvFp4W4A16LinearKernel)  # Blackwell's
    for method in (*methods, CompressedTensorsW4A4Fp4, QuarkNVFP4):
        wrap(method, "process_weights_after_loading", _nvfp4.keep_global_scales)
    for kernel in kernels:
        wrap(kernel, "process_weights_after_loading", functools.partial(_prepare, kernel))
        wrap(kernel, "apply_weights", functools.partial(_nvfp4.apply, lambda: bool(envs.VLLM_BATCH_INVARIANT)))


def verdicts(model: torch.nn.Module, _: Any) -> Iterator[Verdict]:
    for layer in model.modules():
        kernel = getattr(getattr(layer, "scheme", getattr(layer, "quant_method", None)), "kernel", None)
        if hasattr(layer, "ingot_reason"):
            yield "fp4", layer.ingot_reason  # type: ignore[misc]
        elif isinstance(kernel, NvFp4LinearKernel):
            yield "fp4", why_no_kernels() or f"vLLM chose {type(kernel).__name__}"


def _prepare(known: type, stock: Any, kernel: Any, layer: Any) -> None:
    # A model's own subclass may read the weights as the stock kernel leaves them.
    if type(kernel) is not known or not _nvfp4.prepare(layer, replace_parameter, _backend_named):
        stock(kernel, layer)


def _backend_named() -> bool:
    config = get_current_vllm_config().kernel_config
    return bool(config.linear_backend != "auto" or getattr(config, "linear_backend_per_quant", None))
