"""Which layers Ingot serves. Each `why_not` gives the reason to leave one on the framework's kernel, or None."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence

import ingot_kernels
import torch

_OPERATORS = {
    "moe": ("moe_routing", "grouped_fp8_gemm"),
    "sampling": ("sampling",),
    "fp4": ("mm_fp4",),
    "allreduce": ("allreduce_fusion",),
}
BLOCK = (128, 128)
NOT_BLOCK_FP8 = "the weights are not FP8 in blocks of 128 x 128"

# The part, as the switch names it, and why Ingot does not serve that layer.
Verdict = tuple[str, str | None]


def first_reason(*checks: tuple[object, str]) -> str | None:
    return next((reason for applies, reason in checks if applies), None)


def why_not_gpu(device: torch.device | None = None) -> str | None:
    major, minor = torch.cuda.get_device_capability(device)
    return None if (major, minor) == (9, 0) else f"this part serves only sm_90, not sm_{major}{minor}"


def why_not_gpu_for_fp4() -> str | None:
    major, minor = torch.cuda.get_device_capability()
    known = (major, minor) in ((9, 0), (10, 0), (10, 3), (10, 7))
    return None if known else f"Ingot has no kernels for sm_{major}{minor}"


def why_not_moe(
    *,
    block: Sequence[int] | None,
    dtype: torch.dtype,
    swiglu: bool,
    modifiers: Iterable[object],
    bias: bool,
    hidden: int,
    intermediate: int,
    experts: int,
    top_k: int,
) -> str | None:
    """`block` is None unless the weights are E4M3 and the activations' scales dynamic. Sizes are this rank's.

    `modifiers` are the activation's clamps and factors: a model that has one still calls its activation SiLU.
    """
    return first_reason(
        (tuple(block or ()) != BLOCK, NOT_BLOCK_FP8),
        (not swiglu, "the activation is not SwiGLU"),
        (any(each is not None for each in modifiers), "the activation is clamped or scaled"),
        (bias, "the experts have biases"),
        (dtype != torch.bfloat16, f"the activations are {dtype}, not torch.bfloat16"),
        (intermediate % 128, f"the intermediate size on a rank, {intermediate}, is no multiple of 128"),
        (hidden % 16, f"the hidden size, {hidden}, is no multiple of 16"),
        (experts > 2048 or top_k > 32, "there are over 2048 experts, or over 32 for a token"),
    )


def why_not_sampling(vocabulary: int) -> str | None:
    return f"the vocabulary, {vocabulary}, is over 2^20" if vocabulary > 2**20 else None


def start(verdicts: Iterable[Verdict], device: int | None = None, *, quiet: bool = False) -> None:
    """Loads every program of the parts that are served, so that no request waits for one, and prints the table."""
    counts = Counter(verdicts)
    for part, reason in counts:
        if reason is None:
            for operator in _OPERATORS[part]:
                ingot_kernels.preload(operator, device=device)
    if quiet:
        return
    lines = [f"Ingot {ingot_kernels.__version__}", f"  {'Part':<9}  Layers  Kernel"]
    for (part, reason), count in counts.items():
        lines.append(f"  {part:<9}  {count:>6}  {'Ingot' if reason is None else f'stock: {reason}'}")
    print("\n".join(lines), file=sys.stderr, flush=True)
