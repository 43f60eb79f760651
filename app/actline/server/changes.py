"""Every change to a rollout. For a push: check, gate, store, swap, confirm."""

import asyncio
import logging
from hashlib import sha256
from typing import Any

from actline.errors import ActlineError
from actline.policy.interface import Manifest
from actline.policy.upload import Upload
from actline.server import metrics
from actline.server.catalog import Catalog
from actline.server.checks import Check, Checked, run_check
from actline.server.fleet import Fleet
from actline.server.gate import Gate
from actline.server.logs import log
from actline.server.sandbox import Sandbox
from actline.server.settings import Settings
from actline.store.edits import Candidate
from actline.store.policies import PolicyStore, Transition
from actline.store.rollout import DEFAULT_POLICY, Rollout

Json = dict[str, Any]


class Changes:
    """Only the event loop calls it; whatever blocks goes to a thread."""

    def __init__(
        self,
        store: PolicyStore,
        catalog: Catalog,
        fleet: Fleet,
        counts: metrics.Metrics,
        settings: Settings,
    ) -> None:
        self.sandbox = Sandbox()
        self._store = store
        self._catalog = catalog
        self._fleet = fleet
        self._counts = counts
        self._settings = settings

    async def push(
        self, policy: str, upload: Upload, who: str, transition: Transition, force: bool
    ) -> tuple[int, Json]:
        """The HTTP status and the receipt. It returns once every worker serves the outcome."""
        self._fleet.require_store()
        gate = await asyncio.to_thread(self._gate, policy)
        check = _check_of(upload, self._settings)
        if gate:
            check.interface, check.feeds = gate.interface.model_dump_json(), gate.feeds
        checked = await self.sandbox.check(check)
        if gate and checked.outputs:
            gate.judge(checked.outputs, self._catalog[policy].rollout.max_action_change)
        candidate = await asyncio.to_thread(_candidate, upload, checked)
        pushed = await asyncio.to_thread(
            self._store.push, policy, candidate, who, transition, force
        )
        if pushed.is_new:
            self._counts.series(metrics.PUSHES, policy).add()
            log("stored", policy=policy, version=pushed.version, who=who)
        is_live = pushed.version == pushed.rollout.active
        manifest = Manifest.model_validate_json(checked.manifest)
        receipt = {
            "version": pushed.version,
            "sha256": candidate.sha256,
            "live": is_live,
            "held": pushed.rollout.held,
            **manifest.model_dump(mode="json", include={"interface", "notes"}),
            "replicas": await self._confirm(policy, pushed.revision),
        }
        return (200 if not pushed.is_new else 201 if is_live else 202), receipt

    async def apply(
        self, policy: str, action: str, who: str, transition: Transition, force: bool = False
    ) -> Json:
        self._fleet.require_store()
        change = await asyncio.to_thread(self._store.change, policy, action, who, transition, force)
        log(action, policy=policy, active=change.rollout.active, who=who)
        replicas = await self._confirm(policy, change.revision)
        return {"version": change.rollout.active, **change.rollout.summary(), "replicas": replicas}

    async def _confirm(self, policy: str, revision: int) -> Json:
        replicas = await self._fleet.confirm(revision)
        deployment = self._catalog.deployments.get(policy)
        if deployment and deployment.rollout.active:
            await deployment.batcher(deployment.rollout.active)  # Raises if it could not be loaded.
        return replicas

    def _gate(self, policy: str) -> Gate | None:
        self._catalog.sync()
        deployment = self._catalog.deployments.get(policy)
        active = deployment.active if deployment else None
        return Gate(active, self._fleet.recent_observations(policy)) if active else None


def push_at_start(store: PolicyStore, upload: Upload, settings: Settings, force: bool) -> None:
    """The FILE of `actline serve`: a push if the store has never seen it, otherwise nothing."""
    if store.has_seen(DEFAULT_POLICY, _source_hash(upload)):
        return
    # Nothing is being served yet and the file is the operator's own, so it needs no sandbox.
    candidate = _candidate(upload, run_check(_check_of(upload, settings)))
    if store.has_seen(DEFAULT_POLICY, candidate.sha256):
        return
    try:
        pushed = store.push(DEFAULT_POLICY, candidate, "actline serve", Rollout.pushed, force)
    except ActlineError as error:
        if error.code != "stale_push":
            raise
        log("the store has later weights of the file's run", logging.WARNING, cause=str(error))
    else:
        log("stored", policy=DEFAULT_POLICY, version=pushed.version, held=pushed.rollout.held)


def _check_of(upload: Upload, settings: Settings) -> Check:
    size = len(upload.model) + sum(map(len, upload.external.values()))
    return Check(upload, settings.check_seconds, settings.check_memory_bytes + 16 * size)


def _candidate(upload: Upload, checked: Checked) -> Candidate:
    interface = Manifest.model_validate_json(checked.manifest).interface
    digest = sha256(checked.artifact.onnx).hexdigest()
    return Candidate(checked.artifact, interface, digest, _source_hash(upload))


def _source_hash(upload: Upload) -> str:
    """Of the model file alone, or of it and what came with it. Stores hold it: keep it stable."""
    digest = sha256(upload.model)
    for part in (upload.spec or b"", *(upload.external[name] for name in sorted(upload.external))):
        digest.update(part)
    return digest.hexdigest()
