"""Runs one version's requests together, across connections, without ever waiting for more."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from math import inf
from time import monotonic, thread_time

import msgspec
import numpy as np

from actline.arrays import Arrays
from actline.errors import ActlineError
from actline.policy.rows import RowReader
from actline.policy.runtime import Policy
from actline.server import metrics
from actline.server.jobs import Cost, Done, Job, Queue
from actline.server.settings import Settings
from actline.wire.messages import ActRequest, Answer, Memory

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


class _Run(msgspec.Struct, gc=False):
    jobs: list[Job]
    outputs: Arrays | Exception
    feeds: Arrays = {}
    seconds: float = 0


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
        self.reader = RowReader(
            policy.interface, resources.settings.max_rows, policy.manifest.aliases
        )
        self.last_used = monotonic()
        self._resources = resources
        self._watch = watch
        self._is_recurrent = bool(policy.interface.state)
        self._latency = resources.metrics.series(metrics.LATENCY, name)
        self._batch_rows = resources.metrics.series(metrics.BATCH_ROWS, name)
        self._quick, self._slow = Queue(), Queue()
        self._free_threads = resources.cpus
        self._cost = self._warm_up()
        self._quick_rows = self._cost.rows_within(_LOOP_SECONDS)
        self._burst_wait = resources.settings.max_queue_ms / 1000
        self._standing_wait = self._burst_wait / 5

    @property
    def waiting_rows(self) -> int:
        return self._quick.rows + self._slow.rows

    def submit(self, request: ActRequest, arrived: float, done: Done) -> None:
        """Queue a request, or raise the reason why not."""
        state = request.state.values if request.state else None
        rows = self.reader.read(request.obs, request.mask, state)
        deadline = inf if request.deadline_ms is None else arrived + request.deadline_ms / 1000
        job = Job(rows, arrived, deadline, done)
        queue = self._quick if rows.count <= self._quick_rows else self._slow
        if not queue.rows:
            queue.since = arrived
        elif (wait := queue.rows * self._cost.per_row) > self._standing_wait:
            self._admit(queue, wait)
        if queue is self._slow:
            self._send_to_thread(job)
            return
        if not queue.rows:
            # Whatever else arrives in this turn of the loop joins the batch.
            self._resources.loop.call_soon(self._run_on_loop)
        queue.jobs.append(job)
        queue.rows += rows.count

    def _admit(self, queue: Queue, wait: float) -> None:
        """A long queue absorbs a burst. One that never empties only makes every action late."""
        is_burst = wait <= self._burst_wait and monotonic() - queue.since < 2 * self._burst_wait
        if not is_burst and len(queue.jobs) >= _ALWAYS_ADMITTED:
            message = f"The queue is full: {wait * 1000:.0f} ms of work is waiting"
            raise ActlineError(message, "queue_full", 503)

    def _run_on_loop(self) -> None:
        jobs = self._quick.take(self._quick_rows)
        if self._quick.rows:
            self._resources.loop.call_soon(self._run_on_loop)
        if jobs[0].rows.count > self._quick_rows:
            self._send_to_thread(jobs[0])  # The model has proved slower since this was queued.
        else:
            self._deliver(self._run(jobs))

    def _send_to_thread(self, job: Job) -> None:
        if job.deadline < inf:
            job.alarm = self._resources.loop.call_later(job.deadline - monotonic(), job.expire)
        self._slow.jobs.append(job)
        self._slow.rows += job.rows.count
        self._fill_threads()

    def _fill_threads(self) -> None:
        while self._free_threads and self._slow.rows:
            taken = self._slow.take(_THREAD_SECONDS / self._cost.per_row)
            if jobs := [job for job in taken if job.done]:
                self._free_threads -= 1
                loop, threads = self._resources.loop, self._resources.threads
                loop.run_in_executor(threads, self._run, jobs).add_done_callback(self._thread_done)

    def _thread_done(self, runs: "asyncio.Future[list[_Run]]") -> None:
        self._free_threads += 1
        self._fill_threads()
        self._deliver(runs.result())

    def _run(self, jobs: list[Job]) -> list[_Run]:
        """Run the jobs as one batch. If that goes wrong, halve it until the culprits are alone."""
        started = thread_time()
        try:
            feeds = self.reader.feeds([job.rows for job in jobs])
            outputs = self.policy.run(feeds)
            if self.policy.faulty_rows(outputs) is not None:
                message = f"Version {self.version} computed an action that is not finite"
                raise ActlineError(message, "action_not_finite")
        except Exception as error:
            if half := len(jobs) // 2:
                return self._run(jobs[:half]) + self._run(jobs[half:])
            return [_Run(jobs, error)]
        return [_Run(jobs, outputs, feeds, thread_time() - started)]

    def _deliver(self, runs: list[_Run]) -> None:
        for run in runs:
            if isinstance(run.outputs, Exception):
                run.jobs[0].fail(run.outputs)
                continue
            rows = self._answer(run.jobs, run.outputs)
            self._batch_rows.observe([rows])
            self._cost.learn(rows, run.seconds)
            self._quick_rows = self._cost.rows_within(_LOOP_SECONDS)
            self._watch(self, run.feeds)

    def _answer(self, jobs: list[Job], outputs: Arrays) -> int:
        actions, version, end, latencies = self.reader.actions(outputs), self.version, 0, []
        self.last_used = now = monotonic()
        for job in jobs:
            start, end = end, end + job.rows.count
            if job.alarm:
                job.alarm.cancel()
            if now >= job.deadline or job.done is None:
                job.expire()
                continue
            index = start if job.rows.single else slice(start, end)
            answer = Answer(actions[index], version, job.rows.single)
            if self._is_recurrent:
                answer.state = Memory(version, self.reader.next_state(outputs, index))
            job.done(answer)
            latencies.append(now - job.arrived)
        self._latency.observe(latencies)
        return end

    def _warm_up(self) -> Cost:
        one_row = min(self._time_zeros(1) for _ in range(2))
        if one_row > _LOOP_SECONDS / 4:
            return Cost(one_row, one_row)
        return Cost(one_row, min(self._time_zeros(16) for _ in range(2)) / 16)

    def _time_zeros(self, rows: int) -> float:
        reader, inputs = RowReader(self.policy.interface), self.policy.interface.inputs
        zeros = {each.name: np.zeros((rows, *each.shape), each.dtype) for each in inputs}
        feeds = reader.feeds([reader.read(zeros)])
        started = thread_time()
        with suppress(ActlineError):  # Zeros need not be an input that the model accepts.
            self.policy.run(feeds)
        return max(thread_time() - started, 1e-6)
