"""`actline inspect`."""

import hashlib
from collections.abc import Iterator
from json import dumps
from pathlib import Path

from actline.policy.compile import compile_policy
from actline.policy.interface import Action, Manifest, Tensor
from actline.policy.runtime import Policy
from actline.policy.upload import read_upload


def inspect(file: Path, /, *, spec: Path | None = None, json: bool = False) -> None:
    """Check a file as a push would, and show how it would be served.

    Parameters
    ----------
    file
        Layer specs (.json) or an ONNX file.
    spec
        A JSON file that says what the model does not.
    json
        Print JSON.
    """
    onnx = compile_policy(read_upload(file, spec)).onnx
    manifest, sha256 = Policy(onnx).manifest, hashlib.sha256(onnx).hexdigest()
    if json:
        print(dumps({"sha256": sha256, **manifest.model_dump(mode="json")}, indent=2))
        return
    for label, text in (*_describe(manifest), ("sha256", sha256)):
        print(f"{label:9}{text if text.isprintable() else ascii(text)}")


def _describe(manifest: Manifest) -> Iterator[tuple[str, str]]:
    interface = manifest.interface
    for x in interface.inputs:
        default = "" if x.default is None else f", {x.default:g} if left out"
        yield "input", _tensor(x) + default + _names(x.names)
    for action in interface.actions:
        yield "action", f"{_tensor(action)}, {action.kind}{_range(action)}{_names(action.names)}"
    for state in interface.state:
        yield "state", f"{_tensor(state)}, next in {state.output}"
    if interface.maskable:
        yield "mask", "optional"
    yield "runs", "in batches" if manifest.batchable else "row by row"
    yield from (("note", note) for note in manifest.notes)
    yield from (("metadata", f"{key}: {value}") for key, value in manifest.metadata.items())


def _tensor(tensor: Tensor) -> str:
    return f"{tensor.name} {tensor.dtype}{list(tensor.shape)}"


def _range(action: Action) -> str:
    if action.choices:
        return f" from {action.start} to {action.start + action.choices - 1}"
    if action.low and action.high:
        low, high = (", ".join(f"{x:g}" for x in bound) for bound in (action.low, action.high))
        return f" from [{low}] to [{high}]"
    return ""


def _names(names: tuple[str, ...] | None) -> str:
    return f" ({', '.join(names)})" if names else ""
