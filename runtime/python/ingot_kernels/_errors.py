"""The exceptions that Ingot raises."""

import re
from collections.abc import Mapping


class Error(RuntimeError):
    """`code` is the kind, such as "compile_failed"; `argument` names the one at fault, or is empty."""

    __module__ = "ingot_kernels"

    def __init__(self, message: str, code: str = "internal", argument: str = "") -> None:
        super().__init__(message)
        self.code = code
        self.argument = argument


class ArgumentError(Error, ValueError):
    """A call was refused, and nothing was launched."""

    __module__ = "ingot_kernels"


class DtypeError(ArgumentError):
    """The extension refused a tensor's element type. By then, it knows all of the call's tensors to be readable."""


def refusal(argument: str, rule: str) -> ArgumentError:
    return ArgumentError(f"'{argument}' {rule}", "invalid_argument", argument)


def is_second(name: str, value: str | None, first: str, second: str) -> bool:
    if value not in (None, first, second):
        raise refusal(name, f"must be {first!r} or {second!r}, not {value!r}")
    return value == second


def renamed(error: ArgumentError, names: Mapping[str, str]) -> ArgumentError:
    """For a function that has other names for the same arguments."""
    message = re.sub(r"'(\w+)'", lambda quoted: f"'{names.get(quoted[1], quoted[1])}'", str(error))
    return ArgumentError(message, error.code, names.get(error.argument, error.argument))
