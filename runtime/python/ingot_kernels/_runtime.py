"""The process's runtime: its settings, its cache and its routes."""

from __future__ import annotations

import functools
import json
import os
import threading
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, cast

from . import _core
from ._errors import refusal
from ._torch import current_device

if TYPE_CHECKING:
    import torch

Path = str | bytes | os.PathLike[str]


class Counters(TypedDict):
    hits: int
    misses: int
    compiles: int
    compile_failures: int
    loads: int
    fallbacks: int
    damaged_entries: int
    compile_seconds: float
    load_seconds: float
    invalid_data: int


class LoadedProgram(TypedDict):
    device: int
    op: str
    program: str
    target: str
    key: str
    compiled: bool
    seconds: float


_current: _core.Runtime | None = None
_starting = threading.RLock()

user_operator = functools.cache(_core.Runtime.user_operator)


def runtime() -> _core.Runtime:
    if _current is None:
        with _starting:
            if _current is None:
                configure()
        assert _current is not None
    return _current


def _encoded(name: str, path: Path | None) -> bytes:
    if path is None:
        return b""
    if not isinstance(path, str | bytes | os.PathLike) or b"\0" in os.fsencode(path):
        raise refusal(name, f"must be a path, not {path!r}")
    return os.fsencode(path)


def _encoded_list(name: str, paths: Path | Iterable[Path] | None) -> list[bytes]:
    if paths is None:
        return []
    if isinstance(paths, str | bytes) or not isinstance(paths, Iterable):
        return [_encoded(name, paths)]
    return [_encoded(name, path) for path in paths]


def _listed(arch: str | Iterable[str] | None) -> str:
    return "" if arch is None else arch if isinstance(arch, str) else ",".join(arch)


def configure(
    *,
    cache_dir: Path | None = None,
    readonly_cache_dirs: Path | Iterable[Path] | None = None,
    route_files: Path | Iterable[Path] | None = None,
    operator_dirs: Path | Iterable[Path] | None = None,
    record_shapes: Path | None = None,
    nvrtc: Path | None = None,
    no_compile: bool = False,
    batch_invariant: bool = False,
    allow_world_writable_cache: bool = False,
) -> None:
    """Starts the runtime that later calls use. The INGOT_* variables fill in what is not given.

    Without this, the first call starts one from the variables alone. Loaded code stays loaded and is used
    again, so graphs and prepared calls stay valid. Settings and counters do not carry over.
    """
    global _current
    with _starting:
        _current = _core.start_runtime(
            _encoded("cache_dir", cache_dir),
            _encoded_list("readonly_cache_dirs", readonly_cache_dirs),
            _encoded_list("route_files", route_files),
            _encoded_list("operator_dirs", operator_dirs),
            _encoded("record_shapes", record_shapes),
            _encoded("nvrtc", nvrtc),
            bool(no_compile),
            bool(batch_invariant),
            bool(allow_world_writable_cache),
        )
        user_operator.cache_clear()


def preload(op: str | None = None, *, device: int | str | torch.device | None = None) -> None:
    """Loads every program of the operator or of all, or one "OP/PROGRAM", so that later calls are only launches."""
    runtime().preload(current_device(device), op or "")


def prewarm(
    op: str | None = None,
    *,
    arch: str | Iterable[str] | None = None,
    shapes: Path | None = None,
    jobs: int = 0,
    check: bool = False,
) -> dict[str, Any]:
    """Fills the cache and reports as `ingot prewarm --json` does, but raises if anything failed.

    Given `arch`, it does not touch CUDA.
    """
    return dict(json.loads(runtime().prewarm(_listed(arch), op or "", _encoded("shapes", shapes), jobs, bool(check))))


def dump_routes(op: str | None = None, *, arch: str | Iterable[str] | None = None) -> dict[str, Any]:
    """The effective rules, as `ingot routes dump --json` gives them."""
    return dict(json.loads(runtime().dump_routes(op or "", _listed(arch))))


def explain_route(op: str, shape: Mapping[str, object], *, arch: str | None = None) -> dict[str, Any]:
    """The choice for one shape, as `ingot routes explain --json` gives it."""
    words = " ".join(f"{key}={value}" for key, value in shape.items() if value is not None and key != "name")
    return dict(json.loads(runtime().explain_route(op, words, _listed(arch))))


def check() -> None:
    """Waits for the GPUs in use, and raises `Error` with the causes if kernels have met bad data since the last check.

    The outputs that depended on it are NaN, or -1. `counters()["invalid_data"]` counts the same with no wait.
    """
    runtime().check()


def counters() -> Counters:
    return runtime().counters()


def loaded_programs() -> list[LoadedProgram]:
    return cast("list[LoadedProgram]", json.loads(runtime().loaded_programs()))
