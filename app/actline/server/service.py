"""One worker's parts, put together, started and stopped."""

import asyncio
import gc
import logging
import multiprocessing
import signal
import sys
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from traceback import format_exception

from actline.errors import ActlineError
from actline.server.access import Access
from actline.server.acting import ActPath
from actline.server.batcher import Resources
from actline.server.budget import Budget
from actline.server.catalog import Catalog
from actline.server.changes import Changes
from actline.server.fleet import Fleet
from actline.server.judge import Judge
from actline.server.logs import log
from actline.server.machine import usable_cpus
from actline.server.metrics import REJECTIONS, Metrics
from actline.server.settings import Settings
from actline.server.tokens import Tokens
from actline.store.database import Database
from actline.store.episodes import EpisodeStore
from actline.store.experience import ExperienceStore
from actline.store.policies import PolicyStore
from actline.store.replicas import ReplicaStore
from actline.wire.http import Reply, error_reply

_PUBLISH_SECONDS = 0.1
# How long a thread may keep the event loop waiting. Python allows 5 ms, or fifty requests.
_GIL_SECONDS = 0.0001


class Service:
    """Build it on the event loop that will serve."""

    def __init__(self, settings: Settings, tokens: Tokens | None, shared: Path | None) -> None:
        self.settings = settings
        self.access = Access(tokens, settings.public_act)
        self.metrics = Metrics(shared)
        # Apart, so that a backlog of uploads refuses no action.
        self.act_bodies = Budget(settings.max_receiving_bytes)
        self.experience_bodies = Budget(settings.max_receiving_bytes)
        self.database = Database(settings.store)
        self.store = PolicyStore(self.database, settings.keep_versions)
        self.experience = ExperienceStore(self.database, settings.keep_experience_bytes)
        self.episodes = EpisodeStore(self.database)
        # One thread, so that uploads can neither crowd out acting nor keep a rollback waiting.
        self.ingest = ThreadPoolExecutor(1, "ingest")
        cpus = max(1, usable_cpus() // settings.workers)
        # One thread more than a model may take, so that a slow one cannot shut out the others.
        self._threads = ThreadPoolExecutor(cpus + 1, "model")
        loop = asyncio.get_running_loop()
        self.catalog = Catalog(
            self.store, Resources(settings, self.metrics, loop, self._threads, cpus)
        )
        self.fleet = Fleet(ReplicaStore(self.database), self.catalog, settings)
        self.acts = ActPath(self.catalog, self.fleet, settings)
        self.changes = Changes(self.store, self.catalog, self.fleet, self.metrics, settings)
        self.judge = Judge(self.episodes, self.catalog, self.changes)

    def refuse(self, error: Exception) -> Reply:
        return error_reply(self.count_refusal(error))

    def count_refusal(self, error: Exception) -> ActlineError:
        """Gives what the caller may be told. A fault of ours is logged, not shown."""
        if not isinstance(error, ActlineError):
            log("a request failed", logging.ERROR, traceback="".join(format_exception(error)))
            error = ActlineError("The server failed; its log has the cause", "internal", 500)
        self.metrics.series(REJECTIONS, error.code).add()
        return error

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.fleet.join()
        chores = [*map(asyncio.create_task, (self.fleet.watch_staleness(), self.judge.run()))]
        if self.settings.workers > 1:
            chores.append(asyncio.create_task(self._work_with_siblings()))
        gc.freeze()  # Or each full collection would stall serving to walk every imported module.
        sys.setswitchinterval(_GIL_SECONDS)
        log("ready", policies=sorted(self.catalog.deployments))
        try:
            yield
        finally:
            for chore in chores:
                chore.cancel()
            self.changes.sandbox.close()
            self.fleet.leave()
            self._threads.shutdown(wait=False)
            self.ingest.shutdown(wait=False)
            self.database.close()

    async def _work_with_siblings(self) -> None:
        """Share metrics, and do not outlive the supervisor: an orphan would keep the port."""
        supervisor = multiprocessing.parent_process()
        while supervisor and supervisor.is_alive():
            self.catalog.measure_queues()
            with suppress(OSError):
                self.metrics.publish()
            await asyncio.sleep(_PUBLISH_SECONDS)
        signal.raise_signal(signal.SIGTERM)
