"""Reading a store back, and a fleet of real processes that share only a server's URL."""

import json
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from actline import Client
from actline.experience.reading import read_page
from actline.wire.experience import Chunk
from actline_trainer.fleet.demo import Processes
from tests.support.server import eventually

ROOT = Path(__file__).parents[2]


def url_of(routes):
    return routes.server.url + routes.prefix


def stored(url):
    """Every chunk, in commit order."""
    chunks, cursor = [], 0
    with Client(url) as client:
        while (page := read_page(client, cursor, 2**24)).chunks:
            assert not page.missed
            chunks += map(Chunk.unpack, page.chunks)
            cursor = page.cursor
    return chunks


def column(chunks, field):
    parts = [getattr(chunk, field) for chunk in chunks]
    return np.concatenate([next(iter(x.values())) if type(x) is dict else x for x in parts])


def returns(routes):
    return routes("GET", "/returns").json()["episodes"]


class Fleet(closing):
    def __init__(self, routes, folder, env, patience=90):
        self.routes, self.env, self.patience = routes, env, patience
        self.folder = Path(folder)
        self.processes = Processes(self.folder)
        self._commands = {}
        (self.folder / "tests").symlink_to(ROOT / "tests", True)  # For the toy environments.
        super().__init__(self.processes)

    def __enter__(self):
        return self

    def learn(self, *flags):
        self._start("learner", "learn", "--out", "run", "--device", "cpu", *flags)

    def collect(self, name, *flags):
        self._start(name, "collect", self.env, "--robot", name, *flags)

    def kill_and_restart(self, name):
        self.processes.running[name].kill()
        self.processes.running[name].wait()
        self.processes.start(name, *self._commands[name])

    def until(self, condition):
        def holds():
            time.sleep(0.1)  # Polling must leave the cores to the fleet.
            self.processes.check()
            return condition()

        eventually(holds, self.patience)

    def until_learned(self, transitions):
        def learned():
            return self.routes("GET", "/experience/progress").json().get("learned") or 0

        self.until(lambda: learned() >= transitions)

    def result(self, name):
        """What the process printed, once it has ended by itself."""
        self.until(lambda: self.processes.running[name].poll() == 0)
        return self._printed(name)

    def stop(self, name):
        process = self.processes.running.pop(name)
        process.terminate()
        assert process.wait(self.patience) == 143, self.processes.log(name).read_text()
        return self._printed(name)

    def _start(self, name, *args):
        self._commands[name] = *args, "--url", url_of(self.routes), "--json"
        self.processes.start(name, *self._commands[name])

    def _printed(self, name):
        lines = self.processes.log(name).read_text().splitlines()
        return json.loads([line for line in lines if line.startswith("{")][-1])


def crash_each_in_turn(fleet, steps, *learner_flags, collector_flags=()):
    """kill -9 the server, the learner and a collector while `steps` transitions are learned.

    Asserts that the store holds all that it acknowledged, and replay the store's rows, once each.
    """
    server, url = fleet.routes.server, url_of(fleet.routes)
    fleet.collect("steady", *collector_flags)
    fleet.collect("crashing", *collector_flags)
    fleet.learn("--env", fleet.env, "--steps", steps, *learner_flags)

    fleet.until_learned(0.2 * steps)
    acknowledged = [chunk.pack() for chunk in stored(url)]
    server.kill()
    server.start()
    fleet.until_learned(0.45 * steps)
    fleet.kill_and_restart("learner")
    fleet.until_learned(0.7 * steps)
    fleet.kill_and_restart("crashing")
    summary, steady = fleet.result("learner"), fleet.stop("steady")

    chunks = stored(url)
    assert [chunk.pack() for chunk in chunks[: len(acknowledged)]] == acknowledged
    held = sum(len(chunk) for chunk in chunks if chunk.robot == "steady")
    assert (steady["sent"], steady["dropped"], held) == (steady["steps"], 0, steady["steps"])
    next_step = {}
    for stretch in (stretch for chunk in chunks for stretch in chunk.stretches):
        assert stretch.step == next_step.get(stretch.episode, 0), "a gap or a repeat"
        next_step[stretch.episode] = stretch.step + stretch.stop - stretch.start

    assert (summary["attempt"], summary["steps"], summary["missed"]) == (1, steps, 0)
    replayed = replayed_observations(fleet.folder / "run")
    assert steps - 10 < len(replayed) <= steps  # The last few may wait for their n-step rewards.
    assert np.array_equal(replayed, column(chunks, "obs")[: len(replayed)])
    return {"stored": sum(map(len, chunks)), "replayed": len(replayed)}


def replayed_observations(run):
    from actline_trainer.checkpoint import load_checkpoint

    replay = load_checkpoint(run / "checkpoint.safetensors")["learner"]["replay"]
    return replay["frames"]["rows"][replay["transitions"]["rows"][:, 0].long()].numpy()


def judge_canary(fleet, policy):
    """Push `policy` to half of the robots. Returns the audit log's line for the rule's verdict."""
    routes = fleet.routes
    version = routes.push(policy, canary=0.5).json()["version"]
    fleet.until(lambda: routes("GET", "/weights").json()["canary"] is None)
    change = routes("GET", "/audit").json()["changes"][0]
    assert change["who"] == "canary rule"
    assert f" canary {version}:" in change["action"]
    return change
