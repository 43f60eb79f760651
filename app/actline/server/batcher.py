"""Runs one version's requests together, across connections, without ever waiting for more."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from time import monotonic, thread_time

import msgspec
import numpy as np

from actline.errors import ActlineError
from actline.policy.interface import Arrays
from actline.policy.rows import RowReader, Rows
from actline.policy.runtime import Policy
from actline.server import metrics
from actline.server.settings import Settings
from actline.wire.messages import ActRequest, Answer, Memory

Done = Callable[[Answer | ActlineError], None]
"""Called once for each request, on the event loop. It must not raise."""

# A thread costs about 100 µs a batch, so quick work stays on the event loop.
_LOOP_SECONDS = 0.002
_THREAD_SECONDS = 0.02
_ALWAYS_ADMITTED = 16


class Resources(msgspec.Struct, frozen=True):
    """What all of a worker's batchers share."""

    settings: Settings
    metrics: metrics.Metrics
    loop: asyncio.AbstractEventLoop
    threads: Executor
    cpus: int


class _Job(msgspec.Struct, gc=False):
    rows: Rows
    arrived: float
    deadline: float
    done: Done | None
    alarm: asyncio.TimerHandle | None = None

    def finish(self, outcome: Answer | ActlineError) -> None:
        done, self.done = self.done, None
        if self.alarm:
            self.alarm.cancel()
        if done:
            done(outcome)

    def expire(self) -> None:
        allowed = (self.deadline - self.arrived) * 1000
        self.finish(ActlineError(f"The deadline of {allowed:g} ms passed", "deadline_passed", 504))


class _Cost:
    """A running estimate of the CPU time that a batch takes."""

    def __init__(self) -> None:
        self.one_row = self.per_row = math.inf

    def rows_within(self, seconds: float) -> float:
        return seconds / self.per_row if self.one_row <= seconds else 0

    def learn(self, rows: int, seconds: float) -> None:
        if rows == 1:
            self.one_row += (seconds - self.one_row) / 4
            self.per_row = min(self.per_row, self.one_row)
        else:
            self.per_row += (seconds / rows - self.per_row) / 4
            self.one_row = min(self.one_row, seconds)


class _Queue:
    def __init__(self, depth: metrics.Series) -> None:
        self.jobs: deque[_Job] = deque()
        self.rows = 0
        self._depth = depth

    def put(self, job: _Job) -> None:
        self.jobs.append(job)
        self.rows += job.rows.count
        self._depth.add(job.rows.count)

    def take(self, most_rows: float) -> list[_Job]:
        """The oldest job and those that fit beside it, less any whose deadline has passed."""
        jobs, taken, rows, now = self.jobs, [], 0, monotonic()
        while jobs and (not rows or rows + jobs[0].rows.count <= most_rows):
            job = jobs.popleft()
            rows += job.rows.count
            if now < job.deadline:
                taken.append(job)
            else:
                job.expire()
        self.rows -= rows
        self._depth.add(-rows)
        return taken


