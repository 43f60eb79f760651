"""The robot's side: the recorder, exploration, the Gymnasium wrapper, and `actline export`."""

import json
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from pyarrow import parquet

from actline import ActlineError, Explorer, Recorder, RecordExperience
from tests.client.relay import Relay
from tests.fleet.support import column, returns, stored, url_of
from tests.support.http import Routes
from tests.support.policies import chooser, mlp, shifted
from tests.support.server import eventually, run_actline
from tests.trainer.toys import toy

BOUNDS = {"action_low": [0, -5], "action_high": [1, 20]}


@pytest.fixture
def routes(server):
    return Routes(server).serving(shifted(0))


@pytest.fixture
def relay(server):
    with closing(Relay(server.port)) as running:
        yield running


def record(recorder, steps, ends=True):
    obs = np.zeros(3)
    for step in steps:
        obs[0] = step  # The same array each time, as a driver's would be.
        recorder.record(obs, [0, 1], step, obs + 1, False, ends and step == steps[-1], version=1)


def test_episodes_arrive_whole_and_are_scored(routes):
    with Recorder(url_of(routes), robot="arm") as recorder:
        record(recorder, range(300))
        record(recorder, range(4), ends=False)
        recorder.reset()
        record(recorder, range(5))
    chunks = stored(url_of(routes))
    assert column(chunks, "obs")[:, 0].tolist() == [*range(300), *range(4), *range(5)]
    assert np.array_equal(column(chunks, "next_obs"), column(chunks, "obs") + 1)
    assert [(x["robot"], x["steps"], x["return"]) for x in returns(routes)] == [
        ("arm", 300, sum(range(300))),
        ("arm", 5, 10),
    ]
    assert (recorder.sent, recorder.dropped) == (309, 0)
    with pytest.raises(ActlineError, match="closed"):
        record(recorder, [0])


def test_a_slow_robot_uploads_without_being_asked(routes):
    with Recorder(url_of(routes)) as recorder:
        record(recorder, [0], ends=False)
        eventually(lambda: recorder.sent == 1)


def test_a_chunk_whose_answer_was_lost_is_stored_once(routes, relay):
    with Recorder(relay.url + routes.prefix) as recorder:
        relay.replies_flow.clear()
        record(recorder, range(7))
        assert not recorder.flush(0)
        eventually(lambda: returns(routes))
        relay.cut()
        relay.replies_flow.set()
        assert recorder.flush(30)
    assert relay.connections == 2
    assert len(column(stored(url_of(routes)), "reward")) == recorder.sent == 7


def test_an_outage_costs_only_the_oldest_of_what_does_not_fit(routes, relay):
    relay.down = True
    with Recorder(relay.url + routes.prefix, buffer_bytes=100_000) as recorder:
        record(recorder, range(3000))
        record(recorder, range(5))
        assert not recorder.flush(0)
        relay.down = False
    rewards = column(stored(url_of(routes)), "reward").tolist()
    assert 500 < len(rewards) == recorder.sent == 3005 - recorder.dropped < 1500
    assert rewards[-500:] == [*range(2505, 3000), *range(5)]
    assert [each["steps"] for each in returns(routes)] == [5]  # A sum with a gap is no return.


def test_what_is_unsent_at_the_end_is_counted(relay, caplog):
    relay.down = True
    recorder = Recorder(relay.url)
    record(recorder, range(300))
    recorder.close(0)
    assert (recorder.sent, recorder.dropped) == (0, 300)
    assert "300 transitions unsent" in caplog.text


@pytest.mark.parametrize("odd", [[0, np.nan, 0], [0, 0]])
def test_a_bad_transition_takes_no_other_with_it(routes, odd, caplog):
    with Recorder(url_of(routes)) as recorder:
        record(recorder, [1, 2], ends=False)
        recorder.record(odd, [0, 0], 3, odd)
        record(recorder, [4, 5])
    assert column(stored(url_of(routes)), "reward").tolist() == [1, 2, 4, 5]
    assert (recorder.sent, recorder.dropped, returns(routes)) == (4, 1, [])
    assert "Dropping experience" in caplog.text


