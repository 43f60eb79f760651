"""Records what one robot does, without ever making its control loop wait for the network."""

import atexit
import math
import secrets
import socket
import ssl
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, SupportsFloat

import numpy as np

from actline.arrays import Array, Arrays
from actline.client.address import Address
from actline.client.admin import Admin
from actline.client.episode import Observation, as_arrays
from actline.errors import ActlineError
from actline.experience.outbox import Outbox, Parcel
from actline.wire import msgpack

CHUNK_ROWS = 256
CHUNK_BYTES = 2**21
CHUNK_SECONDS = 1


class _Row(NamedTuple):
    """One transition, under the names that POST /experience takes."""

    obs: Array | Arrays
    action: Array | Arrays
    reward: float
    next_obs: Array | Arrays
    terminated: bool
    truncated: bool
    version: int
    episode: str


class Recorder:
    """Call `record` after each step. A thread uploads, and keeps trying through an outage."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        policy: str = "default",
        *,
        robot: str | None = None,
        buffer_bytes: int = 2**28,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Past `buffer_bytes` of unsent experience, the oldest is dropped.

        `robot` defaults to this machine's name. The other arguments are `Client`'s.
        """
        self.robot = robot or socket.gethostname()
        self._session = secrets.token_hex(8)  # Ids must differ from those before a restart.
        self._chunks = self._episodes = self._step = self._first_step = 0
        self._lock = threading.RLock()
        self._rows: list[_Row] = []
        self._layout: list[object] = []
        self._closed = False
        admin = Admin(Address(url, token, policy, tls))
        self._outbox = Outbox(admin, buffer_bytes, CHUNK_SECONDS, self._seal)
        atexit.register(self.close)

    @property
    def episode(self) -> str:
        """The id of the episode in progress."""
        return f"{self._session}-{self._episodes}"

    @property
    def sent(self) -> int:
        """Transitions that the server has stored."""
        return self._outbox.sent

    @property
    def dropped(self) -> int:
        """Transitions given up: not finite, refused, crowded out, or unsent at `close`."""
        return self._outbox.dropped

    @property
    def refusal(self) -> ActlineError | None:
        """Why the server last refused a chunk, if it ever has."""
        return self._outbox.refusal

    def record(
        self,
        obs: Observation,
        action: Observation,
        reward: SupportsFloat,
        next_obs: Observation,
        terminated: bool = False,
        truncated: bool = False,
        version: int | None = None,
    ) -> None:
        """Copy one transition. `action` is the one really taken, after noise and clipping.

        `version` is the client's `version`, or None if no policy chose the action.
        """
        if self._closed:
            raise ActlineError("this recorder is closed", "closed")
        flags = bool(terminated), bool(truncated)
        outcome = float(reward), snapshot(next_obs), *flags
        row = _Row(snapshot(obs), snapshot(action), *outcome, int(version or 0), self.episode)
        parts = [*_parts(row.obs), *_parts(row.action), *_parts(row.next_obs)]
        layout: list[object] = [(name, array.shape) for name, array in parts]
        is_finite = math.isfinite(row.reward) and all(_is_finite(array) for _, array in parts)
        with self._lock:
            # The server refuses a chunk as a whole, so an odd row must not share one.
            if layout != self._layout or not is_finite:
                self._seal()
            if not self._rows:
                self._layout, self._first_step = layout, self._step
            if is_finite:
                self._rows.append(row)
            else:
                self._outbox.drop(1, "a value is NaN or infinite")
            size = len(self._rows) * sum(array.nbytes for _, array in parts)
            if len(self._rows) >= CHUNK_ROWS or size >= CHUNK_BYTES:
                self._seal()
        self._step += 1
        if any(flags):
            self.reset()

    def reset(self) -> None:
        """Start a new episode. `record` does so itself after a terminated or truncated step."""
        if self._step:
            self._episodes, self._step = self._episodes + 1, 0

    def flush(self, timeout: float | None = None) -> bool:
        """Wait until nothing recorded is left to send. False if the time ran out first."""
        self._seal()
        return self._outbox.wait(timeout)

    def close(self, timeout: float | None = 10) -> None:
        self._closed = True
        atexit.unregister(self.close)
        try:
            self.flush(timeout)
        finally:
            self._outbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _seal(self) -> None:
        with self._lock:
            if not self._rows:
                return
            columns = dict(zip(_Row._fields, zip(*self._rows, strict=True), strict=True))
            self._chunks += 1
            chunk = {
                "chunk_id": f"{self._session}-{self._chunks}",
                "robot": self.robot,
                "step": self._first_step,
                "episode": columns.pop("episode"),
                **{name: _stacked(column) for name, column in columns.items()},
            }
            self._outbox.put(Parcel(msgpack.pack(chunk), len(self._rows)))
            self._rows = []


def snapshot(value: Observation) -> Array | Arrays:
    """A copy: simulators and drivers write the next step's values into the same arrays."""
    arrays = as_arrays(value)
    if isinstance(arrays, dict):
        return {name: array.copy() for name, array in arrays.items()}
    return arrays.copy()


def _parts(value: Array | Arrays) -> list[tuple[str, Array]]:
    return list(value.items()) if isinstance(value, dict) else [("", value)]


def _is_finite(array: Array) -> bool:
    if array.dtype.kind not in "biuf":
        raise ActlineError(f"cannot record {array.dtype}: expected numbers", "obs_value")
    return array.dtype.kind != "f" or 0 not in np.isfinite(array).tobytes()


def _stacked(column: tuple[Any, ...]) -> Array | Arrays:
    if isinstance(column[0], Mapping):
        return {name: np.array([row[name] for row in column]) for name in column[0]}
    return np.array(column)
