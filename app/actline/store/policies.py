"""Versions, their weights, each policy's rollout and the audit trail of its changes."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import select

from actline.errors import ActlineError
from actline.store.database import Database
from actline.store.edits import Candidate, Change, Edit, read_state, read_weights
from actline.store.rollout import Rollout
from actline.store.schema import audit, policies, store, versions, weights

Transition = Callable[[Rollout], Rollout]

_REVISIONS = select(policies.c.name, policies.c.revision)


class Pushed(Change, frozen=True):
    version: int
    is_new: bool


class PolicyStore:
    def __init__(self, database: Database, keep_versions: int) -> None:
        self._database = database
        self._keep_versions = keep_versions

    def push(
        self, policy: str, candidate: Candidate, who: str, transition: Transition, force: bool
    ) -> Pushed:
        """Store a new version, unless it repeats the active weights or a stored step."""
        with self._editing(policy) as edit:
            if repeated := edit.find_repeated(candidate):
                edit.mend(repeated, candidate, who)
                return Pushed(edit.rollout, edit.revision, repeated, is_new=False)
            after = transition(edit.rollout).pruned(self._keep_versions)
            is_canary = after.canary != edit.rollout.canary and after.canary is not None
            edit.check_interface(candidate.interface, force and not is_canary)
            edit.add(after.newest, candidate)
            edit.save(after, who, f"push version {after.newest}")
        self._database.set_room_aside()
        return Pushed(edit.rollout, edit.revision, after.newest, is_new=True)

    def change(
        self, policy: str, action: str, who: str, transition: Transition, force: bool = False
    ) -> Change:
        """Apply `transition`. A version that it puts to use must be whole and fit the robots."""
        try:
            return self._change(policy, action, who, transition, force)
        except ActlineError as error:
            if error.code != "store_full":
                raise
        self._database.free_room()
        return self._change(policy, action, who, transition, force)

    def _change(
        self, policy: str, action: str, who: str, transition: Transition, force: bool
    ) -> Change:
        with self._editing(policy) as edit:
            after = transition(edit.rollout)
            for version in after.in_new_roles(edit.rollout):
                edit.check_interface(edit.interface(version), force)
                read_weights(edit.connection, policy, version)
            if after != edit.rollout:
                edit.save(after, who, action)
            return Change(edit.rollout, edit.revision)

    def revisions(self) -> dict[str, int]:
        with self._database.reading() as connection:
            return {row.name: row.revision for row in connection.execute(_REVISIONS)}

    def rollout(self, policy: str) -> Rollout:
        with self._database.reading() as connection:
            return read_state(connection, policy).rollout

    def weights(self, policy: str, version: int) -> tuple[bytes, str]:
        """A version's ONNX file and its hash, which it was just checked against."""
        with self._database.reading() as connection:
            return read_weights(connection, policy, version)

    def hashes(self, policy: str, wanted: Collection[int]) -> dict[int, str]:
        query = select(versions.c.version, versions.c.sha256).where(
            versions.c.policy == policy, versions.c.version.in_(wanted)
        )
        return {row["version"]: row["sha256"] for row in self._database.rows(query)}

    def has_seen(self, policy: str, digest: str) -> bool:
        """Whether a version, even a pruned one, is this file or was compiled from it."""
        matches = (versions.c.sha256 == digest) | (versions.c.source_sha256 == digest)
        query = select(versions.c.version).where(versions.c.policy == policy, matches)
        return bool(self._database.rows(query.limit(1)))

    def versions(self, policy: str) -> list[dict[str, Any]]:
        """The versions whose weights are stored, oldest first."""
        columns = versions.c["version", "sha256", "size", "run", "attempt", "step", "created"]
        stored = select(weights.c.version).where(weights.c.policy == policy)
        query = select(*columns).where(versions.c.policy == policy, versions.c.version.in_(stored))
        return self._database.rows(query.order_by(versions.c.version))

    def audit(self, policy: str, limit: int) -> list[dict[str, Any]]:
        """The latest changes, newest first."""
        query = select(*audit.c["time", "who", "action", "active"]).where(audit.c.policy == policy)
        return self._database.rows(query.order_by(audit.c.revision.desc()).limit(limit))

    @contextmanager
    def _editing(self, policy: str) -> Iterator[Edit]:
        with self._database.transaction() as connection:
            last = connection.execute(select(store.c.revision).with_for_update()).scalar_one()
            yield Edit(connection, policy, next_revision=last + 1)
