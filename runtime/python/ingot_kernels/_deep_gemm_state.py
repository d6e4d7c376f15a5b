"""DeepGEMM's process-wide settings, and its psum layout, which gives only the row at which each expert ends."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._errors import refusal
from ._torch import require_tensor, torch

if TYPE_CHECKING:
    from torch import Tensor


@dataclass
class _Settings:
    alignment: int = 128
    max_sms: int = 0
    pdl: bool = False


settings = _Settings()


def psum_rows(name: str, ends: Tensor, like: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of `like`: its expert or -1, and whether it lies in the gap from an expert's end to the alignment.

    If the ends fall, leave the rows or lie in such a gap, every row gets an expert that is out of range.
    """
    require_tensor(name, ends, 1)
    if ends.dtype != torch.int32:
        raise refusal(name, f"must be int32, not {ends.dtype}")
    if ends.device != like.device:
        raise refusal(name, f"must be on {like.device}, not {ends.device}")
    m, groups, alignment = like.shape[0], ends.shape[0], settings.alignment
    edges = torch.cat([ends.new_zeros(1), ends, ends.new_full((1,), m)])
    rows = torch.arange(m, dtype=torch.int32, device=ends.device)
    experts = torch.searchsorted(edges, rows, right=True, out_int32=True) - 1  # Inductor cannot search a slice
    starts = (edges + (alignment - 1)).div(alignment, rounding_mode="floor") * alignment
    gaps = rows < starts.index_select(0, experts)
    valid = (edges[1:] >= edges[:-1]).all() & ((ends == edges[:-2]) | (ends >= starts[:-2])).all()
    return experts.masked_fill(gaps | (experts == groups), -1).where(valid, groups), gaps & valid
