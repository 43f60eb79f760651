import json
import pickle
import zipfile
from base64 import b64encode
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from actline import Client, export_module, push_module
from actline.cli.import_sb3 import import_sb3
from actline.convert.sb3 import convert_sb3
from actline.errors import ActlineError
from actline.policy.runtime import Policy
from tests.policy.models import real_file
from tests.support.server import run_actline

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

VECTORS = Box(-9, 9, (5,))
IMAGES = Box(0, 255, (1, 36, 36), np.uint8)
LOPSIDED = Box(np.float32([0, -5]), np.float32([1, 20]))


class Spaces(gym.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space


def saved(tmp_path, algorithm, actions=LOPSIDED, observations=VECTORS, **options):
    if algorithm not in ("PPO", "A2C"):
        options["buffer_size"] = 10
    kind = "CnnPolicy" if observations is IMAGES else "MlpPolicy"
    model = getattr(sb3, algorithm)(kind, Spaces(observations, actions), seed=0, **options)
    with torch.no_grad():
        for parameter in model.policy.parameters():  # Fresh actors give nearly one action.
            parameter.normal_(0, 1.5 / parameter[0].numel() ** 0.5 if parameter.ndim > 1 else 0.1)
    model.save(tmp_path / "model.zip")
    return model, tmp_path / "model.zip"


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        ("TD3", {}),
        ("DDPG", {"policy_kwargs": {"activation_fn": torch.nn.ELU, "net_arch": [7] * 6}}),
        ("SAC", {"observations": Box(-9, 9, (2, 3))}),
        ("SAC", {"use_sde": True}),
        ("DQN", {"actions": Discrete(4), "policy_kwargs": {"activation_fn": torch.nn.LeakyReLU}}),
        ("DQN", {"actions": Discrete(4), "observations": IMAGES}),
        ("PPO", {}),
        ("PPO", {"observations": IMAGES, "policy_kwargs": {"share_features_extractor": False}}),
        ("PPO", {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        ("PPO", {"actions": MultiDiscrete([3, 2, 4])}),
        ("A2C", {"actions": Discrete(3)}),
    ],
)
def test_a_checkpoint_acts_as_predict_does(tmp_path, algorithm, options):
    model, path = saved(tmp_path, algorithm, **options)
    model.observation_space.seed(0)
    obs = np.stack([model.observation_space.sample() for _ in range(32)])
    actions = Policy(convert_sb3(path, None).onnx).run({"obs": obs})["actions"]
    np.testing.assert_allclose(actions, model.predict(obs, deterministic=True)[0], atol=1e-3)


def test_vec_normalize_statistics_go_into_the_policy(tmp_path):
    model, path = saved(tmp_path, "TD3")
    env = VecNormalize(DummyVecEnv([lambda: Spaces(VECTORS, LOPSIDED)]), clip_obs=1.5)
    obs = np.random.default_rng(0).normal(50, 2, (64, 5)).astype(np.float32)
    env.obs_rms.update(obs)
    env.save(tmp_path / "stats.pkl")
    import_sb3(path, out=tmp_path / "p.onnx", vec_normalize=tmp_path / "stats.pkl")
    actions = Policy((tmp_path / "p.onnx").read_bytes()).run({"obs": obs})["actions"]
    expected = model.predict(env.normalize_obs(obs), deterministic=True)[0]
    np.testing.assert_allclose(actions, expected, atol=1e-3)


def test_the_user_must_say_whether_observations_were_normalised(tmp_path):
    with pytest.raises(ActlineError, match="--vec-normalize PKL or --raw-obs"):
        import_sb3(tmp_path / "model.zip", out=tmp_path / "p.onnx")


def test_an_unknown_activation_is_refused_by_name(tmp_path):
    _, path = saved(tmp_path, "TD3", policy_kwargs={"activation_fn": torch.nn.Softsign})
    with pytest.raises(ActlineError, match="Softsign"):
        convert_sb3(path, None)


@pytest.mark.parametrize("place", ["data", "policy.pth", "stats.pkl"])
def test_no_code_in_a_checkpoint_is_run(tmp_path, place):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    _, path = saved(tmp_path, "TD3")
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    torch.save(Trap(), tmp_path / "trap.pth")
    (tmp_path / "stats.pkl").write_bytes(pickle.dumps(Trap()))
    trap = {"action_space": {":serialized:": b64encode(pickle.dumps(Trap())).decode()}}
    trapped = {
        "data": json.dumps(json.loads(files["data"]) | trap),
        "policy.pth": (tmp_path / "trap.pth").read_bytes(),
    }
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, trapped[name] if name == place else content)
    with pytest.raises(ActlineError, match="is not a"):
        convert_sb3(path, tmp_path / place if place == "stats.pkl" else None)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "env_id", "floor"),
    [("ddpg_pendulum", "Pendulum-v1", -200), ("dqn_cartpole", "CartPole-v1", 500)],
)
def test_zoo_checkpoints_reach_their_returns_through_the_server(
    server, tmp_path, name, env_id, floor
):
    import_sb3(real_file(f"sb3_{name}.zip"), out=tmp_path / "p.onnx", raw_obs=True)
    run_actline("push", tmp_path / "p.onnx", "--url", server.url, "--name", name, check=True)
    env, total, episodes = gym.make(env_id), 0, 20
    with Client(server.url, policy=name) as client:
        for seed in range(episodes):
            obs, over = env.reset(seed=seed)[0], False
            while not over:
                obs, reward, terminated, truncated, _ = env.step(client.act(obs)[()])
                total, over = total + reward, terminated or truncated
    assert total / episodes >= floor


def test_a_torch_module_is_exported_in_eval_mode_and_pushed(server, tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(5, 8), torch.nn.Dropout(), torch.nn.Linear(8, 2))
    obs = np.arange(5.0) / 5
    upload = export_module(module, obs, LOPSIDED, tmp_path / "p.onnx", output="tanh")
    assert module.training
    squashed = module.eval()(torch.tensor(obs).float()).tanh().detach().numpy()
    with Client(server.url, policy="torch-module") as client:
        pushed = push_module(module.train(), obs, LOPSIDED, client, output="tanh")
        assert client.download(pushed["version"]) == upload.model
        np.testing.assert_allclose(client.act(obs), [0.5, 7.5] + squashed * [0.5, 12.5], atol=1e-4)
    assert Policy((tmp_path / "p.onnx").read_bytes()).manifest.batchable


def test_a_torch_module_scores_a_discrete_space():
    module = torch.nn.Linear(3, 3, bias=False)
    torch.nn.init.eye_(module.weight)
    policy = Policy(export_module(module, [1.0, 0, 0], Discrete(3, start=1)).model)
    assert policy.run({"obs": np.eye(3, dtype="f4")})["actions"].tolist() == [1, 2, 3]
    with pytest.raises(ActlineError, match="do not fit"):
        export_module(module, [1.0, 0, 0], Discrete(4))
