"""Each policy's transitions, in the order of their commits.

A position is the count of transitions stored before. Appends to a policy take turns on its row in
`streams`, so positions have no holes, and a reader that has passed one has missed nothing.
"""

import time
import zlib
from typing import Any

import msgspec
from sqlalchemy import Connection, Row, bindparam, select

from actline.errors import ActlineError
from actline.store import episodes
from actline.store.database import Database
from actline.store.schema import by_key, chunks, streams
from actline.wire.experience import Chunk

# Ids outlive their data, so that even a very late retry is known for one.
_REMEMBERED_CHUNKS = 1_000_000

_STREAM = select(streams).where(by_key(streams, "policy"))
_LOCK_STREAM = _STREAM.with_for_update()
_UPDATE_STREAM = streams.update().where(streams.c.policy == bindparam("of")).returning(streams)
_CHECKSUM = select(chunks.c.checksum).where(by_key(chunks, "policy", "robot", "chunk_id"))
_ADD_CHUNK = chunks.insert()


class Progress(msgspec.Struct, frozen=True):
    """Positions `oldest` up to `end` are stored. A learner last said that it was at `learned`."""

    oldest: int = 0
    end: int = 0
    learned: int | None = None
    learned_seconds_ago: float | None = None


class Page(msgspec.Struct, frozen=True):
    chunks: list[bytes]
    cursor: int
    """Where to read next."""
    missed: int
    """Transitions after the cursor asked for that retention took first."""
    end: int


class ExperienceStore:
    def __init__(self, database: Database, keep_bytes: int) -> None:
        self._database = database
        self._keep_bytes = keep_bytes

    def append(self, policy: str, chunk_id: str, chunk: Chunk) -> tuple[bool, Progress]:
        """Whether the chunk is new. It is on disk when this returns."""
        data = chunk.pack()
        key = {"policy": policy, "robot": chunk.robot, "chunk_id": chunk_id}
        checksum = zlib.crc32(data)
        with self._database.transaction() as connection:
            stream = connection.execute(_LOCK_STREAM, key).one()
            stored = connection.scalar(_CHECKSUM, key)
            if stored is not None:
                if stored != checksum:
                    message = f"This robot has sent other transitions as chunk {chunk_id!r}"
                    raise ActlineError(f"{message}; ids must not repeat", "chunk_conflict", 409)
                return False, _progress(stream)
            totals = {
                "chunks": stream.chunks + 1,
                "transitions": stream.transitions + len(chunk),
                "bytes": stream.bytes + len(data),
            }
            place = {"number": stream.chunks, "start": stream.transitions, "offset": stream.bytes}
            details = {"rows": len(chunk), "checksum": checksum, "data": data}
            connection.execute(_ADD_CHUNK, key | place | details)
            totals["episodes"] = episodes.record(connection, policy, chunk, stream.episodes)
            totals["oldest"] = self._prune(connection, stream, totals["bytes"])
            return True, _progress(
                connection.execute(_UPDATE_STREAM, {"of": policy, **totals}).one()
            )

    def read(self, policy: str, cursor: int, most_bytes: int) -> Page:
        """Whole chunks from `cursor` on: at least one if there is one."""
        with self._database.reading() as connection:
            stream = connection.execute(_STREAM, {"policy": policy}).one()
            mine = select(chunks).where(chunks.c.policy == policy)
            start = max(cursor, stream.oldest)
            first = connection.execute(mine.where(chunks.c.start == start)).first()
            if first is None and start != stream.transitions:
                message = f"No chunk starts at {cursor}; this store ends at {stream.transitions}"
                raise ActlineError(
                    f"{message}. Is the cursor from another store?", "bad_cursor", 409
                )
            if first is None:
                return Page([], start, start - cursor, stream.transitions)
            window = chunks.c.offset.between(first.offset, first.offset + most_bytes)
            rows = connection.execute(mine.where(window).order_by(chunks.c.offset)).all()
        end = rows[-1].start + rows[-1].rows
        whole = [row for row in rows if row.data and zlib.crc32(row.data) == row.checksum]
        missed = end - cursor - sum(row.rows for row in whole)
        return Page([row.data for row in whole], end, missed, max(end, stream.transitions))

    def progress(self, policy: str) -> Progress:
        with self._database.reading() as connection:
            return _progress(connection.execute(_STREAM, {"policy": policy}).one())

    def note_learned(self, policy: str, cursor: int | None) -> None:
        """None: the learner has ended."""
        with self._database.transaction() as connection:
            now = None if cursor is None else time.time()
            connection.execute(
                _UPDATE_STREAM, {"of": policy, "learned": cursor, "learned_at": now}
            ).one()

    def _prune(
        self, connection: Connection, stream: Row[*tuple[Any, ...]], total_bytes: int
    ) -> int:
        """Drop the oldest data beyond the limit, never the newest chunk. Gives the new `oldest`."""
        if total_bytes <= self._keep_bytes:
            return int(stream.oldest)
        mine = chunks.c.policy == stream.policy
        fits = chunks.c.offset >= min(total_bytes - self._keep_bytes, stream.bytes)
        first_kept = select(chunks.c.start).where(mine, fits).order_by(chunks.c.offset).limit(1)
        oldest = max(connection.execute(first_kept).scalar_one(), stream.oldest)
        dropped = chunks.c.start.between(stream.oldest, oldest - 1)
        connection.execute(chunks.update().where(mine, dropped).values(data=None))
        forgotten = chunks.c.number < stream.chunks - _REMEMBERED_CHUNKS
        connection.execute(chunks.delete().where(mine, forgotten, chunks.c.data.is_(None)))
        return int(oldest)


def _progress(stream: Row[*tuple[Any, ...]]) -> Progress:
    age = stream.learned_at and max(time.time() - stream.learned_at, 0.0)
    return Progress(stream.oldest, stream.transitions, stream.learned, age)
