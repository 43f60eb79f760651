"""The manual's examples run, and its links and tables are true."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from actline.server.settings import Settings
from tests.support.programs import program
from tests.support.server import clean_env

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture(scope="module")
def run(serve_module):
    server = serve_module(ROOT / "models/pendulum.onnx")

    def run_against_it(*command, code):
        command = [*command, code.replace("http://127.0.0.1:8000", server.url)]
        result = subprocess.run(command, cwd=ROOT, env=clean_env(), capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_against_it


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_the_curl_examples(run, page):
    program("curl")
    calls = re.findall(r"^curl .*", "".join(blocks(ROOT / page, "sh")), re.M)
    assert calls
    for call in calls:
        assert '"version":1' in run("bash", "-c", code=f"{call} --fail-with-body")


def test_the_readmes_python(run):
    (example,) = blocks(ROOT / "README.md", "python")
    assert re.fullmatch(r"\[.+\] 1\n", run(sys.executable, "-c", code=example))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_server_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in PAGES)
    for name in Settings.model_fields:
        assert f"--{name.replace('_', '-')}" in manual or f"ACTLINE_{name.upper()}" in manual
