"""Learning through a server, with real processes: `python -m benchmarks.fleet --help`."""

import json
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import numpy as np
from cyclopts import App

from actline_trainer.evaluation import evaluate_policy
from tests.fleet.support import ROOT, Fleet, column, crash_each_in_turn, judge_canary, stored
from tests.support.http import Routes
from tests.support.server import ACTLINE, Server, clean_env, eventually

PENDULUM = "Pendulum-v1"
# name: (environment, transitions, the return to reach)
TASKS = {"pendulum": (PENDULUM, 20_000, -200), "cartpole": ("CartPole-v1", 50_000, 475)}
PATIENCE_SECONDS = 3600

app = App(help=__doc__)


@contextmanager
def new_fleet(env: str) -> Iterator[Fleet]:
    with TemporaryDirectory() as folder:
        server = Server(Path(folder, "server"))
        try:
            with Fleet(Routes(server, "default"), folder, env, PATIENCE_SECONDS) as fleet:
                yield fleet
        finally:
            server.stop()


def score(fleet: Fleet, version: int | str, episodes: int = 100) -> float:
    """The mean return of a stored version, without exploration."""
    file = fleet.folder / "scored.onnx"
    file.write_bytes(fleet.routes("GET", f"/weights/{version}").content)
    return round(evaluate_policy(fleet.env, {}, str(file), range(episodes))["mean_return"], 1)


def reaches(fleet: Fleet, version: int, goal: float) -> bool:
    """A few episodes rule most versions out."""
    return score(fleet, version, 5) >= goal - abs(goal) / 2 and score(fleet, version) >= goal


def report(passed: bool, **figures: object) -> None:
    print(json.dumps({"passed": passed, **figures}), flush=True)
    if not passed:
        sys.exit(1)


def start_collectors(fleet: Fleet, seed: int, *flags: object) -> None:
    for number in 1, 2:
        fleet.collect(f"collector-{number}", "--seed", 10 * seed + number, *flags)


@app.command
def learn(task: Literal["pendulum", "cartpole"], seed: int = 0) -> None:
    """Two collectors and one learner, from an empty server, with the default settings."""
    env, steps, goal = TASKS[task]
    with new_fleet(env) as fleet:
        start_collectors(fleet, seed, "--steps", steps // 2)
        fleet.learn("--env", env, "--steps", steps, "--seed", seed)
        fleet.result("learner")
        acted = column(stored(fleet.routes.server.url), "version")
        versions, first_rows = np.unique(acted, return_index=True)
        reached = (
            row for v, row in zip(versions, first_rows, strict=True) if reaches(fleet, v, goal)
        )
        first, final = next(map(int, reached), None), score(fleet, "active")
    report(final >= goal, task=task, seed=seed, transitions_to_goal=first, final_return=final)


@app.command
def crash() -> None:
    """kill -9 the server, the learner and a collector in turn while Pendulum is learned."""
    env, steps, goal = TASKS["pendulum"]
    with new_fleet(env) as fleet:
        counts = crash_each_in_turn(fleet, steps)
        final = score(fleet, "active")
    report(final >= goal, task="crash", **counts, final_return=final)


@app.command
def canary() -> None:
    """Under the default rule, try a worse and then a better policy than one that does nothing."""

    def linear(*weights: float) -> dict:
        layer = {"in_dim": 3, "out_dim": 1, "weights": weights, "biases": [0]}
        return {"layers": [layer], "layout": "in_out", "action_low": [-2], "action_high": [2]}

    idle, braking, trained = linear(0, 0, 0), linear(0, 0, -9), ROOT / "models/pendulum.onnx"
    with new_fleet(PENDULUM) as fleet:
        fleet.routes.serving(idle)("PUT", "/canary/rule", json={})
        start_collectors(fleet, 0, "--rate", 1000)
        bad, good = (judge_canary(fleet, each) for each in (braking, trained.read_bytes()))
    passed = "worse" in bad["action"] and (bad["active"], good["active"]) == (1, 3)
    report(passed, task="canary", verdicts=[bad["action"], good["action"]])


@app.command
def improve(seed: int = 0) -> None:
    """A second learner takes over a barely trained Pendulum policy, and pushes only canaries."""
    env, _, goal = TASKS["pendulum"]
    with new_fleet(env) as fleet:
        start_collectors(fleet, seed, "--steps", 1000)
        fleet.learn("--env", env, "--steps", 2000, "--seed", seed)
        for name in "learner", "collector-1", "collector-2":
            fleet.result(name)
        before = score(fleet, "active")
        (fleet.folder / "run").rename(fleet.folder / "first run")
        fleet.routes("PUT", "/canary/rule", json={})
        fleet.learn("--env", env, "--steps", 20_000, "--seed", seed, "--canary-share", 0.5)
        # With no learner to pace them, collectors would leave it a backlog and try no canary.
        eventually(
            lambda: fleet.routes("GET", "/experience/progress").json()["learned"] is not None
        )
        start_collectors(fleet, seed + 100)
        fleet.result("learner")
        changes = fleet.routes("GET", "/audit").json()["changes"][::-1]
        verdicts = [each["action"] for each in changes if each["who"] == "canary rule"]
        final = score(fleet, "active")
    report(final >= goal > before, task="improve", before=before, final=final, verdicts=verdicts)


@app.command
def demo() -> None:
    """The seconds until `actline demo` says that the pendulums have learned."""
    start = time.monotonic()
    options = {"env": clean_env(), "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*ACTLINE, "demo"], **options) as process:
        try:
            learned = any("have learned" in line for line in process.stdout)
            seconds = round(time.monotonic() - start)
        finally:
            process.send_signal(signal.SIGINT)
    report(learned and seconds <= 120, task="demo", seconds=seconds)


@app.default
def everything() -> None:
    """Run each of the others once."""
    for task in TASKS:
        learn(task)
    for show in crash, canary, improve, demo:
        show()


app()
