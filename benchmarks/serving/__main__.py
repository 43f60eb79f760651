"""The serving benchmark: `python -m benchmarks.serving [ROW ...]`. Needs Linux and wrk."""

import os
import shutil
from functools import partial
from pathlib import Path

import cyclopts

from benchmarks.serving import behaviour, comparisons
from benchmarks.serving.report import Report
from benchmarks.serving.servers import CLIENT_CORE

ROWS = {
    "fleet": comparisons.fleet,
    "latency": comparisons.latency,
    "bulk": comparisons.bulk,
    "clients": comparisons.clients,
    "clients-bulk": partial(comparisons.clients, rows=256),
    "footprint": behaviour.footprint,
    "robots": behaviour.robots,
    "swaps": behaviour.swaps,
    "swap-latency": behaviour.swap_latency,
    "neighbour": behaviour.neighbour,
}


def main(*rows: str, export: Path | None = None, rounds: int = 5, seconds: int = 3) -> None:
    """Run actline beside its peers and print the ratios. Exits with 1 if a target is missed.

    Parameters
    ----------
    rows
        Any of fleet, latency, bulk, clients, clients-bulk, footprint, robots, swaps,
        swap-latency and neighbour. With no row and no export, all of them.
    export
        An ONNX file with one float32 input, to race under the fleet's load.
    rounds
        How often each contender runs.
    seconds
        The length of one run.
    """
    if unknown := set(rows) - set(ROWS):
        raise SystemExit(f"unknown rows {sorted(unknown)}; choose from {list(ROWS)}")
    if not shutil.which("wrk"):
        raise SystemExit("wrk is not installed; on Debian: apt-get install wrk")
    os.sched_setaffinity(0, {CLIENT_CORE})
    report = Report(rounds, seconds)
    for row in rows if rows or export else ROWS:
        ROWS[row](report)
    if export:
        comparisons.exported(report, export)
    if report.missed:
        raise SystemExit(f"\nMissed: {'; '.join(report.missed)}")


cyclopts.run(main)
