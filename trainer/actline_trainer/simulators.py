"""Experience from a Gymnasium vector environment."""

import logging
import multiprocessing
import signal
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array

from actline.arrays import Array
from actline.errors import ActlineError
from actline_trainer.config import Config
from actline_trainer.environments import Env, Resumable, make_env, stack_frames
from actline_trainer.exploration import Explorer
from actline_trainer.learner import Learner
from actline_trainer.networks import Predictor
from actline_trainer.replay import Episode

log = logging.getLogger(__name__)

CLOSE_SECONDS = 30


def make_copy(env_id: str, config: Config, index: int) -> Env:
    if multiprocessing.parent_process() and config.env_processes:
        # Ctrl-C, systemd and Slurm signal every process, and the trainer needs us for a checkpoint.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: None)  # A simulator's children inherit SIG_IGN.
    env = stack_frames(make_env(env_id, config.env_kwargs), config.frame_stack)
    return Resumable(env, config.seed, index)


class EnvProcesses(AsyncVectorEnv):
    """Once a copy's process has died, Gymnasium's own `close` waits for ever on the others."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.parent_pipes, self.processes = [], []
        try:
            super().__init__(*args, **kwargs)
        except BaseException:
            self.close()
            raise

    def close_extras(self, timeout: float | None = None, terminate: bool = False) -> None:
        pipes = [pipe for pipe in self.parent_pipes if pipe]
        for pipe in pipes:
            with suppress(OSError):
                pipe.send(("close", None))
        for index, process in enumerate(self.processes):
            process.join(CLOSE_SECONDS)
            process.kill()
            process.join()
            if process.exitcode:
                log.error("Environment %d's process ended with status %d", index, process.exitcode)
        for pipe in pipes:
            pipe.close()


class Simulators:
    """Explores with a learner's actor, and feeds it what happens. `start` or `restore` first."""

    def __init__(self, env_id: str, learner: Learner) -> None:
        self.learner = learner
        self.config = config = learner.config
        copies = [partial(make_copy, env_id, config, index) for index in range(config.envs)]
        vector_env = EnvProcesses if config.env_processes else SyncVectorEnv
        # Resetting by hand keeps an episode's last observation apart from the next one's first.
        self.envs = vector_env(copies, copy=False, autoreset_mode=AutoresetMode.DISABLED)
        self.predict = Predictor(learner.actor, learner.observations.zeros(config.envs))
        self.explorer = Explorer(learner.actions, config)
        self.episodes = [Episode(learner.replay) for _ in copies]
        self.obs = learner.observations.zeros(config.envs)
        self.returns = np.zeros(config.envs)

    def start(self) -> None:
        self._reset(np.ones(self.config.envs, bool))

    def collect(self) -> list[float]:
        """Step each environment once. Returns the returns of the episodes that ended."""
        learner = self.learner
        if learner.steps < self.config.warmup_steps:
            actions = self.explorer.uniform()
        else:
            outputs = self.predict(self.obs)
            if not np.isfinite(outputs).all():
                raise learner.diverged("the actor's output")
            actions = self.explorer.explore(outputs, learner.steps)
        obs, rewards, terminated, truncated, _ = self.envs.step(learner.actions.to_env(actions))
        acted_on, self.obs = self.obs, self._finite("observation", learner.observations.encode(obs))
        self.returns += self._finite("reward", rewards)
        for env, episode in enumerate(self.episodes):
            episode.step(actions[env], float(rewards[env]), self.obs[env], terminated[env])

        ended = terminated | truncated
        finished: list[float] = self.returns[ended].tolist()
        learner.observe(acted_on, len(finished))
        if finished:
            self._reset(ended)
        return finished

    def _reset(self, which: Array) -> None:
        obs, _ = self.envs.reset(options={"reset_mask": which})
        self.obs = self._finite("observation", self.learner.observations.encode(obs))
        for env in np.flatnonzero(which):
            self._begin_episode(int(env))

    def _begin_episode(self, env: int) -> None:
        self.episodes[env].begin(self.obs[env])
        self.explorer.begin_episode(env)
        self.returns[env] = 0

    def _finite(self, name: str, values: Array) -> Array:
        if not np.isfinite(values).all():
            raise ActlineError(
                f"the environment gave a NaN or infinite {name} at step {self.learner.steps}. "
                "The last checkpoint is intact",
                "env",
            )
        return values

    def state(self) -> dict[str, Any]:
        return {
            "trails": self.envs.call("trail"),
            "episodes": [episode.state() for episode in self.episodes],
            "explorer": self.explorer.state(),
            "returns": self.returns.tolist(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.explorer.restore(state["explorer"])
        self.returns = np.array(state["returns"])
        self.envs.reset()  # a vector environment keeps each copy's last observation
        each, retraced = zip(*self.envs.call("retrace", state["trails"]), strict=True)
        space = self.envs.single_observation_space
        batch: Any = create_empty_array(space, len(each))
        self.obs = self.learner.observations.encode(concatenate(space, each, batch))
        for env, episode in enumerate(self.episodes):
            episode.restore(state["episodes"][env])
            if not retraced[env]:
                log.info("Environment %d does not repeat itself, so it starts a new episode", env)
                self._begin_episode(env)

    def close(self) -> None:
        self.envs.close()
