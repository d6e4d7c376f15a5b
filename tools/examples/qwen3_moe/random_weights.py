"""Random weights for a Qwen3-MoE model, in transformers or in vLLM, that are as stable as trained ones.

At full strength, 48 random layers turn one rounding into another model. So each layer adds little to the residual, and
the routers read only channels that no layer writes: a rounding seldom changes an expert, and loads stay uniform.
"""

import zlib

import torch

ROUTED_CHANNELS = 128
# The deviation of the E4M3 codes: a block's largest, 448, is about four of them.
_CODE_DEVIATION = 110.0
# What each matrix that writes the residual does to the size of its input.
_BRANCH_GAINS = {"o_proj": 0.05, "down_proj": 0.3, "w2_weight": 0.3}
_LOGIT_DEVIATION = 2.0


def _fill_matrix(name: str, weight: torch.Tensor, block_scales: torch.Tensor | None) -> None:
    branch = next((gain for part, gain in _BRANCH_GAINS.items() if part in name), None)
    values = torch.randn_like(weight, dtype=torch.bfloat16)
    deviation = (branch or 1.0) / weight.shape[-1] ** 0.5
    if branch:
        values[..., :ROUTED_CHANNELS, :] = 0
    elif name.endswith("gate.weight"):
        values[:, ROUTED_CHANNELS:] = 0
        deviation = _LOGIT_DEVIATION / ROUTED_CHANNELS**0.5
    elif "lm_head" in name:
        deviation *= _LOGIT_DEVIATION
    elif "embed" in name:
        deviation = 1.0
    if block_scales is None:
        weight.copy_(values.mul_(deviation))
    else:
        weight.copy_(values.mul_(_CODE_DEVIATION).clamp_(-448, 448))
        block_scales.uniform_(0.5, 1.5).mul_(deviation / _CODE_DEVIATION)


def fill(model: torch.nn.Module) -> None:
    """Each tensor is seeded by its name, so that two processes get the same."""
    weights = {name: parameter.data for name, parameter in model.named_parameters()}
    with torch.random.fork_rng():
        for name, weight in weights.items():
            torch.manual_seed(zlib.crc32(name.encode()))
            if "norm" in name:
                weight.fill_(1)
            elif weight.dim() > 1 and not name.endswith("_scale_inv"):
                _fill_matrix(name, weight, weights.get(f"{name}_scale_inv"))
