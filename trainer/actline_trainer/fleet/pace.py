"""The learner tells the server how far it is, and simulators stay just ahead of that."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from actline import Client
from actline.errors import ActlineError
from actline_trainer.fleet.waiting import Stopped, patiently

POLL_SECONDS = 0.1
BEAT_SECONDS = 2
GONE_SECONDS = 60
"""A learner that has been silent for this long is not waited for."""


class Heartbeat:
    """A beat that is lost costs only pace, so no failure here stops the learner."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._position, self._time = -1, -float("inf")

    def beat(self, position: int) -> None:
        pause = BEAT_SECONDS if position == self._position else POLL_SECONDS
        if time.monotonic() - self._time >= pause:
            _tell(self._client, "PUT", json={"cursor": position})
            self._position, self._time = position, time.monotonic()


@contextmanager
def on_duty(client: Client) -> Iterator[None]:
    """Hold the simulators back while the learner starts up, and let them go when it ends."""
    Heartbeat(client).beat(0)
    try:
        yield
    finally:
        _tell(client, "DELETE")


def wait_for_learner(client: Client, lead: float, stop: threading.Event) -> int | None:
    """Wait until the learner is within `lead` transitions of the store's end, and return that end.

    None if no learner is running.
    """
    while True:
        progress = patiently(lambda: client.request("GET", "/experience/progress"), stop).json()
        if progress["learned"] is None or progress["learned_seconds_ago"] > GONE_SECONDS:
            return None
        if progress["end"] - progress["learned"] <= lead:
            return int(progress["end"])
        if stop.wait(POLL_SECONDS):
            raise Stopped


def _tell(client: Client, method: str, **options: Any) -> None:
    with suppress(ActlineError):
        client.request(method, "/learner", timeout=BEAT_SECONDS, **options)
