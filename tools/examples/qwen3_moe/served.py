"""All that a `transformers` user adds: Qwen3-MoE's experts and its sampling, served by Ingot."""

from typing import cast

import torch
from ingot_kernels import moe, quantization, sampling
from torch import Tensor, nn
from transformers import LogitsProcessor
from transformers.models.qwen3_moe.modeling_qwen3_moe import Qwen3MoeExperts, Qwen3MoeSparseMoeBlock


class IngotExperts(nn.Module):
    """Takes the place of `Qwen3MoeExperts`, with its weights in FP8."""

    def __init__(self, experts: Qwen3MoeExperts) -> None:
        super().__init__()
        # Not buffers, which `model.to(dtype)` would convert.
        self.gate_up = quantization.quantize_fp8_blocks(experts.gate_up_proj.detach())
        self.down = quantization.quantize_fp8_blocks(experts.down_proj.detach())

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        return moe.moe_layer(hidden_states, top_k_index, top_k_weights.float(), *self.gate_up, *self.down)


def moe_blocks(model: nn.Module) -> list[Qwen3MoeSparseMoeBlock]:
    return [module for module in model.modules() if isinstance(module, Qwen3MoeSparseMoeBlock)]


def serve_experts(model: nn.Module) -> None:
    """For a bfloat16 model on the GPU. Each layer's 16-bit experts are freed as it is reached."""
    for block in moe_blocks(model):
        block.add_module("experts", IngotExperts(block.experts))


class IngotSampler(LogitsProcessor):
    """Draws each row's token and makes it the greatest, so pass it to `generate` with `do_sample=False`."""

    def __init__(self, temperature: float, top_k: int, top_p: float) -> None:
        self.temperature, self.top_k, self.top_p = temperature, top_k, top_p

    def __call__(self, input_ids: torch.LongTensor, scores: torch.FloatTensor) -> torch.FloatTensor:
        tokens = input_ids.new_empty(len(scores))
        sampling.sample(scores, temperature=self.temperature, top_k=self.top_k, top_p=self.top_p, out=tokens)
        # A copy, since `generate` may return these very logits.
        return cast(torch.FloatTensor, scores.scatter(1, tokens[:, None], torch.inf))
