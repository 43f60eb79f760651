import re
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from actline.cli import app
from actline.errors import ActlineError
from actline_trainer.config import Config
from actline_trainer.presets import TASKS, read_settings, resolve
from actline_trainer.spaces import Observations, actions_for
from tests.trainer.support import REACH, trained
from tests.trainer.toys import toy

ROOT = Path(__file__).parents[2]
LARGEST = np.finfo(np.float32).max


@pytest.mark.parametrize(
    ("space", "algo", "advice"),
    [
        (spaces.Discrete(2), "td3", "--algo dqn"),
        (spaces.Box(-1, 1, (2,)), "dqn", "--algo td3"),
        (spaces.MultiDiscrete([2, 2]), "dqn", "dqn takes a Discrete"),
        (spaces.Box(0, 5, (2,), np.int64), "td3", "Box of floats"),
        (spaces.Box(-1, np.inf, (2,)), "td3", "unbounded"),
        (spaces.Box(-LARGEST, LARGEST, (2,)), "ddpg", "unbounded"),
    ],
    ids=str,
)
def test_an_action_space_that_does_not_fit_is_refused(space, algo, advice):
    with pytest.raises(ActlineError, match=advice):
        actions_for(space, algo)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4),
        spaces.Dict({"arm": spaces.Dict({"joints": spaces.Box(0, 1, (2,))})}),
        spaces.Dict({"camera": spaces.Box(0, 255, (3, 64, 64), np.uint8)}),
    ],
    ids=["discrete", "nested", "named image"],
)
def test_an_observation_space_that_does_not_fit_is_refused(space):
    with pytest.raises(ActlineError, match="cannot learn from the observation"):
        Observations(space)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"gama": 0.9}, "gama"),
        ({"gamma": 1.5}, "gamma"),
        ({"gamma": True}, "gamma: expected a number"),
        ({"hidden": [8, True]}, "hidden.1: expected a number"),
        ({"steps": "1.5"}, "steps: .* fractional"),
        ({"tau": 2}, "tau"),
        ({"seed": 2**32}, "seed"),
        ({"actor_lr": float("nan")}, "actor_lr"),
        ({"hidden": []}, "hidden"),
        ({"algo": "dqn", "exploration": "ou"}, "epsilon or softmax"),
        ({"buffer_size": 10, "n_step": 5}, "buffer_size must be at least"),
    ],
    ids=str,
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(ActlineError, match=cause):
        resolve(settings)


def test_a_choice_beats_the_task_which_beats_the_algorithm():
    config = resolve({"algo": "ddpg", "gamma": 0.5}, "Pendulum")
    assert (config.gamma, config.tau, config.critics) == (0.5, TASKS["Pendulum"]["tau"], 1)
    assert resolve({"tuned": False}, "Pendulum") == Config(tuned=False)


def test_a_flag_may_have_an_exponent():
    flags = app.parse_args(["train", "Any-v0", "--steps", "1e6", "--hidden", "1E2", "8"])[1]
    assert flags.arguments["settings"] == Config(steps=1_000_000, hidden=(100, 8))


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "my settings.TOML"
    path.write_bytes(b"\xef\xbb\xbfgamma = 1\r\nsteps = 1e4\r\n[env_kwargs]\r\ng = 3\r\n")
    assert resolve(read_settings(path)) == Config(gamma=1.0, steps=10_000, env_kwargs={"g": 3})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("steps = 10".encode("utf-16"), "utf-8"),
        ("# réglages".encode("cp1252"), "utf-8"),
        (b"gamma = 0,9", "line 1, column 10"),
        (b"steps = 1.5", "steps: .* fractional"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_by_its_cause(tmp_path, content, cause):
    (tmp_path / "my.toml").write_bytes(content)
    with pytest.raises(ActlineError, match=cause):
        resolve(read_settings(tmp_path / "my.toml"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/configs/*")), ids=lambda x: x.name)
def test_each_example_trains(path):
    settings = read_settings(path)
    env_id = {"dqn": toy("Choose")}.get(settings["algo"], toy("Copy"))
    env_id = REACH if "encoder" in settings else env_id
    settings |= {"warmup_steps": 7, "batch_size": 2, "update_every": 1, "updates_per_step": 1}
    assert trained(env_id, 8, **settings)[0].updates == settings.get("updates_per_episode", 1)


def test_every_setting_is_documented():
    text = (ROOT / "docs/training-settings.md").read_text()
    assert set(re.findall(r"^\| `(\w+)` \|", text, re.MULTILINE)) >= set(Config.model_fields)
