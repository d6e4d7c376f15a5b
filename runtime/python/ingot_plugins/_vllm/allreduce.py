"""vLLM's all-reduce over the tensor-parallel ranks."""

from collections.abc import Iterator
from typing import Any

from vllm import envs
from vllm.distributed import get_tp_group
from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator

from .. import _allreduce
from .._choice import Verdict
from .._hooks import wrap


def install(_: str) -> None:
    wrap(CudaCommunicator, "all_reduce", _allreduce.out_of_place)


def verdicts(*_: Any) -> Iterator[Verdict]:
    return _allreduce.join(get_tp_group(), batch_invariant=bool(envs.VLLM_BATCH_INVARIANT))
