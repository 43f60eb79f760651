"""Opens a pushed ONNX file so that it reads no other file and runs only standard operators."""

from collections.abc import Iterator
from pathlib import PureWindowsPath

import numpy as np
import onnx
import onnx.inliner
import onnx.version_converter
from google.protobuf.message import DecodeError, Message
from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from actline.errors import ActlineError
from actline.policy.graph import (
    SHAPE_READERS,
    all_graphs,
    all_nodes,
    constants,
    opset_of,
    sources,
)

STANDARD_DOMAINS = {"": "", "ai.onnx": "", "ai.onnx.ml": "ai.onnx.ml"}
OLDEST_OPSET = 9  # The first with all the operators that the heads use.
# The inputs that set how much each of these operators does.
SIZE_INPUTS = {
    **dict.fromkeys(("Loop", "ConstantOfShape"), slice(0, 1)),
    **dict.fromkeys(("Expand", "Tile", "Pad", "OneHot"), slice(1, 2)),
    "Range": slice(0, 3),
    "Resize": slice(1, 4),
}
WEIGHTED_OPERATORS = {"Gemm", "MatMul", "Conv", "LSTM", "GRU", "RNN"}
FLOAT_TYPES = {TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16}


def load_model(data: bytes, external: dict[str, bytes]) -> ModelProto:
    model = _parse(data)
    for tensor in _tensors(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            _embed(tensor, external)
        del tensor.external_data[:]
    if model.functions:
        model = onnx.inliner.inline_local_functions(model, convert_version=True)
    _check_operators(model)
    _check_work_is_bounded(model.graph)
    if opset_of(model) < OLDEST_OPSET:
        model = onnx.version_converter.convert_version(model, OLDEST_OPSET)
    return model


def bad_model(message: str) -> ActlineError:
    return ActlineError(message, "bad_model")


def _parse(data: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(data)
    except DecodeError:
        model = ModelProto()
    if model.graph.output and opset_of(model):
        model.DiscardUnknownFields()  # A newer onnxruntime might act on what we cannot see.
        return model
    if data[4:8] == b"ORTM":
        raise bad_model("this is onnxruntime's own .ort format; push the ONNX file it came from")
    if data.startswith(b"PK"):
        raise bad_model("this is a zip, such as a PyTorch checkpoint; export it as ONNX first")
    if data.startswith(b"version https://git-lfs"):
        raise bad_model("this is a Git LFS pointer; fetch the model with `git lfs pull`")
    raise bad_model(
        "this is not a whole ONNX file (layer specs are UTF-8 JSON, in a file that ends in .json)"
    )


def _tensors(message: Message) -> Iterator[TensorProto]:
    """Every tensor, wherever the format lets one be: by reflection, so that none is missed."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if isinstance(value, Message) else value:
                yield from _tensors(child)


def _embed(tensor: TensorProto, external: dict[str, bytes]) -> None:
    """Take an external tensor's bytes from the files that were pushed, never from disk."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    # Most HTTP clients send only the last part of a file's path.
    data = external.get(location, external.get(PureWindowsPath(location).name))
    if data is None:
        raise ActlineError(
            f"the model keeps weights in the external file {location!r}, which did not come with "
            "it; `actline push` sends that file along if it is in the model's folder",
            "missing_external_data",
        )
    start = int(entries.get("offset", 0))
    end = start + int(entries["length"]) if "length" in entries else len(data)
    if not 0 <= start <= end <= len(data):
        raise bad_model(f"{location!r} has {len(data)} bytes, but the model reads {start} to {end}")
    tensor.raw_data = data[start:end]
    tensor.ClearField("data_location")


def _check_operators(model: ModelProto) -> None:
    for node in all_nodes(model.graph):
        domain = STANDARD_DOMAINS.get(node.domain)
        if domain is None or not onnx.defs.has(node.op_type, domain):
            name = f"{node.domain}.{node.op_type}".lstrip(".")
            raise ActlineError(
                f"the operator {name} is not standard ONNX; export the model without it",
                "custom_operator",
            )


def _check_work_is_bounded(graph: GraphProto) -> None:
    """An observation must not decide how long the graph runs or how much memory it takes."""
    scopes = list(all_graphs(graph))
    varying = {value.name for scope in scopes for value in scope.input} - set(constants(graph))
    for node in all_nodes(graph):
        if node.op_type not in SIZE_INPUTS:
            continue
        behind = set(node.input[SIZE_INPUTS[node.op_type]])
        for scope in reversed(scopes):  # From the inside out.
            behind = sources(scope, behind, ignore=SHAPE_READERS)
        if behind & varying or (node.op_type == "Loop" and not node.input[0]):
            raise ActlineError(
                f"the work done by a {node.op_type} operator is not fixed: an observation could "
                "make it run for ever; export the model with fixed sizes and counts",
                "unbounded_operator",
            )


def check_weights(model: ModelProto) -> None:
    """NaN is never meant. Infinity may be, as a clip's limit or a mask's fill, but no weight."""
    nodes = (node for node in all_nodes(model.graph) if node.op_type in WEIGHTED_OPERATORS)
    weights = {name for node in nodes for name in node.input}
    for name, tensor in constants(model.graph).items():
        if tensor.data_type in FLOAT_TYPES:
            values = numpy_helper.to_array(tensor)
            if not np.isfinite(values).all() and (name in weights or np.isnan(values).any()):
                raise ActlineError(f"the tensor {name!r} is not finite", "not_finite")
