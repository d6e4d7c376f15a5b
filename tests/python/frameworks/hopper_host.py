"""Makes this process look like a host with a Hopper GPU: every tensor is on the fake driver's first device."""

import importlib.machinery
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import torch
from fake_gpu import OnGpu0, aligned

torch.Tensor.__dlpack_c_exchange_api__ = OnGpu0.__dlpack_c_exchange_api__
torch.Tensor.ordinal = 0
_new_empty = torch.Tensor.new_empty


def _new_aligned(like, size, dtype=None, **options):
    if type(like).__name__ in ("FakeTensor", "FunctionalTensor"):  # as a compiler has them
        return _new_empty(like, size, dtype=dtype, **options)
    return aligned(*([size] if isinstance(size, int) else size), dtype=dtype or like.dtype, on=torch.Tensor)


torch.Tensor.new_empty = _new_aligned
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


def add_second_rank(monkeypatch, group, **its_options):
    """A thread joins the set-up of the group's all-reduce. Returns the calls that Ingot then gets."""
    from ingot_kernels import comm
    from ingot_plugins import _allreduce

    create, barrier, sent = comm.create_allreduce_fusion_workspace, Barrier(2, timeout=100), [None, None]

    def create_on(rank, **options):
        def all_gather(mine):
            sent[rank] = mine
            barrier.wait()
            gathered = list(sent)
            barrier.wait()
            return gathered

        assert options["group"] is group.cpu_group
        return create(world_size=2, rank=rank, all_gather=all_gather, **options)

    def create_on_both(**options):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(create_on, 1, **options | its_options)
            return create_on(0, **options)

    monkeypatch.setattr(comm, "create_allreduce_fusion_workspace", create_on_both)
    monkeypatch.setattr(group, "world_size", 2)
    monkeypatch.setattr(_allreduce, "_workspace", None)
    monkeypatch.setattr(_allreduce, "_MOST_ROWS", 128)
    return spy(monkeypatch, comm, "allreduce_fusion")


def add_flashinfer(monkeypatch):
    """FlashInfer's all-reduce is a compiled extension too. Returns its module, and the calls that it gets."""
    from ingot_kernels import comm

    package, module, calls = types.ModuleType("flashinfer"), types.ModuleType("flashinfer.comm"), []
    package.__spec__, package.comm = importlib.machinery.ModuleSpec("flashinfer", None), module
    vars(module).update({name: getattr(comm, name) for name in comm.__all__})
    module.allreduce_fusion = lambda **call: calls.append(call)
    monkeypatch.setitem(sys.modules, "flashinfer", package)
    monkeypatch.setitem(sys.modules, "flashinfer.comm", module)
    return module, calls
