"""Watches a policy's live observations: a sample for the gate, and the shadow's comparisons."""

import random
from collections import deque
from time import monotonic
from typing import Any

import msgspec
import numpy as np

from actline.arrays import Array, Arrays
from actline.policy.interface import MASK, Action, Interface
from actline.policy.rows import RowReader
from actline.policy.runtime import Policy
from actline.policy.tensors import Rows
from actline.server.batcher import Batcher, Resources
from actline.server.metrics import LATENCY, Rates

_SAMPLES = 64
_SAMPLE_ROWS = 16
_SAMPLE_EVERY = 0.02
_SAMPLE_BYTES = 2**17
_SHADOW_ROWS = 64


class ShadowReport(msgspec.Struct):
    """How far the shadow's actions were from the active version's, row by row."""

    version: int
    against: int
    rows: int = 0
    failed_rows: int = 0
    total_difference: float = 0.0
    max_difference: float = 0.0

    def add(self, other: "ShadowReport") -> None:
        if (other.version, other.against) == (self.version, self.against):
            self.rows += other.rows
            self.failed_rows += other.failed_rows
            self.total_difference += other.total_difference
            self.max_difference = max(self.max_difference, other.max_difference)

    def summary(self) -> dict[str, Any]:
        fields = msgspec.structs.asdict(self)
        total = fields.pop("total_difference")
        return fields | {"mean_difference": total / self.rows if self.rows else 0.0}


class Traffic:
    """The event loop writes here; other threads only take snapshots."""

    def __init__(self, name: str, resources: Resources) -> None:
        self.latencies = Rates(resources.metrics.series(LATENCY, name))
        self.shadow_report: ShadowReport | None = None
        self._resources = resources
        self._recent: deque[Arrays] = deque(maxlen=_SAMPLES)
        self._next_sample = 0.0
        self._shadow_is_busy = False

    def sample(self, interface: Interface, feeds: Arrays) -> None:
        if (now := monotonic()) >= self._next_sample:
            # After a pause, a burst is sampled whole.
            earliest = now - _SAMPLES * _SAMPLE_EVERY
            self._next_sample = max(self._next_sample, earliest) + _SAMPLE_EVERY
            self._recent.append(_some_rows(interface, feeds, _SAMPLE_ROWS))

    def recent(self) -> list[Arrays]:
        """Recent observations, newest first: as many as are cheap to share with other replicas."""
        chosen, size = [], 0
        for rows in reversed(self._recent.copy()):
            if size < _SAMPLE_BYTES:
                chosen.append(rows)
                size += sum(array.nbytes for array in rows.values())
        return chosen

    def shadow(self, active: Batcher, shadow: Batcher, share: float, feeds: Arrays) -> None:
        """Compare on a thread, one batch at a time: under load the shadow sees less, not later."""
        if self._shadow_is_busy or random.random() >= share:
            return
        self._shadow_is_busy = True
        rows = _some_rows(active.policy.interface, feeds, _SHADOW_ROWS)
        loop, threads = self._resources.loop, self._resources.threads
        comparing = loop.run_in_executor(threads, _compare, active, shadow, rows)
        comparing.add_done_callback(lambda done: self._record(done.result()))

    def _record(self, new: ShadowReport) -> None:
        self._shadow_is_busy = False
        if self.shadow_report:
            new.add(self.shadow_report)
        self.shadow_report = new


def fresh_rows(reader: RowReader, sample: Arrays) -> Rows:
    """Sampled rows as at the start of an episode: one version's memory never feeds another."""
    obs = {name: array for name, array in sample.items() if name != MASK}
    return reader.read(obs, sample.get(MASK))


def usable_rows(policy: Policy, outputs: Arrays) -> Array:
    faulty = policy.faulty_rows(outputs)
    return np.ones(len(next(iter(outputs.values()))), bool) if faulty is None else ~faulty


def difference(action: Action, old: Arrays, new: Arrays) -> Array:
    """For each row, the largest change in any dimension; for a discrete action, 0 or 1."""
    before, after = old[action.name], new[action.name]
    with np.errstate(all="ignore"):
        change = before != after if action.kind == "discrete" else abs(after - before.astype(float))
    largest: Array = change.reshape(len(change), -1).max(axis=1).astype(float)
    return largest


def _some_rows(interface: Interface, feeds: Arrays, most: int) -> Arrays:
    names = [each.name for each in interface.inputs] + [MASK] * interface.maskable
    if (rows := len(feeds[names[0]])) == 1:
        return {name: feeds[name] for name in names}
    row_bytes = sum(feeds[name][0].nbytes for name in names)
    chosen = random.sample(range(rows), min(rows, most, 1 + _SAMPLE_BYTES // row_bytes))
    return {name: feeds[name][chosen] for name in names}


def _compare(active: Batcher, shadow: Batcher, sample: Arrays) -> ShadowReport:
    rows = len(next(iter(sample.values())))
    report = ShadowReport(shadow.version, active.version, failed_rows=rows)
    try:
        feeds = active.reader.feeds([fresh_rows(active.reader, sample)])
        old, new = active.policy.run(feeds), shadow.policy.run(feeds)
        usable = usable_rows(active.policy, old) & usable_rows(shadow.policy, new)
        changes = [difference(action, old, new) for action in active.policy.interface.actions]
    except Exception:
        return report
    change = np.max(changes, axis=0)[usable]
    report.rows, report.failed_rows = len(change), rows - len(change)
    report.total_difference, report.max_difference = (
        float(change.sum()),
        float(change.max(initial=0)),
    )
    return report
