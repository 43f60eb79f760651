"""Puts a run on simulators together, from an environment's id and the user's settings."""

import logging
import random
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from actline_trainer.config import Config
from actline_trainer.directory import RunDirectory, Summary
from actline_trainer.environments import make_env, stack_frames
from actline_trainer.evaluation import Evaluator
from actline_trainer.learner import Learner
from actline_trainer.loop import SimulatedLoop
from actline_trainer.presets import Settings, resolve, validate
from actline_trainer.publisher import Publisher
from actline_trainer.simulators import Simulators
from actline_trainer.spaces import Observations, actions_for, is_image

log = logging.getLogger(__name__)


def make_learner(env_id: str, chosen: Settings) -> Learner:
    given = validate(chosen)
    with make_env(env_id, given.env_kwargs) as env:
        actions = actions_for(env.action_space, given.algo)
        config = resolve(chosen, env.spec.name if env.spec else "", is_image(env.observation_space))
        observations = Observations(stack_frames(env, config.frame_stack).observation_space)
    return Learner(observations, actions, config)


def seed_globals(config: Config) -> None:
    """For environments that draw from the global generators rather than from their own."""
    random.seed(config.seed)
    np.random.seed(config.seed)


def train(
    env_id: str,
    chosen: Settings,
    out: Path,
    push: str | None = None,
    resume: bool = False,
    stop: threading.Event | None = None,
) -> Summary:
    """`chosen` holds fields of Config. Setting `stop` ends the run early, with a checkpoint."""
    directory, summary = RunDirectory(out), Summary(env=env_id)
    if resume:
        config, summary = directory.resume(env_id, chosen)
        chosen = config.model_dump()
    else:
        directory.require_unused()
    learner = make_learner(env_id, chosen)
    config = learner.config
    seed_globals(config)

    with ExitStack() as stack:
        stack.enter_context(closing(directory)).lock()
        if not resume:
            directory.require_unused()  # another run may have come and gone before the lock
        source = stack.enter_context(closing(Simulators(env_id, learner)))
        evaluator = stack.enter_context(closing(Evaluator(env_id, config)))
        publisher = None
        if push:
            publisher = stack.enter_context(closing(Publisher(push, config.push_timeout)))
        loop = SimulatedLoop(learner, source, evaluator, directory, summary, publisher)
        loop.prepare(resume)
        log.info("Training %s on %s (%s) in %s", config.algo, env_id, learner.device, out)
        loop.run(stop or threading.Event())
        if publisher:
            publisher.finish()
    return summary
