"""Tiny environments whose right answers are known: `tests.trainer.toys:Name-v0`."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces

UNIT = spaces.Box(-1, 1, (1,))


def toy(name):
    return f"{__name__}:{name}-v0"


class Constant(gym.Env):
    """Reward 1 at every step, whatever is done. The observation never changes."""

    def __init__(self, discrete=False, terminate=False, reward=1.0):
        self.observation_space = UNIT
        self.action_space = spaces.Discrete(2) if discrete else UNIT
        self.terminate, self.reward = terminate, reward

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.reward, self.terminate, False, {}


class Counter(gym.Env):
    """Observes [a random id of the episode, its step], in one array that it reuses."""

    observation_space = spaces.Box(0, np.inf, (2,))

    def __init__(self, break_after=None, repeatable=True):
        self.action_space = spaces.Box(np.float32([0, -5]), np.float32([1, 20]))
        self.obs = np.zeros(2, np.float32)
        self.break_after, self.repeatable = break_after, repeatable
        self.taken = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        random = self.np_random if self.repeatable else np.random.default_rng(list(os.urandom(8)))
        self.obs[:] = random.integers(1_000_000), 0
        self.length = random.integers(3, 8)
        return self.obs, {}

    def step(self, action):
        self.taken.append(action)
        self.obs[1] += 1
        broken = self.break_after is not None and len(self.taken) > self.break_after
        return self.obs, 3e38 if broken else 1.0, bool(self.obs[1] == self.length), False, {}


class Copy(gym.Env):
    """One step: place each action within its bounds as the observation lies within 500 ± 1."""

    observation_space = spaces.Box(499, 501, (2,), np.float64)
    action_space = spaces.Box(np.array([0.0, -5]), np.array([1.0, 20]), dtype=np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = self.np_random.uniform(-0.8, 0.8, 2)
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space
        low, high = self.action_space.low, self.action_space.high
        error = 2 * (action - low) / (high - low) - 1 - self.goal
        return self.observe(), -float(np.abs(error).mean()), True, False, {}

    def observe(self):
        return 500 + self.goal


class NamedCopy(Copy):
    observation_space = spaces.Dict(
        {"arm": spaces.Box(-1, 1, (1, 2), np.float64), "clock": spaces.Box(0, 1, (), np.float64)}
    )

    def observe(self):
        return {"clock": np.array(0.5), "arm": self.goal[None].copy()}


class Choose(gym.Env):
    """One step: name the largest of three numbers, counting from 1."""

    observation_space = spaces.Box(0, 1, (3,))
    action_space = spaces.Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.numbers = self.np_random.random(3, np.float32)
        return self.observe(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observe(), float(action == self.numbers.argmax() + 1), True, False, {}

    def observe(self):
        return self.numbers.copy()


class ChooseColour(Choose):
    """The three numbers are a height×width×RGB image, lit in the colour of the largest."""

    observation_space = spaces.Box(0, 255, (36, 40, 3), np.uint8)

    def observe(self):
        colour = np.uint8(255) * (self.numbers == self.numbers.max())
        return np.tile(colour, (36, 40, 1))


for env in Constant, Counter, Copy, NamedCopy, Choose, ChooseColour:
    limit = 5 if env is Constant else 100
    gym.register(f"{env.__name__}-v0", env, max_episode_steps=limit, disable_env_checker=True)
