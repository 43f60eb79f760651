"""Gymnasium's rules for episodes, spaces and vector environments."""

import multiprocessing
import os
import signal
from contextlib import closing

import gymnasium as gym
import pytest

from actline import ActlineError, RecordExperience
from actline_trainer.evaluation import fit
from tests.support.http import Routes
from tests.support.policies import mlp
from tests.trainer.support import started
from tests.trainer.toys import toy


@pytest.mark.parametrize("ending", [{"terminate": True}, {"max_episode_steps": 1}])
def test_a_step_past_the_end_of_an_episode_needs_a_reset(server, ending):
    routes = Routes(server).serving(mlp([1, 1]))
    inner = gym.make(toy("Constant"), **ending)
    with RecordExperience(inner, server.url, policy=routes.name) as env:
        for _ in range(2):
            action = env.act(env.reset()[0])
            env.step(action)
            with pytest.raises(gym.error.ResetNeeded):
                env.step(action)
    assert env.recorder.sent == 2


def test_discrete_actions_must_count_from_where_the_space_does():
    def interface(start):
        action = {"kind": "discrete", "dtype": "int64", "shape": [], "choices": 3, "start": start}
        return {"inputs": [{"shape": [3]}], "actions": [action]}

    env = gym.make(toy("Choose"))
    assert fit(env, interface(1)) is env
    with pytest.raises(ActlineError, match="3 choices from 0"):
        fit(env, interface(0))


@pytest.fixture
def source():
    with closing(started(toy("Constant"), envs=3, env_processes=True)[1]) as simulators:
        yield simulators


def test_copies_outlast_a_signal_to_every_process(source):
    for process in source.envs.processes:
        os.kill(process.pid, signal.SIGINT)
        os.kill(process.pid, signal.SIGTERM)
    source.collect()
    assert len(source.state()["trails"]) == 3


def test_the_other_copies_close_when_one_has_died(source, caplog):
    source.envs.step_async(source.envs.action_space.sample())
    source.envs.parent_pipes[0].recv()  # As `step` does, before it comes to the dead one.
    source.envs.processes[1].kill()
    source.close()
    assert [process.exitcode for process in source.envs.processes] == [0, -signal.SIGKILL, 0]
    assert "Environment 1's process ended" in caplog.text


@pytest.mark.skipif(
    multiprocessing.get_all_start_methods()[0] != "fork", reason="it patches a child"
)
def test_no_copy_is_left_when_one_cannot_be_made(monkeypatch):
    def make(*args, **kwargs):
        if multiprocessing.current_process().name.endswith("-1"):
            os._exit(1)
        return real(*args, **kwargs)

    real = gym.make
    monkeypatch.setattr(gym, "make", make)
    with pytest.raises((EOFError, ConnectionError)):
        started(toy("Constant"), envs=3, env_processes=True)
    assert not multiprocessing.active_children()
