"""From a stored chunk to rows that replay can take."""

from typing import NamedTuple

import numpy as np

from actline.arrays import Array, Arrays
from actline.policy.interface import Interface
from actline.wire.experience import Chunk
from actline_trainer.learner import Learner
from actline_trainer.spaces import Actions, DiscreteActions


class Transitions(NamedTuple):
    obs: Array
    action: Array
    reward: Array
    next_obs: Array
    terminated: Array
    ended: Array
    joins: Array
    """Whether each row goes on from the one before, so that n-step returns may run across."""


def read_transitions(chunk: Chunk, interface: Interface, learner: Learner) -> Transitions:
    """Leaves out the rows whose stacked frames do not move up by one: replay cannot hold them.

    No row joins one of another chunk. So nothing is chained across other robots' chunks, dropped
    chunks or a restart, and no episode that waits for its robot points at frames since overwritten.
    """
    observations = learner.observations

    def encode(named: Arrays) -> Array:
        arrays = [named[each.name] for each in interface.inputs]
        by_name = dict(zip(observations.inputs, arrays, strict=True))
        return observations.encode(by_name if observations.named else arrays[0])

    obs, next_obs = encode(chunk.obs), encode(chunk.next_obs)
    before, after = (x.reshape(len(x), learner.config.frame_stack, -1) for x in (obs, next_obs))
    usable = np.all(before[:, 1:] == after[:, :-1], axis=(1, 2))
    joins = np.zeros(len(chunk), bool)
    joins[1:] = usable[:-1] & np.all(before[1:] == after[:-1], axis=(1, 2))
    joins[[stretch.start for stretch in chunk.stretches]] = False

    action = _from_env(chunk.action[interface.actions[0].name], learner.actions)
    ended = chunk.terminated | chunk.truncated
    columns = obs, action, chunk.reward, next_obs, chunk.terminated, ended, joins
    return Transitions(*(column[usable] for column in columns))


def _from_env(taken: Array, actions: Actions) -> Array:
    """The inverse of `actions.to_env`."""
    if isinstance(actions, DiscreteActions):
        return (taken - actions.start)[:, None]
    span = actions.high - actions.low
    scaled: Array = 2 * (taken - actions.low) / np.where(span, span, 1) - 1
    return scaled.clip(-1, 1)
