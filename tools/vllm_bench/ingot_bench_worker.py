"""Runs inside both servers, as `--worker-extension-cls ingot_bench_worker.Probes`."""

import zlib
from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader

# The deviation of the E4M3 codes: a block's largest, 448, is about four of them.
_CODE_DEVIATION = 110.0


@register_model_loader("random")
class RandomLoader(DummyModelLoader):  # type: ignore[misc]
    """Weights that keep activations near 1. vLLM's dummy ones round to zero in FP8, and route all tokens alike."""

    def load_weights(self, model: torch.nn.Module, _: Any) -> None:
        weights = {name: parameter.data for name, parameter in model.named_parameters()}
        for name, weight in weights.items():
            torch.manual_seed(zlib.crc32(name.encode()))
            if weight.dtype == torch.float8_e4m3fn:
                weight.copy_(torch.randn_like(weight, dtype=torch.bfloat16).mul_(_CODE_DEVIATION).clamp_(-448, 448))
            elif name.endswith("_scale_inv"):
                fan_in = weights[name.removesuffix("_scale_inv")].shape[-1]
                # Attention averages the tokens, and at full strength would make them alike.
                gain = 0.25 if "o_proj" in name else 1.0
                weight.uniform_(0.5, 1.5).mul_(gain / (_CODE_DEVIATION * fan_in**0.5))
            elif weight.dim() == 2:
                weight.normal_(0, 1.0 if "embed" in name else 2 / weight.shape[1] ** 0.5)
            elif "norm" in name:
                weight.fill_(1)


def _dequantized(codes: Tensor, scales: Tensor) -> Tensor:
    return codes.float() * scales.repeat_interleave(128, 1).repeat_interleave(128, 2)


def _error_of(layer: Any, tokens: int) -> float:
    x = torch.randn(tokens, layer.w13_weight.shape[2], device="cuda", dtype=torch.bfloat16)
    scores = torch.randn(tokens, len(layer.w13_weight), device="cuda").softmax(1)
    weights, ids = scores.topk(layer.moe_config.experts_per_token)
    gate, up = (x.float() @ _dequantized(layer.w13_weight, layer.w13_weight_scale_inv).mT).chunk(2, dim=2)
    by_expert = (torch.nn.functional.silu(gate) * up) @ _dequantized(layer.w2_weight, layer.w2_weight_scale_inv).mT
    exact = torch.einsum("te,eth->th", torch.zeros_like(scores).scatter(1, ids, weights), by_expert)
    return float((layer.forward_modular(x, weights, ids.int()) - exact).norm() / exact.norm())


class Probes:
    """Methods for `/collective_rpc`."""

    model_runner: Any

    @torch.inference_mode()
    def expert_errors(self, tokens: str) -> list[float]:
        """Each layer's relative distance from the same weights in FP32, on the same input in both servers."""
        torch.manual_seed(0)
        layers = self.model_runner.get_model().modules()
        return [_error_of(layer, int(tokens)) for layer in layers if isinstance(layer, RoutedExperts)]

    def begin_kernel_times(self) -> None:
        self._kernel_profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        self._kernel_profile.start()

    def end_kernel_times(self) -> dict[str, float]:
        """Microseconds by kernel."""
        torch.cuda.synchronize()
        self._kernel_profile.stop()
        return {each.key: each.self_device_time_total for each in self._kernel_profile.key_averages()}
