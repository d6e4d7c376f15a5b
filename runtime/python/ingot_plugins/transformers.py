"""The plug-in for transformers, which has no entry points: a program calls it. See docs/frameworks.md."""

import copy
from typing import Any, cast

import torch
from torch import Tensor
from transformers import LogitsProcessor
from transformers.activations import SiLUActivation
from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS, FP8Experts

from ._choice import NOT_BLOCK_FP8, Verdict, start, why_not_gpu, why_not_moe
from ._hooks import require_release
from ._serving import draw, log_invalid_data, run_experts

__all__ = ["IngotSampler", "serve_experts"]


def serve_experts(model: Any) -> int:
    """Has Ingot serve the experts of a loaded FP8 model where it can, prints the table, and returns how many layers."""
    require_release("transformers", "5.17")
    ALL_FP8_EXPERTS_FUNCTIONS.register("ingot", _forward)
    by_device: dict[torch.device, list[Verdict]] = {}
    for name, experts in model.named_modules():
        if name.endswith(".experts"):
            device = next(experts.parameters()).device
            reason = _why_not(experts, model.dtype)
            by_device.setdefault(device, []).append(("moe", reason))
            if reason is None:
                # A configuration of its own, so that the model's other layers keep their implementation.
                experts.config = copy.copy(experts.config)
                experts.config._experts_implementation_internal = "ingot"
                # Under expert parallelism, the id after the last stands for other ranks' experts.
                experts.ingot_map = experts.down_proj.new_tensor([*range(experts.num_experts), -1], dtype=torch.int32)
    for device, verdicts in by_device.items():
        start(verdicts, device.index)
    return sum(reason is None for verdicts in by_device.values() for _, reason in verdicts)


def _why_not(experts: Any, dtype: torch.dtype) -> str | None:
    if not isinstance(experts, FP8Experts) or experts.down_proj.dtype != torch.float8_e4m3fn:
        return NOT_BLOCK_FP8
    if not experts.down_proj.is_cuda:
        return "the weights are not on a GPU"
    count, hidden, intermediate = experts.down_proj.shape
    return why_not_gpu(experts.down_proj.device) or why_not_moe(
        block=experts.block_size if experts.activation_scheme == "dynamic" else None,
        dtype=dtype,
        swiglu=experts.has_gate and isinstance(experts.act_fn, SiLUActivation | torch.nn.SiLU),
        modifiers=(experts.swiglu_alpha, experts.swiglu_limit),
        bias=experts.has_bias,
        hidden=hidden,
        intermediate=intermediate,
        experts=count,
        top_k=getattr(experts.config, "num_experts_per_tok", 1),
    )


def _forward(experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    if experts.training and torch.is_grad_enabled():
        raise RuntimeError("Ingot's experts have no gradients: call model.eval(), or load the model again to train it")
    # FP32 holds scales of any saved type exactly.
    gate_up = experts.gate_up_proj.detach(), experts.gate_up_proj_scale_inv.detach().float()
    down = experts.down_proj.detach(), experts.down_proj_scale_inv.detach().float()
    routing = top_k_index, top_k_weights.detach()
    return run_experts(hidden_states.detach(), *routing, *gate_up, *down, expert_map=experts.ingot_map)


class IngotSampler(LogitsProcessor):
    """Draws each row's token and makes it the greatest, so pass it to `generate` with `do_sample=False`."""

    def __init__(self, temperature: float, top_k: int, top_p: float) -> None:
        self.temperature, self.top_k, self.top_p = temperature, top_k, top_p

    def __call__(self, input_ids: torch.LongTensor, scores: torch.FloatTensor) -> torch.FloatTensor:
        log_invalid_data()
        tokens = draw(scores, temperature=self.temperature, top_k=self.top_k, top_p=self.top_p)
        # New scores, since `generate` may return these very logits, and would take a NaN among them for the greatest.
        return cast(torch.FloatTensor, torch.full_like(scores, -torch.inf).scatter_(1, tokens[:, None], 0.0))
