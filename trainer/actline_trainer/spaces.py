"""Between an environment's spaces and the arrays that the networks work on."""

import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from actline.arrays import Array, Arrays
from actline.errors import ActlineError

UNBOUNDED = 1e30
"""Environments write "no bound" as infinity or as the largest float32."""


def is_image(space: Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3


def channel_axis(space: spaces.Box) -> int:
    """The axis along which frames stack: the first, but the last of a height×width×RGB image."""
    return 2 if is_image(space) and space.shape[2] < space.shape[0] else 0


class Observations:
    """Networks see either one float32 vector, or one uint8 image with its channels first."""

    def __init__(self, space: Space[Any]) -> None:
        self.named = isinstance(space, spaces.Dict)
        self.pixels = is_image(space)
        self.dtype = np.uint8 if self.pixels else np.float32
        self.channels_last = False
        self.inputs: dict[str, tuple[int, ...]] = {}
        """The served policy's inputs and their shapes."""
        for name, part in space.items() if isinstance(space, spaces.Dict) else [("obs", space)]:
            if not isinstance(part, spaces.Box) or (self.named and is_image(part)):
                raise ActlineError(
                    f"cannot learn from the observation {name!r}, a {part}: observations must be "
                    "a Box, a uint8 image, or a flat Dict of Boxes without images "
                    "(gymnasium.wrappers.FlattenObservation turns most spaces into a Box)",
                    "observation_space",
                )
            self.inputs[name] = part.shape
            self.channels_last = channel_axis(part) == 2

        self.shape: tuple[int, ...] = (sum(map(math.prod, self.inputs.values())),)
        if self.pixels:
            first, second, third = self.inputs["obs"]
            self.shape = (third, first, second) if self.channels_last else (first, second, third)

    def encode(self, obs: Any) -> Array:
        """A batch of the environment's observations, as the networks see them."""
        if self.pixels:
            return np.ascontiguousarray(np.moveaxis(obs, 3, 1) if self.channels_last else obs)
        parts = [obs[name] for name in self.inputs] if self.named else [obs]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], 1, dtype=np.float32)

    def zeros(self, rows: int) -> Array:
        return np.zeros((rows, *self.shape), self.dtype)

    def feeds(self, obs: Any) -> Arrays:
        """The served policy's inputs for one of the environment's observations."""
        parts = obs if self.named else {"obs": obs}
        return {name: np.asarray(parts[name], self.dtype)[None] for name in self.inputs}

    def decode(self, rows: Array) -> Arrays:
        """The served policy's inputs for a batch of encoded observations."""
        if self.pixels:
            return {"obs": np.moveaxis(rows, 1, 3) if self.channels_last else rows}
        ends = np.cumsum([math.prod(shape) for shape in self.inputs.values()])
        parts = zip(self.inputs.items(), np.split(rows, ends[:-1], axis=1), strict=True)
        return {name: part.reshape(-1, *shape) for (name, shape), part in parts}


class ContinuousActions:
    """Networks and replay hold each dimension in [-1, 1], whatever its bounds."""

    def __init__(self, space: spaces.Box) -> None:
        self.low, self.high = space.low.astype(np.float64), space.high.astype(np.float64)
        if max(np.abs(self.low).max(), np.abs(self.high).max()) > UNBOUNDED:
            raise ActlineError(
                f"the action space {space} is unbounded, and the actor scales its output to the "
                "bounds: give the Box the real limits of each action",
                "action_space",
            )
        self.size = self.columns = len(self.low)
        self.dtype = space.dtype
        self._half_span = (self.high - self.low) / 2

    def to_env(self, actions: Array) -> Array:
        scaled: Array = self.low + (actions + 1) * self._half_span
        return np.minimum(scaled, self.high).astype(self.dtype)


class DiscreteActions:
    """Networks and replay hold an action as one column, counted from zero."""

    columns = 1

    def __init__(self, space: spaces.Discrete[Any]) -> None:
        self.size, self.start = int(space.n), int(space.start)

    def to_env(self, actions: Array) -> Array:
        return actions[:, 0].astype(np.int64) + self.start


Actions = ContinuousActions | DiscreteActions


def actions_for(space: Space[Any], algo: str) -> Actions:
    if isinstance(space, spaces.Discrete):
        if algo == "dqn":
            return DiscreteActions(space)
        advice = "use --algo dqn for discrete actions"
    elif isinstance(space, spaces.Box) and len(space.shape) == 1 and space.low.dtype.kind == "f":
        if algo != "dqn":
            return ContinuousActions(space)
        advice = "use --algo td3 or ddpg for continuous actions"
    else:
        advice = "td3 and ddpg take a Box of floats with one axis, and dqn takes a Discrete"
    raise ActlineError(f"{algo} cannot act in {space}: {advice}", "action_space")
