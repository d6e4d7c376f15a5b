"""Grouped GEMMs that are checked and routed once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .._errors import refusal
from .._runtime import runtime
from .._torch import is_compiling
from ._grouped import Layout, new_output, new_swiglu_outputs, traced_gemm

if TYPE_CHECKING:
    from torch import Tensor


class _Prepared:
    def __init__(
        self,
        tensors: Sequence[Tensor | None],
        options: Sequence[object],
        program: str | None,
        allocated: tuple[bool, bool],
    ) -> None:
        self._allocated = allocated
        self._native = runtime().prepare_grouped_fp8_gemm(*tensors, *options, program)
        self.program = self._native.program
        self._options = (*options, self.program)
        self._a, self._b, self._a_scale, self._b_scale, self._m_indices, self._out, self._out_scale, self._status = (
            tensors
        )

    def release_prepared_operands(self) -> None:
        """Lets go of all tensors but the weights. Every launch must then give them."""
        self._a = self._a_scale = self._m_indices = self._out = self._out_scale = None

    def _launch(
        self,
        a: Tensor | None,
        b: Tensor | None,
        a_scale: Tensor | None,
        b_scale: Tensor | None,
        m_indices: Tensor | None,
        out: Tensor,
        out_scale: Tensor | None,
    ) -> None:
        tensors = (
            self._a if a is None else a,
            self._b if b is None else b,
            self._a_scale if a_scale is None else a_scale,
            self._b_scale if b_scale is None else b_scale,
            self._m_indices if m_indices is None else m_indices,
            out,
            out_scale,
            self._status,
        )
        # The padding of an output that Ingot allocated must not show an earlier launch's rows.
        if self._allocated[0] and out is self._out:
            out.zero_()
        if self._allocated[1] and out_scale is not None and out_scale is self._out_scale:
            out_scale.zero_()
        if is_compiling():
            traced_gemm(*tensors, *self._options)
        else:
            self._native.launch(*tensors)


def _still_held(name: str, tensor: Tensor | None) -> Tensor:
    if tensor is None:
        raise refusal(name, "has been released")
    return tensor


class PreparedGroupedFp8Gemm(_Prepared):
    """It keeps the tensors that it was prepared with."""

    @property
    def out(self) -> Tensor:
        return _still_held("out", self._out)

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
        if out is None:
            out = self.out
        self._launch(a, b, a_scale, b_scale, m_indices, out, None)
        return out

    __call__ = launch


class PreparedGroupedFp8GemmSwiglu(_Prepared):
    """It keeps the tensors that it was prepared with. Its outputs have FlashInfer's names."""

    @property
    def out_q(self) -> Tensor:
        return _still_held("out_q", self._out)

    @property
    def out_s(self) -> Tensor:
        return _still_held("out_s", self._out_scale)

    def launch(
        self,
        a: Tensor | None = None,
        a_scale: Tensor | None = None,
        m_indices: Tensor | None = None,
        out_q: Tensor | None = None,
        out_s: Tensor | None = None,
        *,
        b: Tensor | None = None,
        b_scale: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Tensors given here replace the prepared ones, for this launch only. Shapes and strides must match."""
        outputs = self.out_q if out_q is None else out_q, self.out_s if out_s is None else out_s
        self._launch(a, b, a_scale, b_scale, m_indices, *outputs)
        return outputs

    __call__ = launch


def prepare_grouped_fp8_gemm(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    out: Tensor | None = None,
    *,
    layout: Layout = "contiguous",
    alignment: int = 128,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    batch_invariant: bool = False,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
) -> PreparedGroupedFp8Gemm:
    """Checks and routes a `grouped_fp8_gemm`, and loads its program, but launches nothing."""
    tensors = (a, b, a_scale, b_scale, m_indices, new_output(a, b) if out is None else out, None, status)
    return PreparedGroupedFp8Gemm(
        tensors, (layout, alignment, valid_rows, pdl, max_sms, batch_invariant), program, (out is None, False)
    )


def prepare_grouped_fp8_gemm_swiglu(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    m_indices: Tensor,
    out: Tensor | None = None,
    out_scale: Tensor | None = None,
    *,
    layout: Layout = "contiguous",
    alignment: int = 128,
    valid_rows: int | None = None,
    status: Tensor | None = None,
    batch_invariant: bool = False,
    pdl: bool = False,
    max_sms: int = 0,
    program: str | None = None,
) -> PreparedGroupedFp8GemmSwiglu:
    """The same for `grouped_fp8_gemm_swiglu`."""
    tensors = (a, b, a_scale, b_scale, m_indices, *new_swiglu_outputs(a, b, a_scale, out, out_scale), status)
    return PreparedGroupedFp8GemmSwiglu(
        tensors,
        (layout, alignment, valid_rows, pdl, max_sms, batch_invariant),
        program,
        (out is None, out_scale is None),
    )
