"""Draws saved results as one chart: a dot for each shape, at the best peer's time over Ingot's. Needs no GPU."""

import argparse
import json
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from results import Row, best_peer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

OPERATORS = {
    "grouped_fp8_gemm": "Grouped FP8 GEMM",
    "sampling": "Sampling",
    "sample_step": "Sampling step",
    "linear": "Dense layer",
    "mm_fp4": "FP4 GEMM",
    "moe_layer": "MoE layer",
}
PEERS = {
    "deep_gemm": "DeepGEMM",
    "flashinfer": "FlashInfer",
    "humming": "Humming",
    "humming_w8a8": "Humming in W8A8",
    "cublas_bf16": "cuBLAS BF16",
    "cake": "FlashInfer's cake",
    "argmax": "PyTorch's argmax",
    "vllm": "vLLM's sampler",
    "vllm_triton": "vLLM's Triton",
    "vllm_cutlass": "vLLM's CUTLASS",
    "marlin": "vLLM's Marlin",
    "triton_kernels": "vLLM's triton_kernels",
    "alpha_moe": "Alpha-MoE",
    "hpc_ops": "hpc-ops",
}
AHEAD, BEHIND, MUTED = "#0969da", "#d1490b", "#59636e"
# Each kind of dot: its legend, marker, edge and face.
STYLES = {
    "ahead": ("Ingot is faster", "o", AHEAD, AHEAD),
    "several": ("faster, and the peer needs several calls", "o", AHEAD, "none"),
    "behind": ("Ingot is slower", "D", BEHIND, BEHIND),
    "differs": ("Ingot's result is wrong", "x", "black", "black"),
}
# The left edges of the columns of figures, in widths of the plot.
COLUMNS = {"Slower on": 1.03, "Least": 1.24, "Least on": 1.37}
TITLE_WIDTH = 130


@dataclass
class Dot:
    shape: str
    ratio: float
    style: str


@dataclass
class Panel:
    title: str
    lines: dict[str, list[Dot]]


def _dot(row: Row, peer: str) -> Dot:
    result = row["libraries"][peer]
    if not row["libraries"]["ingot"]["agrees"]:
        style = "differs"
    elif result["x_ingot"] < 1:
        style = "behind"
    else:
        style = "several" if len(result.get("calls", ())) > 1 else "ahead"
    return Dot(f"{row['name']}, {PEERS[peer]}", result["x_ingot"], style)


def panel_of(report: Row) -> Panel:
    """A line for each group of shapes. A report is of one GPU, and so is each ratio."""
    lines, best = defaultdict(list), [(row, best_peer(row)) for row in report["results"]]
    for row, peer in best:
        if peer:
            lines[row.get("group", row["name"])].append(_dot(row, peer))
    # Only those that were right somewhere took part.
    right = {name for row, _ in best for name, each in row["libraries"].items() if each.get("agrees")}
    peers = ", ".join(
        f"{label} {report['versions'][name]}".removesuffix(" ?") for name, label in PEERS.items() if name in right
    )
    title = f"{OPERATORS[report['op']]} on one {report['gpu']}, against {peers}"
    if alone := sum(peer is None for _, peer in best):
        title += f"; no peer is right on {alone} more"
    return Panel(title, dict(lines))


def _draw_panel(axes: "Axes", panel: Panel, first_y: int) -> None:
    """The title takes the line at first_y, and if it is long the one above."""
    across = axes.get_yaxis_transform()
    title = textwrap.fill(panel.title, TITLE_WIDTH)
    axes.text(-0.33, first_y + 0.4, title, transform=across, va="bottom", weight="bold")
    axes.vlines(1, first_y + 0.5, first_y + len(panel.lines) + 0.5, color="black", linewidth=1)
    for y, (group, dots) in enumerate(panel.lines.items(), first_y + 1):
        least = min(dots, key=lambda dot: dot.ratio)
        losses = sum(dot.ratio < 1 for dot in dots)
        axes.text(-0.31, y, group, transform=across, va="center")
        ink = BEHIND if losses else "black"
        cells = [(f"{losses} of {len(dots)}", ink), (f"{least.ratio:.2f}", ink), (least.shape, MUTED)]
        for x, (text, colour) in zip(COLUMNS.values(), cells, strict=True):
            axes.text(x, y, text, transform=across, va="center", color=colour)


def draw(reports: list[Row], file: Path) -> None:
    """Raises ValueError if no peer was timed and right."""
    import matplotlib
    from matplotlib.figure import Figure

    panels = [panel for panel in map(panel_of, reports) if panel.lines]
    if not panels:
        raise ValueError("no peer was timed and right, so there is nothing to draw")
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context(
        {"svg.fonttype": "none", "svg.hashsalt": "ingot", "font.size": 9, "font.sans-serif": ["DejaVu Sans"]}
    ):
        line_count = sum(len(panel.lines) + 2 for panel in panels) - 1
        height = 1.3 + 0.2 * line_count
        # Opaque, so that it reads the same on a dark page.
        figure = Figure(figsize=(9, height), facecolor="white")
        axes = figure.add_axes((0.17, 0.75 / height, 0.47, 1 - 1.3 / height))
        placed: list[tuple[Dot, int]] = []
        y = 0
        for panel in panels:
            _draw_panel(axes, panel, y)
            placed += [(dot, line) for line, dots in enumerate(panel.lines.values(), y + 1) for dot in dots]
            y += len(panel.lines) + 2
        ratios = [1, *(dot.ratio for dot, _ in placed)]
        limits = min(ratios) / 1.3, max(ratios) * 1.2
        marks = [2.0**power for power in range(-10, 11)] + [0.7, 0.8, 0.9, 1.25, 1.5] * (limits[1] / limits[0] < 6)
        ticks = sorted(mark for mark in marks if limits[0] <= mark <= limits[1])
        lines = sorted({line for _, line in placed})
        # One path for all guides keeps the file small.
        axes.plot([*limits, float("nan")] * len(lines), [line for line in lines for _ in range(3)], c="#e6e9ec", lw=1)
        for style, (label, marker, edge, face) in STYLES.items():
            if points := [(dot.ratio, line) for dot, line in placed if dot.style == style]:
                axes.plot(*zip(*points, strict=True), marker, label=label, mec=edge, mfc=face, ms=4.5, clip_on=False)
        axes.set(xscale="log", xlim=limits, ylim=(line_count - 0.3, -0.5), yticks=[])
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.set_xlabel("The best peer's time over Ingot's")
        axes.spines[["top", "right", "left"]].set_visible(False)
        for heading, x in COLUMNS.items():
            axes.text(x, -2, heading, transform=axes.get_yaxis_transform(), va="center", color=MUTED)
        figure.text(0.015, 1 - 0.25 / height, "Ingot beside the fastest peer on each shape", size=11)
        figure.legend(loc="lower center", ncols=len(STYLES), frameon=False, borderaxespad=0.2)
        figure.savefig(file, bbox_inches="tight", metadata={"Date": None} if file.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="files from peer_bench --json")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="SVG or PNG")
    arguments = parser.parse_args()
    try:
        draw([json.loads(file.read_text()) for file in arguments.results], arguments.output)
    except (KeyError, TypeError) as error:
        parser.error(f"these are not results of peer_bench: {error!r}")
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
