"""Chunks on their way to the server: a bounded queue, and the thread that empties it."""

import logging
import re
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from actline.client.admin import Admin
from actline.errors import ActlineError
from actline.wire import msgpack

log = logging.getLogger("actline")

RETRY_SECONDS = 0.5
SILENCE_SECONDS = 30
# These answers blame the chunk. After any other, even a refused token, it is worth keeping.
_REFUSALS = 400, 409, 413, 422


class Parcel(NamedTuple):
    body: bytes
    """It holds the chunk's id, so the server knows a retry for one."""
    rows: int


class Outbox:
    """Sends parcels in order, each until the server has stored or refused it."""

    def __init__(
        self, admin: Admin, most_bytes: int, idle_seconds: float, on_idle: Callable[[], None]
    ) -> None:
        """The thread calls `on_idle` whenever it has had nothing to send for `idle_seconds`."""
        self.sent = self.dropped = 0
        self.refusal: ActlineError | None = None
        self._admin, self._most_bytes = admin, most_bytes
        self._idle_seconds, self._on_idle = idle_seconds, on_idle
        self._changed = threading.Condition()
        self._waiting: deque[Parcel] = deque()
        self._waiting_bytes = 0
        self._sending: Parcel | None = None
        self._closed = threading.Event()
        self._warned: set[str] = set()
        threading.Thread(target=self._send_until_closed, daemon=True).start()

    def put(self, parcel: Parcel) -> None:
        """Never waits. When the queue is full, its oldest parcels make room."""
        with self._changed:
            self._waiting.append(parcel)
            self._waiting_bytes += len(parcel.body)
            while self._waiting_bytes > self._most_bytes and len(self._waiting) > 1:
                self.drop(self._take().rows, "the buffer is full")
            self._changed.notify_all()

    def drop(self, rows: int, reason: str) -> None:
        with self._changed:
            self.dropped += rows
            self._warn(f"Dropping experience: {reason}")

    def wait(self, seconds: float | None) -> bool:
        """Whether nothing is left to send."""
        with self._changed:
            return self._changed.wait_for(lambda: not (self._waiting or self._sending), seconds)

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            if unsent := sum(each.rows for each in (self._sending, *self._waiting) if each):
                self.drop(unsent, f"closed with {unsent} transitions unsent")
            self._waiting.clear()
            self._sending = None
            self._changed.notify_all()

    def _take(self) -> Parcel:
        parcel = self._waiting.popleft()
        self._waiting_bytes -= len(parcel.body)
        return parcel

    def _send_until_closed(self) -> None:
        while not self._closed.is_set():
            with self._changed:
                self._changed.wait_for(
                    lambda: self._waiting or self._closed.is_set(), self._idle_seconds
                )
                parcel = self._sending = self._take() if self._waiting else None
            if parcel is None:
                self._on_idle()
                continue
            while not self._try(parcel) and not self._closed.wait(RETRY_SECONDS):
                pass
        self._admin.close()

    def _try(self, parcel: Parcel) -> bool:
        """Whether the parcel is done with."""
        refusal = None
        try:
            self._admin.request(
                "POST",
                "/experience",
                content=parcel.body,
                headers={"Content-Type": msgpack.CONTENT_TYPE},
                timeout=SILENCE_SECONDS,
            )
        except ActlineError as error:
            if error.status not in _REFUSALS:
                self._warn(f"Keeping experience to send later: {error}")
                return False
            refusal = self.refusal = error
        with self._changed:
            if self._sending and refusal:
                self.drop(parcel.rows, str(refusal))
            elif self._sending:
                self.sent += parcel.rows
                self._warned.clear()
            self._sending = None
            self._changed.notify_all()
        return True

    def _warn(self, message: str) -> None:
        """Once until an upload succeeds, whatever numbers the message holds."""
        if (kind := re.sub(r"[-+.\d]+", "", message)) not in self._warned:
            log.warning("%s", message)
        self._warned.add(kind)
