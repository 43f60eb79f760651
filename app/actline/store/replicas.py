"""The register of the processes that serve from one store."""

import msgspec
from sqlalchemy import BigInteger, ColumnElement, cast, extract, func, select

from actline.store.database import Database
from actline.store.schema import replicas

# The database's clock, in seconds: the machines' own clocks need not agree.
_NOW = cast(extract("epoch", func.now()), BigInteger)
_AGE = _NOW - replicas.c.seen
_EVERYONE = select(*replicas.c["host", "pid", "url", "revision"], _AGE)
_FORGET_AFTER = 300


class Replica(msgspec.Struct, frozen=True):
    """One serving process. The workers of one server share `host` and `url`."""

    host: str
    pid: int
    url: str

    def __str__(self) -> str:
        return f"{self.url} (pid {self.pid})"


class Sighting(msgspec.Struct, frozen=True):
    revision: int
    seconds_ago: int


class ReplicaStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def everyone(self) -> dict[Replica, Sighting]:
        with self._database.reading() as connection:
            rows = connection.execute(_EVERYONE).all()
        return {Replica(host, pid, url): Sighting(*seen) for host, pid, url, *seen in rows}

    def check_in(self, replica: Replica, revision: int, report: bytes | None = None) -> None:
        """Say that `replica` is alive and serves `revision`; no report leaves the last one."""
        news = {"revision": revision, "seen": _NOW} | ({"report": report} if report else {})
        with self._database.transaction() as connection:
            if not connection.execute(replicas.update().where(_is(replica)).values(news)).rowcount:
                connection.execute(replicas.insert().values(msgspec.to_builtins(replica) | news))
            connection.execute(replicas.delete().where(_AGE > _FORGET_AFTER))

    def remove(self, replica: Replica) -> None:
        with self._database.transaction() as connection:
            connection.execute(replicas.delete().where(_is(replica)))

    def forget_server(self, host: str, url: str) -> None:
        """Drop the workers of an earlier server at this address, whose ids may be in use again."""
        earlier = (replicas.c.host == host) & (replicas.c.url == url)
        with self._database.transaction() as connection:
            connection.execute(replicas.delete().where(earlier))

    def reports(self, besides: Replica, max_age: int) -> list[bytes]:
        """What the other replicas last said about their traffic."""
        is_fresh = replicas.c.report.is_not(None) & (max_age >= _AGE)
        query = select(replicas.c.report).where(~_is(besides), is_fresh)
        with self._database.reading() as connection:
            return list(connection.scalars(query))


def _is(replica: Replica) -> ColumnElement[bool]:
    columns = replicas.c
    return (
        (columns.host == replica.host) & (columns.pid == replica.pid) & (columns.url == replica.url)
    )
