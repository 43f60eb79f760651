"""Prometheus metrics. Counting is list arithmetic: the library's locks cost more than a row."""

import os
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import msgspec
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from actline.server.machine import is_running


class Family(NamedTuple):
    name: str
    kind: str
    label: str
    help: str
    bounds: tuple[float, ...] = ()


LATENCY = Family(
    "actline_request_seconds",
    "histogram",
    "policy",
    "From an answered request's first byte until its actions were ready.",
    (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0),
)
BATCH_ROWS = Family(
    "actline_batch_rows",
    "histogram",
    "policy",
    "Rows in one run of a model.",
    (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 4096),
)
REJECTIONS = Family("actline_rejections", "counter", "code", "Requests answered with an error.")
PUSHES = Family("actline_pushes", "counter", "policy", "New versions stored.")
QUEUE_ROWS = Family("actline_queue_rows", "gauge", "policy", "Rows waiting for a model.")
_REQUESTS = Family("actline_requests", "counter", "policy", "Act requests answered with actions.")
_FAMILIES = (LATENCY, BATCH_ROWS, QUEUE_ROWS, REJECTIONS, PUSHES)

Cells = dict[str, dict[str, list[float]]]
"""By family, then by label: the count in each bucket, if it has any, and last the sum."""


class Series:
    """One family's numbers for one label. Only the event loop changes them."""

    def __init__(self, bounds: tuple[float, ...], cells: list[float]) -> None:
        self._bounds = bounds
        self._cells = cells

    def add(self, amount: float = 1) -> None:
        self._cells[-1] += amount

    def counts(self) -> list[float]:
        return self._cells[:-1]

    def set(self, value: float) -> None:
        self._cells[-1] = value

    def observe(self, values: list[float]) -> None:
        cells, bounds = self._cells, self._bounds
        for value in values:
            cells[bisect_left(bounds, value)] += 1
        cells[-1] += sum(values)


class Rates:
    """Turns a histogram's totals into counts a second, over the last second or two."""

    def __init__(self, series: Series) -> None:
        self._series = series
        self._marks = deque([(monotonic(), series.counts())], maxlen=2)

    def read(self) -> list[float]:
        now, counts = monotonic(), self._series.counts()
        if now - self._marks[-1][0] >= 1:
            self._marks.append((now, counts))
        since, before = self._marks[0]
        return [(a - b) / max(now - since, 0.1) for a, b in zip(counts, before, strict=True)]


def quantile(family: Family, counts: list[float], share: float) -> float | None:
    """Estimated within its bucket, as Prometheus does."""
    below = [0.0, *accumulate(counts)]
    if not below[-1]:
        return None
    edges, bucket = (
        [0, *family.bounds, family.bounds[-1]],
        bisect_left(below, share * below[-1]) - 1,
    )
    part = (share * below[-1] - below[bucket]) / counts[bucket]
    return edges[bucket] + part * (edges[bucket + 1] - edges[bucket])


class Metrics:
    """This worker's numbers. Workers add theirs up through files in `shared`."""

    def __init__(self, shared: Path | None) -> None:
        self._shared = shared
        self._cells: Cells = {family.name: {} for family in _FAMILIES}
        self._published = b""

    def series(self, family: Family, label: str) -> Series:
        zeros = [0.0] * (len(family.bounds) + 2 if family.bounds else 1)
        return Series(family.bounds, self._cells[family.name].setdefault(label, zeros))

    def publish(self) -> None:
        if self._shared and (snapshot := msgspec.json.encode(self._cells)) != self._published:
            draft = self._shared / f"{os.getpid()}.new"
            draft.write_bytes(snapshot)
            draft.replace(draft.with_suffix(".json"))
            self._published = snapshot

    def render(self, extra: Iterable[Metric]) -> bytes:
        totals = self._totals()
        families = [_family(family, totals[family.name]) for family in _FAMILIES]
        answered = {policy: [sum(cells[:-1])] for policy, cells in totals[LATENCY.name].items()}
        families.append(_family(_REQUESTS, answered))
        return generate_latest(_Collected([*families, *extra]))

    def _totals(self) -> Cells:
        if self._shared is None:
            return self._cells
        # Publish first, so that a scrape of another worker never sees a counter go back.
        self.publish()
        totals: Cells = defaultdict(dict)
        for file in self._shared.glob("*.json"):
            worker = msgspec.json.decode(file.read_bytes(), type=Cells)
            if not is_running(int(file.stem)):
                del worker[QUEUE_ROWS.name]
            for name, series in worker.items():
                for label, cells in series.items():
                    before = totals[name].get(label, [0.0] * len(cells))
                    totals[name][label] = [a + b for a, b in zip(before, cells, strict=True)]
        return totals


def gauge(name: str, help: str, value: float | Mapping[str, float]) -> Metric:
    """A figure that is read at the time of the scrape: one number, or one for each policy."""
    if not isinstance(value, Mapping):
        return GaugeMetricFamily(name, help, value)
    metric = GaugeMetricFamily(name, help, labels=["policy"])
    for policy, number in value.items():
        metric.add_metric([policy], number)
    return metric


def _family(family: Family, series: dict[str, list[float]]) -> Metric:
    labels = [family.label]
    if family.kind == "histogram":
        histogram = HistogramMetricFamily(family.name, family.help, labels=labels)
        edges = [*(str(float(bound)) for bound in family.bounds), "+Inf"]
        for label, (*counts, total) in list(series.items()):
            histogram.add_metric([label], list(zip(edges, accumulate(counts), strict=True)), total)
        return histogram
    kind = CounterMetricFamily if family.kind == "counter" else GaugeMetricFamily
    metric = kind(family.name, family.help, labels=labels)
    for label, (value,) in list(series.items()):
        metric.add_metric([label], value)
    return metric


class _Collected(NamedTuple):
    metrics: list[Metric]

    def collect(self) -> Iterator[Metric]:
        return iter(self.metrics)
