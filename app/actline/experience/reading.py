"""Reading stored experience back from a server."""

import msgspec

from actline.arrays import Arrays
from actline.client.admin import Admin
from actline.client.errors import foreign_reply
from actline.errors import ActlineError
from actline.policy.interface import Interface, Tensor
from actline.wire import msgpack
from actline.wire.experience import Chunk

SILENCE_SECONDS = 30


class Page(msgspec.Struct):
    chunks: list[bytes]
    """For `Chunk.unpack`."""
    cursor: int
    missed: int
    end: int


def read_page(admin: Admin, cursor: int, most_bytes: int) -> Page:
    params = {"cursor": cursor, "max_bytes": most_bytes}
    reply = admin.request("GET", "/experience", params=params, timeout=SILENCE_SECONDS)
    try:
        return msgspec.convert(msgpack.unpack(reply.content), Page)
    except (ActlineError, msgspec.ValidationError):
        raise foreign_reply(str(reply.url), reply.status_code, reply.content) from None


def fits(chunk: Chunk, interface: Interface) -> bool:
    """False for a chunk of other names, shapes or types, from before a forced push."""
    return _match(chunk.obs, interface.inputs) and _match(chunk.action, interface.actions)


def _match(arrays: Arrays, tensors: tuple[Tensor, ...]) -> bool:
    found = {name: (array.shape[1:], array.dtype.name) for name, array in arrays.items()}
    return found == {tensor.name: (tensor.shape, tensor.dtype) for tensor in tensors}
