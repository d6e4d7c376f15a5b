"""Setting up the memory that ranks share."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from .. import _core
from .._errors import ArgumentError, refusal, renamed
from .._runtime import runtime
from .._torch import current_device, torch

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

AllGather = Callable[[bytes], Sequence[bytes]]

_NAMES = {"world": "world_size", "max_tokens": "max_token_num", "hidden": "hidden_dim", "type": "dtype"}
_handles = itertools.count()
# Until destroy(), since graphs may point into them. A compiled graph holds only the handle.
_communicators: dict[int, _core.Communicator] = {}
# The groups whose NCCL communicators they use. Holding one keeps that alive, until destroy_process_group().
_lenders: dict[int, ProcessGroup] = {}


class CommBackend(Protocol):
    """What Ingot needs of FlashInfer's."""

    def allgather(self, data: bytes, /) -> Sequence[bytes]: ...


def communicator_of(handle: int) -> _core.Communicator:
    if handle not in _communicators:
        raise refusal("workspace", "has been destroyed")
    if handle in _lenders and _lenders[handle] not in torch.distributed.distributed_c10d._world.pg_map:
        _communicators[handle].detach_nccl()
        _lenders.pop(handle, None)
    return _communicators[handle]


class AllReduceFusionWorkspace:
    """One rank's end. It serves every type and pattern, one call at a time."""

    backend = "trtllm"

    def __init__(self, communicator: _core.Communicator, rank: int, world_size: int, capacity_bytes: int) -> None:
        self.rank = rank
        self.world_size = world_size
        self.why_no_peer_memory = communicator.why_no_peer_memory()
        self._capacity_bytes = capacity_bytes
        self.metadata: dict[str, object] = {}
        self.handle = next(_handles)
        _communicators[self.handle] = communicator

    def is_buffer_size_sufficient(
        self, tp_size: int, num_tokens: int, hidden_dim: int, dtype: torch.dtype, use_oneshot: bool | None = None
    ) -> bool:
        """Both algorithms take the same messages."""
        return tp_size == self.world_size and num_tokens * hidden_dim * dtype.itemsize <= self._capacity_bytes

    def check(self) -> None:
        """Raises Error, naming the rank, if a call that has run gave up. It does not wait for the GPU."""
        communicator_of(self.handle).check()

    def destroy(self) -> None:
        """Frees it, once the GPU is idle. Graphs that use it must not be replayed after this."""
        if (communicator := _communicators.pop(self.handle, None)) is not None:
            communicator.destroy()
            _lenders.pop(self.handle, None)


def _on(ordinal: int) -> contextlib.AbstractContextManager[object]:
    """PyTorch's collectives, and its choice among a group's NCCL communicators, follow the current device."""
    return torch.cuda.device(ordinal) if torch.cuda.is_available() else contextlib.nullcontext()


def _all_gather_over(group: ProcessGroup, ordinal: int) -> AllGather:
    def all_gather(mine: bytes) -> list[bytes]:
        gathered = [b""] * torch.distributed.get_world_size(group)
        with _on(ordinal):
            torch.distributed.all_gather_object(gathered, mine, group=group)
        return gathered

    return all_gather


def _nccl_comm_of(group: ProcessGroup, ordinal: int) -> int:
    if "nccl" not in torch.distributed.get_backend_config(group):
        return 0
    with _on(ordinal):
        # PyTorch makes its communicator at the first collective.
        torch.distributed.all_reduce(torch.zeros(1, device="cuda"), group=group)
        return int(getattr(group._get_backend(torch.device("cuda")), "_comm_ptr", lambda: 0)())


def create_allreduce_fusion_workspace(
    backend: str = "auto",
    world_size: int | None = None,
    rank: int | None = None,
    max_token_num: int | None = None,
    hidden_dim: int | None = None,
    dtype: torch.dtype | None = None,
    gpus_per_node: int | None = None,
    comm_backend: CommBackend | None = None,
    force_oneshot_support: bool = False,
    group: ProcessGroup | None = None,
    *,
    all_gather: AllGather | None = None,
    nccl_comm: int | None = None,
    no_peer_memory: bool = False,
    no_preload: bool = False,
    timeout_seconds: float = 60,
    max_sms: int = 0,
    device: int | str | torch.device | None = None,
    use_fp32_lamport: bool = False,
) -> AllReduceFusionWorkspace:
    """Every rank calls this at once. It returns when all have loaded their programs and agree, or raises on all.

    Args:
        world_size, rank: By default the group's.
        max_token_num, hidden_dim, dtype: Of the largest message; any of no more bytes fits. None means bfloat16.
        gpus_per_node, force_oneshot_support: Ignored: hosts are detected, and one-shot always fits.
        group: By default the world, unless `all_gather` or `comm_backend` is given.
        all_gather: Takes this rank's bytes, and gives each rank's.
        nccl_comm: The address of an `ncclComm_t`, for large messages and for ranks that cannot share memory.
            By default the group's.
        no_peer_memory: Uses NCCL for every message.
        no_preload: Loads only the all-reduce's programs, though another's first call may then stall beside it.
        timeout_seconds: How long a call waits for the other ranks.
        max_sms: The SMs that a call may fill; 0 means all.
        use_fp32_lamport: The same as a `dtype` of float32.
    """
    if backend not in ("auto", "trtllm"):
        raise refusal("backend", f"must be 'auto' or 'trtllm', not {backend!r}")
    types = [torch.bfloat16, torch.float16, torch.float32]
    dtype = torch.float32 if use_fp32_lamport else dtype or torch.bfloat16
    if dtype not in types:
        raise refusal("dtype", f"must be bfloat16, float16 or float32, not {dtype}")
    if max_token_num is None or hidden_dim is None:
        raise refusal("hidden_dim" if hidden_dim is None else "max_token_num", "is needed")
    gather = all_gather or (comm_backend.allgather if comm_backend is not None else None)
    ordinal = current_device(device)
    lender = None
    if group is not None or (gather is None and world_size != 1):
        if not torch.distributed.is_initialized():
            raise refusal("group", "needs torch.distributed to be initialised; or else give 'all_gather'")
        group = group or torch.distributed.distributed_c10d._get_default_group()
        gather = gather or _all_gather_over(group, ordinal)
        world_size = torch.distributed.get_world_size(group) if world_size is None else world_size
        rank = torch.distributed.get_rank(group) if rank is None else rank
        if nccl_comm is None:
            nccl_comm, lender = _nccl_comm_of(group, ordinal), group
    if world_size is None or rank is None:
        raise refusal("world_size" if world_size is None else "rank", "is needed without a group")
    joined = None if gather is None else lambda mine: b"".join(gather(mine))
    options = (
        max_token_num,
        hidden_dim,
        types.index(dtype),
        ordinal,
        max_sms,
        timeout_seconds,
        nccl_comm or 0,
        no_peer_memory,
        no_preload,
    )
    try:
        communicator = runtime().communicator(rank, world_size, joined, *options)
    except ArgumentError as error:
        raise renamed(error, _NAMES) from None
    workspace = AllReduceFusionWorkspace(communicator, rank, world_size, max_token_num * hidden_dim * dtype.itemsize)
    if lender is not None and nccl_comm:
        _lenders[workspace.handle] = lender
    # SGLang reads this, and serves without fusion if it is absent.
    workspace.metadata["use_fp32_lamport"] = dtype == torch.float32
    return workspace
