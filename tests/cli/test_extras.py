"""What lacks its extra says how to install it, from wherever actline came."""

import json
import subprocess
import sys
from importlib.metadata import PathDistribution

import pytest

from actline.extras import needing

MAIN = "from actline.cli import main; main()"
POSTGRES = ["serve", "--port", "0", "--store", "postgresql://127.0.0.1/x"]


def without(modules, code, *args, cwd):
    script = f"import sys; sys.modules.update(dict.fromkeys({modules.split()})); {code}"
    command = [sys.executable, "-c", script, *args]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("missing", "code", "args", "extra"),
    [
        ("uvicorn", MAIN, ["serve"], "server"),
        ("psycopg", MAIN, POSTGRES, "postgres"),
        ("torch", MAIN, ["train", "Pendulum-v1"], "train"),
        ("onnxruntime", MAIN, ["eval", "Pendulum-v1", "--policy", "x"], "gym"),
        ("onnxruntime", "from actline import LocalPolicy", [], "local"),
        ("gymnasium", "from actline import RecordExperience", [], "gym"),
        ("onnxscript", "import actline; actline.export_module(None, [0], None)", [], "train"),
    ],
)
def test_a_missing_extra_is_named(tmp_path, missing, code, args, extra):
    said = without(missing, code, *args, cwd=tmp_path).stderr.splitlines()[-1]
    assert f"No module named '{missing}'. Run: pip install " in said
    assert f"[{extra}]" in said


def test_a_typo_and_a_star_import_need_no_extra(tmp_path):
    code = f"from actline import *; {MAIN}"
    said = without("tqdm onnx onnxruntime gymnasium", code, "psuh", cwd=tmp_path).stderr
    assert said == "error: 'psuh' is not a command; see `actline --help`. Did you mean push?\n"


@pytest.mark.parametrize(
    ("origin", "target"),
    [
        ({}, "'.[gym]' in a checkout of actline"),
        ({"url": "file:///my%20copy", "dir_info": {"editable": True}}, "-e '/my copy[gym]'"),
        ({"url": "file:///a.whl", "archive_info": {}}, "'actline[gym] @ file:///a.whl'"),
        (
            {"url": "file:///copy", "vcs_info": {"vcs": "git", "commit_id": "1a2b"}},
            "'actline[gym] @ git+file://localhost/copy@1a2b'",
        ),
    ],
)
def test_the_command_installs_from_the_same_source(tmp_path, monkeypatch, origin, target):
    (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr("importlib.metadata.distribution", lambda _: PathDistribution(tmp_path))
    with pytest.raises(ModuleNotFoundError) as error, needing("gym"):
        import no_such_module  # noqa: F401
    assert str(error.value).endswith(f"pip install {target}")
