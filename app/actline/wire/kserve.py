"""The Open Inference Protocol (KServe v2), with Triton's binary tensor extension.

The protocol has only flat lists of tensors, so names carry the structure: `mask`, `state.NAME`,
and any other name for a part of the observation.
"""

import codecs
import re
import struct
from collections.abc import Iterable, Mapping
from math import prod
from typing import Annotated, Any

import msgspec
import numpy as np

from actline.errors import ActlineError
from actline.policy.interface import MASK, Interface, Tensor
from actline.policy.tensors import RawRows
from actline.wire import json
from actline.wire.http import RAW, Reply, header_lines
from actline.wire.json_arrays import LONG_BODY, loads_with_arrays
from actline.wire.messages import ActRequest, Answer, Memory, Name

_HEADER_LENGTH = "inference-header-content-length"
STATE = "state."

_DTYPES = {
    "BOOL": np.dtype(bool),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}
_Size = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class _InputOptions(msgspec.Struct):
    binary_data_size: _Size | None = None


class _Input(msgspec.Struct):
    name: Name
    shape: Annotated[list[_Size], msgspec.Meta(max_length=16)]
    datatype: Name
    data: Any = None
    parameters: _InputOptions = msgspec.field(default_factory=_InputOptions)


class _OutputOptions(msgspec.Struct, forbid_unknown_fields=True):
    binary_data: bool | None = None


class _Output(msgspec.Struct):
    name: Name
    parameters: _OutputOptions = msgspec.field(default_factory=_OutputOptions)


class _Options(msgspec.Struct):
    binary_data_output: bool = False
    robot: Name | int | None = None
    timeout: _Size = 0
    """Triton's deadline, in microseconds."""
    sequence_id: int | str = 0


class _Infer(msgspec.Struct):
    inputs: list[_Input]
    outputs: list[_Output] = []
    id: str | None = None
    parameters: _Options = msgspec.field(default_factory=_Options)


_decode = msgspec.json.Decoder(_Infer).decode


class _Request(ActRequest, kw_only=True, gc=False):
    """Remembers the form that the reply must take."""

    infer: _Infer


_BARE = _Infer([], parameters=_Options(binary_data_output=True))


class InferExchange:
    """`POST /v2/models/{policy}/infer`, with or without a version."""

    def __init__(self, policy: str, version: str | None, headers: Mapping[str, str]) -> None:
        self.policy = policy
        self._version = pin(version)
        length = headers.get(_HEADER_LENGTH)
        if length is not None and not re.fullmatch("[0-9]{1,12}", length):
            raise _bad(f"{_HEADER_LENGTH.title()} must be a number of bytes")
        self._json_length = None if length is None else int(length)

    def decode(self, body: bytes) -> ActRequest:
        if self._json_length == 0:  # The extension's raw request: one row of the only input.
            return _Request(RawRows(body, 1), version=self._version, infer=_BARE)
        head = body[: self._json_length]
        try:
            infer = _read_head(head)
        except (ValueError, RecursionError) as error:
            raise _bad(f"Expected an uncompressed inference request: {error!s:.300}") from None
        options = infer.parameters
        if options.sequence_id:
            raise _bad(f"The server keeps no sequences; send the {STATE}* outputs back as inputs")
        obs = _read_tensors(infer.inputs, memoryview(body)[len(head) :])
        mask = obs.pop(MASK, None)
        state = {n.removeprefix(STATE): obs.pop(n) for n in list(obs) if n.startswith(STATE)}
        return _Request(
            obs=obs["obs"] if obs.keys() == {"obs"} else obs,
            mask=mask,
            state=_memory(state, self._version),
            version=self._version,
            robot=options.robot,
            deadline_ms=options.timeout / 1000 or None,
            infer=infer,
        )

    def encode(self, request: ActRequest, answer: Answer) -> Reply:
        assert isinstance(request, _Request)
        infer, version = request.infer, str(answer.version)
        outputs, blobs = _write_tensors(infer, answer)
        fields = {"model_name": self.policy, "model_version": version, "outputs": outputs}
        head = json.dumps(fields if infer.id is None else {"id": infer.id, **fields})
        headers = {"content-type": json.CONTENT_TYPE, "actline-version": version}
        if blobs:
            headers |= {"content-type": RAW, _HEADER_LENGTH: str(len(head))}
        return Reply(b"".join([head, *blobs]), header_lines(headers))


def pin(version: str | None) -> int | str | None:
    """The version's number or label in a path."""
    if version is None or not re.fullmatch("[0-9]{1,9}", version):
        return version
    if not int(version):
        raise ActlineError("Versions count from 1", "version_unknown", 404)
    return int(version)


