"""Draws the first table of docs/benchmarks.md: `python -m benchmarks.chart`."""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| \[(.+?)\]\(#.+?\) \| (.+?) \| \**(\D*([\d.]+)×).*? \| (.+?) \|$", re.M)
WIDEST = 5

rows = ROW.findall((DOCS / "benchmarks.md").read_text(encoding="utf-8"))
figure = Figure(figsize=(9, 0.32 * len(rows) + 0.8), layout="constrained")
axes = figure.subplots()
for place, (measure, peer, wording, ratio, target) in enumerate(rows):
    lead, goal = float(ratio), float(target.rstrip("×"))
    colour = "#9ecae1" if lead >= goal else "#fdae6b"
    axes.barh(measure, min(lead, WIDEST), color=colour)
    axes.text(0.05, place, wording, va="center", fontsize=9)
    axes.text(WIDEST + 0.05, place, peer, va="center", fontsize=9)
    axes.vlines(goal, place - 0.4, place + 0.4, "black")
axes.set(xlim=(0, WIDEST), ylim=(len(rows) - 0.5, -0.5))
axes.set_xlabel("times as fast as the peer on the right; the black mark is the target")
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "benchmarks.png", dpi=110)
