"""Runs the manual's examples as a reader would, with the long runs cut down."""

import multiprocessing
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from tests.support.server import clean_env

# These install, serve for ever, or need Docker or a cluster.
NOT_RUN = re.compile(r"^(scripts/|python3 -m venv |docker |kubectl ).*", re.M)
FOREGROUND = re.compile(r"^(actline [^&\n]*)$", re.M)
SHORT_RUNS = {
    "ACTLINE_WARMUP_STEPS": "60",
    "ACTLINE_BATCH_SIZE": "4",
    "ACTLINE_UPDATES_PER_STEP": "0.2",
    "ACTLINE_EVAL_EPISODES": "1",
}

# Importing torch takes longer than most examples, so they are forked from a process that has.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["pytest", "actline_trainer.training"])


class Reader:
    """Works in `folder`, with `port` for 8000. What examples leave running lasts until `close`."""

    def __init__(self, folder, port):
        self.folder, self.port, self.log = folder, port, folder / "printed"
        (folder / ".curlrc").write_text("fail-with-body\nno-progress-meter\n")
        self.env = clean_env(SHORT_RUNS) | {
            "ACTLINE_PORT": str(port),
            "ACTLINE_URL": f"http://127.0.0.1:{port}",
            "CURL_HOME": str(folder),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        self._running = ExitStack()

    def python(self, code):
        self._fork(self._cut_down(code), ["example.py"])

    def sh(self, code):
        for part in filter(str.strip, FOREGROUND.split(self._cut_down(code))):
            if FOREGROUND.fullmatch(part):
                self._fork("from actline.cli import main; main()", shlex.split(part))
            else:
                self._bash(part)

    def close(self):
        self._running.close()

    def _cut_down(self, code):
        long_runs = r"(?<=--steps )\d+|(?<=range\()1000"
        code = re.sub(long_runs, lambda steps: str(max(int(steps[0]) // 100, 100)), code)
        code = re.sub(r"(?<=--episodes )\d+", "1", code)
        code = re.sub(r"(deadline_ms\W+)\d+", r"\g<1>60000", code)  # The machine may be busy.
        return re.sub(r"\b8000\b", str(self.port), NOT_RUN.sub("", code))

    def _fork(self, code, argv):
        process = _forks.Process(target=_execute, args=(code, argv, self.env, self.log))
        process.start()
        self._running.callback(process.kill)
        process.join()
        assert process.exitcode == 0, f"{argv}\n{self.log.read_text()}"

    def _bash(self, code):
        with self.log.open("a") as log:
            options = {"cwd": self.folder, "env": self.env, "stdout": log, "stderr": log}
            process = subprocess.Popen(["bash", "-ec", code], process_group=0, **options)
        self._running.callback(_kill_group, process)
        assert process.wait() == 0, f"{code}\n{self.log.read_text()}"


def _execute(code, argv, env, log):
    os.chdir(log.parent)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    with log.open("a") as file:
        for stream in sys.stdout, sys.stderr:
            os.dup2(file.fileno(), stream.fileno())
    obs = np.float32([1, 0, 0.5])
    left_to_the_reader = {"obs": obs, "rows": obs[None], "robot_token": "none"}
    exec(code, left_to_the_reader | {"restart": obs.copy, "drive": lambda _: (obs, 0, False)})


def _kill_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
