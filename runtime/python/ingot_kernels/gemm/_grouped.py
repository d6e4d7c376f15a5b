"""The contiguous grouped FP8 GEMM, with all that the runtime offers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._errors import refusal
from .._runtime import runtime
from .._torch import custom_op, is_compiling, new_bfloat16, require_tensor

if TYPE_CHECKING:
    from torch import Tensor

# Bits of `status`.
LABEL_OUT_OF_RANGE = 1
LABEL_MISPLACED = 2


def _run(*arguments: object) -> None:
    runtime().grouped_fp8_gemm(*arguments)


_traced = custom_op(
    "grouped_fp8_gemm",
    "Tensor a, Tensor b, Tensor a_scale, Tensor b_scale, Tensor m_indices, Tensor(o!) out, Tensor(s!)? status, "
    "int alignment, SymInt? valid_rows, bool pdl, int max_sms, str? program",
    _run,
)


def _new_output(a: Tensor, b: Tensor) -> Tensor:
    require_tensor("a", a, 2)
    require_tensor("b", b, 3)
    return new_bfloat16(a, (a.shape[0], b.shape[1]))


def grouped_fp8_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    out: Tensor | None = None,
    *,
    alignment: int = 128,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
) -> Tensor:
    """Multiplies each row of `a` by the transposed weights of its expert, on the current stream.

    Args:
        a: float8_e4m3fn [m, k].
        b: float8_e4m3fn [groups, n, k].
        a_scale: float32 [m, ceil(k / 128)], row-major or column-major.
        b_scale: float32 [groups, ceil(n / 128), ceil(k / 128)], contiguous or a transposed view.
        m_indices: int32 [m]. Each row's expert, or -1 for padding, whose output is left untouched.
        out: bfloat16 [m, n]; allocated if it is not given.
        alignment: Each run of one expert's rows starts at a multiple of this, itself a multiple of 32.
        valid_rows: About how many rows are not padding. It only steers the route.
        status: int32 [1]. If given, the kernel checks every label and ORs in the LABEL_* bits.
        pdl: Programmatic dependent launch.
        max_sms: Leaves the other SMs to other work; 0 takes all.
        program: Runs this program instead of the table's choice.
    """
    if out is None:
        out = _new_output(a, b)
    run = _traced if is_compiling() else runtime().grouped_fp8_gemm
    run(a, b, a_scale, b_scale, m_indices, out, status, alignment, valid_rows, pdl, max_sms, program)
    return out


class PreparedGroupedFp8Gemm:
    """A GEMM that has been checked and routed. It keeps the tensors that it was prepared with."""

    def __init__(
        self,
        tensors: tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor],
        status: Tensor | None,
        alignment: int,
        valid_rows: int | None,
        pdl: bool,
        max_sms: int,
        program: str | None,
    ) -> None:
        self._native = runtime().prepare_grouped_fp8_gemm(
            *tensors, status, alignment, valid_rows, pdl, max_sms, program
        )
        self.program = self._native.program
        self._options = (alignment, valid_rows, pdl, max_sms, self.program)
        a, self._b, a_scale, self._b_scale, m_indices, out = tensors
        self._per_token: tuple[Tensor | None, ...] = (a, a_scale, m_indices, out)
        self._status = status

    @property
    def out(self) -> Tensor:
        out = self._per_token[3]
        if out is None:
            raise refusal("out", "has been released")
        return out

    def release_prepared_operands(self) -> None:
        """Lets go of `a`, `a_scale`, `m_indices` and `out`, which every launch must then give."""
        self._per_token = (None, None, None, None)

    def launch(
        self,
        a: Tensor | None = None,
        a_scale: Tensor | None = None,
        m_indices: Tensor | None = None,
        out: Tensor | None = None,
        *,
        b: Tensor | None = None,
        b_scale: Tensor | None = None,
    ) -> Tensor:
        """Tensors given here replace the prepared ones, for this launch only. Shapes and strides must match."""
        held = self._per_token
        if out is None:
            out = self.out
        tensors = (
            held[0] if a is None else a,
            self._b if b is None else b,
            held[1] if a_scale is None else a_scale,
            self._b_scale if b_scale is None else b_scale,
            held[2] if m_indices is None else m_indices,
            out,
            self._status,
        )
        if is_compiling():
            _traced(*tensors, *self._options)
        else:
            self._native.launch(*tensors)
        return out

    __call__ = launch


def prepare_grouped_fp8_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    out: Tensor | None = None,
    *,
    alignment: int = 128,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
) -> PreparedGroupedFp8Gemm:
    """Checks and routes a `grouped_fp8_gemm`, and loads its program, but launches nothing."""
    tensors = (a, b, a_scale, b_scale, m_indices, _new_output(a, b) if out is None else out)
    return PreparedGroupedFp8Gemm(tensors, status, alignment, valid_rows, pdl, max_sms, program)
