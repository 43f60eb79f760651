"""Runs contenders in alternating rounds, and prints figures beside their targets."""

import argparse
import operator
import resource
import shutil
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

from benchmarks.serving.load import Timing

RELATIONS = {">=": operator.ge, "<=": operator.le, "<": operator.lt}


@dataclass
class Report:
    rounds: int
    seconds: int
    missed: list[str] = field(default_factory=list)

    def race(self, title: str, contenders: dict[str, Callable[[int], Timing]]) -> dict[str, Timing]:
        """Each contender's medians over the rounds, after a second of warm-up."""
        for run in contenders.values():
            run(1)
        return self.table(title, self.alternate(contenders))

    def alternate(self, contenders: dict[str, Callable[[int], Timing]]) -> dict[str, list[Timing]]:
        timings = {name: [] for name in contenders}
        for _ in range(self.rounds):
            for name, run in contenders.items():
                timings[name].append(run(self.seconds))
        return timings

    def table(self, title: str, timings: dict[str, list[Timing]]) -> dict[str, Timing]:
        print_header(title, "", "requests/s", "range", "p50 µs", "p99 µs", "failed")
        medians = {}
        for name, rounds in timings.items():
            rates = [timing.rate for timing in rounds]
            medians[name] = middle = typical(rounds)
            spread = f"{min(rates):,.0f}–{max(rates):,.0f}"
            print_row(name, middle.rate, spread, middle.p50, middle.p99, middle.failed)
        print()
        if failed := sum(timing.failed for name, timing in medians.items() if "actline" in name):
            self.target("actline's failed requests", failed, "<=", 0)
        return medians

    def target(self, what: str, value: float, relation: str, goal: float) -> None:
        met = RELATIONS[relation](value, goal)
        if not met:
            self.missed.append(what)
        print(f"- {what}: {value:.3g} (target {relation} {goal}{'' if met else ', MISSED'})")


def typical(rounds: list[Timing]) -> Timing:
    return Timing(
        rate=median(timing.rate for timing in rounds),
        p50=median(timing.p50 for timing in rounds),
        p99=median(timing.p99 for timing in rounds),
        failed=sum(timing.failed for timing in rounds),
    )


def print_header(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    print_row(*columns)
    print("|---|" + "--:|" * (len(columns) - 1))


def print_row(*cells: str | float) -> None:
    def text(cell):
        if isinstance(cell, str):
            return cell
        return f"{cell:.2g}" if abs(cell) < 9.95 else f"{cell:,.0f}"

    print(f"| {' | '.join(map(text, cells))} |", flush=True)


def seconds_of(call: Callable, *args) -> float:
    start = time.perf_counter()
    call(*args)
    return time.perf_counter() - start


def run_parts(about: str, parts: dict[str, Callable[[Report], None]], seconds: int) -> None:
    """The command line of a benchmark. It exits with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}")
    parser.add_argument("--rounds", type=int, default=3, help="how often each contender runs")
    parser.add_argument("--seconds", type=int, default=seconds, help="the length of one run")
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"unknown parts: {', '.join(unknown)}")
    if not shutil.which("wrk"):
        parser.error("wrk is not installed; on Debian: apt-get install wrk")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    report = Report(args.rounds, args.seconds)
    for part in args.parts or parts:
        parts[part](report)
    sys.exit(f"Missed: {'; '.join(report.missed)}" if report.missed else 0)
