"""Puts a run on the robots' experience together, from the server's state and the settings."""

import logging
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from gymnasium import Space, spaces

from actline import Client
from actline.errors import ActlineError
from actline.policy.interface import Interface
from actline_trainer.config import Config
from actline_trainer.directory import RunDirectory, Summary
from actline_trainer.environments import make_env, stack_frames
from actline_trainer.fleet.feed import Feed
from actline_trainer.fleet.loop import FleetLoop
from actline_trainer.fleet.options import Lesson
from actline_trainer.fleet.served import ServedActor, spaces_of
from actline_trainer.fleet.waiting import patiently
from actline_trainer.learner import Learner, Report
from actline_trainer.presets import Settings, resolve, validate
from actline_trainer.publisher import Publisher
from actline_trainer.spaces import Actions, Observations, actions_for, is_image
from actline_trainer.td3 import TD3

log = logging.getLogger(__name__)

DEFAULTS: Settings = {"eval_every": 1000, "checkpoint_every": 5000}
IMAGE_DEFAULTS: Settings = {"eval_every": 1000}
# Robots act on weights that lag behind, and no evaluation picks the best of an unsteady run.
TASKS: dict[str, Settings] = {
    "CartPole": {"hidden": (64, 64), "n_step": 10, "critic_lr": 1e-3, "target_every": 50}
}
# Critics that trained the encoder would move an actor that is meant to be held still.
ADOPTED_DEFAULTS: Settings = {"shared_encoder": False}


class FineTuner(Learner):
    """Holds its actor still for the first updates: untrained critics would lead it astray."""

    def __init__(
        self, observations: Observations, actions: Actions, config: Config, held_updates: int
    ) -> None:
        super().__init__(observations, actions, config)
        self.held_updates = held_updates

    def _next_update(self) -> Callable[[], Report]:
        lr = self.config.actor_lr if self.updates > self.held_updates else 0.0
        if isinstance(self.algorithm, TD3) and self.algorithm.actor_optimiser.lr != lr:
            self.algorithm.actor_optimiser.lr = lr
            self._variants.clear()  # They were recorded with the other rate.
        return super()._next_update()


def learn(url: str, lesson: Lesson, chosen: Settings, stop: threading.Event) -> dict[str, Any]:
    """Goes on from the checkpoint in `lesson.out` if there is one. Setting `stop` leaves one."""
    directory = RunDirectory(lesson.out)
    summary = Summary(env=f"robots in {lesson.env}" if lesson.env else "robots")
    with ExitStack() as stack:
        stack.enter_context(closing(directory)).lock()
        if resume := lesson.resume or directory.checkpoint.exists():
            config, summary = directory.resume(summary.env, chosen)
            chosen = config.model_dump()
        else:
            directory.require_unused()
        client = stack.enter_context(Client(url))
        weights = patiently(client.versions, stop)
        served = actor = None
        if active := weights["active"]:
            served = Interface.model_validate(patiently(client.describe, stop)["interface"])
            spaces_of(served)  # What cannot be learned at all is refused before its actor is read.
            if not (resume or lesson.fresh_actor):
                actor = ServedActor(patiently(lambda: client.download(active), stop))
        is_guest = any(each["run"] != summary.run for each in weights["versions"])
        warmup = lesson.critic_warmup if is_guest else 0
        learner = _make_learner(lesson, chosen, served, actor, 0 if lesson.fresh_actor else warmup)

        feed = Feed(client, learner)
        publisher = stack.enter_context(closing(Publisher(url, learner.config.push_timeout)))
        loop = FleetLoop(feed, directory, summary, publisher, served, lesson.canary_share, warmup)
        loop.prepare(resume, actor)
        origin = f"version {active}" if actor else f"step {learner.steps}"
        log.info("Learning with %s from %s, in %s", learner.config.algo, origin, lesson.out)
        loop.run(stop)
        if not stop.is_set():
            loop.finish(stop)
    return summary.model_dump() | {"missed": feed.missed, "skipped": feed.skipped}


def _make_learner(
    lesson: Lesson,
    chosen: Settings,
    served: Interface | None,
    actor: ServedActor | None,
    held_updates: int,
) -> Learner:
    given = validate(chosen)
    task, seen, action_space = _task(lesson, given, served)
    defaults = IMAGE_DEFAULTS if is_image(seen) else DEFAULTS
    defaults = defaults | {"algo": "dqn" if isinstance(action_space, spaces.Discrete) else "td3"}
    defaults |= TASKS.get(task, {}) if given.tuned else {}
    if actor:
        for name, value in actor.settings().items():
            if name in chosen and getattr(given, name) != value:
                message = f"the served actor has {name} {value}; to change it, pass --fresh-actor"
                raise ActlineError(message, "served_actor")
        defaults |= ADOPTED_DEFAULTS | actor.settings()
    settings = defaults | chosen
    actions = actions_for(action_space, settings["algo"])
    config = resolve(settings, task, is_image(seen))
    if lesson.env:
        with make_env(lesson.env, config.env_kwargs) as env:
            seen = stack_frames(env, config.frame_stack).observation_space
    observations = Observations(seen)
    if observations.shape[0] % config.frame_stack:
        message = f"frame_stack does not divide the observation's shape, {observations.shape}"
        raise ActlineError(message, "config")
    return FineTuner(observations, actions, config, held_updates)


def _task(
    lesson: Lesson, given: Config, served: Interface | None
) -> tuple[str, Space[Any], Space[Any]]:
    """The name by which settings are tuned, the observation space and the action space."""
    if lesson.env:
        with make_env(lesson.env, given.env_kwargs) as env:
            return env.spec.name if env.spec else "", env.observation_space, env.action_space
    if served is None:
        message = "the server has no policy to take the spaces from: pass --env, or push one"
        raise ActlineError(message, "no_spaces")
    return "", *spaces_of(served)
