"""Making Gymnasium environments, and the wrappers that training and evaluation put on them."""

import sys
import traceback
import zlib
from collections import deque
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from actline.errors import ActlineError
from actline_trainer.spaces import channel_axis

Env = gym.Env[Any, Any]
Reset = tuple[Any, dict[str, Any]]
Step = tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]


def make_env(env_id: str, kwargs: dict[str, Any]) -> Env:
    if ":" in env_id and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # for my_module:MyEnv-v0, as `python -m` would find it
    try:
        return gym.make(env_id, **kwargs)
    except (gym.error.Error, ImportError, TypeError, ValueError) as error:
        message = f"cannot make the environment {env_id}: {error}{_pointer(env_id, error)}"
        raise ActlineError(message, "env") from error


def _pointer(env_id: str, error: Exception) -> str:
    """Where to look: no traceback is shown, and the fault may be in the user's own code."""
    module, is_own, _ = env_id.partition(":")
    if not is_own and isinstance(error, gym.error.NameNotFound):
        return f" If my_module.py registers it, write my_module:{env_id}"
    for frame, line in reversed([*traceback.walk_tb(error.__traceback__)]):
        if frame.f_globals.get("__name__", "").split(".")[0] == module.split(".")[0]:
            return f" ({frame.f_code.co_filename}, line {line})"
    return ""


def stack_frames(env: Env, count: int) -> Env:
    return StackedFrames(env, count) if count > 1 else env


class StackedFrames(gym.Wrapper[Any, Any, Any, Any]):
    """Joins the last `count` observations, oldest first, along their channels."""

    def __init__(self, env: Env, count: int) -> None:
        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, spaces.Box) or not space.shape:
            raise ActlineError(f"frame_stack needs a Box of observations, not {space}", "config")
        self.count, self.axis = count, channel_axis(space)
        self.frames: deque[Any] = deque(maxlen=count)
        low, high = (np.concatenate([edge] * count, self.axis) for edge in (space.low, space.high))
        self.observation_space = spaces.Box(low, high, dtype=low.dtype.type)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Reset:
        obs, info = self.env.reset(seed=seed, options=options)
        self.frames.extend([np.array(obs)] * self.count)
        return np.concatenate(self.frames, self.axis), info

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.frames.append(np.array(obs))
        return np.concatenate(self.frames, self.axis), reward, terminated, truncated, info


def checksum(obs: Any) -> int:
    parts = obs.values() if isinstance(obs, dict) else [obs]
    return zlib.crc32(b"".join(np.asarray(part).tobytes() for part in parts))


class Resumable(gym.Wrapper[Any, Any, Any, Any]):
    """Seeds every episode and notes its actions, so that another process can retrace it.

    That restores any deterministic simulator without pickling it. Infos are dropped, because a
    vector environment takes longer to merge them than many simulators take to step.
    """

    def __init__(self, env: Env, seed: int, index: int) -> None:
        super().__init__(env)
        self.run_seed, self.index = seed, index
        self.episodes = 0
        self.actions: list[Any] = []
        self.checksums: list[int] = []

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Reset:
        self.episodes += 1
        sequence = np.random.SeedSequence([self.run_seed, self.index, self.episodes])
        obs, _ = self.env.reset(seed=int(sequence.generate_state(1)[0] >> 1))
        self.actions, self.checksums = [], [checksum(obs)]
        return obs, {}

    def step(self, action: Any) -> Step:
        self.actions.append(action.tolist())
        obs, reward, terminated, truncated, _ = self.env.step(action)
        self.checksums.append(checksum(obs))
        return obs, reward, terminated, truncated, {}

    def trail(self) -> dict[str, Any]:
        return {"episodes": self.episodes, "actions": self.actions, "checksums": self.checksums}

    def retrace(self, trails: list[dict[str, Any]]) -> tuple[Any, bool]:
        """Return the observation to go on from, and whether it is where this copy's trail ended.

        It gives up at the first observation that differs, so a real machine is never driven blind.
        """
        trail = trails[self.index]
        self.episodes = trail["episodes"] - 1
        obs, _ = self.reset()
        ended = False
        for action, expected in zip(trail["actions"], trail["checksums"], strict=False):
            if ended or self.checksums[-1] != expected:
                break
            obs, _, terminated, truncated, _ = self.step(
                np.array(action, self.action_space.dtype)[()]
            )
            ended = terminated or truncated
        if not ended and self.checksums == trail["checksums"]:
            return obs, True
        return self.reset()[0], False
