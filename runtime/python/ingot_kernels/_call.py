"""The one path of every built-in call: straight to the extension, or as an op of a compiled graph."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from . import _core
from ._arguments import SCHEMAS, Arguments
from ._errors import ArgumentError, DtypeError, refusal
from ._runtime import runtime
from ._torch import E8M0, custom_op, is_compiling, torch, widened, widened_number

if TYPE_CHECKING:
    from torch import Tensor

_T = TypeVar("_T")

# The scales that each call reads as float32, and that may come in a checkpoint's narrower type.
_WIDENERS = {
    "grouped_fp8_gemm": {"a_scale": widened, "b_scale": widened},
    "moe_layer": {"gate_up_scale": widened, "down_scale": widened, "x_scale": widened},
    "moe_block": {"x_scale": widened},
    "linear": {"weight_scale": widened, "x_scale": widened},
    "moe_dispatch": {"x_scale": widened},
    "quantize_fp8_blocks": {"x_scale": widened},
    "pack_ue8m0": {"scale": widened},
    "quantize_fp4": {"global_scale": widened_number},
    "dequantize_fp4": {"global_scale": widened_number},
    "mm_fp4": {"alpha": widened_number},
}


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
        self.wideners = _WIDENERS.get(name, {})
        schema = SCHEMAS[name] | traced_as

        def run(*arguments: object) -> None:
            if in_graph is None:
                self.run_eagerly(arguments)
            else:
                in_graph(self, dict(zip(schema, arguments, strict=True)))

        self._op = custom_op(op or name, schema_text(schema), run)

    def traced(self, *arguments: Any) -> None:
        """Inductor cannot give float8_e8m0fnu to an op that writes, so such scales go as their bytes or values."""
        passed = list(arguments)
        mxfp4 = "format" in self.names and arguments[self.names["format"]] == "mxfp4"
        for name, index in self.names.items():
            if isinstance(each := arguments[index], torch.Tensor) and each.dtype is E8M0:
                if self.wideners.get(name) is widened_number:
                    passed[index] = each.float()
                elif mxfp4 or name in self.wideners:
                    passed[index] = each.view(torch.uint8)
        self._op(*passed)

    def retry_widened(self, error: DtypeError, arguments: Arguments, attempt: Callable[[Arguments], _T]) -> _T:
        """Follows the refusal of a scale's type, so that calls with float32 scales pay nothing for this.

        The copies last for the attempt. PyTorch then gives their memory only to later work on the same stream.
        """
        if error.argument not in self.wideners:
            raise error
        wide, were = list(arguments), {}
        for name, widen in self.wideners.items():
            index = self.names[name]
            wide[index] = widen(arguments[index])
            if wide[index] is not arguments[index]:
                were[name] = arguments[index].dtype
        try:
            return attempt(tuple(wide))
        except ArgumentError as again:
            if again.argument in were:
                again.args = (f"{again}, once widened from {were[again.argument]}",)
            raise again from None

    def run_eagerly(self, arguments: Arguments) -> None:
        try:
            self.native.run(runtime(), arguments)
        except DtypeError as error:
            self.retry_widened(error, arguments, partial(self.native.run, runtime()))

    def run(self, arguments: Arguments) -> None:
        if is_compiling():
            self.traced(*arguments)
            return
        # As `run_eagerly`, without the time of one more call.
        try:
            self.native.run(runtime(), arguments)
        except DtypeError as error:
            self.retry_widened(error, arguments, partial(self.native.run, runtime()))


def replaced(arguments: Arguments, replacements: Arguments) -> Arguments:
    return tuple([held if given is None else given for held, given in zip(arguments, replacements, strict=True)])


class Prepared:
    """A call that has been checked and routed. It keeps the tensors that it was prepared with.

    Narrow scales are widened anew for each launch, since they may have been written meanwhile.
    """

    def __init__(self, call: Call, arguments: Arguments) -> None:
        self._call = call
        try:
            self._native = call.native.prepare(runtime(), arguments)
        except DtypeError as error:
            self._native = call.retry_widened(error, arguments, partial(call.native.prepare, runtime()))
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
            self._call.traced(*replaced(self._without("workspace"), replacements))
            return
        try:
            self._native.launch(self._arguments, replacements)
        except DtypeError as error:
            self._call.retry_widened(
                error, replaced(self._arguments, replacements), partial(self._launch_widened, replacements)
            )

    def _launch_widened(self, replacements: Arguments, arguments: Arguments) -> None:
        """Only the scales become replacements, since a workspace that is one counts as the caller's own."""
        named = zip(self._call.names, arguments, replacements, strict=True)
        scales = self._call.wideners
        self._native.launch(self._arguments, tuple(wide if name in scales else given for name, wide, given in named))
