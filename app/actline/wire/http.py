"""An act request over HTTP: the headers pick the encoding and may hold the optional fields."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import msgspec

from actline.errors import ActlineError
from actline.policy.tensors import RawRows
from actline.wire import json
from actline.wire.messages import ActRequest, Answer
from actline.wire.steady import SteadyCodec

RAW = "application/octet-stream"


class Reply(msgspec.Struct, gc=False):
    body: bytes
    headers: bytes
    """Whole lines, as `header_lines` writes them."""
    status: int = 200


class Exchange(Protocol):
    """Made from a request's path and headers. Requests with the same head share one."""

    policy: str

    @property
    def decode(self) -> Callable[[bytes], ActRequest]: ...

    def encode(self, request: ActRequest, answer: Answer) -> Reply: ...


class ActExchange:
    """`POST /act`, in JSON, msgpack or raw rows."""

    def __init__(self, policy: str, headers: Mapping[str, str]) -> None:
        self.policy = policy
        self._fields = _optional_fields(headers)
        self._rows = self._fields.pop("rows", 1)
        self._content_type = media_type(headers)
        self._decode: Callable[[bytes], ActRequest] = self._decode_raw
        self._encode: Callable[[Answer], bytes] = _encode_raw
        if self._content_type != RAW:
            codec = SteadyCodec() if self._content_type.endswith("msgpack") else json
            self._decode, self._encode = codec.decode, codec.encode
            self._content_type = codec.CONTENT_TYPE
        self._headers = header_lines({"content-type": self._content_type, "actline-version": "%d"})
        self.decode = self._decode_with_fields if self._fields else self._decode

    def encode(self, request: ActRequest, answer: Answer) -> Reply:
        headers = self._headers % answer.version
        if answer.state is not None and self._content_type == RAW:
            headers += b"actline-state: %b\r\n" % json.dumps(answer.as_dict()["state"])
        return Reply(self._encode(answer), headers)

    def _decode_with_fields(self, body: bytes) -> ActRequest:
        request = self._decode(body)
        for name, value in self._fields.items():
            if getattr(request, name) is None:
                setattr(request, name, value)
        return request

    def _decode_raw(self, body: bytes) -> ActRequest:
        return ActRequest(RawRows(body, self._rows))


def error_reply(error: ActlineError) -> Reply:
    headers = {"content-type": json.CONTENT_TYPE}
    if error.status == 503:
        headers["retry-after"] = "1"
    elif error.status == 401:
        headers["www-authenticate"] = "Bearer"
    body = json.dumps({"error": str(error), "code": error.code})
    return Reply(body, header_lines(headers), error.status)


def header_lines(headers: Mapping[str, str]) -> bytes:
    return "".join([f"{name}: {value}\r\n" for name, value in headers.items()]).encode()


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def _encode_raw(answer: Answer) -> bytes:
    if isinstance(answer.actions, dict):
        message = "This policy has several named actions, which need JSON or msgpack"
        raise ActlineError(message, "encoding_unsupported", 415)
    return answer.actions.tobytes()


def _positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError("must be at least 1")
    return number


def _mask(text: str) -> Any:
    return msgspec.json.decode(text if text.startswith("[") else f"[{text}]")


_PARSERS: dict[str, Callable[[str], Any]] = {
    "rows": _positive,
    "mask": _mask,
    "state": msgspec.json.decode,
    "version": lambda text: int(text) if text.isdigit() else text,
    "robot": lambda text: text.encode("latin-1").decode(),
    "deadline_ms": float,
}


def _optional_fields(headers: Mapping[str, str]) -> dict[str, Any]:
    fields = {}
    for header, text in headers.items():
        if header.startswith("actline-"):
            field = header.removeprefix("actline-").replace("-", "_")
            try:
                fields[field] = _PARSERS[field](text)
                if field != "rows":
                    checked = msgspec.convert({"obs": None, field: fields[field]}, ActRequest)
                    fields[field] = getattr(checked, field)
            except KeyError:
                known = ", ".join(f"Actline-{name.replace('_', '-').title()}" for name in _PARSERS)
                message = f"{header.title():.64} is not one of the headers {known}"
                raise ActlineError(message, "bad_request") from None
            except (ValueError, RecursionError) as error:
                raise ActlineError(f"{header.title()}: {error!s:.200}", "bad_request") from None
    return fields
