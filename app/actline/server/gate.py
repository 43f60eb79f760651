"""The gate: new weights must behave on the observations that robots have just sent."""

from contextlib import suppress

import numpy as np

from actline.arrays import Arrays
from actline.errors import ActlineError
from actline.server.batcher import Batcher
from actline.server.traffic import difference, fresh_rows, usable_rows

_MOST_BYTES = 2**20


class Gate:
    """Recent observations, and what the active version makes of them. Building one blocks."""

    def __init__(self, active: Batcher, samples: list[Arrays]) -> None:
        self._active = active
        self.interface = active.policy.interface
        self.feeds: Arrays = {}
        self._expected: Arrays = {}
        fitting, size = [], 0
        for sample in samples:
            with suppress(ActlineError):  # Sampled under an earlier interface.
                if size < _MOST_BYTES:
                    fitting.append(fresh_rows(active.reader, sample))
                    size += sum(array.nbytes for array in sample.values())
        if fitting:
            with suppress(ActlineError):  # No fault of the new weights, which may be the cure.
                self._expected = active.policy.run(feeds := active.reader.feeds(fitting))
                self.feeds = feeds

    def judge(self, outputs: Arrays, max_change: float | None) -> None:
        policy, version = self._active.policy, self._active.version
        rows = usable_rows(policy, self._expected)
        if faulty := int((rows & ~usable_rows(policy, outputs)).sum()):
            raise ActlineError(
                f"The new weights give a non-finite action on {faulty} of {rows.sum()} recent "
                f"observations that version {version} answers",
                "gate_not_finite",
            )
        if max_change is None or not rows.any():
            return
        for action in self.interface.actions:
            changes = difference(action, self._expected, outputs)[rows]
            change = np.mean(changes) if action.kind == "discrete" else np.max(changes)
            if change > max_change:
                raise ActlineError(
                    f"On recent observations the new weights move {action.name!r} by {change:.4g} "
                    f"from version {version}; this policy's gate allows {max_change:g}",
                    "gate_change",
                    409,
                )
