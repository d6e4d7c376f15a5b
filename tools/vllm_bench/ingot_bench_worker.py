"""Runs inside both servers, as `--worker-extension-cls ingot_bench_worker.Probes`."""

import functools
from collections.abc import Callable
from typing import Any

import accuracy
import random_weights
import torch
from torch import Tensor
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.dummy_loader import DummyModelLoader


@register_model_loader("random")
class RandomLoader(DummyModelLoader):  # type: ignore[misc]
    """vLLM's dummy weights round to zero in FP8, and route all tokens alike."""

    def load_weights(self, model: torch.nn.Module, _: Any) -> None:
        random_weights.fill(model)


def _down(layer: Any) -> accuracy.Matrix:
    return layer.w2_weight, layer.w2_weight_scale_inv


def _error_of(layer: Any, tokens: int) -> float:
    def forward(x: Tensor, ids: Tensor, weights: Tensor) -> Any:
        return layer.quant_method.apply(layer, x, weights, ids.int(), None, None)

    gate_up = layer.w13_weight, layer.w13_weight_scale_inv
    return accuracy.layer_error(forward, gate_up, _down(layer), tokens, layer.moe_config.experts_per_token)


def _now_on_gpu() -> Any:
    event = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
    event.record()
    return event


class Probes:
    """Methods for `/collective_rpc`."""

    model_runner: Any
    execute_model: Callable[..., Any]
    sample_tokens: Callable[..., Any]

    def _expert_layers(self) -> list[Any]:
        return [layer for layer in self.model_runner.get_model().modules() if isinstance(layer, RoutedExperts)]

    @torch.inference_mode()
    def expert_errors(self, tokens: str) -> list[float]:
        return [_error_of(layer, int(tokens)) for layer in self._expert_layers()]

    @torch.inference_mode()
    def begin_change(self, change: str) -> None:
        """Alters the weights in place, so that CUDA graphs see it."""
        if change == "harmless":
            toggle = functools.partial(
                accuracy.toggle_last_bits, self.model_runner.get_model().model.embed_tokens.weight
            )
            toggle()
            self._undo_change: list[Callable[[], object]] = [toggle]
        else:
            self._undo_change = [accuracy.drop_first_expert(_down(layer)) for layer in self._expert_layers()]

    @torch.inference_mode()
    def end_change(self) -> None:
        while self._undo_change:
            self._undo_change.pop()()

    def begin_step_times(self, lead_cycles: str = "0") -> None:
        """Events in the stream make nothing wait, and include any time that the GPU waits for the host.

        With a lead, the GPU idles before each step starts, so that the host has queued all of it by then.
        """
        execute, sample = self.execute_model, self.sample_tokens
        steps: list[dict[str, Any]] = []

        def execute_model(scheduled: Any) -> Any:
            if tokens := scheduled.total_num_scheduled_tokens:
                if int(lead_cycles):
                    torch.cuda._sleep(int(lead_cycles))  # type: ignore[no-untyped-call]
                steps.append(
                    {"requests": len(scheduled.num_scheduled_tokens), "tokens": tokens, "start": _now_on_gpu()}
                )
            return execute(scheduled)

        def sample_tokens(grammar: Any) -> Any:
            result = sample(grammar)
            if steps and "end" not in steps[-1]:
                steps[-1]["end"] = _now_on_gpu()
            return result

        self._timed_steps, self.execute_model, self.sample_tokens = steps, execute_model, sample_tokens

    def end_step_times(self) -> list[dict[str, float]]:
        """Each step's requests and tokens, and its start and end in milliseconds."""
        del self.execute_model, self.sample_tokens
        torch.cuda.synchronize()
        steps = self._timed_steps
        return [step | {key: steps[0]["start"].elapsed_time(step[key]) for key in ("start", "end")} for step in steps]

    def begin_kernel_times(self) -> None:
        self._kernel_profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        self._kernel_profile.start()

    def end_kernel_times(self) -> dict[str, float]:
        """Microseconds by kernel."""
        torch.cuda.synchronize()
        self._kernel_profile.stop()
        return {each.key: each.self_device_time_total for each in self._kernel_profile.key_averages()}
