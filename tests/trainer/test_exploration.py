import numpy as np
import pytest
from gymnasium import spaces

from actline_trainer.config import Config
from actline_trainer.exploration import Explorer
from actline_trainer.spaces import ContinuousActions, DiscreteActions
from tests.trainer.support import started
from tests.trainer.toys import toy

ENVS = 20_000


def continuous(**settings):
    return Explorer(ContinuousActions(spaces.Box(-9, 9, (1,))), Config(envs=ENVS, **settings))


def shares(values, step=0, **settings):
    explorer = Explorer(DiscreteActions(spaces.Discrete(3)), Config(envs=ENVS, **settings))
    return np.bincount(explorer.explore(np.tile(values, (ENVS, 1)), step)[:, 0]) / ENVS


def test_gaussian_noise_is_added_after_the_tanh_and_clipped():
    explorer = continuous(noise=0.1)
    actions = explorer.explore(np.full((ENVS, 1), 0.5), 0)
    assert (actions.mean(), actions.std()) == pytest.approx((np.tanh(0.5), 0.1), abs=0.003)
    assert explorer.explore(np.full((ENVS, 1), 9.0), 0).max() == 1


def test_ou_noise_persists_within_each_environment():
    explorer = continuous(exploration="ou", noise=0.1)
    *_, before, after = (explorer.explore(np.zeros((ENVS, 1)), 0)[:, 0] for _ in range(40))
    assert np.corrcoef(before, after)[0, 1] == pytest.approx(0.85, abs=0.01)
    assert after.std() == pytest.approx(0.1 / np.sqrt(1 - 0.85**2), rel=0.02)


def test_ou_noise_restarts_with_its_own_episode_only():
    _, source = started(toy("Counter"), exploration="ou", envs=3, warmup_steps=0)
    for _ in range(20):
        source.collect()
        assert list((source.explorer.drift == 0).all(1)) == list(source.obs[:, 1] == 0)


@pytest.mark.parametrize(("step", "epsilon"), [(0, 1), (50, 0.55), (100, 0.1), (999, 0.1)])
def test_epsilon_falls_linearly(step, epsilon):
    found = shares([0, 1, 0], step, exploration="epsilon", epsilon_end=0.1, epsilon_steps=100)
    assert found == pytest.approx([epsilon / 3, 1 - 2 * epsilon / 3, epsilon / 3], abs=0.01)


def test_softmax_draws_by_value_and_temperature():
    found = shares(2 * np.log([1, 3, 6]) + 1000, exploration="softmax", temperature=2)
    assert found == pytest.approx([0.1, 0.3, 0.6], abs=0.01)
