"""The examples, run as their first lines say, against the Pendulum policy."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.server import clean_env

ROOT = Path(__file__).parents[2]
ROBOT = {"ACTLINE_ROBOT_TOKEN": "r" * 32}


@pytest.fixture(scope="module")
def pendulum(serve_module):
    env = {"ACTLINE_ADMIN_TOKEN": "a" * 32, **ROBOT}
    return serve_module(ROOT / "models/pendulum.onnx", env=env)


def run(*command, env=ROBOT):
    return subprocess.run(command, env=clean_env(env), cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("example", ["control_loop.py", "vector_env.py"])
def test_python_swings_the_pendulum_up(pendulum, example):
    result = run(sys.executable, f"examples/{example}", pendulum.url)
    assert result.returncode == 0, result.stderr
    # With no torque, the return is about -1,200.
    assert float(re.match(r"return (\S+),", result.stdout)[1]) > -400


@pytest.fixture
def node():
    if not shutil.which("node"):
        pytest.skip("needs Node")
    return ["node", "examples/act.mjs"]


@pytest.fixture
def c(tmp_path):
    if not (shutil.which("cc") and shutil.which("curl-config")):
        pytest.skip("needs a C compiler and libcurl's headers")
    build = run("cc", "-Wall", "-Werror", "examples/act.c", "-lcurl", "-o", tmp_path / "act")
    assert build.returncode == 0, build.stderr
    return [tmp_path / "act"]


@pytest.mark.parametrize("language", ["c", "node"])
def test_other_languages_get_the_action_or_the_reason(pendulum, language, request):
    command = [*request.getfixturevalue(language), pendulum.url, "1", "0", "0.5"]
    (expected,) = pendulum.http.post("/act", json={"obs": [1, 0, 0.5]}).json()["actions"]
    version, action = run(*command).stdout.split(":")
    assert (version, np.float32(action)) == ("version 1", np.float32(expected))
    refused = run(*command, env={})
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "token" in refused.stderr
