"""A msgpack message with its one array cut out.

From one step of a control loop to the next, only that array's numbers change. Filling them in, or
reading them out, takes a fraction of the time that encoding or decoding the whole message takes.
"""

import numpy as np

from actline.arrays import Array
from actline.wire.msgpack import pack

_LONGEST_MESSAGE = 2**16


class Stencil:
    def __init__(self, before: bytes, array: Array, after: bytes) -> None:
        self._before, self._after = before, after
        self._shape, self._dtype = array.shape, array.dtype
        self._length = len(before) + array.nbytes + len(after)

    @staticmethod
    def cut(message: bytes, array: object) -> "Stencil | None":
        """None unless `array` is an array that stands exactly once in a short message."""
        if type(array) is not np.ndarray or len(message) > _LONGEST_MESSAGE:
            return None
        field = pack(b"data") + pack(array.tobytes())
        start = message.find(field)
        if start < 0 or start != message.rfind(field) or message.count(b"__ndarray__") != 1:
            return None
        end = start + len(field)
        return Stencil(message[: end - array.nbytes], array, message[end:])

    def fill(self, array: object) -> bytes | None:
        """The message for another array, or None if that has another shape or type."""
        if type(array) is np.ndarray and array.shape == self._shape and array.dtype == self._dtype:
            return self._before + array.tobytes() + self._after
        return None

    def read(self, message: bytes) -> Array | None:
        """A copy of the array in `message`, or None if any byte outside the array differs."""
        before, after = self._before, self._after
        if len(message) == self._length and message.startswith(before) and message.endswith(after):
            return np.ndarray(self._shape, self._dtype, bytearray(message[len(before) :]))
        return None
