"""The plug-in for SGLang. Its own registry of hooks only logs one that fails, so these are set directly."""

import functools
from typing import Any

import torch
from ingot_kernels import sampling
from sglang.srt.batch_invariant_ops import is_batch_invariant_mode_enabled
from sglang.srt.distributed.parallel_state import GroupCoordinator
from sglang.srt.layers.quantization import marlin_utils_fp4
from sglang.srt.layers.quantization.compressed_tensors.schemes import (
    CompressedTensorsW4A16Fp4,
    compressed_tensors_w4a16_nvfp4,
)
from sglang.srt.layers.quantization.modelopt_quant import ModelOptFp4LinearMethod, ModelOptNvFp4A16LinearMethod
from sglang.srt.layers.sampler import Sampler
from sglang.srt.layers.utils.common import copy_or_rebind_param
from sglang.srt.model_executor.model_runner import ModelRunner
from sglang.srt.model_executor.model_runner_components import load_model_utils
from sglang.srt.runtime_context import get_exec, get_parallel
from torch import Tensor

from . import _allreduce, _nvfp4, _sglang_linear, _sglang_moe, _sglang_step
from ._choice import Verdict, start, why_not_gpu, why_not_sampling
from ._hooks import wrap
from ._serving import draw, step

# Those that may take Marlin, and what each calls its product.
_NVFP4_METHODS = {
    ModelOptFp4LinearMethod: "apply",
    ModelOptNvFp4A16LinearMethod: "apply",
    CompressedTensorsW4A16Fp4: "apply_weights",
}


def install(parts: set[str]) -> None:
    wrap(load_model_utils, "load_model_with_memory_saver", functools.partial(_start, parts))
    wrap(ModelRunner, "forward", step)
    if "moe" in parts:
        _sglang_moe.install()
    if "linear" in parts:
        _sglang_linear.install()
    if "sampling" in parts:
        wrap(Sampler, "_sample_from_probs", _sample)
    if "step" in parts:
        _sglang_step.install()
    if "fp4" in parts:
        wrap(marlin_utils_fp4, "prepare_nvfp4_layer_for_marlin", _prepare_nvfp4)
        wrap(compressed_tensors_w4a16_nvfp4, "_use_flashinfer_bf16_fp4", _takes_flashinfer)
        for method in (ModelOptFp4LinearMethod, ModelOptNvFp4A16LinearMethod):  # the third refuses unequal scales
            wrap(method, "process_weights_after_loading", _nvfp4.keep_global_scales)
        for method, name in _NVFP4_METHODS.items():
            wrap(method, name, functools.partial(_nvfp4.apply, is_batch_invariant_mode_enabled))
    if "allreduce" in parts:
        wrap(GroupCoordinator, "_all_reduce_out_place", _allreduce.out_of_place)
        wrap(GroupCoordinator, "_all_reduce_in_place", _allreduce.in_place)


def _start(parts: set[str], stock: Any, **arguments: Any) -> Any:
    loaded = stock(**arguments)
    verdicts: list[Verdict] = []
    if "moe" in parts:
        verdicts += _sglang_moe.verdicts(loaded.model)
    if "linear" in parts:
        verdicts += _sglang_linear.verdicts(loaded.model)
    if "sampling" in parts and not arguments["is_draft_worker"]:
        reason = why_not_gpu() or why_not_sampling(arguments["model_config"].vocab_size)
        Sampler.ingot_serves = reason is None
        verdicts.append(("sampling", reason))
    if "step" in parts and not arguments["is_draft_worker"]:
        verdicts.append(_sglang_step.verdict(arguments["model_config"].vocab_size))
    if "fp4" in parts:
        for layer in loaded.model.modules():
            if type(getattr(layer, "scheme", None) or getattr(layer, "quant_method", None)) in _NVFP4_METHODS:
                verdicts.append(("fp4", getattr(layer, "ingot_reason", "SGLang does not take Marlin")))
    if "allreduce" in parts and not arguments["is_draft_worker"]:
        invariant = get_exec().deterministic.enable_deterministic_inference
        verdicts += _allreduce.join(get_parallel().tp_group, batch_invariant=invariant)
    start(verdicts, quiet=get_parallel().tp_rank > 0)
    return loaded


def _fp4_backend_named() -> bool:
    return bool(get_exec().kernel.fp4_gemm_runner_backend != "auto")


def _takes_flashinfer(stock: Any, dtype: torch.dtype) -> bool:
    """On Blackwell, a layer that Ingot can serve takes Marlin's path, where Ingot's hook is."""
    return _nvfp4.why_not(dtype, _fp4_backend_named) is not None and bool(stock(dtype))


def _prepare_nvfp4(stock: Any, layer: Any) -> None:
    if not _nvfp4.prepare(layer, copy_or_rebind_param, _fp4_backend_named):
        stock(layer)


def _sample(stock: Any, sampler: Any, probs: Tensor, batch: Any, positions: Tensor, simple_case: bool) -> Any:
    filtered_elsewhere = batch.sampling_mask_batch_indices is not None or batch.request_filtered_rows is not None
    if filtered_elsewhere or not getattr(sampler, "ingot_serves", False):
        return stock(sampler, probs, batch, positions, simple_case)
    options = {"top_k": batch.top_ks, "top_p": batch.top_ps, "filter_apply_order": "joint"}
    seeded = batch.sampling_seeds is not None
    if seeded:
        options |= {"seed": batch.sampling_seeds, "offset": positions.long().contiguous()}
    # Only logits take all three filters. Seeded batches always go that way, so that no neighbour changes a draw.
    if seeded or batch.facts.need_min_p:
        return draw(probs.log(), min_p=batch.min_ps, **options).int(), None
    # With `valid`, a token stands in for a -1.
    return sampling.top_k_top_p_sampling_from_probs(probs, return_valid=True, **options)[0], None
