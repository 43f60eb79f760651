"""The messages of openpi's WebSocket protocol."""

from typing import Any

from msgspec.structs import asdict

from actline.errors import ActlineError
from actline.policy.interface import MASK
from actline.wire import msgpack
from actline.wire.messages import ActRequest, Answer, Memory
from actline.wire.steady import SteadyCodec

_FIELDS = set(ActRequest.__struct_fields__)


class Restart(ActRequest, gc=False):
    """The first request of an episode."""


class Conversation:
    """One connection's messages. It keeps the recurrent state, as openpi's client keeps none."""

    def __init__(self) -> None:
        self._codec = SteadyCodec(_decode)
        self._state: Memory | None = None

    def decode(self, frame: bytes) -> ActRequest:
        request = self._codec.decode(frame)
        if isinstance(request, Restart):
            self._state = None
        request.state = request.state or self._state
        return request

    def encode(self, answer: Answer) -> bytes:
        actions, self._state = answer.actions, answer.state
        chunks = _as_chunks(actions) if answer.is_single else actions
        return self._codec.encode(Answer(chunks, answer.version))


def _decode(frame: bytes) -> ActRequest:
    """A frame is either the body of `POST /act`, or the named inputs themselves."""
    message = msgpack.unpack(frame) if frame else None
    if not isinstance(message, dict):
        raise ActlineError("Send a binary frame that holds a msgpack map", "bad_request")
    reset = message.pop("reset", False)
    if not isinstance(reset, bool):
        raise ActlineError("reset must be true or false", "bad_request")
    if "obs" in message and message.keys() <= _FIELDS:
        request = msgpack.to_request(message)
    else:
        mask = message.pop(MASK, None)
        request = ActRequest(message, mask)
    return Restart(**asdict(request)) if reset else request


def _as_chunks(actions: Any) -> Any:
    """openpi's client steps along the first axis, so a lone action becomes a chunk of one."""
    if isinstance(actions, dict):
        return {name: _as_chunks(action) for name, action in actions.items()}
    return actions[None] if actions.ndim < 2 else actions
