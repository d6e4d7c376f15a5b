"""Which layers Ingot serves. Each `why_not` gives the reason to leave one on the framework's kernel, or None."""

import sys
from collections import Counter
from collections.abc import Iterable

import ingot_kernels
import torch

from . import SWITCH, switch_words

_OPERATORS = {
    "moe": ("moe_routing", "moe_decode"),  # and each layer preloads the products of its format
    "linear": (
        *(f"linear/{design}_{type}" for design in ("few_rows", "tiles") for type in ("fp8", "bf16", "fp16")),
        *("linear/tall_tiles_fp8", "linear/prologue_bf16", "linear/prologue_fp16"),
    ),
    "rope": ("qk_norm_rope",),
    "sampling": ("sampling",),
    "step": ("sampling",),
    "fp4": ("mm_fp4",),
    "allreduce": ("allreduce_fusion",),
}

# The part, as the switch names it, and why Ingot does not serve that layer.
Verdict = tuple[str, str | None]


def first_reason(*checks: tuple[object, str]) -> str | None:
    return next((reason for applies, reason in checks if applies), None)


def why_not_gpu() -> str | None:
    major, minor = torch.cuda.get_device_capability()
    return None if (major, minor) == (9, 0) else f"this part serves only sm_90, not sm_{major}{minor}"


def why_no_kernels(device: torch.device | None = None) -> str | None:
    major, minor = torch.cuda.get_device_capability(device)
    known = (major, minor) in ((9, 0), (10, 0), (10, 3), (10, 7))
    return None if known else f"Ingot has no kernels for sm_{major}{minor}"


def why_not_gpu_for_moe() -> str | None:
    """The experts have never run on Blackwell or Rubin, where packed ones have only mma.sync."""
    unasked = why_not_gpu() and "moe" not in switch_words()
    return why_no_kernels() or first_reason((unasked, f"on this GPU, {SWITCH} must name moe"))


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
