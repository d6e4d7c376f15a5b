"""Calling the operators of `configure(operator_dirs=...)`. See docs/operators.md."""

import functools
import itertools
from collections.abc import Callable

from . import _core
from ._errors import refusal
from ._runtime import runtime
from ._torch import custom_op, is_compiling

_SCHEMA_TYPES = {"read": "Tensor", "int": "SymInt", "float": "float", "str": "str"}
_registrations = itertools.count()


@functools.cache
def _bound(of_runtime: _core.Runtime, name: str) -> tuple[_core.UserOperator, Callable[..., None]]:
    native = of_runtime.user_operator(name)
    kinds = native.parameters()

    def run(pdl: bool, max_sms: int, program: str | None, *values: object) -> None:
        native.call(dict(zip(kinds, values, strict=True)), pdl, max_sms, program)

    # The manifest's names may be Python's keywords.
    values = [f"{_SCHEMA_TYPES.get(kind, f'Tensor(w{i}!)')}? v{i}" for i, kind in enumerate(kinds.values())]
    parameters = ", ".join(["bool pdl", "int max_sms", "str? program", *values])
    return native, custom_op(f"user{next(_registrations)}_{name}", parameters, run)


class Operator:
    """One of the user's operators. Make it outside compiled functions; call it anywhere.

    Its keywords are the manifest's arguments and features. Tensors must be contiguous, and their shapes
    give the features that the manifest ties to them.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._native, self._traced = _bound(runtime(), name)
        self._kinds = self._native.parameters()

    def __call__(
        self, /, *, pdl: bool = False, max_sms: int = 0, program: str | None = None, **arguments: object
    ) -> None:
        if is_compiling():
            for name in arguments:
                if name not in self._kinds:
                    raise refusal(name, f"is no argument of {self.name}")
            self._traced(pdl, max_sms, program, *[arguments.get(name) for name in self._kinds])
        else:
            self._native.call(arguments, pdl, max_sms, program)

    def prepare(
        self, /, *, pdl: bool = False, max_sms: int = 0, program: str | None = None, **arguments: object
    ) -> "PreparedOperator":
        """Checks and routes a call, and loads its program."""
        return PreparedOperator(self, arguments, pdl, max_sms, program)


class PreparedOperator:
    """A call whose features are fixed. It keeps the tensors that it was prepared with."""

    def __init__(
        self, op: Operator, arguments: dict[str, object], pdl: bool, max_sms: int, program: str | None
    ) -> None:
        self._native = op._native.prepare(arguments, pdl, max_sms, program)
        self.program = self._native.program
        self._op = op
        self._arguments = {**arguments, "pdl": pdl, "max_sms": max_sms, "program": self.program}
        self._tensors = {name: value for name, value in arguments.items() if op._kinds[name] in ("read", "written")}

    def launch(self, /, **replacements: object) -> None:
        """Tensors and scalars given here replace the prepared ones, for this launch only."""
        given = {name: value for name, value in replacements.items() if value is not None}
        if is_compiling():
            self._op(**{**self._arguments, **given})  # type: ignore[arg-type]
        else:
            self._native.launch({**self._tensors, **given})
