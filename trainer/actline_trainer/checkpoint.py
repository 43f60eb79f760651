"""A checkpoint is one safetensors file: the arrays, and all else as JSON. Nothing is pickled."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from actline.arrays import Arrays
from actline.errors import ActlineError

FORMAT = 1


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` once it is whole and on disk."""
    draft = path.with_name(f".{path.name}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except (OSError, SafetensorError) as error:
        raise ActlineError(f"cannot write {path}: {error}", "write_failed") from error
    finally:
        draft.unlink(missing_ok=True)


def require_format(found: object, path: Path) -> None:
    if found != FORMAT:
        raise ActlineError(
            f"{path} has format {found!r}, and this actline reads format {FORMAT}: upgrade actline",
            "newer_format",
        )


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    arrays: Arrays = {}

    def set_aside(tensor: torch.Tensor) -> dict[str, str]:
        arrays[name := str(len(arrays))] = tensor.cpu().contiguous().numpy()
        return {"$tensor": name}

    metadata = {"format": str(FORMAT), "state": json.dumps(state, default=set_aside)}
    with replacing(path) as draft:
        save_file(arrays, draft, metadata)


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            require_format(int(metadata["format"]), path)
            state: dict[str, Any] = json.loads(
                metadata["state"],
                object_hook=lambda x: file.get_tensor(x["$tensor"]) if "$tensor" in x else x,
            )
            return state
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ActlineError(f"cannot read the checkpoint {path}: {error}", "checkpoint") from error
