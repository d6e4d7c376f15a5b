"""Getting into a framework that has no registry for the job."""

import functools
import importlib.metadata
import sys
from collections.abc import Callable
from typing import Any


def require_release(framework: str, *known: str) -> str:
    """The installed release, as MAJOR.MINOR. The plug-ins rest on internals, whose meaning any other may change."""
    version = importlib.metadata.version(framework)
    release = ".".join(version.split(".")[:2])
    if release not in known or "dev" in version:
        raise RuntimeError(f"Ingot's plug-in knows {framework} {' and '.join(known)}, but {version} is installed")
    return release


def wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Sends calls of a module's function or a class's method to `hook`, which takes the stock one first."""
    stock = getattr(owner, name)

    @functools.wraps(stock)
    def hooked(*arguments: Any, **keywords: Any) -> Any:
        return hook(stock, *arguments, **keywords)

    setattr(owner, name, hooked)
    # Other modules of the framework may have imported it by name.
    package = stock.__module__.partition(".")[0]
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith(f"{package}.") and vars(module).get(name) is stock:
            setattr(module, name, hooked)
