"""The all-reduce of a server's tensor-parallel group.

Each hook lies under a custom op of the server's, so `torch.compile` never sees it, and a CUDA graph holds its launch.
The ranks choose alike, since only the types and layouts of a call decide.
"""

import importlib
import importlib.util
import inspect
from collections.abc import Iterator
from typing import Any

import ingot_kernels
from ingot_kernels import comm
from torch import Tensor

from ._choice import Verdict, first_reason, why_not_gpu
from ._hooks import wrap

_KEYWORDS = inspect.signature(comm.allreduce_fusion).parameters.keys()
# A workspace holds any message of no more bytes, so the length of a row is only a unit.
_ROW = 4096
_ROW_BYTES = 2 * _ROW
_MOST_ROWS = 8192
# As long as PyTorch waits in NCCL: at start-up one rank may compile for minutes.
_TIMEOUT_SECONDS = 600

_group: Any = None
_workspace: comm.AllReduceFusionWorkspace | None = None
_most_bytes = 0


def _most_rows(world: int) -> int:
    """Above this, the route table would call NCCL, which the server does itself."""
    rows, shape = _MOST_ROWS, {"hidden": _ROW, "world": world, "transport": "both"}
    while rows > 1 and "nccl" in ingot_kernels.explain_route("allreduce_fusion", {**shape, "tokens": rows})["program"]:
        rows //= 2
    return rows


def join(group: Any, *, batch_invariant: bool) -> Iterator[Verdict]:
    """Every rank of the server's group calls this at once. A later model, such as a draft, shares the workspace."""
    global _group, _workspace, _most_bytes
    reason = why_not_gpu() or first_reason(
        (not 1 < group.world_size <= 16, f"the tensor-parallel size, {group.world_size}, is not from 2 to 16"),
        (batch_invariant, "batch invariance is on, and large messages would be summed in another order"),
    )
    if reason is None and _workspace is None:
        rows = _most_rows(group.world_size)
        options: dict[str, Any] = {"group": group.cpu_group, "no_preload": True, "timeout_seconds": _TIMEOUT_SECONDS}
        try:
            _workspace = comm.create_allreduce_fusion_workspace(max_token_num=rows, hidden_dim=_ROW, **options)
        except ingot_kernels.Error as error:
            if error.code != "peer_failed":  # which all ranks get, as when they cannot share memory
                raise
            reason = str(error)
        else:
            _group, _most_bytes = group.cpu_group, rows * _ROW_BYTES
            # Both servers fuse the sum with the norm through this call, if they have it.
            if importlib.util.find_spec("flashinfer"):
                wrap(importlib.import_module("flashinfer.comm"), "allreduce_fusion", _fused)
    yield "allreduce", reason
    if reason is None:
        yield "allreduce", f"messages over {_most_bytes / 2**20:g} MiB"


def check() -> None:
    """Raises if a rank was lost, since every later sum would be NaN."""
    if _workspace is not None:
        _workspace.check()


def _served(x: Tensor, **call: Any) -> Tensor | None:
    """The next kernel may be any, so it is never released early."""
    if _workspace is None or not 0 < x.nbytes <= _most_bytes:
        return None
    try:
        return comm.allreduce_fusion(x, _workspace, **call | {"trigger_completion_at_end": True, "use_oneshot": None})
    except ingot_kernels.ArgumentError:  # which comes before any launch
        return None


def _sum(owner: Any, x: Tensor, *, in_place: bool) -> Tensor | None:
    if owner.cpu_group is not _group or x.dim() == 0 or x.numel() == 0 or not x.is_contiguous():
        return None
    rows = x.view(-1, x.shape[-1])
    out = _served(rows, pattern=comm.AllReduceFusionPattern.kAllReduce, output=rows if in_place else None)
    return None if out is None else out.view(x.shape)


def out_of_place(stock: Any, owner: Any, input_: Tensor, *method: Any) -> Any:
    out = _sum(owner, input_, in_place=False)
    return stock(owner, input_, *method) if out is None else out


def in_place(stock: Any, owner: Any, input_: Tensor) -> None:
    if _sum(owner, input_, in_place=True) is None:
        stock(owner, input_)


def _fused(stock: Any, *positional: Any, **call: Any) -> Any:
    """The servers name every argument. They fuse only within the tensor-parallel group, so as many ranks are it."""
    out = None
    if not positional and call.keys() <= _KEYWORDS and _workspace is not None:
        options = dict(call)
        if options.pop("workspace").world_size == _workspace.world_size:
            out = _served(options.pop("input"), **options)
    return stock(*positional, **call) if out is None else out
