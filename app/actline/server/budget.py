"""A bound on the memory that the large bodies of all a worker's connections take together."""

from actline.errors import ActlineError

SMALL_BODY = 2**16
"""A body up to this size costs less than its socket's buffers, and is never counted."""


class Budget:
    """Only the event loop calls it."""

    def __init__(self, most_bytes: int) -> None:
        self._most = self._free = most_bytes
        self._held: dict[object, int] = {}

    def hold(self, holder: object, size: int) -> bool:
        """Whether `size` bytes fit, in place of what `holder` held before."""
        self.release(holder)
        if size <= SMALL_BODY:
            return True
        # Half of what is left, so that a few huge bodies cannot shut out every camera frame.
        if self._held and 2 * size > self._free:
            return False
        self._held[holder] = size
        self._free -= size
        return True

    def release(self, holder: object) -> None:
        self._free += self._held.pop(holder, 0)

    def refusal(self) -> ActlineError:
        message = f"Other large bodies leave too little of the {self._most} bytes for receiving"
        return ActlineError(message, "receiving_full", 503)
