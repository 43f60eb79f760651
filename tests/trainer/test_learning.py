"""Whole algorithms, on tasks that take a second to learn."""

import pytest

from actline_trainer.evaluation import evaluate_policy
from actline_trainer.training import train
from tests.trainer.support import SMALL, trained
from tests.trainer.toys import toy


@pytest.mark.parametrize("algo", ["td3", "dqn"])
@pytest.mark.parametrize(
    ("terminate", "n_step", "value"), [(False, 1, 10), (False, 3, 10), (True, 3, 1)]
)
def test_a_time_limit_is_not_a_terminal_state(algo, terminate, n_step, value):
    env_kwargs = {"discrete": algo == "dqn", "terminate": terminate}
    settings = {"gamma": 0.9, "tau": 1, "target_every": 2, "critic_lr": 1e-2, "updates_per_step": 1}
    learner, _ = trained(
        toy("Constant"), 400, algo=algo, n_step=n_step, env_kwargs=env_kwargs, **settings
    )
    assert learner.report["q"].mean() == pytest.approx(value, rel=0.04)


@pytest.mark.parametrize(
    ("name", "settings", "goal"),
    [
        ("Copy", {"algo": "td3"}, -0.12),  # doing nothing scores -0.4
        ("Copy", {"algo": "ddpg", "exploration": "ou", "envs": 2}, -0.12),
        ("NamedCopy", {"layer_norm": True, "prioritised": True}, -0.12),
        ("Choose", {"algo": "dqn", "epsilon_steps": 500}, 0.85),  # guessing scores 0.33
        ("Choose", {"algo": "dqn", "exploration": "softmax", "prioritised": True}, 0.85),
        ("ChooseColour", {"algo": "dqn", "steps": 150, "batch_size": 8, "frame_stack": 2}, 0.95),
    ],
    ids=str,
)
def test_it_learns_and_the_served_policy_shows_it(name, settings, goal, tmp_path, server):
    url = f"{server.url}/policies/{tmp_path.name}"
    train(toy(name), SMALL | {"steps": 1200, "critic_lr": 3e-3} | settings, tmp_path, push=url)
    served = evaluate_policy(toy(name), {}, url, range(100))
    assert served["mean_return"] > goal
    local = evaluate_policy(toy(name), {}, str(tmp_path / "policy.onnx"), range(100))
    assert local["returns"] == served["returns"]


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ({}, 50),
        ({"updates_per_step": 0.1}, 5),
        ({"update_every": 30, "updates_per_step": 2}, 80),
        ({"first_update": 20, "envs": 4, "update_every": 1}, 80),
        ({"updates_per_episode": 7}, 70),
    ],
    ids=str,
)
def test_the_number_of_updates(settings, updates):
    assert trained(toy("Constant"), 100, **settings)[0].updates == updates
