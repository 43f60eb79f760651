"""A run's folder, as an earlier release left it, opens whole."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from actline_trainer.checkpoint import load_checkpoint
from actline_trainer.evaluation import FIRST_SEED, evaluate_policy
from actline_trainer.presets import read_settings
from actline_trainer.training import make_learner, train


@pytest.fixture(params=["td3", "dqn"])
def run(request, tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1") / request.param, out := tmp_path / "run")
    return out, json.loads((out / "summary.json").read_text())


def test_its_checkpoint_resumes(run):
    out, summary = run
    saved = load_checkpoint(out / "checkpoint.safetensors")["learner"]
    learner = make_learner(summary["env"], read_settings(out / "config.toml"))
    learner.restore(saved)
    torch.testing.assert_close(learner.state()["algorithm"], saved["algorithm"], rtol=0, atol=0)
    assert (learner.steps, len(learner.replay) > 45) == (50, True)

    resumed = train(summary["env"], {"steps": 70}, out, resume=True)
    assert (resumed.run, resumed.attempt, resumed.steps) == (summary["run"], 1, 70)


@pytest.mark.parametrize("name", ["policy.onnx", "policy.json"])
def test_its_policy_has_the_return_that_it_had(run, name):
    out, summary = run
    result = evaluate_policy(summary["env"], {}, str(out / name), range(FIRST_SEED, FIRST_SEED + 1))
    assert result["mean_return"] == pytest.approx(summary["best_return"], rel=1e-3)
