"""The one path of every built-in call: straight to the extension, or as an op of a compiled graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _core
from ._arguments import SCHEMAS, Arguments
from ._errors import refusal
from ._runtime import runtime
from ._torch import custom_op, is_compiling

if TYPE_CHECKING:
    from torch import Tensor


def schema_text(schema: dict[str, str]) -> str:
    return ", ".join(f"{kind} {name}" for name, kind in schema.items())


class Call:
    """It takes what the function of the same name in `_arguments` returns.

    Args:
        in_graph: Runs the call for a compiled graph, if that must first work out some of its arguments, by name.
        op: The name of the op, if not the call's.
        traced_as: Arguments that the op has beyond the call's, or that have another type there.
    """

    def __init__(
        self,
        name: str,
        in_graph: Callable[[Call, dict[str, Any]], None] | None = None,
        op: str | None = None,
        **traced_as: str,
    ) -> None:
        self.native = _core.calls[name]
        self.names = {each: index for index, each in enumerate(SCHEMAS[name])}
        schema = SCHEMAS[name] | traced_as

        def run(*arguments: object) -> None:
            if in_graph is None:
                self.run_eagerly(arguments)
            else:
                in_graph(self, dict(zip(schema, arguments, strict=True)))

        self.traced = custom_op(op or name, schema_text(schema), run)

    def run_eagerly(self, arguments: Arguments) -> None:
        self.native.run(runtime(), arguments)

    def run(self, arguments: Arguments) -> None:
        if is_compiling():
            self.traced(*arguments)
        else:
            self.native.run(runtime(), arguments)


class Prepared:
    """A call that has been checked and routed. It keeps the tensors that it was prepared with."""

    def __init__(self, call: Call, arguments: Arguments) -> None:
        self._call = call
        self._native = call.native.prepare(runtime(), arguments)
        self.program = self._native.program
        self._arguments = (*arguments[:-1], self.program)

    def _held(self, name: str, known_as: str | None = None) -> Tensor:
        tensor: Tensor | None = self._arguments[self._call.names[name]]
        if tensor is None:
            raise refusal(known_as or name, "has been released")
        return tensor

    def _without(self, *names: str) -> Arguments:
        return tuple(
            None if name in names else each for name, each in zip(self._call.names, self._arguments, strict=True)
        )

    def _launch(self, replacements: Arguments) -> None:
        """It takes what the call's function of replacements in `_arguments` returns."""
        if is_compiling():
            # Nothing would keep compiled launches apart on the prepared workspace, so each takes its own.
            pairs = zip(self._without("workspace"), replacements, strict=True)
            self._call.traced(*[held if given is None else given for held, given in pairs])
        else:
            self._native.launch(self._arguments, replacements)
