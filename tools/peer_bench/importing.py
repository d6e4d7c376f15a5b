"""Finds which libraries this machine has. Peers are only imported, never built."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import TypeVar

Library = TypeVar("Library")


def importable(modules: Mapping[str, str], make: Callable[[str, str], Library]) -> tuple[list[Library], dict[str, str]]:
    """`make(name, version)` for each name whose module imports; and for each other peer, why not."""
    libraries, missing = [], {}
    for name, module in modules.items():
        try:
            import_module(module)
            libraries.append(make(name, getattr(import_module(module.partition(".")[0]), "__version__", "?")))
        except Exception as error:  # A build for another PyTorch or CUDA fails in many ways.
            if name == "ingot":
                raise
            missing[name] = f"{type(error).__name__}: {error}"
    return libraries, missing
