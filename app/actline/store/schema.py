"""The store's tables, and the steps that bring an older store up to them."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    and_,
    bindparam,
    inspect,
    select,
)

from actline.errors import ActlineError

metadata = MetaData()

# One row. A change updates it first, which makes writers take turns in SQLite and PostgreSQL alike.
store = Table(
    "actline_store",
    metadata,
    Column("schema_version", Integer, nullable=False),
    Column("revision", BigInteger, nullable=False),
)

policies = Table(
    "actline_policies",
    metadata,
    Column("name", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("rollout", Text, nullable=False),
)

# A row outlives its weights, so that a pruned version still orders its run's pushes.
versions = Table(
    "actline_versions",
    metadata,
    Column("policy", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("sha256", Text, nullable=False),
    Column("source_sha256", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("interface", Text, nullable=False),
    Column("run", Text, index=True),
    Column("attempt", BigInteger, nullable=False),
    Column("step", BigInteger),
    Column("created", Double, nullable=False),
)

weights = Table(
    "actline_weights",
    metadata,
    Column("policy", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("onnx", LargeBinary, nullable=False),
)

audit = Table(
    "actline_audit",
    metadata,
    Column("policy", Text, primary_key=True),
    Column("revision", BigInteger, primary_key=True),
    Column("time", Double, nullable=False),
    Column("who", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("active", Integer),
)

replicas = Table(
    "actline_replicas",
    metadata,
    Column("host", Text, primary_key=True),
    Column("pid", Integer, primary_key=True),
    Column("url", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
    Column("seen", BigInteger, nullable=False),
    Column("report", LargeBinary),
)

# A policy's totals since its first chunk. Appends take turns by locking this row.
streams = Table(
    "actline_streams",
    metadata,
    Column("policy", Text, primary_key=True),
    *(
        Column(name, BigInteger, nullable=False, default=0)
        for name in ("chunks", "transitions", "bytes", "episodes", "oldest")
    ),
    Column("learned", BigInteger),
    Column("learned_at", Double),
)

# `number`, `start` and `offset` count the chunks, transitions and bytes that came before.
chunks = Table(
    "actline_chunks",
    metadata,
    Column("policy", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("start", BigInteger, nullable=False),
    Column("offset", BigInteger, nullable=False),
    Column("rows", Integer, nullable=False),
    Column("robot", Text, nullable=False),
    Column("chunk_id", Text, nullable=False),
    Column("checksum", BigInteger, nullable=False),
    Column("data", LargeBinary),
    Index("actline_chunks_by_id", "policy", "robot", "chunk_id", unique=True),
    Index("actline_chunks_by_start", "policy", "start"),
    Index("actline_chunks_by_offset", "policy", "offset"),
)


def _tally() -> list[Column[Any]]:
    return [
        Column("started", Double, nullable=False),
        Column("version", Integer, nullable=False),
        Column("mixed", Boolean, nullable=False),
        Column("steps", BigInteger, nullable=False),
        Column("total", Double, nullable=False),
    ]


open_episodes = Table(
    "actline_open_episodes",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("policy", "robot", "episode")),
    *_tally(),
    Index("actline_open_episodes_by_start", "policy", "started"),
)

episodes = Table(
    "actline_episodes",
    metadata,
    Column("policy", Text, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("robot", Text, nullable=False),
    Column("episode", Text, nullable=False),
    Column("finished", Double, nullable=False),
    *_tally(),
    Index("actline_episodes_by_start", "policy", "started"),
)


def by_key(table: Table, *columns: str) -> ColumnElement[bool]:
    """For a statement that is built once: building one costs more than running it."""
    return and_(*(table.c[name] == bindparam(name) for name in columns))


MIGRATIONS: list[Callable[[Connection], None]] = []
"""Step n takes a store from schema version n + 1 to n + 2. Released steps never change."""


def migrate(connection: Connection) -> None:
    """Create or upgrade the tables, inside the caller's transaction."""
    current = len(MIGRATIONS) + 1
    if not inspect(connection).has_table(store.name):
        metadata.create_all(connection)
        connection.execute(store.insert().values(schema_version=current, revision=0))
        return
    found = connection.execute(select(store.c.schema_version)).scalar_one()
    if found > current:
        message = f"The store has schema version {found}; this actline reads up to {current}"
        raise ActlineError(f"{message}. Upgrade actline", "store_too_new", 500)
    for version, step in enumerate(MIGRATIONS[found - 1 :], start=found + 1):
        step(connection)
        connection.execute(store.update().values(schema_version=version))
