"""One change to one policy, inside the transaction that holds the store's write lock."""

import time
from hashlib import sha256

import msgspec
from sqlalchemy import ColumnElement, Connection, Table, select

from actline.errors import ActlineError
from actline.policy.interface import Interface
from actline.policy.upload import Artifact
from actline.store.rollout import Rollout
from actline.store.schema import audit, policies, store, streams, versions, weights


class Candidate(msgspec.Struct, frozen=True):
    """An artifact that passed its checks. `source_sha256` is of what it was compiled from."""

    artifact: Artifact
    interface: Interface
    sha256: str
    source_sha256: str


class Change(msgspec.Struct, frozen=True):
    """A policy's state. A replica that has seen `revision` serves it, or something later."""

    rollout: Rollout
    revision: int


class Edit:
    def __init__(self, connection: Connection, policy: str, next_revision: int) -> None:
        self.connection = connection
        self.policy = policy
        self._next_revision = next_revision
        state = read_state(connection, policy)
        self.rollout, self.revision = state.rollout, state.revision

    def find_repeated(self, candidate: Candidate) -> int | None:
        """The version that this push repeats, if any. A push that is out of order is refused."""
        artifact = candidate.artifact
        run, attempt, step = artifact.run, artifact.attempt, artifact.step
        mine = select(versions).where(versions.c.policy == self.policy)
        same_run = mine.where(versions.c.run == run, versions.c.step.is_not(None))
        ordered = run is not None and step is not None
        if ordered:
            same_step = same_run.where(versions.c.attempt == attempt, versions.c.step == step)
            if stored := self.connection.execute(same_step).first():
                if stored.sha256 == candidate.sha256:
                    return int(stored.version)
                message = f"Step {step} of run {run!r} is stored as version {stored.version}"
                raise ActlineError(f"{message}, with other weights", "step_conflict", 409)
        active = mine.where(versions.c.version == self.rollout.active)
        if self.connection.execute(active.where(versions.c.sha256 == candidate.sha256)).first():
            return self.rollout.active
        if ordered:
            newest_first = same_run.order_by(versions.c.version.desc()).limit(1)
            latest = self.connection.execute(newest_first).first()
            if latest and (attempt, step) < (latest.attempt, latest.step):
                raise ActlineError(
                    f"Run {run!r} has reached attempt {latest.attempt}, step {latest.step}; these "
                    f"weights are from attempt {attempt}, step {step}",
                    "stale_push",
                    409,
                )
        return None

    def interface(self, version: int) -> Interface:
        query = select(versions.c.interface).where(_is(versions, self.policy, version))
        return Interface.model_validate_json(self.connection.execute(query).scalar_one())

    def check_interface(self, interface: Interface, force: bool) -> None:
        if force or self.rollout.active is None:
            return
        if change := self.interface(self.rollout.active).change_to(interface):
            raise ActlineError(
                f"The interface differs from that of the active version {self.rollout.active}: "
                f"{change}. Robots may not be ready for it; "
                "push or activate with force=true (--force) if they are",
                "interface_changed",
                409,
            )

    def add(self, version: int, candidate: Candidate) -> None:
        artifact, key = candidate.artifact, {"policy": self.policy, "version": version}
        details = {
            "sha256": candidate.sha256,
            "source_sha256": candidate.source_sha256,
            "size": len(artifact.onnx),
            "interface": candidate.interface.model_dump_json(),
            "run": artifact.run,
            "attempt": artifact.attempt,
            "step": artifact.step,
            "created": time.time(),
        }
        self.connection.execute(versions.insert(), key | details)
        self.connection.execute(weights.insert(), key | {"onnx": artifact.onnx})

    def mend(self, version: int, candidate: Candidate, who: str) -> None:
        """Let weights that are sent again replace a copy that was damaged on disk."""
        onnx = candidate.artifact.onnx
        damaged = _is(weights, self.policy, version) & (weights.c.onnx != onnx)
        if self.connection.execute(weights.update().where(damaged).values(onnx=onnx)).rowcount:
            self.save(self.rollout, who, f"mend version {version}")

    def save(self, rollout: Rollout, who: str, action: str) -> None:
        execute, revision = self.connection.execute, self._next_revision
        for version in self.rollout.statuses.keys() - rollout.statuses.keys():
            execute(weights.delete().where(_is(weights, self.policy, version)))
        if rollout.canary and rollout.canary.version != getattr(self.rollout.canary, "version", 0):
            rollout = msgspec.structs.replace(rollout, canary_since=time.time())
        state = {"revision": revision, "rollout": msgspec.json.encode(rollout).decode()}
        if self.revision:
            execute(policies.update().where(policies.c.name == self.policy), state)
        else:
            execute(policies.insert(), {"name": self.policy, **state})
            execute(streams.insert(), {"policy": self.policy})
        entry = {"time": time.time(), "who": who, "action": action, "active": rollout.active}
        execute(audit.insert(), {"policy": self.policy, "revision": revision, **entry})
        execute(store.update(), {"revision": revision})
        self.rollout, self.revision = rollout, revision


def _is(table: Table, policy: str, version: int) -> ColumnElement[bool]:
    return (table.c.policy == policy) & (table.c.version == version)


def read_state(connection: Connection, policy: str) -> Change:
    row = connection.execute(select(policies).where(policies.c.name == policy)).first()
    if row is None:
        return Change(Rollout(), 0)
    return Change(msgspec.json.decode(row.rollout, type=Rollout), row.revision)


def read_weights(connection: Connection, policy: str, version: int) -> tuple[bytes, str]:
    query = select(weights.c.onnx, versions.c.sha256).where(
        _is(weights, policy, version),
        versions.c.policy == weights.c.policy,
        versions.c.version == weights.c.version,
    )
    row = connection.execute(query).first()
    if row is None or sha256(row.onnx).hexdigest() != row.sha256:
        raise ActlineError(
            f"The stored weights of version {version} are missing or do not match their hash; "
            "push them again or activate another version",
            "version_corrupt",
            503,
        )
    return row.onnx, row.sha256
