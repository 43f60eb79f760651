"""actline's trainer beside Stable-Baselines3 and SBX: `python -m benchmarks.training --help`."""

import json
import os
import subprocess
import sys
import tempfile
import venv
from collections import defaultdict
from pathlib import Path
from statistics import fmean, median

from cyclopts import App, Parameter

from benchmarks.training.clocks import GOALS
from tests.support.server import Server, run_actline

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
PEERS = ROOT / ".venv-peers/training"
REACH = "actline_trainer.reach:PixelReach-v0"
CONTENDERS = ("actline", "sbx", "stable_baselines3")

# name: (environment, the first and last step timed, contenders). SBX has no TD3 for images.
RATES = {
    "td3": ("HalfCheetah-v5", 200, 1200, CONTENDERS),
    "ddpg": ("HalfCheetah-v5", 200, 1000, CONTENDERS),
    "dqn": ("CartPole-v1", 300, 3300, CONTENDERS),
    "pixels": (REACH, 110, 200, ("actline", "stable_baselines3")),
}
# name: (environment, algorithm, steps)
TASKS = {
    "pendulum": ("Pendulum-v1", "td3", 15_000),
    "pendulum-ddpg": ("Pendulum-v1", "ddpg", 20_000),
    "mountaincar": ("MountainCarContinuous-v0", "td3", 30_000),
    "cartpole": ("CartPole-v1", "dqn", 50_000),
    "acrobot": ("Acrobot-v1", "dqn", 100_000),
    "halfcheetah": ("HalfCheetah-v5", "td3", 300_000),
    "halfcheetah-1m": ("HalfCheetah-v5", "td3", 1_000_000),
    "hopper": ("Hopper-v5", "td3", 300_000),
    "reach": (REACH, "td3", 8000),
}

app = App(help=__doc__, default_parameter=Parameter(consume_multiple=True))


def peers_python() -> Path:
    if not (PEERS / "installed").exists():
        venv.create(PEERS, with_pip=True)
        subprocess.run([PEERS / "bin/pip", "install", "-r", HERE / "requirements.txt"], check=True)
        (PEERS / "installed").touch()
    return PEERS / "bin/python"


def contend(name: str, job: dict, cores: int, device: str = "cpu") -> dict:
    """Run one contender on the last `cores` cores, and return the latest of each figure."""
    python = sys.executable if name == "actline" else peers_python()
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], str(cores))
    env = os.environ | threads | {"PYTHONPATH": str(ROOT / "trainer")}
    for slows_numpy in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
        env.pop(slows_numpy, None)
    pinned = ",".join(map(str, sorted(os.sched_getaffinity(0))[-cores:]))
    argument = json.dumps(job | {"device": device})
    command = ["taskset", "-c", pinned, python, HERE / "contender.py", name, argument]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    reports = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    return {figure: value for each in reports for figure, value in each.items()}


@app.command
def rate(
    *kinds: str,
    peers: tuple[str, ...] = CONTENDERS[1:],
    cores: tuple[int, ...] = (1, 2),
    rounds: int = 3,
    device: str = "cpu",
) -> None:
    """Steps a second at equal work, in alternating rounds. KINDS: td3, ddpg, dqn, pixels."""
    for kind in kinds or RATES:
        env_id, first, last, able = RATES[kind]
        names = [name for name in able if name in ("actline", *peers)]
        for count in cores:
            rates = defaultdict(list)
            for seed in range(rounds):
                job = {"env": env_id, "equal": kind, "first": first, "last": last, "seed": seed}
                for name in names:
                    result = contend(name, job, count, device)
                    rates[name].append(result["rate"])
                    if "products_rate" in result:
                        rates["products alone"].append(result["products_rate"])
            for name, figures in rates.items():
                ratio = median(rates["actline"]) / median(figures)
                spread = f"{min(figures):.1f} to {max(figures):.1f}"
                line = f"{kind}, {count} core(s), {name}: {median(figures):.1f} steps/s ({spread})"
                print(f"{line}; actline is {ratio:.2f}x", flush=True)


@app.command
def time_to_return(
    *env_ids: str,
    only: tuple[str, ...] = CONTENDERS,
    seeds: tuple[int, ...] = (1, 2, 3),
    limit: float = 1800,
) -> None:
    """CPU seconds on one core to an evaluated return, each trainer with its own defaults."""
    for env_id in env_ids or GOALS:
        for seed in seeds:
            for name in only:
                last = contend(name, {"env": env_id, "seed": seed, "limit": limit}, cores=1)
                bound = "" if last["reached"] else "more than "
                state = f"return {last['mean_return']:.0f} at step {last['step']}"
                line = f"{env_id}, seed {seed}, {name}: {bound}{last['seconds']:.1f} s ({state})"
                print(line, flush=True)


@app.command
def returns(
    *tasks: str, seeds: tuple[int, ...] = (1, 2, 3), out: Path = Path("runs/benchmarks")
) -> None:
    """Train with the defaults, pushing to an empty server, then evaluate 30 episodes through it."""
    for task in tasks or TASKS:
        env_id, algo, steps = TASKS[task]
        means = []
        for seed in seeds:
            with tempfile.TemporaryDirectory() as store:
                server = Server(store)
                try:
                    flags = ["--algo", algo, "--steps", steps, "--seed", seed, "--push", server.url]
                    flags += ["--out", out / f"{task}-{seed}", "--resume-or-start"]
                    actline("train", env_id, *flags)
                    result = actline("eval", env_id, "--policy", server.url, "--episodes", 30)
                finally:
                    server.stop()
            means.append(result["mean_return"])
            print(f"{task}, seed {seed}: {means[-1]:.1f}", flush=True)
        print(f"{task}: mean {fmean(means):.1f}", flush=True)


def actline(*arguments: object) -> dict:
    result = run_actline(*arguments, "--json")
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout)


app()
