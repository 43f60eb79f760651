"""Adds chunks up into episodes, whose returns are what a version is judged by."""

import time
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from actline.store.database import Database
from actline.store.schema import by_key, episodes, open_episodes
from actline.wire.experience import Chunk, Stretch

_KEPT_EPISODES = 200_000
_PRUNE_EVERY = 1000
_ABANDONED_SECONDS = 7 * 24 * 3600


class _Tally(msgspec.Struct):
    started: float
    version: int
    mixed: bool = False
    """More than one version acted, so the return is the work of none."""
    steps: int = 0
    total: float = 0.0


_ADD_OPEN, _ADD_FINISHED = open_episodes.insert(), episodes.insert()
_TAKE_OPEN = (
    open_episodes.delete()
    .where(by_key(open_episodes, "policy", "robot", "episode"))
    .returning(*open_episodes.c[_Tally.__struct_fields__])
)


def record(connection: Connection, policy: str, chunk: Chunk, count: int) -> int:
    """Tally a chunk in the transaction that stores it. Gives the new count of finished episodes."""
    now = time.time()
    finished: list[dict[str, Any]] = []
    for stretch in chunk.stretches:
        key = {"policy": policy, "robot": chunk.robot, "episode": stretch.episode}
        before = _take_open(connection, key) if stretch.start == 0 else None
        if (tally := _extend(before, chunk, stretch, now)) is None:
            continue
        fields = key | msgspec.structs.asdict(tally)
        if chunk.terminated[stretch.stop - 1] or chunk.truncated[stretch.stop - 1]:
            finished.append(fields | {"number": count + len(finished), "finished": now})
        elif stretch.stop == len(chunk):
            connection.execute(_ADD_OPEN, fields)
    if finished:
        connection.execute(_ADD_FINISHED, finished)
    if (count + len(finished)) // _PRUNE_EVERY > count // _PRUNE_EVERY:
        old = episodes.c.number < count - _KEPT_EPISODES
        connection.execute(episodes.delete().where(episodes.c.policy == policy, old))
        abandoned = open_episodes.c.started < now - _ABANDONED_SECONDS
        connection.execute(open_episodes.delete().filter_by(policy=policy).where(abandoned))
    return count + len(finished)


def _take_open(connection: Connection, key: dict[str, str]) -> _Tally | None:
    row = connection.execute(_TAKE_OPEN, key).first()
    return _Tally(*row) if row else None


def _extend(before: _Tally | None, chunk: Chunk, stretch: Stretch, now: float) -> _Tally | None:
    """None if steps are missing: a partial sum would pass for a return."""
    rows = slice(stretch.start, stretch.stop)
    versions = chunk.version[rows]
    tally = before if before and stretch.step != 0 else _Tally(now, int(versions[0]))
    if stretch.step not in (None, tally.steps):
        return None
    tally.mixed |= bool((versions != tally.version).any())
    tally.version = int(versions[-1])
    tally.steps += len(versions)
    tally.total += float(chunk.reward[rows].sum(dtype=float))
    return tally


class EpisodeStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def by_version(self, policy: str) -> list[dict[str, Any]]:
        count, mean = (
            func.count().label("episodes"),
            func.avg(episodes.c.total).label("mean_return"),
        )
        query = select(episodes.c.version, count, mean).filter_by(policy=policy, mixed=False)
        return self._database.rows(query.group_by(episodes.c.version).order_by(episodes.c.version))

    def latest(self, policy: str, limit: int) -> list[dict[str, Any]]:
        """Oldest first."""
        columns = episodes.c["finished", "robot", "version", "mixed", "steps"]
        query = select(*columns, episodes.c.total.label("return")).filter_by(policy=policy)
        return self._database.rows(query.order_by(episodes.c.number.desc()).limit(limit))[::-1]

    def since(self, policy: str, time: float, versions: list[int]) -> list[tuple[int, float]]:
        """The version and return of each episode begun since `time`, in the order they ended."""
        query = (
            select(episodes.c.version, episodes.c.total)
            .filter_by(policy=policy, mixed=False)
            .where(episodes.c.started >= time, episodes.c.version.in_(versions))
            .order_by(episodes.c.number)
        )
        with self._database.reading() as connection:
            return [(version, total) for version, total in connection.execute(query)]
