"""The FP4 GEMM, with FlashInfer's name and arguments. The keywords after `skip_check` are Ingot's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args

from .. import _arguments
from .._call import Call, Prepared
from .._errors import refusal
from .._fp4_layouts import Layout, layout_of, scale_shape, split_rows
from .._torch import is_compiling, require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor, dtype

Backend = Literal["auto", "ingot", "cublaslt", "cudnn", "cutlass", "cute-dsl", "cutedsl_low_latency", "b12x", "cake"]
_FLASHINFERS_OWN = get_args(Backend)[4:]
_OF_ROWS = "cute-dsl", "cake"  # those that take an alpha for each row

# PyTorch need not be installed.
_BFLOAT16: Any = getattr(torch, "bfloat16", None)
_FLOAT16: Any = getattr(torch, "float16", None)
_TENSOR: Any = getattr(torch, "Tensor", ())
_DIMENSIONS = range(9)


def _b_layout(b: Tensor, b_descale: Tensor) -> Layout:
    require_tensor("b", b, 2)
    require_tensor("b_descale", b_descale, *_DIMENSIONS)
    # A `b` that is not transposed is refused for that, later.
    return layout_of("b_scale_layout", b_descale, b.shape[1]) if b.stride(0) == 1 else "128x4"


def _run_named(call: Call, arguments: dict[str, Any]) -> None:
    """Finds the weights' layout if it is None, which a trace cannot, since it has no storage to ask.

    The kernels have one alpha, so each of a fused layer's parts is a product of its own.
    """
    parts, b, scales, out = arguments.pop("parts", None), arguments["b"], arguments["b_descale"], arguments["out"]
    if arguments["b_scale_layout"] is None:
        arguments["b_scale_layout"] = _b_layout(b, scales)
    if parts is None:
        call.run_eagerly(tuple(arguments.values()))
        return
    require_tensor("b", b, 2)
    require_tensor("b_descale", scales, *_DIMENSIONS)
    require_tensor("out", out, 2)
    shape = scale_shape(1, 2 * len(b), arguments["format"], "b_scale_layout", arguments["b_scale_layout"])
    scales = scales.T if scales.dim() == 2 else scales
    for rows, its_scales, alpha in split_rows(parts, "alpha", arguments["alpha"], b.shape[1], scales, shape):
        part = {"b": b[:, rows], "b_descale": its_scales, "out": out[:, rows], "alpha": alpha}
        call.run_eagerly(tuple((arguments | part).values()))


_MM_FP4 = Call("mm_fp4", _run_named)
_IN_PARTS = Call("mm_fp4", _run_named, "mm_fp4_parts", parts="int[]")


def _arguments_of(
    tensors: tuple[Any, ...],
    block_size: int,
    use_8x4_sf_layout: bool,
    backend: str,
    use_nvfp4: bool,
    a_scale_layout: Layout | None,
    b_scale_layout: Layout | None,
    batch_invariant: bool,
    enable_pdl: bool | None,
    max_sms: int,
    program: str | None,
) -> _arguments.Arguments:
    a, b, out, a_descale, b_descale, alpha, workspace = tensors
    if use_nvfp4 and block_size != 16:
        raise refusal(
            "block_size", f"must be 16 with use_nvfp4=True, not {block_size}; MXFP4 has 32 and use_nvfp4=False"
        )
    if not use_nvfp4 and block_size != 32:
        raise refusal(
            "block_size", f"must be 32 with use_nvfp4=False, not {block_size}; NVFP4 has 16 and use_nvfp4=True"
        )
    if use_8x4_sf_layout:
        if a_descale is None:
            raise refusal("use_8x4_sf_layout", "is only for FP4 activations")
        if a_scale_layout not in (None, "8x4"):
            raise refusal("a_scale_layout", "contradicts use_8x4_sf_layout")
        a_scale_layout = "8x4"
    if backend == "trtllm":
        raise refusal(
            "backend",
            'cannot be "trtllm": its weights and their scales have shuffled rows, which no program here reads',
        )
    chosen: Any = "ingot" if backend in _FLASHINFERS_OWN else backend
    return _arguments.mm_fp4(
        a, b, out, a_descale, b_descale, alpha, workspace, a_scale_layout, b_scale_layout,
        "nvfp4" if use_nvfp4 else "mxfp4", chosen, batch_invariant, enable_pdl, max_sms=max_sms, program=program,
    )  # fmt: skip


def _unscaled_product(alpha: Tensor, out: Tensor) -> Tensor:
    """Room for what an alpha for each row then multiplies, since the kernels have only one."""
    require_tensor("out", out, 2)
    if alpha.shape not in ((out.shape[0],), (out.shape[0], 1)):
        raise refusal("alpha", f"must have 1 element, or one for each row, but its shape is {list(alpha.shape)}")
    if alpha.dtype != torch.float32 or alpha.device != out.device:
        raise refusal("alpha", f"must be float32 on {out.device} for each row, not {alpha.dtype} on {alpha.device}")
    if out.dtype not in (torch.bfloat16, torch.float16):
        raise refusal("out", f"must be bfloat16 or float16, not {out.dtype}")
    return out.new_empty(out.shape, dtype=torch.bfloat16)  # it would overflow float16


def _output(a: Tensor, b: Tensor, out_dtype: dtype, out: Tensor | None) -> Tensor:
    if out_dtype is not _BFLOAT16 and out_dtype is not _FLOAT16:
        raise refusal("out_dtype", f"must be torch.bfloat16 or torch.float16, not {out_dtype}")
    if out is None:
        require_tensor("a", a, 2)
        require_tensor("b", b, 2)
        return a.new_empty((a.shape[0], b.shape[1]), dtype=out_dtype)
    # The default cannot be told from a choice, so only the other can contradict `out`.
    if out_dtype is not _BFLOAT16 and getattr(out, "dtype", out_dtype) is not out_dtype:
        raise refusal("out", f"must have the out_dtype {out_dtype}, not {out.dtype}")
    return out


def mm_fp4(
    a: Tensor,
    b: Tensor,
    a_descale: Tensor | None,
    b_descale: Tensor,
    alpha: Tensor | None = None,
    out_dtype: dtype = _BFLOAT16,
    out: Tensor | None = None,
    block_size: int = 16,
    use_8x4_sf_layout: bool = False,
    backend: Backend = "auto",
    use_nvfp4: bool = True,
    enable_pdl: bool | None = None,
    *,
    batch_invariant: bool = False,
    skip_check: bool = False,
    a_scale_layout: Layout | None = None,
    b_scale_layout: Layout | None = None,
    parts: Sequence[int] | None = None,
    workspace: Tensor | None = None,
    max_sms: int = 0,
    program: str | None = None,
) -> Tensor:
    """`alpha * a @ b` with each block's scale applied, summed in FP32, on the current stream.

    Args:
        a: uint8, int8 or float4_e2m1fn_x2 [m, k / 2]; or bfloat16 or float16 [m, k].
        b: uint8, int8 or float4_e2m1fn_x2 [k / 2, n]: `weight.T`, a view of rows.
        a_descale: The bytes of the scales of `a`, contiguous and of any shape. None if `a` has 16 bits.
        b_descale: Those of the weights: `scales.T`, a view of a contiguous matrix, or flat.
        alpha: float32, or a narrower type of a checkpoint's, with one element or one for each of `parts`. None means 1.
            Each row may have its own, at the cost of a kernel and a rounding to bfloat16: float32 [m, 1], or with the
            backends "cute-dsl" and "cake" also [m].
        out_dtype: bfloat16 or float16.
        out: [m, n]; allocated if it is not given.
        block_size: 16 for NVFP4, or 32 for MXFP4.
        use_8x4_sf_layout: The same as `a_scale_layout="8x4"`.
        backend: "auto" follows the route table; FlashInfer's own are "ingot". One that cannot run it is refused.
        use_nvfp4: False means MXFP4.
        enable_pdl: Programmatic dependent launch. None starts early, but only True releases the next kernel early.
        batch_invariant: A row gets the same bits in a batch of any size, at any position.
        skip_check: Skips nothing.
        a_scale_layout: By default, "128x4".
        b_scale_layout: A checkpoint's scales are "linear". With FP4 activations the default is FlashInfer's, "128x4".
            With 16 bits, as for `prepare_mm_fp4`.
        parts: The rows of each part of a fused layer's weights, such as gate and up, or Q, K and V.
        workspace: uint8 [bytes], aligned to 256 bytes. Without it, a program that needs one gets it from PyTorch.
        max_sms: Leaves the other SMs to other work; 0 takes all.
        program: Runs this program instead of the table's choice.
    """
    out = _output(a, b, out_dtype, out)
    if b_scale_layout is None and a_descale is not None:
        b_scale_layout = "128x4"
    elif b_scale_layout is None and not is_compiling():
        b_scale_layout = _b_layout(b, b_descale)
    product, of_rows = out, None
    # Any other vector could be that of a fused layer whose `parts` were forgotten.
    if (
        parts is None
        and isinstance(alpha, _TENSOR)
        and alpha.numel() != 1
        and (alpha.dim() == 2 or backend in _OF_ROWS)
    ):
        product, of_rows, alpha = _unscaled_product(alpha, out), alpha, None
    arguments = _arguments_of(
        (a, b, product, a_descale, b_descale, alpha, workspace), block_size, use_8x4_sf_layout, backend, use_nvfp4,
        a_scale_layout, b_scale_layout, batch_invariant, enable_pdl, max_sms, program,
    )  # fmt: skip
    if parts is None:
        _MM_FP4.run(arguments)
    elif is_compiling():
        _IN_PARTS.traced(*arguments, parts)
    else:
        _run_named(_MM_FP4, dict(zip(_MM_FP4.names, arguments, strict=True), parts=parts))
    if of_rows is not None:
        torch.mul(product, of_rows.reshape(-1, 1), out=out)
    return out


def _is_backend_supported(backend: str, cc: int | None = None) -> bool:
    """Whether `mm_fp4` takes the name, on a GPU of that compute capability, such as 90. It looks for no library."""
    return backend in get_args(Backend) and (cc is None or cc == 90 or cc // 10 == 10)


mm_fp4.is_backend_supported = _is_backend_supported  # type: ignore[attr-defined]


class PreparedMmFp4(Prepared):
    """It keeps the tensors that it was prepared with."""

    @property
    def workspace_bytes(self) -> int:
        """What each launch needs."""
        return self._native.workspace_bytes

    @property
    def out(self) -> Tensor:
        return self._held("out")

    def release_prepared_operands(self) -> None:
        """Lets go of `a`, `a_descale` and `out`. Every launch must then give them."""
        self._arguments = self._without("a", "a_descale", "out")

    def launch(
        self,
        a: Tensor | None = None,
        a_descale: Tensor | None = None,
        out: Tensor | None = None,
        *,
        b: Tensor | None = None,
        b_descale: Tensor | None = None,
        alpha: Tensor | None = None,
        workspace: Tensor | None = None,
    ) -> Tensor:
        """Tensors given here replace the prepared ones, for this launch only. Shapes and strides must match."""
        if out is None:
            out = self.out
        self._launch(_arguments.mm_fp4_replacements(a, a_descale, b, b_descale, out, alpha, workspace))
        return out

    __call__ = launch


def prepare_mm_fp4(
    a: Tensor,
    b: Tensor,
    a_descale: Tensor | None,
    b_descale: Tensor,
    alpha: Tensor | None = None,
    out_dtype: dtype = _BFLOAT16,
    out: Tensor | None = None,
    block_size: int = 16,
    use_8x4_sf_layout: bool = False,
    backend: Backend = "auto",
    use_nvfp4: bool = True,
    enable_pdl: bool | None = None,
    *,
    batch_invariant: bool = False,
    a_scale_layout: Layout | None = None,
    b_scale_layout: Layout | None = None,
    workspace: Tensor | None = None,
    max_sms: int = 0,
    program: str | None = None,
) -> PreparedMmFp4:
    """Checks and routes an `mm_fp4`, and loads its programs, but does not launch it.

    A layout that is left out is the one that `from_modelopt` or a quantiser made those scales in, or else
    "128x4" where no other has that length. A `workspace` given here serves one stream; without it, all are safe.
    """
    # One that is allocated here can be read before the first launch.
    out = _output(a, b, out_dtype, None).zero_() if out is None else _output(a, b, out_dtype, out)
    if a_scale_layout is None and a_descale is not None and not use_8x4_sf_layout:
        require_tensor("a", a, 2)
        require_tensor("a_descale", a_descale, *_DIMENSIONS)
        a_scale_layout = layout_of("a_scale_layout", a_descale, a.shape[0])
    if b_scale_layout is None:
        b_scale_layout = _b_layout(b, b_descale)
    arguments = _arguments_of(
        (a, b, out, a_descale, b_descale, alpha, workspace), block_size, use_8x4_sf_layout, backend, use_nvfp4,
        a_scale_layout, b_scale_layout, batch_invariant, enable_pdl, max_sms, program,
    )  # fmt: skip
    return PreparedMmFp4(_MM_FP4, arguments)
