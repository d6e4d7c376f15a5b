"""From timings to the rows of the report, and to what is printed."""

import statistics
from collections import defaultdict
from typing import Any

Row = dict[str, Any]


def medians(times: dict[str, list[float]]) -> dict[str, float]:
    return {name: round(statistics.median(us), 2) for name, us in times.items()}


def with_times(rows: dict[str, Row], times: dict[str, list[float]]) -> dict[str, Row]:
    measured: dict[str, Row] = {
        name: {
            "us": round(statistics.median(us), 1),
            "min_us": round(min(us), 1),
            "max_us": round(max(us), 1),
            "x_ingot": round(statistics.median(x / own for x, own in zip(us, times["ingot"], strict=True)), 3),
        }
        for name, us in times.items()
    }
    return {name: {**measured.get(name, {}), **row} for name, row in rows.items()}


def summaries(results: list[Row]) -> dict[str, dict[str, Row]]:
    """Of each peer's time over Ingot's: for all shapes, for each class that they are in, and for each group."""
    members: dict[str, list[Row]] = defaultdict(list, all=results)
    for row in results:
        for name in row.get("classes", ()):
            members[name].append(row)
    for row in results:
        if "group" in row:
            members[row["group"]].append(row)
    peers: dict[str, dict[str, Row]] = defaultdict(dict)
    for name, rows in members.items():
        ratios = defaultdict(list)
        for row in rows:
            for peer, result in row["libraries"].items():
                if peer != "ingot" and "x_ingot" in result:
                    ratios[peer].append((result["x_ingot"], row["name"]))
        for peer, each in ratios.items():
            mean = round(statistics.geometric_mean(ratio for ratio, _ in each), 2)
            least, shape = min(each)
            peers[peer][name] = {"rows": len(each), "geometric_mean": mean, "least": least, "least_on": shape}
    return dict(peers)


def geometric_means(results: list[Row]) -> dict[str, dict[str, float]]:
    return {
        peer: {name: summary["geometric_mean"] for name, summary in its.items()}
        for peer, its in summaries(results).items()
    }


def best_peer(row: Row) -> str | None:
    """The quickest that gave the right result."""
    peers = {name: each for name, each in row["libraries"].items() if not name.startswith("ingot")}
    ratios = {name: each["x_ingot"] for name, each in peers.items() if "x_ingot" in each and each["agrees"]}
    return min(ratios, key=ratios.__getitem__, default=None)


def print_losses(results: list[Row]) -> None:
    """Every one, and no mean, which would hide them."""
    compared = [(row["libraries"][peer]["x_ingot"], row["name"], peer) for row in results if (peer := best_peer(row))]
    losses = sorted(each for each in compared if each[0] < 1)
    print(
        f"Of {len(results)} rows, {len(compared)} have a peer that is right, and the best is faster on {len(losses)}."
    )
    for ratio, shape, peer in losses:
        print(f"  {shape:34} {peer} takes {ratio:.3f} of Ingot's time")


def print_row(row: Row) -> None:
    cells = []
    for name, result in row["libraries"].items():
        cell = f"{name}{'*' * (name == best_peer(row))}"
        if "us" in result:
            cell += f" {result['us']:7.1f} us ({result['x_ingot']:5.2f} x)"
        if "error" in result:
            cell += f" off {result['error']:.2%}"
        if "refused" in result:
            cell += " refuses it"
        elif not result["agrees"]:
            wrong = result.get("wrong_rows")
            cell += f" {wrong} WRONG" if wrong else f" DIFFERS by {result['difference']:.3g}"
        cells.append(cell)
    if "floor_us" in row:
        cells.append(f"floor {row['floor_us']:.1f} us")
    if "error_ratio" in row:
        cells.append(f"error {row['error_ratio']:.2f} x {row['error_ratio_to']}'s")
    print(f"{row['name']:34}", *cells, sep="  ", flush=True)
