"""Loads a Qwen3-MoE model. An FP8 checkpoint stays as it is; one in 16 bits has its experts quantised here."""

from typing import Any

import torch
from accuracy import BLOCK
from ingot_kernels import quantization
from random_weights import fill
from transformers import AutoConfig, AutoModelForCausalLM
from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS, FP8Experts
from transformers.integrations.moe import use_experts_implementation
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts

MATRICES = ("gate_up_proj", "down_proj")


def load(name: str, *, random_weights: bool, device: str) -> Any:
    config = AutoConfig.from_pretrained(name)
    if config.model_type != "qwen3_moe":
        raise ValueError(f"{name} is of the type {config.model_type}, not qwen3_moe")
    model: Any
    if random_weights:
        with torch.device(device):
            model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore[no-untyped-call]
        fill(model)
    else:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16, device_map=device)
    return model.eval().requires_grad_(False)


def _blocks_in_16_bits(model: torch.nn.Module) -> list[Any]:
    return [block for block in model.modules() if isinstance(getattr(block, "experts", None), Qwen3MoeExperts)]


def round_experts(model: torch.nn.Module) -> None:
    """So that the unmodified model has the weights that Ingot will serve: quantising again gives the same codes."""
    for block in _blocks_in_16_bits(model):
        for weights in (getattr(block.experts, name) for name in MATRICES):
            codes, scales = quantization.quantize_fp8_blocks(weights.detach())
            spread = scales.repeat_interleave(BLOCK, 1).repeat_interleave(BLOCK, 2)
            weights.copy_(codes.float() * spread[:, : weights.shape[1], : weights.shape[2]])


def quantize_experts(model: Any) -> None:
    """Gives the model the modules that an FP8 checkpoint would. Each layer's 16 bits are freed as it is reached."""
    experts_class: Any = type("Experts", (FP8Experts,), {})
    use_experts_implementation(experts_class, experts_interface=ALL_FP8_EXPERTS_FUNCTIONS)
    for block in _blocks_in_16_bits(model):
        with torch.device("meta"):
            experts = experts_class(model.config, block_size=(BLOCK, BLOCK))
        for name in MATRICES:
            codes, scales = quantization.quantize_fp8_blocks(getattr(block.experts, name).detach())
            setattr(experts, name, torch.nn.Parameter(codes, requires_grad=False))
            setattr(experts, f"{name}_scale_inv", torch.nn.Parameter(scales, requires_grad=False))
        block.experts = experts.eval()
