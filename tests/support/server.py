"""A real `actline serve` process on a free loopback port."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import httpx

ACTLINE = [sys.executable, "-m", "actline"]
TOKENS = {"ACTLINE_ADMIN_TOKEN": "admin-secret", "ACTLINE_ROBOT_TOKEN": "robot-secret"}


def clean_env(extra=None):
    return {k: v for k, v in os.environ.items() if not k.startswith("ACTLINE_")} | (extra or {})


def run_actline(*args, env=None, **options):
    command = [*ACTLINE, *map(str, args)]
    return subprocess.run(command, env=clean_env(env), capture_output=True, text=True, **options)


def eventually(condition, seconds=30):
    """Wait for a condition to hold, and return its value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.01)
    return value


class Server:
    """`http` carries ACTLINE_ADMIN_TOKEN if `env` has one."""

    def __init__(self, directory, *flags, env=None, store=None):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.store = store or self.directory / "store"
        self.flags = [*map(str, flags)]
        self.env = env or {}
        self.port = 0
        self.http = None
        self._log = self.directory / "server.log"
        self.start()

    def start(self):
        where = ["--store", str(self.store), "--port", str(self.port)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*ACTLINE, "serve", *self.flags, *where],
                env=clean_env(self.env),
                cwd=self.directory,
                stdout=log,
                stderr=log,
            )
        try:
            self._wait_until_listening()
        except BaseException:
            self.kill()
            raise

    def stop(self):
        """SIGTERM. Returns the exit status."""
        self.process.terminate()
        return self._ended()

    def kill(self):
        self.process.kill()
        self._ended()

    def restart(self):
        """On the same port and store."""
        self.stop()
        self.start()

    @property
    def log(self):
        return self._log.read_text()

    def events(self, name):
        lines = [line for line in self.log.splitlines(keepends=True) if line.endswith("}\n")]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    def _wait_until_listening(self):
        def is_ready():
            assert self.process.poll() is None, self.log
            starting = self.events("starting")
            return starting and len(self.events("ready")) >= starting[0]["workers"]

        eventually(is_ready, 90)
        self.url = self.events("starting")[0]["url"].replace("0.0.0.0", "127.0.0.1")
        self.port = httpx.URL(self.url).port
        token = self.env.get("ACTLINE_ADMIN_TOKEN")
        self.http = httpx.Client(
            base_url=self.url,
            headers={"authorization": f"Bearer {token}"} if token else {},
            timeout=90,
            transport=httpx.HTTPTransport(verify=False, retries=5),
        )
        self.http.get("/healthz")

    def _ended(self):
        if self.http:
            self.http.close()
        try:
            return self.process.wait(60)
        finally:
            self.process.kill()
