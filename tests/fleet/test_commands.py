"""`collect`, `learn` and `demo` as real processes."""

import re
import signal
import subprocess

import httpx
import psutil

from actline_trainer.evaluation import evaluate_policy
from tests.fleet.support import (
    ROOT,
    Fleet,
    column,
    crash_each_in_turn,
    judge_canary,
    stored,
    url_of,
)
from tests.support.http import Routes
from tests.support.policies import chooser
from tests.support.server import ACTLINE, TOKENS, clean_env, eventually, run_actline
from tests.trainer.toys import toy

SMALL = "--hidden", 32, 32, "--batch-size", 32, "--warmup-steps", 200


def choosing(*columns):
    """Right on the Choose task in so far as `columns` are 0, 1, 2."""
    policy = chooser() | {"action_start": 1}
    layer = policy["layers"][0]
    return policy | {"layers": [layer | {"weights": [layer["weights"][n] for n in columns]}]}


def test_it_learns_through_a_crash_of_each_process(serve, tmp_path):
    routes = Routes(serve())
    with Fleet(routes, tmp_path, toy("Copy")) as fleet:
        # With little noise and three pushes, whether so short a run learns is down to luck.
        often = "--eval-every", 250, "--checkpoint-every", 1250
        crash_each_in_turn(fleet, 4000, *SMALL, *often, collector_flags=("--noise", 0.4))
    assert evaluate_policy(toy("Copy"), {}, url_of(routes), range(50))["mean_return"] > -0.1


def test_collectors_returns_settle_canaries(server, tmp_path):
    routes = Routes(server).serving(choosing(0, 2, 1))
    routes("PUT", "/canary/rule", json={"max_episodes": 160})
    with Fleet(routes, tmp_path, toy("Choose")) as fleet:
        fleet.collect("only", "--seed", 0, "--rate", 500)
        verdicts = [judge_canary(fleet, each) for each in (choosing(1, 2, 0), choosing(0, 1, 2))]
    assert [(each["action"].partition(",")[0], each["active"]) for each in verdicts] == [
        ("withdraw canary 2: worse", 1),
        ("promote canary 3: better", 3),
    ]


def test_a_collector_keeps_pace_with_a_learner_until_it_signs_off(server, tmp_path):
    routes = Routes(server).serving(choosing(0, 1, 2))

    def has_stored(count):
        return lambda: routes("GET", "/experience/progress").json()["end"] == count

    routes("PUT", "/learner", json={"cursor": 0})
    with Fleet(routes, tmp_path, toy("Choose")) as fleet:
        fleet.collect("only", "--steps", 1000, "--lead", 100)
        for cursor, count in (0, 200), (250, 400):
            routes("PUT", "/learner", json={"cursor": cursor})
            fleet.until(has_stored(count))
            fleet.until(has_stored(count))  # A moment later, it has gone no further.
        routes("DELETE", "/learner")
        assert fleet.result("only")["sent"] == 1000
    # For a learner's first transitions it mostly guessed; with no learner it mostly follows.
    rewards = column(stored(url_of(routes)), "reward")
    assert rewards[:400].mean() < 0.5 < 0.9 < rewards[400:].mean()


def test_collect_needs_neither_torch_nor_more_than_the_robot_token(serve):
    routes = Routes(serve(env=TOKENS)).serving(choosing(0, 1, 2))
    command = "collect", toy("Choose"), "--url", url_of(routes), "--steps", 5
    env = {"ACTLINE_ROBOT_TOKEN": "robot-secret", "PYTHONPROFILEIMPORTTIME": "1"}
    done = run_actline(*command, env=env, cwd=ROOT)
    assert "5 stored, 0 dropped" in done.stdout
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "gymnasium" in imported
    assert "torch" not in imported
    refused = run_actline(*command, cwd=ROOT)
    assert (refused.returncode, "token" in refused.stderr) == (1, True)


def test_the_demo_runs_by_itself_and_leaves_nothing_behind(tmp_path):
    env = clean_env({"TMPDIR": str(tmp_path), "ACTLINE_NAME": "not-the-demo's"})
    with subprocess.Popen([*ACTLINE, "demo"], env=env, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = re.search(r"(http://\S+)/ui", demo.stdout.readline())[1]
            assert httpx.get(f"{url}/healthz", trust_env=False).is_success
            assert "recent return" in demo.stdout.readline()
            children = psutil.Process(demo.pid).children(recursive=True)
        finally:
            demo.send_signal(signal.SIGINT)
    assert (demo.returncode, len(children) >= 4) == (0, True)
    eventually(lambda: not any(map(is_alive, children)))
    assert not list(tmp_path.iterdir())


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
