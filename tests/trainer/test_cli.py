import json
import os
import signal
import subprocess
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest

from actline.errors import ActlineError
from actline_trainer.environments import make_env
from actline_trainer.evaluation import evaluate_policy, play
from actline_trainer.presets import read_settings
from tests.support.server import ACTLINE, clean_env, eventually, run_actline
from tests.trainer.support import REACH

MODELS = Path(__file__).parents[2] / "models"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_checkpoint_of_the_users_own_environment(number, tmp_path):
    (tmp_path / "mine.py").write_bytes(Path(__file__).with_name("toys.py").read_bytes())
    (tmp_path / "my.toml").write_text("gamma = 0.5\ntau = 0.5\nseed = 5\n")
    command = ["train", "mine:Constant-v0", "--out", "my run", "--resume-or-start", "--json"]
    command += ["--config", "my.toml", "--tau", "0.25", "--hidden", "8", "4", "--envs", "2"]
    command += ["--env-kwargs", '{"reward": 3}', "--eval-every", "20", "--env-processes"]
    env, out = clean_env({"ACTLINE_SEED": "7"}), tmp_path / "my run"
    with subprocess.Popen(
        [*ACTLINE, *command], cwd=tmp_path, env=env, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            eventually((out / "policy.onnx").exists, 90)
            (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
            stopped = json.loads(process.communicate(timeout=90)[0])
        finally:
            process.kill()
    assert process.returncode == 128 + number
    assert stopped["best_return"] == 15
    settings = read_settings(out / "config.toml")
    assert [settings[x] for x in ("gamma", "tau", "seed", "hidden")] == [0.5, 0.25, 7, [8, 4]]

    if number == signal.SIGTERM:
        steps = stopped["steps"] + 2
        resumed = run_actline(*command, "--steps", steps, "--seed", 7, cwd=tmp_path)
        assert json.loads(resumed.stdout).items() >= {"steps": steps, "attempt": 1}.items()


def test_eval_needs_no_torch_and_records_a_video(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError")
    video = tmp_path / "a swing.MP4"
    result = run_actline(
        *("eval", "Pendulum-v1", "--policy", MODELS / "pendulum.onnx", "--episodes", 2, "--json"),
        *("--env-kwargs", '{"max_episode_steps": 5}', "--video", video),
        env={"PYTHONPATH": str(tmp_path)},
    )
    assert (len(json.loads(result.stdout)["returns"]), result.stderr) == (2, "")
    with imageio.get_reader(video) as reader:
        assert reader.count_frames() == 10


@pytest.mark.parametrize(
    ("env_id", "name", "episodes", "goal"),
    [
        ("Pendulum-v1", "pendulum", 30, -200),
        ("CartPole-v1", "cartpole", 5, 475),
        ("HalfCheetah-v5", "halfcheetah", 2, 7700),
    ],
)
def test_the_shipped_policies_reach_their_returns(env_id, name, episodes, goal):
    result = evaluate_policy(env_id, {}, str(MODELS / f"{name}.onnx"), range(episodes))
    assert result["mean_return"] >= goal


@pytest.mark.parametrize(
    ("env_id", "kwargs", "cause"),
    [
        ("CartPole-v1", {}, "takes actions in Discrete"),
        ("MountainCarContinuous-v0", {}, "obs"),
        ("Pendulun-v1", {}, "cannot make the environment"),
        ("Mine-v0", {}, "write my_module:Mine-v0"),
        ("no_such_module:Env-v0", {}, "No module named"),
        ("Pendulum-v1", {"gravity": 1}, "gravity"),
    ],
)
def test_eval_names_what_does_not_fit(env_id, kwargs, cause):
    with pytest.raises(ActlineError, match=cause):
        evaluate_policy(env_id, kwargs, str(MODELS / "pendulum.onnx"), range(1))


def test_a_fault_in_the_users_module_is_given_its_line(tmp_path, monkeypatch):
    (tmp_path / "faulty.py").write_text("size = 1\nint('x')\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ActlineError, match=r"invalid literal.*faulty.py, line 2"):
        make_env("faulty:Env-v0", {})


def test_the_reaching_task_cannot_be_solved_blind():
    env = make_env(REACH, {})

    def mean_return(act):
        return np.mean([sum(play(env, act, seed)) for seed in range(20)])

    scripted = mean_return(lambda _: env.unwrapped.scripted_action())
    # Without the image, nothing beats going to the middle, even knowing where the hands are.
    blind = mean_return(lambda _: -10 * env.unwrapped.hands.ravel())
    assert blind < 5 * scripted < 0
