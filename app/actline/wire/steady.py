"""msgpack for a control loop, whose messages differ only in their numbers."""

from collections.abc import Callable

from msgspec.structs import replace

from actline.wire import msgpack
from actline.wire.messages import ActRequest, Answer
from actline.wire.stencil import Stencil

_LONGEST_KEPT = 4096


class SteadyCodec:
    """Gives what `msgpack.decode` and `msgpack.encode` give, sooner for messages like the first."""

    CONTENT_TYPE = msgpack.CONTENT_TYPE

    def __init__(self, decode: Callable[[bytes], ActRequest] = msgpack.decode) -> None:
        self._decode = decode
        self._first = ActRequest(None)
        self._requests: Stencil | None = None
        self._answers: Stencil | None = None
        self._version = 0

    def decode(self, body: bytes) -> ActRequest:
        if self._requests and (obs := self._requests.read(body)) is not None:
            return replace(self._first, obs=obs)
        request = self._decode(body)
        if self._requests is None and len(body) <= _LONGEST_KEPT:
            self._first, self._requests = replace(request), Stencil.cut(body, request.obs)
        return request

    def encode(self, answer: Answer) -> bytes:
        is_alike = answer.version == self._version and answer.state is None
        if is_alike and self._answers and (body := self._answers.fill(answer.actions)):
            return body
        body = msgpack.encode(answer)
        if not is_alike and answer.state is None:
            self._version, self._answers = answer.version, Stencil.cut(body, answer.actions)
        return body
