"""Whether a model with Ingot is as right as the stock one: layer by layer, and by its log-probabilities.

FP8 activations make any two runs differ, so the distance is judged between two others that the same run measures: that
of a harmless change to the stock model, and that of a small fault in it.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

BLOCK = 128
# A layer's matrix for all experts, and its block scales if it is in FP8.
Matrix = tuple[Tensor, Tensor | None]
# Times the control's distance. A harmless change gives about 1, and the loss of one expert in 128 about 1.5.
MOST_DISTANCE = 1.25
# Times the stock layer's error. The same roundings give the same error, to about 1% for 64 tokens.
MOST_ERROR = 1.1


def _values(matrix: Matrix, expert: int) -> Tensor:
    codes, scales = matrix
    if scales is None:
        return codes[expert].float()
    return codes[expert].float() * scales[expert].float().repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)


def round_to_fp8(x: Tensor) -> Tensor:
    groups = x.bfloat16().float().reshape(-1, BLOCK)
    scales = groups.abs().amax(-1, keepdim=True).clamp(1e-10) / 448
    return ((groups / scales).to(torch.float8_e4m3fn).float() * scales).view(x.shape)


def experts_in_fp32(
    gate_up: Matrix,
    down: Matrix,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    rounding: Callable[[Tensor], Tensor] = Tensor.float,
) -> Tensor:
    """`rounding` is applied to the input of each product."""
    x = rounding(x)
    out = torch.zeros_like(x)
    for expert in set(ids.flatten().tolist()):
        tokens, choices = torch.where(ids == expert)
        gate, up = (x[tokens] @ _values(gate_up, expert).T).chunk(2, 1)
        activated = rounding(torch.nn.functional.silu(gate) * up)
        out.index_add_(0, tokens, weights[tokens, choices, None] * (activated @ _values(down, expert).T))
    return out


def layer_error(layer: Callable[..., Tensor], gate_up: Matrix, down: Matrix, tokens: int, top_k: int) -> float:
    """The relative distance of `layer(x, ids, weights)` from FP32, on an input that only the sizes decide."""
    (experts, hidden, _), device = down[0].shape, down[0].device
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(tokens, hidden, generator=generator).to(device, torch.bfloat16)
    weights, ids = torch.randn(tokens, experts, generator=generator).to(device).softmax(1).topk(top_k)
    exact = experts_in_fp32(gate_up, down, x, ids, weights)
    return float(((layer(x, ids, weights) - exact).norm() / exact.norm()).nan_to_num(torch.inf, torch.inf))


def toggle_last_bits(embedding: Tensor) -> None:
    """The harmless change: one step of BF16 in every eighth channel. A second call undoes it."""
    embedding.data.view(torch.int16)[:, ::8] ^= 1


def drop_first_expert(down: Matrix) -> Callable[[], object]:
    """The fault. Returns what undoes it."""
    first = (down[0] if down[1] is None else down[1]).data[0]
    saved = first.clone()
    first.zero_()
    return lambda: first.copy_(saved)


def judge_log_probabilities(
    stock: Sequence[float], control: Sequence[float], faulty: Sequence[float], ingot: Sequence[float]
) -> dict[str, Any]:
    """Each is of the same tokens. Distances from the stock model's are root mean squares."""
    runs = {"control": control, "faulty": faulty, "ingot": ingot}
    distances = {
        name: float((torch.tensor(run) - torch.tensor(stock)).square().mean().sqrt()) for name, run in runs.items()
    }
    bound = MOST_DISTANCE * distances["control"]
    if not 0 < bound < distances["faulty"]:
        verdict = "inconclusive"
    else:
        verdict = "pass" if distances["ingot"] <= bound else "fail"
    return {"tokens": len(stock), "distances": distances, "bound": bound, "verdict": verdict}


def judge_layers(stock: Sequence[float], ingot: Sequence[float]) -> dict[str, Any]:
    """From each layer's error."""
    errors = {
        name: {"mean": sum(each) / len(each), "worst": max(each)} for name, each in (("stock", stock), ("ingot", ingot))
    }
    passed = all(ours <= MOST_ERROR * theirs for theirs, ours in zip(stock, ingot, strict=True))
    return {"layers": len(stock), **errors, "verdict": "pass" if passed else "fail"}
