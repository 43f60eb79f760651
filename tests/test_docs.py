"""The manual's examples run as a reader would run them, and its links and flags are true."""

import re
import shlex
import shutil
import tomllib
from contextlib import closing, suppress
from pathlib import Path

import pytest
import stable_baselines3 as sb3
from cyclopts import MissingArgumentError
from stable_baselines3.common.vec_env import VecNormalize

from actline.cli import app
from actline.server.settings import Settings
from tests.support.programs import free_port, program
from tests.support.reader import Reader

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = {page.stem: page.read_text() for page in PAGES if page.stem != "benchmarks"}
FENCE = re.compile(r"^```(\w*) ?(\S*)\n(.*?)^```", re.M | re.S)

# What each page's examples must print, in this order.
ACTION = r"\[-?\d\.\d+\]"
PRINTS = {
    "README": ['"version":1', "Pushed version 1", r"Mean return.*version", f"{ACTION} 1"],
    "algorithms": ["Best return"],
    "api": [f'"actions":{ACTION},', f'"actions":.{ACTION},{ACTION}', *['"sha256"'] * 2],
    "client": [f"{ACTION} 1"] * 3,
    "deploy": [],
    "experience": ["Learned from 200 ", '"end":401', "Wrote 401 ", "rule: min_episodes 10"],
    "importing": [*["Wrote policy.onnx"] * 2, "'version': 1"],
    "policies": [r"from \[-2\] to \[2\]", "version 2 is live", "active: version 1\nheld"],
    "protocols": [],
    "training": ["Pushed", "dqn on CartPole", "runs/slider/", *["Mean return"] * 2, "Step 300"],
}


def examples(text):
    return [block for block in FENCE.findall(text) if block[0] not in ("text", "nginx")]


def save_sb3_checkpoint(folder):
    model = sb3.TD3("MlpPolicy", "Pendulum-v1", buffer_size=1)
    model.save(folder / "model.zip")
    VecNormalize(model.get_env()).save(folder / "vecnormalize.pkl")


@pytest.fixture(scope="module")
def pendulum(serve_module):
    """The server of `scripts/serve`. Each page leaves its version 1 active."""
    return serve_module(ROOT / "models/pendulum.onnx")


@pytest.mark.parametrize("page", [page for page, text in MANUAL.items() if examples(text)])
def test_a_pages_examples_run_in_order(page, pendulum, tmp_path):
    program("curl")
    blocks = examples(MANUAL[page])
    commands = "".join(code for _, name, code in blocks if not name)
    port = free_port() if "actline serve" in commands else pendulum.port
    (tmp_path / "deploy").mkdir()
    shutil.copytree(ROOT / "models", tmp_path / "models")
    if "import-sb3" in commands:
        save_sb3_checkpoint(tmp_path)
    with closing(Reader(tmp_path, port)) as reader:
        for language, name, code in blocks:
            if name:
                assert Path(name).stem in commands, f"no example uses {name}"
                (tmp_path / name).write_text(code)
            else:
                {"sh": reader.sh, "python": reader.python}[language](code)
    printed = reader.log.read_text()
    assert re.search(".*".join(PRINTS[page]), printed, re.S), printed


@pytest.mark.parametrize("page", MANUAL)
def test_every_command_line_parses(page):
    """In prose, tables and Docker's commands too. Prose may leave a required argument out."""
    lines = re.findall(r"`actline ([^`]+)`", FENCE.sub("", MANUAL[page]))
    for *_, code in FENCE.findall(MANUAL[page]):
        lines += re.findall(r"^(?:docker exec \S+ )?actline ([^&\n]+)", code, re.M)
    for line in lines:
        words = shlex.split(re.sub(r"\b(N|VERSION)\b", "1", re.sub(r"[][]", "", line)))
        with suppress(MissingArgumentError):
            app.parse_args(words, exit_on_error=False, print_error=False)


def test_every_flag_and_extra_in_the_manual_exists():
    manual = "".join(MANUAL.values())
    commands = [app[name] for name in app if not name.startswith("-")]
    flags = {x for each in commands for a in each.assemble_argument_collection() for x in a.names}
    assert set(re.findall(r"`(--[\w-]+)", manual)) <= {*flags, "--check"}
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    named = re.findall(r"pip install[^\n\[]*\[(.*?)\]|`(\w+)` extra", manual)
    assert {x for pair in named for x in "".join(pair).split(",")} <= set(extras)
    assert set(re.findall(r"^\| `(\w+)` \|", MANUAL["README"], re.M)) == set(extras) - {"dev"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_server_setting_is_in_the_manual():
    manual = "".join(MANUAL.values())
    for name in Settings.model_fields:
        assert f"--{name.replace('_', '-')}" in manual or f"ACTLINE_{name.upper()}" in manual
