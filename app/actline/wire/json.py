"""JSON, the default encoding."""

import codecs
import re
from typing import Any

import msgspec
import orjson
from numpy import ndarray

from actline.errors import ActlineError
from actline.wire.json_arrays import LONG_BODY, loads_with_arrays
from actline.wire.messages import ActRequest, Answer

CONTENT_TYPE = "application/json"

_OPENING = re.compile(rb"(%b)?\s*[\[{]" % codecs.BOM_UTF8)
_WITH_ARRAYS = orjson.OPT_SERIALIZE_NUMPY
_U, _L = b"ul"
_Number = int | float


class _Request(ActRequest, gc=False):
    # Typed as deep as a batch of vectors goes, so that a stray `true` is not taken for 1.
    obs: _Number | list[_Number | list[_Number | list[Any]]] | dict[str, Any]


def decode(body: bytes) -> ActRequest:
    if len(body) >= LONG_BODY and type(fields := loads_with_arrays(body)) is dict:
        return _as_request(fields, ActRequest if type(fields.get("obs")) is ndarray else _Request)
    fields = loads(body)
    # With neither letter, the body holds no true, false or null for the types above to find.
    is_plain = type(fields) is dict and len(fields) == 1 and _U not in body and _L not in body
    if is_plain and type(obs := fields.get("obs")) is list:
        return ActRequest(obs)
    return _as_request(fields, _Request)


def _as_request(fields: Any, kind: type[ActRequest]) -> ActRequest:
    try:
        return msgspec.convert(fields, kind)
    except msgspec.ValidationError as error:
        code = "obs_value" if "`$.obs" in str(error) else "bad_request"
        raise ActlineError(str(error)[:300], code) from None


def encode(answer: Answer) -> bytes:
    if answer.state is None:  # The same as below, in half the time.
        actions = orjson.dumps(answer.actions, _as_python, _WITH_ARRAYS)
        return b'{"actions":%b,"version":%d}' % (actions, answer.version)
    return dumps(answer.as_dict())


def dumps(value: Any) -> bytes:
    """Each float32 is written with the fewest digits that read back as the same bits."""
    return orjson.dumps(value, _as_python, _WITH_ARRAYS)


def _as_python(array: Any) -> Any:
    """For what orjson cannot write itself, such as a scalar of C's `long long`."""
    return array.tolist()


def loads(body: bytes) -> Any:
    try:
        return orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        message = f"Expected UTF-8 JSON with finite numbers (no NaN or Infinity): {error!s:.200}"
        raise ActlineError(message, "bad_request") from None


def is_json(body: bytes) -> bool:
    return _OPENING.match(body) is not None


def count_values(body: bytes) -> int:
    """Roughly how many Python objects decoding would make, found without making any."""
    return body.count(b",") + body.count(b"[") + body.count(b"{")
