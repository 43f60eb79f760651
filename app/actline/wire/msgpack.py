"""msgpack with typed arrays, in the form that openpi's client uses."""

from typing import Any

import msgpack
import msgspec
import numpy as np

from actline.errors import ActlineError
from actline.wire.messages import ActRequest, Answer

CONTENT_TYPE = "application/msgpack"
_LONGEST_LIST = 2**20


def decode(body: bytes) -> ActRequest:
    return to_request(unpack(body))


def to_request(message: Any) -> ActRequest:
    try:
        return msgspec.convert(message, ActRequest)
    except msgspec.ValidationError as error:
        raise ActlineError(str(error)[:300], "bad_request") from None


def encode(answer: Answer) -> bytes:
    return pack(answer.as_dict())


def pack(value: Any) -> bytes:
    return _encode(value)


def unpack(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data, object_hook=_to_array, max_array_len=_LONGEST_LIST)
    except (ValueError, TypeError, LookupError, OverflowError, SyntaxError) as error:
        message = f"The body is not msgpack with typed arrays: {error!r:.300}"
        raise ActlineError(message, "bad_request") from None


def _from_array(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if not isinstance(value, np.ndarray):
        raise ActlineError(f"Cannot send a {type(value).__name__}; use an array", "obs_value")
    return {
        b"__ndarray__": True,
        b"data": value.tobytes(),
        b"dtype": _numeric(value.dtype).str,
        b"shape": value.shape,
    }


def _to_array(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" in fields:
        dtype = _numeric(np.dtype(fields[b"dtype"]))
        return np.frombuffer(fields[b"data"], dtype).reshape(fields[b"shape"])
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    return fields


def _numeric(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.kind not in "biuf":
        raise ActlineError(f"Arrays must hold numbers or booleans, not {dtype}", "obs_value")
    return dtype


_encode = msgspec.msgpack.Encoder(enc_hook=_from_array).encode
