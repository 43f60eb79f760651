"""One simulator that acts, explores and reports as a robot would. It never imports torch."""

import logging
import math
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Annotated, Any

import numpy as np
from cyclopts import Parameter, validators

from actline import Client
from actline.experience.wrapper import RecordExperience
from actline_trainer.config import Config
from actline_trainer.environments import Env
from actline_trainer.evaluation import fit, make_limited_env
from actline_trainer.fleet.pace import POLL_SECONDS, wait_for_learner
from actline_trainer.fleet.waiting import Stopped, patiently
from actline_trainer.presets import resolve

log = logging.getLogger(__name__)

ROUND_STEPS = 200
"""Steps between the pauses in which a collector waits for its uploads and for the learner."""
LOG_SECONDS = 10

AtLeastZero = Parameter(validator=validators.Number(gte=0))
AboveZero = Parameter(validator=validators.Number(gt=0))


@Parameter(name="*")
@dataclass(frozen=True)
class Plan:
    steps: Annotated[int | None, AboveZero] = None
    """Environment steps to take. Default: until stopped."""
    seed: Annotated[int | None, AtLeastZero] = None
    """Seeds the environment and the exploration. Give each collector its own."""
    robot: str | None = None
    """The name that the experience is stored under. Default: this machine's."""
    noise: float | None = None
    """σ of the noise on continuous actions, scaled to ±1. Default: what train uses for the task."""
    theta: float | None = None
    """1 for Gaussian noise, less for Ornstein-Uhlenbeck. Default: what train uses for the task."""
    epsilon: float | None = None
    """The chance of a random discrete action. Default: train's schedule while a learner runs."""
    pace: bool = True
    """Wait for the learner, if one is running."""
    lead: Annotated[int, AtLeastZero] = 500
    """How many transitions the store may be ahead of the learner."""
    rate: Annotated[float | None, AboveZero] = None
    """The most steps a second."""


class Collector:
    def __init__(self, robot: RecordExperience, plan: Plan, stop: threading.Event) -> None:
        self.robot, self.plan, self.stop = robot, plan, stop
        self.steps = 0
        self.returns: list[float] = []
        self._next_step = self._logged_at = time.monotonic()

    def run(self) -> None:
        robot, total = self.robot, 0.0
        obs, _ = robot.reset(seed=self.plan.seed)
        while self.steps != self.plan.steps and not self.stop.is_set():
            self._keep_pace()
            action = patiently(partial(robot.act, obs), self.stop)
            obs, reward, terminated, truncated, _ = robot.step(action)
            self.steps, total = self.steps + 1, total + float(reward)
            if terminated or truncated:
                self._note(total)
                (obs, _), total = robot.reset(), 0.0
        self._upload()

    def _keep_pace(self) -> None:
        if self.steps % ROUND_STEPS == 0:
            self._upload()
            lead = self.plan.lead if self.plan.pace else math.inf
            stored = wait_for_learner(self.robot.client, lead, self.stop)
            if self.plan.epsilon is None:
                patiently(lambda: self.robot.explorer, self.stop).epsilon = _epsilon(stored)
        if self.plan.rate:
            self.stop.wait(self._next_step - time.monotonic())
            self._next_step = time.monotonic() + 1 / self.plan.rate

    def _upload(self) -> None:
        """A simulator can wait, so it never has to drop anything."""
        recorder = self.robot.recorder
        while not recorder.flush(POLL_SECONDS):
            if self.stop.is_set():
                raise Stopped
        if recorder.refusal:
            raise recorder.refusal

    def _note(self, episode_return: float) -> None:
        self.returns.append(episode_return)
        if time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            version = self.robot.client.version
            log.info("Step %d: return %.1f with version %d", self.steps, episode_return, version)


def collect(
    env_id: str, env_kwargs: dict[str, Any], url: str, plan: Plan, stop: threading.Event
) -> dict[str, Any]:
    """Setting `stop` ends it early. Returns what `actline collect --json` prints."""
    with make_limited_env(env_id, env_kwargs) as env, Client(url) as client:
        fitted = fit(env, patiently(client.describe, stop)["interface"])
        # With each episode a robot of its own, even one collector tries both sides of a canary.
        robot = RecordExperience(
            fitted, url, robot=plan.robot, sticky=False, seed=plan.seed, **_exploration(env, plan)
        )
        collector = Collector(robot, plan, stop)
        with robot, suppress(Stopped):
            collector.run()
    return {
        "steps": collector.steps,
        "episodes": len(collector.returns),
        "mean_return": fmean(collector.returns) if collector.returns else None,
        "sent": robot.recorder.sent,
        "dropped": robot.recorder.dropped,
    }


def _exploration(env: Env, plan: Plan) -> dict[str, Any]:
    tuned = resolve({}, env.spec.name if env.spec else "")
    theta = tuned.ou_theta if tuned.exploration == "ou" else 1
    return {
        "noise": tuned.noise if plan.noise is None else plan.noise,
        "theta": theta if plan.theta is None else plan.theta,
        "epsilon": _epsilon(None) if plan.epsilon is None else plan.epsilon,
    }


def _epsilon(stored: int | None) -> float:
    """A learner's first transitions must be varied, or it settles on the first thing to work."""
    usual, step = Config(), math.inf if stored is None else stored
    return float(
        np.interp(step, [0, usual.epsilon_steps], [usual.epsilon_start, usual.epsilon_end])
    )
