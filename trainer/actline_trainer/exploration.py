"""From the actor's outputs to the actions tried in training, in the units that replay holds."""

from typing import Any

import numpy as np

from actline.arrays import Array
from actline.experience.exploration import next_noise
from actline_trainer.config import Config
from actline_trainer.spaces import Actions, DiscreteActions


class Explorer:
    def __init__(self, actions: Actions, config: Config) -> None:
        self.actions, self.config = actions, config
        self.random = np.random.default_rng(config.seed)
        self.drift = np.zeros((config.envs, actions.size))
        """The Ornstein-Uhlenbeck state of each environment."""

    def uniform(self) -> Array:
        shape = (self.config.envs, self.actions.columns)
        if isinstance(self.actions, DiscreteActions):
            return self.random.integers(self.actions.size, size=shape)
        return self.random.uniform(-1, 1, shape)

    def explore(self, outputs: Array, step: int) -> Array:
        config = self.config
        if config.exploration == "epsilon":
            at_random = self.random.random((len(outputs), 1)) < self.epsilon(step)
            return np.where(at_random, self.uniform(), outputs.argmax(1, keepdims=True))
        if config.exploration == "softmax":
            # The largest of the logits plus Gumbel noise is a draw from their softmax.
            logits = outputs / config.temperature + self.random.gumbel(size=outputs.shape)
            choices: Array = logits.argmax(1, keepdims=True)
            return choices
        theta = config.ou_theta if config.exploration == "ou" else 1
        self.drift = next_noise(self.drift, config.noise, theta, self.random)
        noisy: Array = np.tanh(outputs) + self.drift
        return noisy.clip(-1, 1)

    def epsilon(self, step: int) -> float:
        start, end = self.config.epsilon_start, self.config.epsilon_end
        return start + (end - start) * min(step / self.config.epsilon_steps, 1)

    def begin_episode(self, env: int) -> None:
        self.drift[env] = 0

    def state(self) -> dict[str, Any]:
        return {"random": self.random.bit_generator.state, "drift": self.drift.tolist()}

    def restore(self, state: dict[str, Any]) -> None:
        self.random.bit_generator.state = state["random"]
        self.drift = np.array(state["drift"])
