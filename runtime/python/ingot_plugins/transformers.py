"""The plug-in for transformers, which has no entry points: a program calls it. See docs/frameworks.md."""

import copy
import functools
from typing import Any, cast

import torch
from ingot_kernels import moe
from torch import Tensor
from torch.nn import functional
from transformers import LogitsProcessor
from transformers.integrations.finegrained_fp8 import ALL_FP8_EXPERTS_FUNCTIONS
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from . import _moe
from ._choice import Verdict, first_reason, start, why_no_kernels
from ._hooks import require_release
from ._serving import draw, log_invalid_data

__all__ = ["IngotSampler", "serve_experts"]


def serve_experts(model: Any) -> int:
    """Has Ingot serve the experts of a loaded model where it can, prints the table, and returns how many layers."""
    require_release("transformers", "5.17")
    for functions in (ALL_EXPERTS_FUNCTIONS, ALL_FP8_EXPERTS_FUNCTIONS):
        functions.register("ingot", _forward)
    by_device: dict[torch.device, list[Verdict]] = {}
    for block in list(model.modules()):
        if isinstance(experts := getattr(block, "experts", None), torch.nn.Module):
            reason = None if hasattr(experts, "ingot_layout") else _take_over(block, experts, model.dtype)
            by_device.setdefault(next(experts.parameters()).device, []).append(("moe", reason))
    for device, verdicts in by_device.items():
        start(verdicts, device.index)
    return sum(reason is None for verdicts in by_device.values() for _, reason in verdicts)


def _take_over(block: Any, experts: Any, dtype: torch.dtype) -> str | None:
    llama4 = type(experts).__name__ == "Llama4TextExperts"  # which has no experts interface
    if not (llama4 or hasattr(experts, "is_concatenated")):
        return f"{type(experts).__name__} does not have transformers' experts interface"
    gated, interleaved = llama4 or experts.has_gate, not (llama4 or experts.is_concatenated)
    activation = _activation(experts, gated, interleaved)
    if reason := first_reason(
        (not experts.down_proj.is_cuda, "the weights are not on a GPU"),
        (hasattr(experts.down_proj, "to_local"), "the weights are distributed tensors"),
        (not activation, _moe.OTHER_ACTIVATION),
    ):
        return reason

    def as_saved(name: str, parameter: Tensor) -> Tensor:
        if name.endswith("scale_inv") and experts.block_size is None and experts.down_proj.is_floating_point():
            return parameter.data.flatten(1)  # one for each matrix
        return parameter.data.mT if name.endswith("proj") and (llama4 or experts.is_transposed) else parameter.data

    count = len(experts.down_proj)
    if reason := why_no_kernels(experts.down_proj.device) or _moe.take_over(
        experts,
        ("gate_up_proj" if gated else "up_proj", "down_proj"),
        top_k=block.top_k if llama4 else getattr(experts.config, "num_experts_per_tok", 1),
        weights_on_input=llama4,
        as_saved=as_saved,
        dtype=dtype,
        interleaved=interleaved,
        **(activation or {}),
    ):
        return reason
    if experts.ingot_layout.packed:
        experts.register_state_dict_pre_hook(_moe.refuse_change)
    if llama4:
        block.forward = functools.partial(_forward_llama4, block)
        return None
    # A configuration of its own, so that the model's other layers keep their implementation.
    experts.config = copy.copy(experts.config)
    experts.config._experts_implementation_internal = "ingot"
    # Under expert parallelism, the id after the last stands for other ranks' experts.
    places = experts.down_proj.new_tensor([*range(count), -1], dtype=torch.int32)
    experts.register_buffer("ingot_map", places, persistent=False)
    return None


def _activation(experts: Any, gated: bool, interleaved: bool) -> dict[str, Any] | None:
    """Each model has its own code for it, so that is tried on a grid against each of Ingot's."""
    values = torch.logspace(-2, 3, 41, dtype=torch.float64, device="cpu")
    gate, up = torch.cartesian_prod(*[torch.cat([-values, values])] * 2).T
    if not gated:
        return _moe.activation("relu2", None) if experts.act_fn(up).allclose(up.relu().square()) else None
    if hasattr(experts, "_apply_gate"):
        got = experts._apply_gate(torch.stack([gate, up], int(interleaved)).flatten()[None])[0]
    else:
        got = experts.act_fn(gate) * up
    limit = getattr(experts, "limit", None) or getattr(experts, "swiglu_limit", None)
    alpha = getattr(experts, "alpha", None) or getattr(experts, "swiglu_alpha", None)
    low, within = (gate.clamp(max=limit), up.clamp(-limit, limit)) if limit else (gate, up)
    known = {
        ("swiglu", limit, None): functional.silu(low) * within,
        ("swiglu_oai", limit, alpha): low * torch.sigmoid((alpha or 1) * low) * (within + 1),
        ("geglu_tanh", None, None): functional.gelu(gate, approximate="tanh") * up,
    }
    return next((_moe.activation(*how) for how, wanted in known.items() if got.allclose(wanted)), None)


def _run(experts: Any, x: Tensor, *routing: Tensor, **options: Any) -> Tensor:
    if experts.training and torch.is_grad_enabled():
        raise RuntimeError("Ingot's experts have no gradients: call model.eval(), or load the model again to train it")
    return _moe.run(experts, x.detach(), *routing, **options)


def _forward(experts: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    return _run(experts, hidden_states, top_k_index, top_k_weights.detach(), expert_map=experts.ingot_map)


def _forward_llama4(block: Any, hidden_states: Tensor) -> tuple[Tensor, Tensor]:
    """The stock block sends every token through every expert."""
    x = hidden_states.flatten(0, -2)
    _, logits = block.router(x)
    routed = _run(block.experts, x, logits=logits.detach(), router=moe.Router(block.top_k, "sigmoid"))
    return block.shared_expert(x) + routed, logits


class IngotSampler(LogitsProcessor):
    """Draws each row's token and makes it the greatest, so pass it to `generate` with `do_sample=False`."""

    def __init__(self, temperature: float, top_k: int, top_p: float) -> None:
        self.temperature, self.top_k, self.top_p = temperature, top_k, top_p

    def __call__(self, input_ids: torch.LongTensor, scores: torch.FloatTensor) -> torch.FloatTensor:
        log_invalid_data()
        tokens = draw(scores, temperature=self.temperature, top_k=self.top_k, top_p=self.top_p)
        # New scores, since `generate` may return these very logits, and would take a NaN among them for the greatest.
        return cast(torch.FloatTensor, torch.full_like(scores, -torch.inf).scatter_(1, tokens[:, None], 0.0))
