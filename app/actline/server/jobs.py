"""A request that waits for a model, the queue that it waits in, and the cost of running it."""

import asyncio
from collections import deque
from collections.abc import Callable

import msgspec

from actline.errors import ActlineError
from actline.policy.tensors import Rows
from actline.wire.messages import Answer

Done = Callable[[Answer | Exception], None]
"""Called once for each request, on the event loop. It must not raise."""


class Job(msgspec.Struct, gc=False):
    rows: Rows
    arrived: float
    deadline: float
    done: Done | None
    """None once the job has failed or expired."""
    alarm: asyncio.TimerHandle | None = None

    def fail(self, error: Exception) -> None:
        done, self.done = self.done, None
        if self.alarm:
            self.alarm.cancel()
        if done:
            done(error)

    def expire(self) -> None:
        allowed = (self.deadline - self.arrived) * 1000
        self.fail(ActlineError(f"The deadline of {allowed:g} ms passed", "deadline_passed", 504))


class Queue:
    def __init__(self) -> None:
        self.jobs: deque[Job] = deque()
        self.rows = 0
        self.since = 0.0
        """When it was last empty."""

    def take(self, most_rows: float) -> list[Job]:
        """The oldest job, and those behind it that fit in the same batch."""
        if self.rows <= most_rows:
            taken, self.rows = list(self.jobs), 0
            self.jobs.clear()
            return taken
        taken, rows = [], 0
        while self.jobs and (not taken or rows + self.jobs[0].rows.count <= most_rows):
            taken.append(self.jobs.popleft())
            rows += taken[-1].rows.count
        self.rows -= rows
        return taken


class Cost:
    """A running estimate of the CPU seconds that a model takes. A row is cheaper in a batch."""

    def __init__(self, one_row: float, per_row: float) -> None:
        self.one_row = one_row
        self.per_row = per_row

    def rows_within(self, seconds: float) -> float:
        return seconds / self.per_row if self.one_row <= seconds else 0

    def learn(self, rows: int, seconds: float) -> None:
        if rows == 1:
            self.one_row += (seconds - self.one_row) / 4
            self.per_row = min(self.per_row, self.one_row)
        else:
            self.per_row += (seconds / rows - self.per_row) / 4
            self.one_row = min(self.one_row, seconds)
