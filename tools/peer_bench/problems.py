"""Shapes of the grouped GEMM, and random operands for them."""

from dataclasses import dataclass

import torch
from ingot_kernels.gemm import get_mn_major_tma_aligned_tensor

MOST_EXPERTS_PER_TOKEN = 10
# The mean rows of an expert from which a call is no longer bound by reading weights, and then by memory at all.
PREFILL_ROWS, DENSE_ROWS = 64, 2048


@dataclass(frozen=True)
class Shape:
    name: str
    m: int
    n: int
    k: int
    groups: int
    alignment: int = 128
    valid_rows: int | None = None
    scales: str = "fp32"
    layout: str = "contiguous"
    epilogue: str = "none"

    @property
    def peers_have_it(self) -> bool:
        return self.m > 0 and (self.scales, self.epilogue) == ("fp32", "none") and self.layout != "indptr"

    @property
    def work(self) -> str:
        rows = (self.m if self.valid_rows is None else self.valid_rows) / self.groups
        return "decode" if rows < PREFILL_ROWS else "prefill" if rows < DENSE_ROWS else "dense"


def _rows_per_expert(shape: Shape, rows: int) -> list[int]:
    """Each token picks distinct experts uniformly. If that would not fit in m, experts get whole segments."""
    top_k = max(k for k in range(1, min(MOST_EXPERTS_PER_TOKEN, shape.groups) + 1) if rows % k == 0)
    picks = torch.rand(rows // top_k, shape.groups).topk(top_k).indices
    counts: list[int] = picks.flatten().bincount(minlength=shape.groups).tolist()
    if shape.layout == "masked":
        fits = max(counts) <= shape.m // shape.groups
        return counts if fits else [(rows + expert) // shape.groups for expert in range(shape.groups)]
    if sum(-(-count // shape.alignment) for count in counts) * shape.alignment <= shape.m:
        return counts
    segments = -(-rows // shape.alignment)
    ends = [min(rows, segments * expert // shape.groups * shape.alignment) for expert in range(shape.groups + 1)]
    return [end - start for start, end in zip(ends, ends[1:], strict=False)]


def labels_of(shape: Shape) -> torch.Tensor:
    labels = torch.full((shape.m,), -1, dtype=torch.int32)
    start = 0
    for expert, count in enumerate(
        _rows_per_expert(shape, min(shape.m, shape.m if shape.valid_rows is None else shape.valid_rows))
    ):
        labels[start : start + count] = expert
        start += shape.m // shape.groups if shape.layout == "masked" else -(-count // shape.alignment) * shape.alignment
    return labels


@dataclass
class Problem:
    """Padding is zero and A's scales are MN-major, which is what DeepGEMM wants."""

    shape: Shape
    a: torch.Tensor
    b: torch.Tensor
    a_scale: torch.Tensor
    b_scale: torch.Tensor
    labels: torch.Tensor

    @staticmethod
    def of(shape: Shape, seed: int) -> "Problem":
        torch.manual_seed(seed)
        labels = labels_of(shape).cuda()
        k_blocks = -(-shape.k // 128)
        with torch.device("cuda"):
            a = (
                torch.randn(shape.m, shape.k, dtype=torch.bfloat16)
                .mul_(100)
                .clamp_(-448, 448)
                .masked_fill_(labels[:, None] < 0, 0)
            )
            b = torch.randn(shape.groups, shape.n, shape.k, dtype=torch.bfloat16).mul_(100).clamp_(-448, 448)
            a_scale = (torch.rand(shape.m, k_blocks) + 0.5) / 100
            b_scale = (torch.rand(shape.groups, -(-shape.n // 128), k_blocks) + 0.5) / 100
        e4m3 = torch.float8_e4m3fn
        return Problem(shape, a.to(e4m3), b.to(e4m3), get_mn_major_tma_aligned_tensor(a_scale), b_scale, labels)

    def operands(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]:
        return self.a, self.b, self.a_scale, self.b_scale, self.labels

    def masked_operands(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """A, its scales, and each group's count of rows."""
        groups = (self.shape.groups, -1)
        counts = (self.labels >= 0).view(groups).sum(1, dtype=torch.int32)
        return (
            self.a.view(*groups, self.shape.k),
            get_mn_major_tma_aligned_tensor(self.a_scale.reshape(*groups, self.a_scale.shape[1])),
            counts,
        )

    def new_output(self) -> torch.Tensor:
        return torch.full((self.shape.m, self.shape.n), torch.nan, dtype=torch.bfloat16, device="cuda")

    def worst_row_difference(self, out: torch.Tensor, reference: torch.Tensor) -> float:
        """Relative, over the rows that are not padding. A row that was left unwritten counts as 1."""
        live = self.labels >= 0
        wanted = reference[live].float()
        differences = ((out[live].float() - wanted).norm(dim=1) / wanted.norm(dim=1)).nan_to_num(1, 1)
        return round(differences.max().item(), 6) if len(differences) else 0.0
