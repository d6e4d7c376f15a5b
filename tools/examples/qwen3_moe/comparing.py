"""What `accuracy` judges, taken from a transformers model."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import accuracy
import torch
from accuracy import Matrix
from torch import Tensor

TOKENS_FOR_LAYERS = 1, 64


def _all_experts(model: Any) -> list[Any]:
    return [module for name, module in model.named_modules() if name.endswith(".experts")]


def _matrices(experts: Any) -> tuple[Matrix, Matrix]:
    gate_up, down = (getattr(experts, f"{name}_proj_scale_inv", None) for name in ("gate_up", "down"))
    return (experts.gate_up_proj, gate_up), (experts.down_proj, down)


def _with_fp8_activations(experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    return accuracy.experts_in_fp32(*_matrices(experts), x, ids, weights, accuracy.round_to_fp8).to(x.dtype)


@contextlib.contextmanager
def stock_fp8_experts(model: Any) -> Iterator[None]:
    """Experts in 16 bits have no FP8 kernel to compare with, so plain PyTorch stands for one."""
    plain = [experts for experts in _all_experts(model) if experts.down_proj.dtype != torch.float8_e4m3fn]
    for experts in plain:
        experts.forward = functools.partial(_with_fp8_activations, experts)
    try:
        yield
    finally:
        for experts in plain:
            del experts.forward


def log_probabilities(model: Any, prompts: Tensor) -> list[float]:
    """Of each token after the first."""
    logits = model(prompts, use_cache=False).logits[:, :-1]
    return list(
        (
            -torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), prompts[:, 1:].flatten(), reduction="none")
        ).tolist()
    )


def layer_errors(model: Any, tokens: int) -> list[float]:
    top_k = model.config.num_experts_per_tok
    return [accuracy.layer_error(experts, *_matrices(experts), tokens, top_k) for experts in _all_experts(model)]


def measure_stock(model: Any, prompts: Tensor) -> Callable[[], dict[str, Any]]:
    """Returns what judges the model, once Ingot serves it."""
    embedding = model.get_input_embeddings().weight
    with stock_fp8_experts(model):
        errors = {tokens: layer_errors(model, tokens) for tokens in TOKENS_FOR_LAYERS}
        stock = log_probabilities(model, prompts)
        accuracy.toggle_last_bits(embedding)
        control = log_probabilities(model, prompts)
        accuracy.toggle_last_bits(embedding)
        with contextlib.ExitStack() as restore:
            for experts in _all_experts(model):
                restore.callback(accuracy.drop_first_expert(_matrices(experts)[1]))
            faulty = log_probabilities(model, prompts)

    def judge() -> dict[str, Any]:
        ingot = log_probabilities(model, prompts)
        report = {"log-probabilities": accuracy.judge_log_probabilities(stock, control, faulty, ingot)}
        for tokens, stock_errors in errors.items():
            report[f"experts, {tokens} tokens"] = accuracy.judge_layers(stock_errors, layer_errors(model, tokens))
        return report

    return judge
