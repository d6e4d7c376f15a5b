"""Calling the operators of `configure(operator_dirs=...)`. See docs/operators.md."""

import functools
import itertools
from collections.abc import Callable

from ._errors import refusal
from ._runtime import runtime, user_operator
from ._torch import custom_op, is_compiling

_SCHEMA_TYPES = {"read": "Tensor", "int": "SymInt", "float": "float", "str": "str"}
_registrations = itertools.count()


@functools.cache
def _traced_op(name: str, kinds: tuple[tuple[str, str], ...]) -> Callable[..., None]:
    names = [each for each, _ in kinds]

    def run(pdl: bool, max_sms: int, program: str | None, *values: object) -> None:
        user_operator(runtime(), name).call(dict(zip(names, values, strict=False)), pdl, max_sms, program)

    # The manifest's names may be Python's keywords.
    values = [f"{_SCHEMA_TYPES.get(kind, f'Tensor(w{i}!)')}? v{i}" for i, (_, kind) in enumerate(kinds)]
    parameters = ", ".join(["bool pdl", "int max_sms", "str? program", *values])
    return custom_op(f"user{next(_registrations)}_{name}", parameters, run)


class Operator:
    """One of the user's operators. Make it outside compiled functions; call it anywhere.

    Its keywords are the manifest's arguments and features. Tensors must be contiguous, and their shapes
    give the features that the manifest ties to them.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self._kinds = user_operator(runtime(), name).parameters()
        self._traced = _traced_op(name, tuple(self._kinds.items()))

    def __call__(
        self, /, *, pdl: bool = False, max_sms: int = 0, program: str | None = None, **arguments: object
    ) -> None:
        if is_compiling():
            for name in arguments:
                if name not in self._kinds:
                    raise refusal(name, f"is no argument of {self.name}")
            self._traced(pdl, max_sms, program, *[arguments.get(name) for name in self._kinds])
        else:
            user_operator(runtime(), self.name).call(arguments, pdl, max_sms, program)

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
        self._native = user_operator(runtime(), op.name).prepare(arguments, pdl, max_sms, program)
        self.program = self._native.program
        self._op = op
        self._arguments = {**arguments, "pdl": pdl, "max_sms": max_sms, "program": self.program}
        self._tensors = {name: value for name, value in arguments.items() if op._kinds[name] in ("read", "written")}

    def launch(self, /, **replacements: object) -> None:
        """Tensors and scalars given here replace the prepared ones, for this launch only."""
        for name, value in replacements.items():
            if value is None and self._arguments.get(name) is not None:
                raise refusal(name, "cannot be taken away from a prepared call")
        if is_compiling():
            self._op(**{**self._arguments, **replacements})  # type: ignore[arg-type]
        else:
            self._native.launch({**self._tensors, **replacements})
