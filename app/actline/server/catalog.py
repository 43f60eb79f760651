"""The policies that this worker serves: a copy in memory of what the store says."""

import asyncio
import logging
import threading
from functools import partial
from typing import Any

from actline.arrays import Arrays
from actline.errors import ActlineError
from actline.policy.runtime import Policy
from actline.server.batcher import Batcher, Resources
from actline.server.drift import drift
from actline.server.logs import log
from actline.server.metrics import QUEUE_ROWS
from actline.server.traffic import Traffic
from actline.store.policies import PolicyStore
from actline.store.rollout import DEFAULT_POLICY, Rollout

_RETRY_SECONDS = 1


class Deployment:
    """One named policy. `rollout` and `loaded` are replaced whole, so readers need no lock."""

    def __init__(self, name: str, store: PolicyStore, resources: Resources) -> None:
        self.name = name
        self.rollout = Rollout()
        self.revision = 0
        self.loaded: dict[int, Batcher] = {}
        self.traffic = Traffic(name, resources)
        self._store = store
        self._resources = resources
        self._loading: dict[int, asyncio.Future[Batcher]] = {}
        self._lock = threading.Lock()

    @property
    def active(self) -> Batcher | None:
        return self.loaded.get(self.rollout.active or 0)

    def drift(self, samples: list[Arrays]) -> dict[str, Any]:
        if self.active is None:
            raise no_policy(self.name)
        return drift(self.active.policy.manifest, samples)

    def advance(self, revision: int) -> None:
        """Load and warm what the stored rollout uses, then swap to it. Blocks."""
        rollout = self._store.rollout(self.name)
        # A store restored from a backup may know other weights by a version's number.
        hashes = self._store.hashes(self.name, list(self.loaded))
        loaded = {v: each for v, each in self.loaded.items() if hashes.get(v) == each.sha256}
        for version in rollout.in_use - loaded.keys():
            try:
                loaded[version] = self._load(version)
            except ActlineError as error:
                if error.code == "store_unavailable":
                    raise
                # Swap all the same: an error is safer than a version that was rolled back from.
                log(str(error), logging.ERROR, policy=self.name, version=version)
        with self._lock:
            before, self.loaded = self.rollout, loaded
            self.rollout, self.revision = rollout, revision
            self._evict()
        if rollout.active != before.active:
            log("serving", policy=self.name, version=rollout.active)

    async def batcher(self, version: int) -> Batcher:
        """A version that may have to be loaded first. Callers at the same time share the load."""
        if version in self.loaded:
            return self.loaded[version]
        if version not in self._loading:
            loop = self._resources.loop
            self._loading[version] = loop.run_in_executor(None, self._load_spare, version)
            self._loading[version].add_done_callback(partial(self._forget_load, version))
        return await asyncio.shield(self._loading[version])

    def _forget_load(self, version: int, load: "asyncio.Future[Batcher]") -> None:
        # A failure is remembered briefly, so that a fleet does not repeat it at its control rate.
        if load.exception():
            self._resources.loop.call_later(_RETRY_SECONDS, self._loading.pop, version)
        else:
            del self._loading[version]

    def _load_spare(self, version: int) -> Batcher:
        batcher = self._load(version)
        with self._lock:
            self.loaded = self.loaded | {version: batcher}
            self._evict()
        return batcher

    def _load(self, version: int) -> Batcher:
        onnx, sha256 = self._store.weights(self.name, version)
        try:
            return Batcher(self.name, version, sha256, Policy(onnx), self._resources, self._watch)
        except Exception as error:
            message = f"Version {version} could not be loaded: {error!s:.300}"
            raise ActlineError(message, "load_failed", 503) from None

    def _evict(self) -> None:
        spare = (self.loaded.keys() & self.rollout.statuses.keys()) - self.rollout.in_use
        by_use = sorted(spare, key=lambda version: self.loaded[version].last_used)
        kept = self.rollout.in_use.union(by_use[-self._resources.settings.spare_versions :])
        self.loaded = {version: each for version, each in self.loaded.items() if version in kept}

    def _watch(self, batcher: Batcher, feeds: Arrays) -> None:
        rollout = self.rollout
        if batcher.version == rollout.active:
            self.traffic.sample(batcher.policy.interface, feeds)
            if rollout.shadow and (shadow := self.loaded.get(rollout.shadow.version)):
                self.traffic.shadow(batcher, shadow, rollout.shadow.share, feeds)


class Catalog:
    def __init__(self, store: PolicyStore, resources: Resources) -> None:
        self.deployments: dict[str, Deployment] = {}
        self.revision = 0
        self._store = store
        self._resources = resources
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> Deployment:
        if name not in self.deployments:
            raise no_policy(name, 503 if name == DEFAULT_POLICY else 404)
        return self.deployments[name]

    def measure_queues(self) -> None:
        for name, deployment in self.deployments.items():
            rows = sum(batcher.waiting_rows for batcher in deployment.loaded.values())
            self._resources.metrics.series(QUEUE_ROWS, name).set(rows)

    def sync(self) -> None:
        """Catch up with the store. Blocks; any thread but the event loop's may call it."""
        with self._lock:
            revisions = self._store.revisions()
            for name, revision in revisions.items():
                deployment = self.deployments.get(name)
                if deployment is None or deployment.revision != revision:
                    deployment = deployment or Deployment(name, self._store, self._resources)
                    deployment.advance(revision)
                    self.deployments = self.deployments | {name: deployment}
            self.revision = max(revisions.values(), default=0)


def no_policy(name: str, status: int = 503) -> ActlineError:
    message = f"The policy {name!r:.70} has no active version yet; push weights to it"
    return ActlineError(message, "no_policy", status)
