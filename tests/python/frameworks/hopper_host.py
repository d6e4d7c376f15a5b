"""Makes this process look like a host with a Hopper GPU: every tensor is on the fake driver's first device."""

import torch
from fake_gpu import OnGpu0, aligned

torch.Tensor.__dlpack_c_exchange_api__ = OnGpu0.__dlpack_c_exchange_api__
torch.Tensor.ordinal = 0
torch.Tensor.new_empty = lambda like, size, dtype=None: aligned(
    *([size] if isinstance(size, int) else size), dtype=dtype or like.dtype, on=torch.Tensor
)
torch.cuda.get_device_capability = lambda device=None: (9, 0)
torch.cuda.get_device_name = lambda device=None: "NVIDIA H100"
torch.cuda.is_current_stream_capturing = lambda: False


def vllm_platform():
    """An entry point, since vLLM looks for a GPU as it is imported."""
    return "vllm.platforms.cuda.CudaPlatform"


def spy(monkeypatch, module, name):
    """The arguments and keywords of each call, which still goes through."""
    calls, function = [], getattr(module, name)

    def record(*arguments, **keywords):
        calls.append((arguments, keywords))
        return function(*arguments, **keywords)

    monkeypatch.setattr(module, name, record)
    return calls
