"""Exploration happens on the robot, so that the server's answers stay deterministic."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from actline.arrays import Array
from actline.client.episode import Actions
from actline.errors import ActlineError
from actline.policy.interface import Action, Interface


def next_noise(previous: Array, sigma: float, theta: float, random: np.random.Generator) -> Array:
    """One step of Ornstein-Uhlenbeck noise. With `theta` 1 it is plain Gaussian noise."""
    return (1 - theta) * previous + random.normal(0, sigma, previous.shape)


class Explorer:
    """Turns one robot's served actions into the ones to try. They stay within the bounds."""

    def __init__(
        self,
        description: Mapping[str, Any],
        *,
        noise: float = 0,
        theta: float = 1,
        epsilon: float = 0,
        seed: int | None = None,
    ) -> None:
        """`description` is what a client's `describe()` returns.

        `noise` is σ for continuous actions, as a share of half their range; a `theta` below 1
        makes it linger from step to step. `epsilon` is the chance of a random discrete action.
        """
        if not (0 <= noise < np.inf and 0 <= theta <= 1 and 0 <= epsilon <= 1):
            message = "noise must be at least 0, and theta and epsilon from 0 to 1"
            raise ActlineError(message, "exploration")
        self._noise, self._theta, self.epsilon = noise, theta, epsilon
        self._random = np.random.default_rng(seed)
        actions = Interface.model_validate(description["interface"]).actions
        self._discrete = {each.name: each.kind == "discrete" for each in actions}
        self._bounds = {
            each.name: bounds(each)
            for each in actions
            if (epsilon if each.kind == "discrete" else noise)
        }
        self.reset()

    def __call__(self, served: Actions, mask: Array | None = None) -> Actions:
        """`mask` marks the legal discrete actions, as it does for `act`."""
        if isinstance(served, dict):
            return {name: self._explore(name, part, mask) for name, part in served.items()}
        return self._explore(next(iter(self._discrete)), served, mask)

    def reset(self) -> None:
        """Start a new episode."""
        self._drift = {name: np.zeros(low.shape) for name, (low, _) in self._bounds.items()}

    def _explore(self, name: str, served: Array, mask: Array | None) -> Actions:
        if name not in self._bounds:
            return served
        low, high = self._bounds[name]
        if np.shape(served) != low.shape:
            message = f"expected one action of shape {low.shape}, got {np.shape(served)}"
            raise ActlineError(f"{message}; give each robot an Explorer", "action_shape")
        if not self._discrete[name]:
            drift = next_noise(self._drift[name], self._noise, self._theta, self._random)
            self._drift[name] = drift
            tried = np.clip(served + drift * (high - low) / 2, low, high)
        elif self._random.random() >= self.epsilon:
            return served
        elif mask is None or low.shape:
            tried = self._random.integers(low, high, endpoint=True)
        else:
            tried = low + self._random.choice(np.flatnonzero(mask))
        return np.asarray(tried, served.dtype)[()]


def bounds(action: Action) -> tuple[Array, Array]:
    """The least and the greatest value of an action, in its own shape and type."""
    if action.choices:
        edges: Any = action.start, action.start + action.choices - 1
    elif action.low and action.high:
        edges = action.low, action.high
    else:
        raise ActlineError(
            f"the served policy does not say which values {action.name!r} may take; push it with "
            "a spec that gives its `output` and bounds",
            "action_space",
        )
    low, high = (np.array(edge, action.dtype).reshape(action.shape) for edge in edges)
    return low, high
