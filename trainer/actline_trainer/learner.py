"""An algorithm with its replay. It knows nothing of where transitions come from."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actline.arrays import Array
from actline.errors import ActlineError
from actline_trainer.config import Config
from actline_trainer.devices import fast_arithmetic, prepare_device
from actline_trainer.dqn import DQN
from actline_trainer.networks import Actor, Normaliser, random_shift
from actline_trainer.recording import recorded
from actline_trainer.replay import Replay
from actline_trainer.spaces import Actions, Observations
from actline_trainer.td3 import TD3

Report = dict[str, Tensor]
MEASURE_EVERY = 100
"""Updates between those that measure gradient norms for the logs."""


class Learner:
    """Write transitions to `replay`, tell `observe` about them, then call `learn`."""

    def __init__(self, observations: Observations, actions: Actions, config: Config) -> None:
        self.observations, self.actions, self.config = observations, actions, config
        self.device = prepare_device(config)
        torch.manual_seed(config.seed)
        algorithm = DQN if config.algo == "dqn" else TD3
        self.algorithm = algorithm(observations, actions.size, config, self.device)
        self.replay = Replay(observations, actions.columns, config, self.device)
        self.steps = self.updates = 0
        self.report: Report = {}
        """The latest losses, values and gradient norms."""
        size = 0 if observations.pixels else observations.shape[0]
        self.obs_range = np.full((2, size), [[np.inf], [-np.inf]], np.float32)
        """The least and the greatest value observed in each dimension of a vector."""
        self._owed = 0.0
        self._next_round = 0
        self._beta = torch.zeros((), device=self.device)
        self._variants: dict[tuple[bool, bool], Callable[[], Report]] = {}
        scaler = self.algorithm.actor.scaler
        self._normaliser = scaler if isinstance(scaler, Normaliser) else None
        self.actor: Actor = self.algorithm.actor
        """The actor to explore with."""
        # One row of a small network is done sooner than a trip to the GPU.
        self._acts_on_copy = self.device.type == "cuda" and not observations.pixels
        if self._acts_on_copy:
            self.actor = copy.deepcopy(self.actor).cpu()

    def observe(self, obs: Array, episodes_ended: int) -> None:
        """Count one step for each row of `obs`, and the updates that they earn."""
        config = self.config
        if self._normaliser:
            self._normaliser.observe(obs)
        low, high = self.obs_range
        for row in () if self.observations.pixels else obs:
            np.minimum(low, row, out=low)
            np.maximum(high, row, out=high)
        self.steps += len(obs)
        first = config.warmup_steps if config.first_update is None else config.first_update
        if self.steps > first:
            by_steps = min(len(obs), self.steps - first) * config.updates_per_step
            per_episode = config.updates_per_episode
            self._owed += episodes_ended * per_episode if per_episode else by_steps

    def learn(self) -> None:
        """Make the updates that are owed, if a round is due."""
        config = self.config
        if self.steps < self._next_round and not config.updates_per_episode:
            return
        self._next_round = (self.steps // config.update_every + 1) * config.update_every
        count = int(self._owed + 1e-6)  # ten times 0.1 falls just short of 1
        if not count or not len(self.replay):
            return
        self._owed -= count
        self.replay.flush()
        if self._normaliser:
            self._normaliser.refresh()
        if config.prioritised:
            progress = min(self.steps / config.priority_beta_steps, 1)
            self._beta.fill_(config.priority_beta + (1 - config.priority_beta) * progress)
        with fast_arithmetic():
            for _ in range(count):
                self.updates += 1
                self.report |= self._next_update()()
        if not np.isfinite(self.report["critic_loss"].tolist()).all():
            raise self.diverged("the loss")
        self._copy_actor()

    def require_finite_weights(self) -> None:
        for name, tensor in self.algorithm.state_dict().items():
            if not tensor.isfinite().all():
                raise self.diverged(name)

    def diverged(self, what: str) -> ActlineError:
        return ActlineError(
            f"training diverged: {what} is NaN or infinite at step {self.steps}. The last "
            "checkpoint is intact; try lower learning rates or smaller rewards",
            "diverged",
        )

    def _next_update(self) -> Callable[[], Report]:
        delay = self.algorithm.delay
        delayed = self.updates % delay == 0
        variant = delayed, delayed and self.updates % MEASURE_EVERY < delay
        if variant not in self._variants:
            self._variants[variant] = recorded(partial(self._update, *variant), self.device)
        return self._variants[variant]

    def _update(self, delayed: bool, measure: bool) -> Report:
        config, priorities = self.config, self.replay.priorities
        rows = self.replay.draw(config.batch_size)
        batch = self.replay.gather(rows)
        batch = batch._replace(obs=self._prepare(batch.obs), next_obs=self._prepare(batch.next_obs))
        if priorities is not None and config.algo == "dqn":
            drawn = priorities.leaves[rows]
            batch = batch._replace(weight=(drawn.min() / drawn) ** self._beta)

        results = self.algorithm.update(batch, delayed, measure)
        report = {name: value.detach() for name, value in results.items() if value is not None}

        if priorities is not None:
            errors = (report["q"] - report["y"]).abs().view(-1, len(rows)).amax(0)
            # A diverged run must reach the check of its loss, not fail in the tree.
            errors = errors.nan_to_num(1, 1).clamp(max=config.priority_clip or 1e30)
            floor = 1e-6 if config.algo == "dqn" else 1  # LAP draws all small errors alike
            priorities.set(rows, errors.clamp(min=floor) ** config.priority_alpha)
        return report

    def _prepare(self, obs: Tensor) -> Tensor:
        if self.observations.pixels and self.config.random_shift:
            obs = random_shift(obs, self.config.random_shift)
        scaled: Tensor = self.algorithm.actor.scaler(obs)
        return scaled

    def _copy_actor(self) -> None:
        if self._acts_on_copy:
            self.actor.load_state_dict(self.algorithm.actor.state_dict())

    def state(self) -> dict[str, Any]:
        on_cuda = self.device.type == "cuda"
        return {
            "algorithm": self.algorithm.state_dict(),
            "replay": self.replay.state(),
            "obs_range": torch.from_numpy(self.obs_range),
            "counts": [self.steps, self.updates, self._owed, self._next_round],
            "cpu_random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state() if on_cuda else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.algorithm.load_state_dict(state["algorithm"])
        self._copy_actor()
        self.replay.restore(state["replay"])
        self.obs_range[:] = state["obs_range"].numpy()
        self.steps, self.updates, self._owed, self._next_round = state["counts"]
        torch.set_rng_state(state["cpu_random"])
        if self.device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"])
