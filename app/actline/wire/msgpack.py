"""msgpack with typed arrays, in the form that openpi's client uses."""

from functools import lru_cache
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
    return _encode(answer.as_dict())


def pack(value: Any) -> bytes:
    return _encode(value)


def unpack(data: bytes) -> Any:
    try:
        return msgpack.unpackb(data, object_hook=_to_array, max_array_len=_LONGEST_LIST)
    except (ValueError, TypeError, LookupError, OverflowError, SyntaxError) as error:
        message = f"The body is not msgpack with typed arrays: {error!r:.300}"
        raise ActlineError(message, "bad_request") from None


def _from_array(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        if isinstance(value, np.generic):
            return value.item()
        raise ActlineError(f"Cannot send a {type(value).__name__}; use an array", "obs_value")
    return {
        b"__ndarray__": True,
        b"data": value.tobytes(),
        b"dtype": _name_of(value.dtype),
        b"shape": value.shape,
    }


def _to_array(fields: dict[Any, Any]) -> Any:
    if b"__ndarray__" in fields:
        return np.frombuffer(fields[b"data"], _numeric(fields[b"dtype"])).reshape(fields[b"shape"])
    if b"__npgeneric__" in fields:
        return fields[b"data"]
    return fields


@lru_cache(maxsize=32)
def _name_of(dtype: np.dtype[Any]) -> str:
    return _numeric(dtype).str


@lru_cache(maxsize=32)
def _numeric(name: str | np.dtype[Any]) -> np.dtype[Any]:
    dtype = np.dtype(name)
    if dtype.kind not in "biuf":
        raise ActlineError(f"Arrays must hold numbers or booleans, not {dtype}", "obs_value")
    return dtype


_encode = msgspec.msgpack.Encoder(enc_hook=_from_array).encode
