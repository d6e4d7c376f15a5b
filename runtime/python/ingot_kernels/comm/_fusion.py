"""The call itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _arguments, _core
from .._call import schema_text
from .._errors import refusal
from .._torch import is_compiling, ordered_op, require_tensor, torch
from ._groups import FUSED_SIZES, checked_words, quantize_groups
from ._workspace import AllReduceFusionWorkspace, communicator_of

if TYPE_CHECKING:
    from torch import Tensor


class AllReduceFusionPattern:
    """What follows the sum."""

    kAllReduce = 0
    kARResidualRMSNorm = 1
    kARResidualRMSNormFP8Quant = 2
    kARResidualRMSNormFP4Quant = 3
    kARResidualRMSNormOutFP8Quant = 4
    kARResidualRMSNormOutFP4Quant = 5
    kARResidualRMSNormPerTokenGroupFP8PackedQuant = 8
    kARResidualRMSNormOutPerTokenGroupFP8PackedQuant = 9
    kARResidualRMSNormDynamicFP8Quant = 10
    kARResidualRMSNormOutDynamicFP8Quant = 11


class QuantizationSFLayout:
    """The layout of NVFP4 scales."""

    SWIZZLED_128x4 = 0
    SWIZZLED_8x4 = 1
    LINEAR = 2


WRITING_NORM = (1, 4, 5, 9, 11)
_TAKING_FACTOR = (2, 3, 4, 5)
_WRITING_SCALES = (3, 5, 8, 9, 10, 11)
_PATTERNS: dict[int, Any] = {
    0: "sum", 1: "norm", 2: "fp8", 3: "nvfp4", 4: "norm_and_fp8", 5: "norm_and_nvfp4",
    8: "group_fp8", 9: "norm_and_group_fp8", 10: "token_fp8", 11: "norm_and_token_fp8",
}  # fmt: skip
_LAYOUTS: tuple[Any, ...] = ("128x4", "8x4", "linear")


def _run(handle: int, *arguments: object) -> None:
    _core.calls["allreduce_fusion"].run(communicator_of(handle), arguments)


_traced = ordered_op("allreduce_fusion", f"int workspace, {schema_text(_arguments.SCHEMAS['allreduce_fusion'])}", _run)


def _algorithm_of(algorithm: str, use_oneshot: bool | None) -> Any:
    if use_oneshot is None:
        return algorithm
    if algorithm != "auto":
        raise refusal("use_oneshot", "must be None if 'algorithm' is given")
    return "oneshot" if use_oneshot else "twoshot"


def allreduce_fusion(
    input: Tensor,
    workspace: AllReduceFusionWorkspace,
    pattern: int,
    launch_with_pdl: bool = False,
    trigger_completion_at_end: bool = True,
    output: Tensor | None = None,
    residual_out: Tensor | None = None,
    norm_out: Tensor | None = None,
    quant_out: Tensor | None = None,
    scale_out: Tensor | None = None,
    residual_in: Tensor | None = None,
    rms_gamma: Tensor | None = None,
    rms_eps: float = 1e-6,
    scale_factor: Tensor | float | None = None,
    layout_code: int | None = None,
    use_oneshot: bool | None = None,
    fp32_acc: bool = False,
    *,
    block_quant_group_size: int | None = None,
    weight_bias: float = 0.0,
    algorithm: str = "auto",
    max_sms: int = 0,
    program: str | None = None,
) -> Tensor:
    """Sums `input` over the ranks, and goes on as the pattern says. Tensors that it does not use are left alone.

    Args:
        input: Contiguous bfloat16, float16 or float32 [tokens, hidden].
        trigger_completion_at_end: If False, a dependent launch lets the next kernel start before it has finished.
        output, norm_out: Allocated if the pattern writes them and they are not given.
        scale_factor: Divides for FP8, but multiplies for NVFP4.
        layout_code: A QuantizationSFLayout; None means 128x4.
        algorithm: "oneshot", "twoshot" or "nccl" in place of the route table's choice.

    Returns:
        `norm_out` if the pattern writes it, or else `quant_out`, or else `output`.
    """
    require_tensor("input", input, 2)
    if not isinstance(workspace, AllReduceFusionWorkspace):
        raise refusal(
            "workspace", f"must come from create_allreduce_fusion_workspace, not be {type(workspace).__name__}"
        )
    if not isinstance(pattern, int) or pattern not in _PATTERNS:
        raise refusal("pattern", f"must be from 0 to 5 or from 8 to 11, not {pattern!r}")
    if layout_code not in (None, 0, 1, 2):
        raise refusal("layout_code", f"must be a QuantizationSFLayout, not {layout_code!r}")
    output = (torch.empty_like(input) if output is None else output) if pattern == 0 else None
    norm_out = (torch.empty_like(input) if norm_out is None else norm_out) if pattern in WRITING_NORM else None
    result = output if pattern == 0 else norm_out if pattern in WRITING_NORM else quant_out
    if result is None:
        raise refusal("quant_out", f"is needed for pattern {pattern}")
    words = None
    if pattern in (8, 9) and block_quant_group_size not in FUSED_SIZES:
        words = checked_words(scale_out, input, block_quant_group_size)
        # Per-token FP8 comes first, so that the kernel checks `quant_out` and counts bad data.
        pattern, scale_out = 11, input.new_empty(input.shape[0], dtype=torch.float32)
        norm_out = torch.empty_like(input) if norm_out is None else norm_out
    if pattern == 0:
        residual_in = residual_out = rms_gamma = None
    if pattern not in _TAKING_FACTOR:
        scale_factor = None
    elif isinstance(scale_factor, (int, float)):
        scale_factor = input.new_full((1,), scale_factor, dtype=torch.float32)
    arguments = _arguments.allreduce_fusion(
        input,
        residual_in,
        rms_gamma,
        scale_factor,
        output,
        residual_out,
        norm_out,
        quant_out if pattern > 1 else None,
        scale_out if pattern in _WRITING_SCALES else None,
        pattern=_PATTERNS[pattern],
        rms_eps=rms_eps,
        weight_bias=weight_bias,
        fp32_acc=fp32_acc,
        scale_layout=_LAYOUTS[layout_code or 0],
        block_quant_group_size=block_quant_group_size or 0,
        algorithm=_algorithm_of(algorithm, use_oneshot),
        pdl=launch_with_pdl,
        release_early=not trigger_completion_at_end,
        max_sms=max_sms,
        program=program,
    )
    if is_compiling():
        _traced(input, workspace.handle, *arguments)
    else:
        _run(workspace.handle, *arguments)
    if words is not None:
        assert norm_out is not None and quant_out is not None and block_quant_group_size is not None
        quantize_groups(norm_out.view(input.shape), quant_out, words, block_quant_group_size)
    return result
