"""Paired, interleaved timing: each round runs every call once, and every other round in reverse."""

import time
from collections.abc import Callable, Iterator, Mapping

import torch
from torch.profiler import ProfilerActivity, profile

Call = Callable[[], object]
Calls = Mapping[str, Call]

# So that no call inherits a clock that another's power has lowered.
REST_SECONDS = 0.005
EVICTION_BYTES = 256 << 20
# Well within the driver's queue, so that the host never waits for the GPU.
CALLS_PER_BATCH = 100
# What torch.cuda._sleep launches. Each lets the host get ahead of the GPU, and marks the trace.
MARKER = "spin_kernel"
MARKER_CYCLES = 200_000
# About 2 ms, for calls of several launches: the GPU must not wait between them.
LONG_LEAD_CYCLES = 4_000_000


def _in_turns(calls: Calls, repeats: int) -> Iterator[str]:
    for turn in range(repeats):
        yield from reversed(list(calls)) if turn % 2 else calls


def host_times(calls: Calls, repeats: int) -> dict[str, list[float]]:
    """Microseconds that each warm call costs the host."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for name in _in_turns(calls, repeats):
        call = calls[name]
        call()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS_PER_BATCH):
            call()
        times[name].append((time.perf_counter() - start) * 1e6 / CALLS_PER_BATCH)
    return times


def captured(call: Call) -> Call:
    """Replays the call as a CUDA graph. It keeps the call, and so the tensors that the graph points into."""
    call()  # which may compile
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()

    def replay(_kept: Call = call) -> None:
        graph.replay()

    return replay


def event_times(calls: Calls, repeats: int) -> dict[str, list[float]]:
    """Microseconds between events round each call, which must keep its own data out of L2."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
    for name in _in_turns(calls, repeats):
        time.sleep(REST_SECONDS)
        torch.cuda._sleep(LONG_LEAD_CYCLES)  # type: ignore[no-untyped-call]
        start.record()
        calls[name]()
        end.record()
        end.synchronize()
        times[name].append(start.elapsed_time(end) * 1e3)
    return times


def device_times(calls: Calls, repeats: int, lead_cycles: int = MARKER_CYCLES) -> dict[str, list[float]]:
    """Microseconds from each call's first kernel's start to its last one's end, on a cold L2."""
    eviction = torch.zeros(EVICTION_BYTES // 4, device="cuda")
    order = list(_in_turns(calls, repeats))
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as profiler:
        for name in order:
            torch.cuda.synchronize()
            time.sleep(REST_SECONDS)
            eviction.sum()
            torch.cuda._sleep(lead_cycles)  # type: ignore[no-untyped-call]
            calls[name]()
            torch.cuda._sleep(1)  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
    on_gpu = (event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA)  # type: ignore[attr-defined]
    events = sorted(on_gpu, key=lambda event: event.time_range.start)
    marks = [index for index, event in enumerate(events) if MARKER in event.name]
    if len(marks) != 2 * len(order):
        raise RuntimeError(f"the profiler recorded {len(marks)} of {2 * len(order)} markers")
    times: dict[str, list[float]] = {name: [] for name in calls}
    for name, before, after in zip(order, marks[::2], marks[1::2], strict=True):
        spans = [event.time_range for event in events[before + 1 : after]]
        times[name].append(max(span.end for span in spans) - spans[0].start)
    return times
