"""Keeps a copy of the weights that a server routes to this robot."""

import logging
import os
import threading
from hashlib import sha256
from pathlib import Path
from time import monotonic

from actline.client.address import Address
from actline.client.admin import Admin
from actline.client.errors import Unreachable, foreign_reply
from actline.policy.rows import RowReader
from actline.policy.runtime import Policy

log = logging.getLogger("actline")

SILENCE_SECONDS = 10


class Weights:
    """One version, ready to run. A file has no version number."""

    def __init__(self, onnx: bytes, version: int | None) -> None:
        self.version = version
        self.sha256 = sha256(onnx).hexdigest()
        self.policy = Policy(onnx)
        self.reader = RowReader(self.policy.interface, aliases=self.policy.manifest.aliases)


class Follower:
    """Polls from a thread, and replaces `weights` in one assignment once the next are loaded."""

    weights: Weights

    def __init__(
        self, address: Address, robot: str | None, cache: Path | None, poll_seconds: float
    ) -> None:
        self.synced_at = float("-inf")
        self.withdrawn: set[int] = set()
        self._url, self._admin, self._cache = address.url, Admin(address), cache
        self._headers = {} if robot is None else {"Actline-Robot": robot.encode()}
        self._stopped = threading.Event()
        try:
            self._start()
        except BaseException:
            self._admin.close()
            raise
        self._thread = threading.Thread(target=self._poll, args=[poll_seconds], daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(1)  # A poll that hangs in a dead network ends by itself.

    def _start(self) -> None:
        try:
            self._sync()
        except Unreachable as error:
            if not (self._cache and self._cache.exists()):
                raise
            log.warning("Starting from %s: %s", self._cache, error)
            self.weights = Weights(self._cache.read_bytes(), None)

    def _poll(self, seconds: float) -> None:
        failing = False
        while not self._stopped.wait(seconds):
            try:
                self._sync()
                failing = False
            except Exception as error:  # Whatever went wrong, the next poll may go right.
                if not failing:
                    log.warning("Cannot keep up with %s: %s", self._url, error)
                failing = True
        self._admin.close()

    def _sync(self) -> None:
        reply = self._admin.request(
            "GET", "/weights/active", headers=self._headers, timeout=SILENCE_SECONDS
        )
        if "Actline-Version" not in reply.headers:
            raise foreign_reply(self._url, reply.status_code, reply.content)
        version = int(reply.headers["Actline-Version"])
        self.withdrawn = set(map(int, reply.headers.get("Actline-Withdrawn", "").split()))
        if reply.is_success:
            self.weights = Weights(reply.content, version)
            if self._cache:
                _replace(self._cache, reply.content)
            self._headers["If-None-Match"] = reply.headers["ETag"].encode()
        else:
            self.weights.version = version  # The same weights may return under a new number.
        self.synced_at = monotonic()


def _replace(path: Path, content: bytes) -> None:
    """Leave the old file or the new one, even if the robot loses power."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
