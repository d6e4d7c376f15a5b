"""The least time that a MoE layer can take on this GPU."""

import functools
from typing import NamedTuple

import torch
from moe_problems import Problem
from timing import event_times

READ_BYTES = 4 << 30


class Rates(NamedTuple):
    """For each microsecond."""

    bytes_read: float
    fp8_operations: float


@functools.cache
def gpu_rates() -> Rates:
    """A timed read, and the tensor cores' nominal peak as `ingot bench` takes it."""
    data = torch.zeros(READ_BYTES // 4, device="cuda")
    read_us = min(event_times({"read": data.sum}, 5)["read"])
    gpu = torch.cuda.get_device_properties()
    per_cycle = 8192 if gpu.major == 9 else 32768 if (gpu.major, gpu.minor) == (10, 7) else 16384
    return Rates(READ_BYTES / read_us, per_cycle * gpu.multi_processor_count * gpu.clock_rate / 1e3)


def floor_us(problem: Problem, rates: Rates, in_fp8: bool) -> float:
    """The longer of moving the active experts and the tokens once, and of multiplying in the type that Ingot uses."""
    shape, projections = problem.shape, (problem.checkpoint.gate_up, problem.checkpoint.down)
    moved = len(problem.active_experts()) * sum(each.expert_bytes() for each in projections) + 2 * problem.x.nbytes
    operations = 2 * shape.tokens * shape.top_k * sum(each.parts * each.n * each.k for each in projections)
    return round(max(moved / rates.bytes_read, operations / rates.fp8_operations * (1 if in_fp8 else 2)), 1)
