"""A run's folder: what it holds, how it resumes, and what is never lost."""

import csv
import json
from contextlib import closing

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from actline.errors import ActlineError
from actline_trainer import checkpoint
from actline_trainer.directory import RunDirectory
from actline_trainer.evaluation import FIRST_SEED, evaluate_policy
from actline_trainer.presets import read_settings
from actline_trainer.training import train
from tests.trainer.support import REACH, SMALL, started, trained
from tests.trainer.toys import toy

SHORT = SMALL | {"steps": 60}


def saved(out):
    with safe_open(out / "checkpoint.safetensors", "np") as file:
        names = file.keys()
        return file.metadata(), {name: file.get_tensor(name).tobytes() for name in names}


def contents(out):
    return {file.name: file.read_bytes() for file in out.glob("[!.]*") if file.is_file()}


@pytest.fixture
def finished(tmp_path):
    train(toy("Copy"), SHORT, tmp_path)
    return tmp_path


def test_a_run_leaves_its_best_policy_its_settings_and_its_logs(tmp_path):
    settings = SMALL | {"steps": 1000, "eval_every": 200, "updates_per_step": 0.2, "noise": 1}
    train(toy("Copy"), settings, tmp_path)

    rows = list(csv.DictReader((tmp_path / "evaluations.csv").read_text().splitlines()))
    assert [int(row["step"]) for row in rows] == [200, 400, 600, 800, 1000]
    best = max(float(row["mean_return"]) for row in rows)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["steps"], summary["updates"], summary["best_return"]) == (1000, 190, best)
    for name in "policy.onnx", "policy.json":  # and so evaluation adds none of the noise
        seeds = range(FIRST_SEED, FIRST_SEED + 2)
        result = evaluate_policy(toy("Copy"), {}, str(tmp_path / name), seeds)
        assert result["mean_return"] == pytest.approx(best, abs=1e-5)

    assert read_settings(tmp_path / "config.toml").items() >= {"noise": 1, "critics": 2}.items()
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    tags = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()
    assert tags["histograms"] == ["actions"]
    assert set(tags["scalars"]) >= {
        *("return/evaluated", "q/mean", "q/max", "critic/loss1", "critic/loss2", "actor/loss"),
        *("critic/grad_norm", "actor/grad_norm", "actor/learning_rate"),
    }


@pytest.mark.parametrize(
    ("env_id", "settings"),
    [
        ("Pendulum-v1", {"exploration": "ou", "buffer_size": 90, "updates_per_step": 0.3}),
        ("CartPole-v1", {"algo": "dqn", "prioritised": True, "target_every": 9, "envs": 3}),
        ("Hopper-v5", {"layer_norm": True, "envs": 2, "env_processes": True}),
        (REACH, {"batch_size": 2, "updates_per_step": 0.1}),
    ],
    ids=["td3", "dqn", "processes", "pixels"],
)
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")
def test_a_resumed_run_has_the_bits_of_an_uninterrupted_one(env_id, settings, tmp_path):
    train(env_id, SMALL | settings | {"steps": 180}, tmp_path / "whole")
    first = train(env_id, SMALL | settings | {"steps": 113}, tmp_path / "parts")
    second = train(env_id, {"steps": 180}, tmp_path / "parts", resume=True)
    assert saved(tmp_path / "parts") == saved(tmp_path / "whole")
    assert (second.run, second.attempt) == (first.run, 1)


def test_another_seed_gives_another_run(finished, tmp_path_factory):
    train(toy("Copy"), SHORT | {"seed": 1}, other := tmp_path_factory.mktemp("other"))
    assert saved(other)[1] != saved(finished)[1]


def test_an_unrepeatable_environment_loses_only_its_episode_and_is_not_driven_blind():
    settings = {"env_kwargs": {"repeatable": False}, "n_step": 3}
    before, source = trained(toy("Counter"), 20, **settings)
    while source.obs[0, 1] != 2:
        source.collect()
    learner, resumed = started(toy("Counter"), **settings)
    learner.restore(before.state())
    resumed.restore(source.state())
    assert resumed.envs.envs[0].unwrapped.taken == []
    assert len(learner.replay) == before.steps
    for _ in range(10):
        resumed.collect()
    batch = learner.replay.newest(1000)
    assert batch.obs[:, 0].tolist() == batch.next_obs[:, 0].tolist()


@pytest.mark.parametrize(
    ("env_id", "settings", "resume", "cause"),
    [
        (toy("Copy"), SHORT, False, "not empty"),
        (toy("Counter"), {}, True, "is a run on"),
        (toy("Copy"), {"hidden": [9]}, True, "cannot change hidden"),
    ],
    ids=["overwrite", "other environment", "other network"],
)
def test_a_refused_run_changes_nothing(finished, env_id, settings, resume, cause):
    before = contents(finished)
    with pytest.raises(ActlineError, match=cause):
        train(env_id, settings, finished, resume=resume)
    assert contents(finished) == before


def test_a_start_that_died_before_its_checkpoint_can_start_again(tmp_path):
    (tmp_path / "config.toml").write_text("# the user's own")
    with pytest.raises(ActlineError, match="not empty"):
        train(toy("Copy"), SHORT, tmp_path)
    with pytest.raises(ActlineError, match="nothing to resume"):
        train(toy("Copy"), SHORT, tmp_path, resume=True)
    (tmp_path / "summary.json").write_text('{"format": 1, "env": "Copy-v0", "steps": 0}')
    assert train(toy("Copy"), SHORT, tmp_path).steps == 60


def test_two_trainers_cannot_share_a_folder(finished):
    with closing(RunDirectory(finished)) as other:
        other.lock()
        with pytest.raises(ActlineError, match="another trainer"):
            train(toy("Copy"), {}, finished, resume=True)


def test_a_newer_or_damaged_checkpoint_is_refused(finished):
    path = finished / "checkpoint.safetensors"
    save_file({"0": np.zeros(1)}, path, {"format": "2"})
    with pytest.raises(ActlineError, match="has format 2"):
        train(toy("Copy"), {}, finished, resume=True)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ActlineError, match="cannot read the checkpoint"):
        train(toy("Copy"), {}, finished, resume=True)


def test_a_failed_write_leaves_the_last_checkpoint(finished, monkeypatch):
    def disk_fills_up(arrays, path, metadata):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    before = saved(finished)
    monkeypatch.setattr(checkpoint, "save_file", disk_fills_up)
    with pytest.raises(ActlineError, match="No space left"):
        train(toy("Copy"), {"steps": 70}, finished, resume=True)
    assert saved(finished) == before


@pytest.mark.parametrize("prioritised", [False, True])
def test_a_diverged_run_keeps_its_checkpoint_and_pushes_nothing(prioritised, tmp_path, server):
    settings = SMALL | {"steps": 300, "checkpoint_every": 100, "env_kwargs": {"break_after": 150}}
    url = f"{server.url}/policies/trainer-diverged"
    with pytest.raises(ActlineError, match="diverged"):
        train(toy("Counter"), settings | {"prioritised": prioritised}, tmp_path, push=url)
    state = checkpoint.load_checkpoint(tmp_path / "checkpoint.safetensors")["learner"]
    assert state["counts"][0] == 100
    assert all(tensor.isfinite().all() for tensor in state["algorithm"].values())
    assert server.http.get(f"{url}/policy").is_error


def test_a_nan_from_the_environment_is_named(tmp_path):
    with pytest.raises(ActlineError, match="environment gave a NaN or infinite reward"):
        train(toy("Constant"), SHORT | {"env_kwargs": {"reward": float("nan")}}, tmp_path)
