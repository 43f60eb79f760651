"""The messages of openpi's WebSocket protocol."""

from collections.abc import Sequence

from msgspec.structs import asdict

from actline.errors import ActlineError
from actline.policy.interface import MASK, Action, Array, Arrays
from actline.wire import msgpack
from actline.wire.messages import ActRequest

_FIELDS = set(ActRequest.__struct_fields__)


class Restart(ActRequest, gc=False):
    """The first request of an episode."""


def decode(frame: bytes) -> ActRequest:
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


def as_chunks(values: Array | Arrays, actions: Sequence[Action]) -> Array | Arrays:
    """openpi's client steps along the first axis, so a lone action becomes a chunk of one."""
    if isinstance(values, dict):
        return {action.name: _as_chunk(values[action.name], action) for action in actions}
    return _as_chunk(values, actions[0])


def _as_chunk(values: Array, action: Action) -> Array:
    return values[None] if values.ndim == len(action.shape) < 2 else values
