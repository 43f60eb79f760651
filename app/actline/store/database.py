"""Connections and transactions. All that differs between SQLite and PostgreSQL is here."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Engine,
    Executable,
    create_engine,
    event,
    exc,
    func,
    make_url,
    select,
)

from actline.errors import ActlineError
from actline.store import schema

_MIGRATION_LOCK = 0x6163746C696E65  # "actline"
_RESERVE_BYTES = 2**18
_POSTGRES_DISK_FULL = "53100"
# What a transaction relies on, whatever the server's defaults and the URL's options are: it sees
# the commits that it waited for, it is synced, and a frozen or lost replica gives up its locks.
_POSTGRES_BEGIN = """
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT set_config('synchronous_commit', 'on', true)
        WHERE current_setting('synchronous_commit') = 'off';
    SET LOCAL lock_timeout = '30s';
    SET LOCAL idle_in_transaction_session_timeout = '20s';
    SET LOCAL tcp_user_timeout = '20s'
"""


class Database:
    """A directory (SQLite) or a `postgresql://` URL. Any thread may use it."""

    def __init__(self, location: str) -> None:
        self._embedded = "://" not in location
        self._engine = _sqlite(Path(location)) if self._embedded else _postgres(location)
        self._reserve = Path(location, "reserve") if self._embedded else None
        self._turn = partial(_writers_turn, location) if self._embedded else nullcontext

    def migrate(self) -> None:
        with self.transaction() as connection:
            if not self._embedded:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            schema.migrate(connection)
        self.set_room_aside()

    def set_room_aside(self) -> None:
        """Keep a little of the disk back, so that a rollback still fits when it is full."""
        if self._reserve and not self._reserve.exists():
            try:
                self._reserve.write_bytes(os.urandom(_RESERVE_BYTES))  # Zeros may take no room.
            except OSError:
                self.free_room()

    def free_room(self) -> None:
        if self._reserve:
            self._reserve.unlink(missing_ok=True)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Each statement stands alone, so a poll costs one round trip."""
        with _clear_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """All or nothing, and on disk by the time the block ends."""
        with self._turn(), self.reading() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self._embedded else _POSTGRES_BEGIN)
            yield connection
            connection.exec_driver_sql("COMMIT")

    def rows(self, query: Executable) -> list[dict[str, Any]]:
        with self.reading() as connection:
            return [dict(row) for row in connection.execute(query).mappings()]

    def close(self) -> None:
        self._engine.dispose()


@contextmanager
def _writers_turn(directory: str) -> Iterator[None]:
    """One writer at a time, among all threads and processes. SQLite's own lock falls short.

    Its writers poll, so uploads could keep a rollback waiting. A commit's checkpoint runs outside
    it, and before SQLite 3.51.3 a checkpoint that races another commit can lose data. And of two
    connections that turn a new file to WAL together, one fails without waiting.
    """
    try:
        descriptor = os.open(directory, os.O_RDONLY)
    except OSError as error:
        raise ActlineError(f"The store failed: {error}", "store_unavailable", 503) from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def _clear_errors() -> Iterator[None]:
    try:
        yield
    except (exc.DBAPIError, exc.TimeoutError) as error:
        # The driver's own error: SQLAlchemy's would add the statement and its parameters.
        cause = getattr(error, "orig", error)
        reason = str(cause).partition("\n")[0]
        if (
            getattr(cause, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
            or getattr(cause, "sqlstate", None) == _POSTGRES_DISK_FULL
        ):
            raise ActlineError(f"The store's disk is full: {reason}", "store_full", 507) from None
        raise ActlineError(f"The store failed: {reason}", "store_unavailable", 503) from None


def _sqlite(directory: Path) -> Engine:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    url = URL.create("sqlite", database=str(directory / "actline.db"))
    engine = create_engine(url, connect_args={"timeout": 30, "isolation_level": None})

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")
        connection.execute(f"PRAGMA journal_size_limit = {2**26}")

    return engine


def _postgres(location: str) -> Engine:
    try:
        url = make_url(location)
    except (ValueError, exc.ArgumentError):
        url = None
    if url is None or url.get_backend_name() not in ("postgresql", "postgres"):
        message = "The store must be a directory or postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
        raise ActlineError(message, "bad_setting")
    defaults = {
        # A standby may lag, so it could miss a rollback.
        "target_session_attrs": "primary",
        # A lost network must end in an error, not in a wait without end.
        "connect_timeout": "3",
        "tcp_user_timeout": "5000",
        "keepalives_idle": "2",
        "keepalives_interval": "1",
    }
    url = url.set(drivername="postgresql+psycopg", query=defaults | dict(url.query))
    return create_engine(url, connect_args={"autocommit": True}, pool_size=2, pool_timeout=5)
