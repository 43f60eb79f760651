"""Other people's files, from `actline push` to `Client.act`."""

import numpy as np
import pytest

from actline import Client
from actline.policy.checks import random_rows
from actline.policy.runtime import Policy
from tests.policy.models import real_file
from tests.support.server import run_actline


@pytest.mark.parametrize(
    "name",
    [
        "playground_go1.onnx",
        "unitree_g1_velocity/policy.onnx",
        "limx_tron1_rank1.onnx",
        "godot_sb3_sac_goal.onnx",
        "rllib_overcooked_lstm.onnx",
        "mlagents_walker.onnx",
        "kscale_walking_pro.onnx",
    ],
)
def test_a_plain_push_serves_two_steps_of_three_robots(routes, name, tmp_path):
    push = ["push", real_file(name), "--url", routes.server.url, "--name", routes.name]
    pushed = run_actline(*push)
    if "kscale" in name:
        (tmp_path / "spec.json").write_text(pushed.stderr.partition("--spec: ")[2])
        pushed = run_actline(*push, "--spec", tmp_path / "spec.json")
    assert pushed.returncode == 0, pushed.stderr

    rng = np.random.default_rng(0)
    with Client(routes.server.url, policy=routes.name) as client:
        # tests/policy shows that this file gives the original's bits.
        policy = Policy(client.download())
        inputs, (action,), state = (
            getattr(policy.interface, part) for part in ("inputs", "actions", "state")
        )
        feeds = {x.name: np.full((3, *x.shape), x.default or 0, x.dtype) for x in inputs}
        feeds |= {x.name: np.zeros((3, *x.shape), x.dtype) for x in state}
        required = [x for x in inputs if x.default is None]
        for _ in range(2):
            obs = {x.name: random_rows(x.dtype, (3, *x.shape), rng) for x in required}
            expected = policy.run(feeds | obs)
            served = client.act(obs if len(obs) > 1 else obs["obs"])
            assert served.tobytes() == expected[action.name].tobytes()
            feeds |= {x.name: expected[x.output] for x in state}
