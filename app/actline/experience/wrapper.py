"""Makes a Gymnasium environment a robot of a server's fleet."""

import ssl
from functools import partial
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from actline.arrays import Array
from actline.client.blocking import Client
from actline.client.episode import Actions, Observation
from actline.errors import ActlineError
from actline.experience.exploration import Explorer
from actline.experience.recorder import Recorder, snapshot
from actline.wire import msgpack

# An episode's return counts only for a version that acted throughout, so an episode stays with
# the version that began it. One that never ends must still get new weights.
PINNED_STEPS = 1000
_VERSION_GONE = "version_withdrawn", "version_pruned", "version_unknown"


class RecordExperience(gym.Wrapper[Any, Any, Any, Any]):
    """Every `step` is recorded and uploaded. `act` asks the server, and explores."""

    def __init__(
        self,
        env: gym.Env[Any, Any],
        url: str = "http://127.0.0.1:8000",
        token: str | None = None,
        policy: str = "default",
        *,
        robot: str | None = None,
        sticky: bool = True,
        noise: float = 0,
        theta: float = 1,
        epsilon: float = 0,
        seed: int | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Unless `sticky`, each episode draws its side of a canary anew, as small fleets need.

        `noise`, `theta`, `epsilon` and `seed` are `Explorer`'s; the rest are `Recorder`'s.
        """
        super().__init__(env)
        self.client = Client(url, token, policy, tls=tls)
        self.recorder = Recorder(url, token, policy, robot=robot, tls=tls)
        self._sticky = sticky
        self._make_explorer = partial(
            Explorer, noise=noise, theta=theta, epsilon=epsilon, seed=seed
        )
        self._explorer: Explorer | None = None
        self._obs: Observation | None = None
        self._advice = b""
        """The action that `act` gave for this step, packed."""
        self._pinned_for = 0

    @property
    def explorer(self) -> Explorer:
        """Made at its first use, from the bounds of the served policy."""
        self._explorer = self._explorer or self._make_explorer(self.client.describe())
        return self._explorer

    def act(self, obs: Observation, mask: Array | None = None) -> Actions:
        """The served action plus exploration. Raises as `Client.act` does."""
        explore = self.explorer
        if self._pinned_for >= PINNED_STEPS:
            self._unpin()
        try:
            served = self.client.act(obs, mask)
        except ActlineError as error:
            if error.code not in _VERSION_GONE:
                raise
            self._unpin()
            served = self.client.act(obs, mask)
        if not self._pinned_for:
            self.client.route(version=self.client.version)
        self._pinned_for += 1
        action = explore(served, mask)
        self._advice = msgpack.pack(snapshot(action))
        return action

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs, self._advice = snapshot(obs), b""
        self.recorder.reset()
        self.client.reset()
        self._unpin()
        if self._explorer:
            self._explorer.reset()
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """An action that `act` did not give is recorded as the work of no version."""
        if self._obs is None:
            raise gym.error.ResetNeeded("call reset() before the first step() of each episode")
        taken = snapshot(action)
        version = self.client.version if msgpack.pack(taken) == self._advice else None
        obs, reward, terminated, truncated, info = self.env.step(self._in_space(action))
        self.recorder.record(self._obs, taken, reward, obs, terminated, truncated, version)
        # A step past the end would pass for a new episode, and its return would judge a version.
        self._obs, self._advice = None if terminated or truncated else snapshot(obs), b""
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            self.env.close()
        finally:
            self.recorder.close()
            self.client.close()

    def _unpin(self) -> None:
        self._pinned_for = 0
        self.client.route(robot=self.recorder.robot if self._sticky else self.recorder.episode)

    def _in_space(self, action: Any) -> Any:
        """Policies give float32, whatever the type of the space."""
        space = self.action_space
        if isinstance(space, gym.spaces.Box):
            return np.asarray(action, space.dtype).reshape(space.shape)
        return action
