"""Draws each ratio against its target: `python -m benchmarks.chart bench.json FILE.svg`."""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.table import Row


def draw(rows, path):
    rows = [row for row in rows if row.target and len(row.runs) > 1 and row.durability]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "rbnb", "font.size": 9}
    figure, axes = plt.subplots(figsize=(8, 0.9 + 0.42 * len(rows)), layout="constrained")
    for place, row in enumerate(rows):
        # For a time, less is better. Invert its ratio, so that it reads like a speed.
        power = 1 if row.target[0] == "at least" else -1
        speedup, target = row.result**power, row.target[1] ** power
        axes.plot(
            [1, speedup],
            [place] * 2,
            "#2a7ab9" if row.met else "#d9822b",
            lw=12,
            solid_capstyle="butt",
        )
        axes.plot(target, place, "k|", markersize=18, label=None if place else "target")
        axes.annotate(
            f"{speedup:.2f}", (1.01, place), xycoords=("axes fraction", "data"), va="center"
        )
    names = [
        f"{row.workload.replace('`', '')}\nagainst {row.against or ' and '.join([*row.runs][1:])}"
        for row in rows
    ]
    axes.set_yticks(range(len(rows)), names)
    axes.set_xscale("log")
    axes.set_xticks(ticks := [0.1, 0.25, 0.5, 1, 2, 4, 8], map(str, ticks))
    axes.minorticks_off()
    axes.axvline(1, color="grey", lw=1)
    axes.set_xlabel("rbnb is this many times as fast. Orange misses its target.")
    axes.invert_yaxis()
    axes.legend(loc="upper left", frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    results = json.loads(Path(sys.argv[1]).read_text())["benchmarks"]
    draw([Row(**row) for each in results for row in each["extra_info"]["rows"]], sys.argv[2])
