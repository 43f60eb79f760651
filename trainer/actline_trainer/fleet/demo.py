"""Runs a server, a learner and two simulators as separate processes, as they are in a fleet."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from actline import Client
from actline.errors import ActlineError

ENV = "Pendulum-v1"
COLLECTORS = 2
STEPS_A_SECOND = 150
"""For each collector: slow enough to watch."""
LEARNED = -200
"""The return of a pendulum that swings up at once and stays there."""
JUDGED_EPISODES = 10


class Processes:
    """Children that write to logs in `folder`, and that never outlive `close`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, *args: object) -> None:
        # The user's variables may name a real server, store or token.
        env = {key: value for key, value in os.environ.items() if not key.startswith("ACTLINE_")}
        with self.log(name).open("ab") as log:
            self.running[name] = subprocess.Popen(
                [sys.executable, "-m", "actline", *map(str, args)],
                env=env | {"OMP_NUM_THREADS": "1", "TMPDIR": str(self.folder)},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def log(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def check(self) -> None:
        for name, process in self.running.items():
            if process.poll():
                last_lines = self.log(name).read_text().splitlines()[-10:]
                raise ActlineError("\n".join([f"the {name} failed:", *last_lines]), "demo")

    def close(self) -> None:
        for process in self.running.values():
            process.kill()  # Nothing that they could save is kept.
            process.wait()


def run_demo(processes: Processes, port: int, steps: int, stop: threading.Event) -> None:
    processes.start("server", "serve", "--port", port, "--store", "store", "--log-format", "json")
    while not (url := _url_in(processes.log("server"))):
        if stop.wait(0.1):
            return
        processes.check()
    processes.start("learner", "learn", "--url", url, "--env", ENV, "--out=run", "--steps", steps)
    for number in range(1, COLLECTORS + 1):
        name = f"pendulum-{number}"
        processes.start(
            name, "collect", ENV, "--url", url, "--robot", name, "--rate", STEPS_A_SECOND
        )
    print(f"Watch at {url}/ui. Ctrl-C ends the demo and removes all that it made.", flush=True)

    with Client(url, token="") as client:
        shown, has_learned = 0, False
        while not stop.wait(1):
            processes.check()
            version, mean = _latest(client)
            if version > shown:
                print(f"Version {(shown := version)}: recent return {mean:.0f}", flush=True)
            if version and mean >= LEARNED and not has_learned:
                has_learned = True
                print(f"The pendulums have learned to stand: return {mean:.0f}.", flush=True)


def _url_in(log: Path) -> str | None:
    """Once the server says that it is ready. Taking its own word keeps us off another's port."""
    lines = log.read_text().splitlines(keepends=True)
    events = {x["event"]: x for x in (json.loads(line) for line in lines if line.endswith("}\n"))}
    return str(events["starting"]["url"]) if "ready" in events else None


def _latest(client: Client) -> tuple[int, float]:
    """The last episode's version and the mean return of the last few, or zeros before those."""
    try:
        reply = client.request("GET", "/returns", params={"limit": JUDGED_EPISODES})
    except ActlineError:  # There is no policy yet, or the server is ending.
        return 0, 0
    if not (episodes := reply.json()["episodes"]):
        return 0, 0
    return episodes[-1]["version"], sum(each["return"] for each in episodes) / len(episodes)