def metadata(model: str, versions: Iterable[int], interface: Interface) -> dict[str, Any]:
    def batched(tensor: Tensor, name: str) -> dict[str, Any]:
        return _describe(name, np.dtype(tensor.dtype), (-1, *tensor.shape))

    inputs = [batched(each, each.name) for each in interface.inputs]
    if interface.maskable:
        choices = next(each.choices for each in interface.actions if each.choices)
        inputs.append(_describe(MASK, np.dtype(bool), (-1, choices)))
    hybrid = len(interface.actions) > 1
    actions = [batched(each, each.name if hybrid else "actions") for each in interface.actions]
    state = [batched(each, STATE + each.name) for each in interface.state]
    return {
        "name": model,
        "versions": list(map(str, versions)),
        "platform": "onnx_onnxv1",
        "inputs": inputs + state,
        "outputs": actions + state,
    }


def _read_head(head: bytes) -> _Infer:
    if len(head) >= LONG_BODY and (fields := loads_with_arrays(head)) is not None:
        return msgspec.convert(fields, _Infer)
    return _decode(head.removeprefix(codecs.BOM_UTF8))


def _describe(name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> dict[str, Any]:
    return {"name": name, "datatype": _DATATYPES[dtype], "shape": shape}


def _memory(state: dict[str, Any], version: int | str | None) -> Memory | None:
    if not state:
        return None
    if not isinstance(version, int):
        raise _bad("State goes to the version that made it: ask for that reply's model_version")
    return Memory(version, state)


def _read_tensors(inputs: list[_Input], binary: memoryview) -> dict[str, Any]:
    tensors = {}
    for tensor in inputs:
        if tensor.name in tensors:
            raise _bad(f"The input {tensor.name!r} is given twice")
        if tensor.datatype not in _DTYPES:
            raise _bad(f"{tensor.name!r} is {tensor.datatype}; expected one of {list(_DTYPES)}")
        size = tensor.parameters.binary_data_size
        if (size is None) == (tensor.data is None):
            raise _bad(f"{tensor.name!r} needs either data or a binary_data_size")
        if size is not None and size > len(binary):
            raise _bad(f"{tensor.name!r} takes {size} bytes, but only {len(binary)} are left")
        try:
            tensors[tensor.name] = _read_tensor(tensor, binary[:size])
        except (ValueError, TypeError, OverflowError, struct.error):
            message = f"{tensor.name!r} must hold {prod(tensor.shape)} numbers"
            raise _bad(f"{message}, flat or nested as {tensor.shape}") from None
        binary = binary[size or 0 :]
    if binary:
        raise _bad(f"The last {len(binary)} bytes of the body belong to no input")
    return tensors


def _read_tensor(tensor: _Input, binary: memoryview) -> Any:
    if tensor.data is None:
        # A BOOL is read as a byte, so that one which is neither 0 nor 1 gets refused.
        dtype = np.uint8 if tensor.datatype == "BOOL" else _DTYPES[tensor.datatype]
        return np.frombuffer(binary, dtype).reshape(tensor.shape)
    values = tensor.data
    if type(values) is np.ndarray:
        if values.ndim > 1 and list(values.shape) != tensor.shape:
            raise ValueError
        return values.reshape(tensor.shape)
    if type(values) is not list:
        raise TypeError
    if values and isinstance(values[0], list):
        nested = np.array(values, object)
        if list(nested.shape) != tensor.shape:
            raise ValueError
        values = nested.ravel().tolist()
    if tensor.datatype != "BOOL" and bool in map(type, values):
        raise TypeError
    # Unlike NumPy, `struct` takes no string or null for a number.
    code = "q" if tensor.datatype == "INT64" else "d"
    return np.frombuffer(struct.pack(f"{len(values)}{code}", *values), code).reshape(tensor.shape)


def _write_tensors(infer: _Infer, answer: Answer) -> tuple[list[dict[str, Any]], list[bytes]]:
    actions = answer.actions
    tensors = dict(actions) if isinstance(actions, dict) else {"actions": actions}
    if answer.state:
        tensors |= {STATE + name: rows for name, rows in answer.state.values.items()}
    outputs, blobs, names = [], [], list(tensors)
    for wanted in infer.outputs or map(_Output, names):
        if wanted.name not in tensors:
            raise _bad(f"Cannot give the output {wanted.name!r}; ask once for any of {names}")
        rows = np.asarray(tensors.pop(wanted.name))
        output = _describe(wanted.name, rows.dtype, rows.shape)
        binary = wanted.parameters.binary_data
        if infer.parameters.binary_data_output if binary is None else binary:
            output["parameters"] = {"binary_data_size": rows.nbytes}
            blobs.append(rows.tobytes())
        else:
            output["data"] = rows.ravel()
        outputs.append(output)
    return outputs, blobs


def _bad(message: str) -> ActlineError:
    return ActlineError(message, "bad_request", 400)
