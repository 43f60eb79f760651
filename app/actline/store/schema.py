"""The store's tables, and the steps that bring an older store up to them."""

from collections.abc import Callable

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Float,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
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
    Column("created", Float, nullable=False),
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
    Column("time", Float, nullable=False),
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
