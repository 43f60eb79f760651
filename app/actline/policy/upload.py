"""What goes into the compiler and what comes out. Reading a file here needs no ONNX library."""

import re
from pathlib import Path
from typing import Literal

import msgspec

from actline.errors import ActlineError

# How protobuf writes an external tensor's `location` key and the length of its value.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x07])")


class Upload(msgspec.Struct):
    """A policy as it was pushed: not yet checked in any way."""

    model: bytes
    kind: Literal["layers", "onnx"]
    spec: bytes | None = None
    external: dict[str, bytes] = {}
    """An ONNX file's external data, by the location that the file gives."""


class Artifact(msgspec.Struct):
    """A checked, self-contained policy, and the point in training that it came from."""

    onnx: bytes
    run: str | None = None
    attempt: int = 0
    step: int | None = None


def read_upload(path: str | Path, spec_path: str | Path | None = None) -> Upload:
    """Read layer specs (`.json`) or an ONNX file with its external data."""
    path = Path(path)
    if path.suffix.lower() == ".zip":
        raise ActlineError(
            f"{path} is a zip; convert a Stable-Baselines3 checkpoint with `actline import-sb3`",
            "bad_model",
        )
    try:
        model = path.read_bytes()
        spec = Path(spec_path).read_bytes() if spec_path else None
        if path.suffix.lower() == ".json":
            return Upload(model, "layers", spec)
        return Upload(model, "onnx", spec, _external_data(model, path))
    except OSError as error:
        raise ActlineError(f"cannot read {error.filename}: {error.strerror}", "no_file") from None


def _external_data(model: bytes, path: Path) -> dict[str, bytes]:
    """Only files in the model's own folder: a stranger's model must not upload any other."""
    folders = (path.parent.resolve(), path.resolve().parent)
    files = {}
    for location in _locations(model):
        file = path.parent / location
        if file.is_file() and any(map(file.resolve().is_relative_to, folders)):
            files[location] = file.read_bytes()
    return files


def _locations(model: bytes) -> set[str]:
    locations = set()
    for match in _LOCATION.finditer(model):
        length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
        locations.add(model[match.end() : match.end() + length].decode(errors="replace"))
    return locations
