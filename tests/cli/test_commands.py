"""`serve`, and the commands that drive a server."""

import json
import subprocess
import sys

import pytest
from cyclopts import CoercionError

from actline.cli import app
from tests.support.http import Routes
from tests.support.policies import mlp, shifted
from tests.support.server import TOKENS, run_actline


@pytest.fixture
def saved(tmp_path):
    def save(policy, name="my pölicy.JSON"):
        (tmp_path / name).write_text(json.dumps(policy))
        return tmp_path / name

    return save


def test_a_file_counts_as_a_push_only_the_first_time(serve, saved):
    server = serve(saved(shifted(1)))
    routes = Routes(server, "default")
    assert routes.version() == 1
    routes.serving(shifted(2, run="a", step=2))
    server.restart()
    assert routes.version() == 2
    saved(shifted(9, run="a", step=1))
    server.restart()
    assert routes.version() == 2
    saved(shifted(3))
    server.restart()
    assert routes.version() == 3
    assert server.stop() == 0
    other = run_actline("serve", saved(mlp([5, 1])), "--store", server.store, "--port", 0)
    assert (other.returncode, "--force" in other.stderr) == (1, True)


@pytest.mark.parametrize("command", ["activate", "rollback", "canary", "shadow", "label stable"])
def test_a_version_is_never_rounded(command):
    with pytest.raises(CoercionError, match=r"1\.5"):
        app.parse_args(f"{command} 1.5", exit_on_error=False)


def test_a_rollout_from_the_command_line(server, saved):
    routes = Routes(server)

    def actline(*args):
        result = run_actline(*args, env={"ACTLINE_URL": server.url, "ACTLINE_NAME": routes.name})
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert actline("push", saved(shifted(1))) == "version 1 is live\n"
    assert json.loads(actline("push", saved(shifted(2)), "--no-activate", "--json"))["version"] == 2
    assert "shadow: version 2 at 10%" in actline("shadow", 2)
    assert json.loads(actline("shadow", "--json"))["against"] == 1
    assert "canary: version 2 at 100%" in actline("canary", 2, "--share", 1)
    assert "min_episodes 5, max_episodes 80" in actline("canary-rule", "--min-episodes", 5)
    assert "canary rule" not in actline("canary-rule", "--off")
    assert "canary" not in actline("canary", "--stop")
    assert actline("activate", 2) == "active: version 2\n"
    assert "held" in actline("rollback")
    assert "a rollback holds" in actline("push", saved(shifted(3, run="\x1b[2J")))
    assert "active: version 3" in actline("release")
    assert "label old: version 1" in actline("label", "old", 1)
    assert "may move by 0.5" in actline("gate", 0.5)
    assert "active: version 1" in actline("rollback", 1)
    listing = actline("versions")
    assert [line.split()[:2] for line in listing.splitlines()[1:4]] == [
        ["1", "active"],
        ["2", "withdrawn"],
        ["3", "withdrawn"],
    ]
    assert "\x1b" not in listing
    assert "@" in json.loads(actline("audit", "--json"))["changes"][0]["who"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["serve", "missing.onnx"], "missing.onnx"),
        (["serve", "--workers", 0], "workers"),
        (["serve", "--port", "PORT"], "Address already in use"),
        (["serve", "--port", 0, "--store", "mysql://127.0.0.1/x"], "postgresql://"),
        (["serve", "--port", 0, "--store", "postgresql://u:secret@127.0.0.1:x/y"], "postgresql://"),
        (["serve", "--port", 0, "--ssl-certfile", "missing.pem"], "missing.pem"),
        (["serve", "--port", 0, "--admin-token", "secret", "--robot-token", "secret"], "differ"),
        (["token"], "No tokens were generated"),
        (["canary"], "either a version"),
        (["rollback", "--url", "URL", "--name", "empty"], "no earlier version"),
    ],
)
def test_a_mistake_gets_its_cause_and_no_traceback(server, tmp_path, args, cause):
    args = [{"PORT": server.port, "URL": server.url}.get(arg, arg) for arg in args]
    result = run_actline(*args, cwd=tmp_path, timeout=60)
    said = result.stdout + result.stderr
    assert result.returncode != 0
    assert cause in said
    assert "Traceback" not in said
    assert "secret" not in said


def test_a_missing_token_names_its_variable(serve):
    result = run_actline("versions", "--url", serve(env=TOKENS).url)
    assert "needs a token: set ACTLINE_ADMIN_TOKEN" in result.stderr


def test_a_name_that_the_locale_cannot_write_is_escaped(saved):
    policy = saved(mlp([1, 1]) | {"obs_names": ["θ"]})
    assert "(\\u03b8)" in run_actline("inspect", policy, env={"PYTHONIOENCODING": "ascii"}).stdout


def test_serving_imports_no_torch():
    script = (
        "import sys, actline.server.run, actline.policy.compile; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
