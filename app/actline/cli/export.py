"""`actline export`."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from actline.arrays import Array, Arrays
from actline.cli.remote import Remote
from actline.client.admin import Admin
from actline.errors import ActlineError
from actline.experience.reading import fits, read_page
from actline.policy.interface import Interface
from actline.wire.experience import Chunk

FORMAT = 1
_PAGE_BYTES = 2**24
_LOCAL = Remote()


def export(file: Path, /, *, overwrite: bool = False, remote: Remote = _LOCAL) -> None:
    """Save a policy's stored experience as a Parquet file, one row for each transition.

    Args:
        file: The file to write.
        overwrite: Replace the file if it exists.
    """
    if file.exists() and not overwrite:
        raise ActlineError(f"{file} exists; pass --overwrite to replace it", "out_exists")
    counts = Counter(transitions=0, missed=0, skipped=0)
    draft = file.with_name(f".{file.name}.partial")
    try:
        with remote.connect() as admin:
            _write(admin, draft, counts)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)
    remote.report(dict(counts), lambda _: f"Wrote {counts['transitions']} transitions to {file}")
    for name, why in ("missed", "are no longer stored"), ("skipped", "have an earlier interface"):
        if counts[name]:
            print(f"warning: {counts[name]} transitions {why}", file=sys.stderr)


def _write(admin: Admin, path: Path, counts: Counter[str]) -> None:
    interface = Interface.model_validate(admin.describe()["interface"])
    tables = _tables(admin, interface, counts)
    if (first := next(tables, None)) is None:
        raise ActlineError("the server holds no experience for this interface", "no_experience")
    metadata = {"actline.format": str(FORMAT), "actline.interface": interface.model_dump_json()}
    with parquet.ParquetWriter(path, first.schema.with_metadata(metadata)) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _tables(admin: Admin, interface: Interface, counts: Counter[str]) -> Iterator[Any]:
    """One for each page, up to where the store ended at the start: robots may be sending more."""
    cursor, end = 0, None
    while end is None or cursor < end:
        page = read_page(admin, cursor, _PAGE_BYTES)
        cursor, end = page.cursor, page.end if end is None else end
        counts["missed"] += page.missed
        tables = []
        for chunk in map(Chunk.unpack, page.chunks):
            if usable := fits(chunk, interface):
                tables.append(_table(chunk))
            counts["transitions" if usable else "skipped"] += len(chunk)
        if tables:
            yield pa.concat_tables(tables)


def _table(chunk: Chunk) -> Any:
    episodes: list[str] = []
    steps: list[int | None] = []
    for stretch in chunk.stretches:
        length, first = stretch.stop - stretch.start, stretch.step
        episodes += [stretch.episode] * length
        steps += [None] * length if first is None else range(first, first + length)
    return pa.table(
        {
            "robot": pa.repeat(chunk.robot, len(chunk)),
            "episode": episodes,
            "step": pa.array(steps, pa.int64()),
            "version": chunk.version,
            **_columns("obs", chunk.obs),
            **_columns("action", chunk.action),
            "reward": chunk.reward,
            **_columns("next_obs", chunk.next_obs),
            "terminated": chunk.terminated,
            "truncated": chunk.truncated,
        }
    )


def _columns(field: str, arrays: Arrays) -> dict[str, Any]:
    return {
        field if len(arrays) == 1 else f"{field}.{name}": _flattened(rows)
        for name, rows in sorted(arrays.items())
    }


def _flattened(rows: Array) -> Any:
    if rows.ndim == 1:
        return rows
    return pa.FixedSizeListArray.from_arrays(rows.ravel(), int(np.prod(rows.shape[1:])))
