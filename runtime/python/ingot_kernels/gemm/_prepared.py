"""Grouped GEMMs that are checked and routed once."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _arguments
from .._call import Prepared
from ._grouped import GEMM, Layout, new_output, new_swiglu_outputs

if TYPE_CHECKING:
    from torch import Tensor


class _Prepared(Prepared):
    def __init__(self, arguments: _arguments.Arguments, *allocated: Tensor | None) -> None:
        super().__init__(GEMM, arguments)
        self._allocated = [each for each in allocated if each is not None]

    def release_prepared_operands(self) -> None:
        """Lets go of all tensors but the weights. Every launch must then give them."""
        self._arguments = self._without("a", "a_scale", "m_indices", "out", "out_scale")
        self._allocated = []

    def _clear(self, *outputs: Tensor) -> None:
        """The padding of an output that Ingot allocated must not show an earlier launch's rows."""
        for own in self._allocated:
            if any(own is each for each in outputs):
                own.zero_()


class PreparedGroupedFp8Gemm(_Prepared):
    """It keeps the tensors that it was prepared with."""

    @property
    def out(self) -> Tensor:
        return self._held("out")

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
        if self._allocated:
            self._clear(out)
        self._launch(_arguments.grouped_fp8_gemm_replacements(a, a_scale, b, b_scale, m_indices, out))
        return out

    __call__ = launch


class PreparedGroupedFp8GemmSwiglu(_Prepared):
    """It keeps the tensors that it was prepared with. Its outputs have FlashInfer's names."""

    @property
    def out_q(self) -> Tensor:
        return self._held("out", "out_q")

    @property
    def out_s(self) -> Tensor:
        return self._held("out_scale", "out_s")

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
        out_q, out_s = self.out_q if out_q is None else out_q, self.out_s if out_s is None else out_s
        if self._allocated:
            self._clear(out_q, out_s)
        self._launch(
            _arguments.grouped_fp8_gemm_replacements(a, a_scale, b, b_scale, m_indices, out_q, out_scale=out_s)
        )
        return out_q, out_s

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
    d = new_output(a, b) if out is None else out
    arguments = _arguments.grouped_fp8_gemm(
        a,
        a_scale,
        b,
        b_scale,
        m_indices,
        d,
        status=status,
        alignment=alignment,
        valid_rows=valid_rows,
        layout=layout,
        batch_invariant=batch_invariant,
        pdl=pdl,
        max_sms=max_sms,
        program=program,
    )
    return PreparedGroupedFp8Gemm(arguments, d if out is None else None)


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
    d, d_scale = new_swiglu_outputs(a, b, a_scale, out, out_scale)
    arguments = _arguments.grouped_fp8_gemm(
        a,
        a_scale,
        b,
        b_scale,
        m_indices,
        d,
        out_scale=d_scale,
        status=status,
        alignment=alignment,
        valid_rows=valid_rows,
        layout=layout,
        batch_invariant=batch_invariant,
        pdl=pdl,
        max_sms=max_sms,
        program=program,
    )
    return PreparedGroupedFp8GemmSwiglu(arguments, d if out is None else None, d_scale if out_scale is None else None)
