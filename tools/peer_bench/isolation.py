"""Calls in another process, since a peer may exit, hang, or spoil the CUDA context."""

import multiprocessing
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, TypeVar

Result = TypeVar("Result")


def _serve(pipe: Connection) -> None:
    while True:
        function, arguments = pipe.recv()
        pipe.send(function(*arguments))


class Sandbox:
    """One process serves all calls until one of them ends it, as any exception does."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds = timeout_seconds
        self._process: multiprocessing.process.BaseProcess | None = None

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Raises ChildProcessError if the process ended or took too long."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((function, arguments))
            if self._pipe.poll(self._timeout_seconds):
                result: Result = self._pipe.recv()
                return result
            cause = f"it gave no result in {self._timeout_seconds:g} s"
        except (EOFError, ConnectionError):
            self._process.join(10)
            cause = f"it ended its process with status {self._process.exitcode}"
        self._process.kill()
        self._process.join()
        self._process = None
        raise ChildProcessError(cause)
