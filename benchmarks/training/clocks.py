"""The two measurements, taken the same way for every trainer.

A contender calls its clock after each environment step, and stops when the clock returns False.
"""

import json
import time
from collections.abc import Callable

import gymnasium as gym
import numpy as np

Act = Callable[[np.ndarray], np.ndarray]

# environment: (the return to reach, steps between evaluations, episodes in each)
GOALS = {"Pendulum-v1": (-200, 500, 20), "HalfCheetah-v5": (5000, 5000, 5)}


def report(**figures: object) -> None:
    print(json.dumps(figures), flush=True)


class TimeToReturn:
    """CPU seconds from the start of the process to the goal, less the time spent evaluating."""

    def __init__(self, env_id: str, limit: float) -> None:
        self.goal, self.every, episodes = GOALS[env_id]
        self.limit = limit
        started = time.process_time()
        self.envs = gym.make_vec(env_id, episodes, vectorization_mode="sync")
        self.uncounted = time.process_time() - started

    def __call__(self, step: int, act: Act) -> bool:
        if step % self.every:
            return True
        seconds = time.process_time() - self.uncounted
        mean_return = self.evaluate(act)
        self.uncounted = time.process_time() - seconds
        reached = mean_return >= self.goal
        report(step=step, seconds=seconds, mean_return=mean_return, reached=reached)
        return not reached and seconds < self.limit

    def evaluate(self, act: Act) -> float:
        obs, _ = self.envs.reset(seed=10_000)
        total, truncated = 0.0, np.array(False)
        while not truncated.any():  # both tasks end only at their time limit
            obs, rewards, _, truncated, _ = self.envs.step(act(obs))
            total += rewards.mean()
        return float(total)


class StepRate:
    """Steps a second by the wall clock, from step `first` to step `last`."""

    def __init__(self, first: int, last: int) -> None:
        self.first, self.last = first, last
        self.started = 0.0

    def __call__(self, step: int, act: Act) -> bool:
        if step == self.first:
            self.started = time.perf_counter()
        if step == self.last:
            report(rate=(self.last - self.first) / (time.perf_counter() - self.started))
        return step < self.last
