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


def print_summaries(peers: dict[str, dict[str, Row]]) -> None:
    for peer, its in peers.items():
        print(f"{peer}'s time over Ingot's:")
        for name, each in its.items():
            mean, least = each["geometric_mean"], each["least"]
            print(
                f"  {name:22}{each['rows']:3} rows, geometric mean {mean:5.2f}, least {least:6.3f} on", each["least_on"]
            )


def print_row(row: Row) -> None:
    cells = []
    for name, result in row["libraries"].items():
        if "refused" in result:
            cells.append(f"{name} refuses it")
            continue
        verdict = ""
        if not result["agrees"]:
            wrong = result.get("wrong_rows")
            verdict = f", {wrong} WRONG" if wrong else f", DIFFERS by {result['difference']:.3g}"
        cells.append(f"{name} {result['us']:7.1f} us ({result['x_ingot']:5.2f} x{verdict})")
    print(f"{row['name']:28}", *cells, sep="  ", flush=True)
