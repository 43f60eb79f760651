"""A policy that runs on the robot itself."""

import ssl
from os import PathLike
from pathlib import Path
from time import monotonic
from typing import Self

from numpy.typing import ArrayLike

from actline.client.address import Address
from actline.client.admin import Json
from actline.client.episode import Actions, Episode, Observation, as_actions, as_arrays
from actline.client.errors import DeadlineExceeded
from actline.client.follower import Follower, Weights
from actline.errors import ActlineError
from actline.policy.upload import read_upload


class LocalPolicy(Episode):
    """The actions that `Client` would give, with no network in the loop."""

    def __init__(
        self,
        source: str | PathLike[str],
        token: str | None = None,
        policy: str = "default",
        *,
        robot: str | None = None,
        cache: str | PathLike[str] | None = None,
        poll_seconds: float = 1,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """`source` is a file that `actline push` takes, or the URL of a server to follow.

        The latest weights are kept in the file `cache`, from which a robot starts when the server
        is out of reach. The other arguments are `Client`'s.
        """
        self._name = policy
        self._follower: Follower | None = None
        if isinstance(source, str) and "://" in source:
            address = Address(source, token, policy, tls)
            self._follower = Follower(address, robot, Path(cache) if cache else None, poll_seconds)
            self._weights = self._follower.weights
        else:
            from actline.policy.compile import compile_policy  # A follower is spared `onnx`.

            self._weights = Weights(compile_policy(read_upload(Path(source))).onnx, None)

    def act(
        self, obs: Observation, mask: ArrayLike | None = None, *, deadline_ms: float | None = None
    ) -> Actions:
        """As `Client.act`, with no deadline unless one is given."""
        start = monotonic()
        weights = self._choose()
        state = self._state and self._state["values"]
        rows = weights.reader.read(as_arrays(obs), mask, state)
        outputs = weights.policy.run(weights.reader.feeds([rows]))
        if weights.policy.faulty_rows(outputs) is not None:
            raise ActlineError("The policy computed a non-finite action", "action_not_finite")
        if deadline_ms is not None and monotonic() - start > deadline_ms / 1000:
            raise DeadlineExceeded("The policy gave no action before the deadline")
        index = 0 if rows.single else slice(None)
        values = weights.reader.next_state(outputs, index)
        self._weights, self.version = weights, weights.version
        self._state = {"values": values} if values else None
        return as_actions(weights.reader.actions(outputs)[index])

    def describe(self) -> Json:
        weights = self._latest()
        manifest = weights.policy.manifest.model_dump(mode="json")
        identity = {"name": self._name, "version": weights.version, "sha256": weights.sha256}
        return identity | manifest

    @property
    def seconds_since_sync(self) -> float:
        """How long ago the server last confirmed these weights. Infinite if it never has."""
        return monotonic() - self._follower.synced_at if self._follower else float("inf")

    def close(self) -> None:
        if self._follower:
            self._follower.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _latest(self) -> Weights:
        return self._follower.weights if self._follower else self._weights

    def _choose(self) -> Weights:
        """A recurrent episode ends on the weights that began it, unless they were rolled back."""
        latest, held = self._latest(), self._weights
        if self._state is None:
            return latest
        if self._follower and held.version in self._follower.withdrawn:
            message = f"Version {held.version} was rolled back from; call reset() to start anew"
            raise ActlineError(message, "version_withdrawn", 409)
        return held
