"""From a model's name or folder to a bfloat16 Qwen3-MoE whose experts' weights are FP8 values."""

from typing import Any

import torch
from ingot_kernels import quantization
from served import moe_blocks
from transformers import AutoConfig, AutoModelForCausalLM, FineGrainedFP8Config

BLOCK = 128


def load(name: str, *, random_weights: bool, device: str) -> Any:
    """Raises ValueError or OSError, before any weights are read, for a model that cannot be served."""
    config = AutoConfig.from_pretrained(name)
    if config.model_type != "qwen3_moe":
        raise ValueError(f"{name} is of the type {config.model_type}, not qwen3_moe")
    if config.hidden_act != "silu":
        raise ValueError(f"{name}'s activation is {config.hidden_act}, not silu")
    if config.moe_intermediate_size % BLOCK:
        raise ValueError(f"{name}'s moe_intermediate_size, {config.moe_intermediate_size}, is no multiple of {BLOCK}")
    method = getattr(config, "quantization_config", {}).get("quant_method")
    if method not in (None, "fp8"):
        raise ValueError(f"{name} is quantised with {method}; only 16-bit and fp8 checkpoints load")
    model: Any
    if random_weights:
        with torch.device(device):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
    else:
        options = {"quantization_config": FineGrainedFP8Config(dequantize=True)} if method else {}
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16, **options)
    return model.to(device).eval().requires_grad_(False)


def round_experts(model: torch.nn.Module) -> None:
    """So that the unmodified model has the weights that Ingot will serve: quantising again gives the same codes."""
    for block in moe_blocks(model):
        for weights in (block.experts.gate_up_proj, block.experts.down_proj):
            codes, scales = quantization.quantize_fp8_blocks(weights.detach())
            spread = scales.repeat_interleave(BLOCK, 1).repeat_interleave(BLOCK, 2)
            weights.copy_(codes.float() * spread[:, : weights.shape[1], : weights.shape[2]])