class Batcher:
    """Built and warmed on any thread; after that only the event loop calls it."""

    def __init__(
        self,
        name: str,
        version: int,
        sha256: str,
        policy: Policy,
        resources: Resources,
        watch: Callable[["Batcher", Arrays], None],
    ) -> None:
        self.version, self.sha256, self.policy = version, sha256, policy
        self.reader = RowReader(policy.interface, resources.settings.max_rows)
        self.last_used = monotonic()
        self._resources = resources
        self._watch = watch
        self._is_recurrent = bool(policy.interface.state)
        self._latency = resources.metrics.series(metrics.LATENCY, name)
        self._batch_rows = resources.metrics.series(metrics.BATCH_ROWS, name)
        self._requests = resources.metrics.series(metrics.REQUESTS, name)
        depth = resources.metrics.series(metrics.QUEUE_ROWS, name)
        self._quick, self._slow = _Queue(depth), _Queue(depth)
        self._free_threads = resources.cpus
        self._cost = _Cost()
        self._warm_up()

    def submit(self, request: ActRequest, arrived: float, done: Done) -> None:
        """Queue a request, or raise the reason why not."""
        state = request.state and request.state.values
        rows = self.reader.read(request.obs, request.mask, state)
        allowed = math.inf if request.deadline_ms is None else request.deadline_ms / 1000
        job = _Job(rows, arrived, arrived + allowed, done)
        queue = self._quick if rows.count <= self._quick_rows else self._slow
        if queue.rows > self._most_waiting_rows and len(queue.jobs) >= _ALWAYS_ADMITTED:
            limit = self._resources.settings.max_queue_ms
            message = f"The queue is full: more than {limit:g} ms of work is waiting"
            raise ActlineError(message, "queue_full", 503)
        if queue is self._slow:
            self._send_to_thread(job)
            return
        if not queue.jobs:
            # Whatever else arrives in this turn of the loop joins the batch.
            self._resources.loop.call_soon(self._run_on_loop)
        queue.put(job)

    def _run_on_loop(self) -> None:
        jobs = self._quick.take(self._quick_rows)
        if self._quick.jobs:
            self._resources.loop.call_soon(self._run_on_loop)
        if jobs and jobs[0].rows.count > self._quick_rows:
            self._send_to_thread(jobs[0])  # The model has proved slower since this was queued.
        elif jobs:
            self._deliver(self._run(jobs))

    def _send_to_thread(self, job: _Job) -> None:
        if job.deadline < math.inf:
            job.alarm = self._resources.loop.call_later(job.deadline - monotonic(), job.expire)
        self._slow.put(job)
        self._fill_threads()

    def _fill_threads(self) -> None:
        while self._free_threads and self._slow.jobs:
            if jobs := self._slow.take(_THREAD_SECONDS / self._cost.per_row):
                self._free_threads -= 1
                loop, threads = self._resources.loop, self._resources.threads
                loop.run_in_executor(threads, self._run, jobs).add_done_callback(self._thread_done)

    def _thread_done(self, future: "asyncio.Future[list[_Result]]") -> None:
        self._free_threads += 1
        self._fill_threads()
        self._deliver(future.result())

    def _run(self, jobs: list[_Job]) -> list["_Result"]:
        """Run the jobs as one batch; if that goes wrong, find out whose fault it was."""
        started = thread_time()
        try:
            feeds = joined([job.rows.feeds for job in jobs])
            outputs = self.policy.run(feeds)
        except (ActlineError, MemoryError) as error:
            message = f"Version {self.version} cannot take this input: {error!s:.300}"
            failure = ActlineError(message, "policy_failed")
        else:
            if self.policy.faulty_rows(outputs) is None:
                return [_Result(jobs, feeds, outputs, thread_time() - started)]
            message = f"Version {self.version} computed an action that is not finite"
            failure = ActlineError(message, "action_not_finite")
        if len(jobs) == 1:
            return [_Result(jobs, {}, failure, 0)]
        return self._run(jobs[: len(jobs) // 2]) + self._run(jobs[len(jobs) // 2 :])

    def _deliver(self, results: list["_Result"]) -> None:
        for result in results:
            if isinstance(result.outputs, ActlineError):
                result.jobs[0].finish(result.outputs)
            else:
                rows = self._answer(result.jobs, result.outputs)
                self._batch_rows.observe(rows)
                self._cost.learn(rows, result.seconds)
                self._plan()
                self._watch(self, result.feeds)

    def _answer(self, jobs: list[_Job], outputs: Arrays) -> int:
        reader, version, start, answered = self.reader, self.version, 0, 0
        self.last_used = now = monotonic()
        for job in jobs:
            index = start if job.rows.single else slice(start, start + job.rows.count)
            start += job.rows.count
            if now >= job.deadline or job.done is None:
                job.expire()
                continue
            answer = Answer(reader.actions(outputs, index), version)
            if self._is_recurrent:
                answer.state = Memory(version, reader.next_state(outputs, index))
            job.finish(answer)
            self._latency.observe(now - job.arrived)
            answered += 1
        self._requests.add(answered)
        return start

    def _plan(self) -> None:
        self._quick_rows = self._cost.rows_within(_LOOP_SECONDS)
        self._most_waiting_rows = self._resources.settings.max_queue_ms / 1000 / self._cost.per_row

    def _warm_up(self) -> None:
        self._cost.one_row = self._cost.per_row = min(self._time_zeros(1) for _ in range(2))
        if self._cost.one_row < _LOOP_SECONDS / 4:
            self._cost.per_row = min(self._time_zeros(16) for _ in range(2)) / 16
        self._plan()

    def _time_zeros(self, rows: int) -> float:
        inputs = self.policy.interface.inputs
        zeros = {each.name: np.zeros((rows, *each.shape), each.dtype) for each in inputs}
        feeds = RowReader(self.policy.interface).read(zeros).feeds
        started = thread_time()
        with suppress(ActlineError):  # Zeros need not be an input that the model accepts.
            self.policy.run(feeds)
        return max(thread_time() - started, 1e-6)


class _Result(msgspec.Struct, gc=False):
    jobs: list[_Job]
    feeds: Arrays
    outputs: Arrays | ActlineError
    seconds: float


def joined(feeds: list[Arrays]) -> Arrays:
    if len(feeds) == 1:
        return feeds[0]
    return {name: np.concatenate([each[name] for each in feeds]) for name in feeds[0]}