def described(server, policy):
    return Routes(server).serving(policy)("GET", "/policy").json()


def test_noise_is_scaled_to_each_bound_and_stays_within_it(server):
    description, middle = described(server, shifted(0, **BOUNDS)), np.float32([0.5, 7.5])

    def tried(**settings):
        explore = Explorer(description, seed=0, **settings)
        return np.array([explore(middle) for _ in range(2000)])

    assert (tried() == middle).all()
    assert tried(noise=0.1).std(0) == pytest.approx([0.05, 1.25], rel=0.1)
    assert [tried(noise=5).min(0).tolist(), tried(noise=5).max(0).tolist()] == [*BOUNDS.values()]
    lingering = tried(noise=0.05, theta=0.15)[:, 0]
    assert np.corrcoef(lingering[1:], lingering[:-1])[0, 1] == pytest.approx(0.85, abs=0.05)
    with pytest.raises(ActlineError, match="which values 'actions' may take"):
        Explorer(described(server, shifted(0)), noise=0.1)


def test_random_choices_are_legal_ones(server):
    explore = Explorer(described(server, chooser() | {"action_start": 1}), epsilon=0.3, seed=0)
    tried = np.array([explore(np.int64(1)) for _ in range(2000)])
    assert np.bincount(tried) / 2000 == pytest.approx([0, 0.8, 0.1, 0.1], abs=0.03)
    assert {explore(np.int64(1), np.array([True, False, True])) for _ in range(200)} == {1, 3}


def test_an_episode_stays_with_its_version_unless_that_is_rolled_back(server):
    first, second, third = (mlp([1, 1], seed) for seed in range(3))
    routes = Routes(server).serving(first)
    with RecordExperience(gym.make(toy("Constant")), url_of(routes), noise=0.1) as env:

        def play(after_two_steps):
            obs, _ = env.reset()
            for step in range(5):
                if step == 2:
                    after_two_steps()
                obs, *_ = env.step(env.act(obs))

        play(lambda: routes.serving(second))
        play(lambda: routes.serving(third))
        play(lambda: routes("POST", "/rollback"))
        obs, _ = env.reset()
        env.step(env.act(obs) / 2)  # Someone else's action.
    chunks = stored(url_of(routes))
    assert column(chunks, "version").tolist() == [1] * 5 + [2] * 5 + [3, 3, 2, 2, 2, 0]
    assert len(set(column(chunks, "action")[:5, 0])) == 5


def test_export_writes_every_transition_of_the_present_interface(server, tmp_path):
    routes, file = Routes(server).serving(mlp([2, 2])), tmp_path / "my data.parquet"
    command = "export", file, "--url", server.url, "--name", routes.name, "--json"
    with Recorder(url_of(routes), robot="arm") as recorder:
        recorder.record([0, 0], [0, 0], 0, [0, 0], True)
        recorder.flush()
        routes.push(shifted(0), force=True)
        record(recorder, range(300))
    assert json.loads(run_actline(*command).stdout) == {
        "transitions": 300,
        "missed": 0,
        "skipped": 1,
    }
    rows = parquet.read_table(file).to_pylist()
    assert [row["step"] for row in rows] == [row["reward"] for row in rows] == [*range(300)]
    assert rows[-1] | {"episode": ""} == {
        "robot": "arm",
        "episode": "",
        "step": 299,
        "version": 1,
        "reward": 299,
        "obs": [299, 0, 0],
        "action": [0, 1],
        "next_obs": [300, 1, 1],
        "terminated": False,
        "truncated": True,
    }
    assert "--overwrite" in run_actline(*command).stderr
    assert [each.name for each in tmp_path.iterdir()] == [file.name]
