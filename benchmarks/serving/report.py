"""Runs contenders in alternating rounds, and prints figures beside their targets."""

import operator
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
        timings = {name: [] for name in contenders}
        for _ in range(self.rounds):
            for name, run in contenders.items():
                timings[name].append(run(self.seconds))
        return self.table(title, timings)

    def table(self, title: str, timings: dict[str, list[Timing]]) -> dict[str, Timing]:
        print(f"\n### {title}\n\n| | requests/s | range | p50 µs | p99 µs | failed |")
        print("|---|--:|--:|--:|--:|--:|")
        medians = {}
        for name, rounds in timings.items():
            rates = [timing.rate for timing in rounds]
            medians[name] = middle = Timing(
                rate=median(rates),
                p50=median(timing.p50 for timing in rounds),
                p99=median(timing.p99 for timing in rounds),
                failed=sum(timing.failed for timing in rounds),
            )
            print(
                f"| {name} | {middle.rate:,.0f} | {min(rates):,.0f}–{max(rates):,.0f} "
                f"| {middle.p50:,.0f} | {middle.p99:,.0f} | {middle.failed} |"
            )
        print()
        if failed := sum(timing.failed for name, timing in medians.items() if "actline" in name):
            self.target("actline's failed requests", failed, "<=", 0)
        return medians

    def target(self, what: str, value: float, relation: str, goal: float) -> None:
        met = RELATIONS[relation](value, goal)
        if not met:
            self.missed.append(what)
        print(f"- {what}: {value:.3g} (target {relation} {goal}{'' if met else ', MISSED'})")
