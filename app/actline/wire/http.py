"""What the headers of `POST /act` say: the encoding, and the optional fields."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from actline.errors import ActlineError
from actline.policy.rows import RawRows
from actline.wire import json, msgpack
from actline.wire.messages import ActRequest, Answer

RAW = "application/octet-stream"


def media_type(headers: Mapping[str, str]) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


class ActHeaders:
    """Decodes and answers any number of requests that came with the same headers."""

    decode: Callable[[bytes], ActRequest]
    encode: Callable[[Answer], bytes]

    def __init__(self, headers: Mapping[str, str]) -> None:
        self._fields = _optional_fields(headers)
        self._rows = self._fields.pop("rows", 1)
        self.content_type = media_type(headers)
        if self.content_type == RAW:
            self._decode_body, self.encode = self._decode_raw, _encode_raw
        else:
            codec = msgpack if self.content_type.endswith("msgpack") else json
            self._decode_body, self.encode = codec.decode, codec.encode
            self.content_type = codec.CONTENT_TYPE
        self.decode = self._decode_with_fields if self._fields else self._decode_body

    def reply_headers(self, answer: Answer) -> dict[str, str]:
        headers = {"content-type": self.content_type, "actline-version": str(answer.version)}
        if answer.state is not None and self.content_type == RAW:
            headers["actline-state"] = json.dumps(answer.as_dict()["state"]).decode()
        return headers

    def _decode_raw(self, body: bytes) -> ActRequest:
        return ActRequest(RawRows(body, self._rows))

    def _decode_with_fields(self, body: bytes) -> ActRequest:
        request = self._decode_body(body)
        for name, value in self._fields.items():
            if getattr(request, name) is None:
                setattr(request, name, value)
        return request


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
