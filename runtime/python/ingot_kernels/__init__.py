"""GPU kernels for inference servers, compiled at first use and routed by shape. See docs/python.md.

Importing this package does not touch CUDA.
"""

from . import _core, attention, comm, gemm, moe, quantization, sampling
from ._errors import ArgumentError, Error
from ._runtime import (
    Counters,
    LoadedProgram,
    check,
    configure,
    counters,
    dump_routes,
    explain_route,
    loaded_programs,
    preload,
    prewarm,
)
from ._user_operators import Operator, PreparedOperator

__version__: str = _core.version

__all__ = [
    "ArgumentError",
    "Counters",
    "Error",
    "LoadedProgram",
    "Operator",
    "PreparedOperator",
    "attention",
    "check",
    "comm",
    "configure",
    "counters",
    "dump_routes",
    "explain_route",
    "gemm",
    "loaded_programs",
    "moe",
    "preload",
    "prewarm",
    "quantization",
    "sampling",
]
