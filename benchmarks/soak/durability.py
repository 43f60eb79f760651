"""What is acknowledged is kept, and reaches every replica."""

import itertools
import random
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from hashlib import sha256
from pathlib import Path
from statistics import median

import httpx
import numpy as np

from benchmarks.serving import models
from benchmarks.serving.load import agree
from tests.support.http import Routes
from tests.support.programs import Postgres
from tests.support.server import TOKENS, Server

KILLS = 200


def kills(report) -> None:
    """kill -9 at a random moment while weights are pushed back to back."""
    acknowledged, checked, seeds = {}, set(), itertools.count()
    lost = damaged = unacknowledged = 0
    moments = random.Random(0)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        server = Server(folder, "--keep-versions", 10**6)
        stack.callback(server.stop)
        routes = Routes(server, "default")
        for _ in range(KILLS):
            killer = threading.Timer(moments.uniform(0, 0.15), server.process.kill)
            with suppress(httpx.TransportError):
                for count in itertools.count():
                    receipt = routes.push(models.actor(next(seeds)).bytes).json()
                    acknowledged[receipt["version"]] = receipt["sha256"]
                    if count == 0:  # The first push mostly waits for the checker to start.
                        killer.start()
            server.kill()
            server.start()
            listed = routes("GET", "/weights").json()
            stored = {each["version"]: each["sha256"] for each in listed["versions"]}
            lost += sum(stored.get(version) != digest for version, digest in acknowledged.items())
            damaged += list(stored) != list(range(1, listed["active"] + 1))
            damaged += not routes.act([0] * 17).is_success
            for version in stored.keys() - checked:
                onnx = routes("GET", f"/weights/{version}").content
                damaged += sha256(onnx).hexdigest() != stored[version]
                unacknowledged += version not in acknowledged
            checked |= stored.keys()
    print(f"\n### {KILLS} kills during {len(acknowledged):,} acknowledged pushes\n")
    print(f"- versions that were stored whole, with the kill before the reply: {unacknowledged}")
    report.target("acknowledged versions lost", lost, "<=", 0)
    report.target("partial or damaged versions", damaged, "<=", 0)


def full_disk(report) -> None:
    """A store on a 4 MB file system, which takes root to mount."""
    print("\n### A full disk\n")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        disk = Path(folder, "disk")
        disk.mkdir()
        if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]):
            print("- not run: mounting a small file system needs root")
            return
        stack.callback(subprocess.check_call, ["umount", disk])
        server = Server(folder, store=disk / "store")
        stack.callback(server.stop)
        routes, obs = Routes(server, "default"), np.zeros((1, 17), "f4")
        for seed in range(100):
            if not (reply := routes.push(models.actor(seed).bytes)).is_success:
                break
        print(f"- push {seed + 1} got {reply.status_code}: {reply.text}")
        with suppress(OSError):
            (disk / "rest").write_bytes(bytes(2**22))
        expected = models.actor(seed - 1).actions(obs)
        wrong = not agree(routes.act(obs.tolist()).json()["actions"], expected)
        report.target("refused rollbacks", not routes("POST", "/rollback").is_success, "<=", 0)
        server.kill()
        server.start()
        expected = models.actor(seed - 2).actions(obs)
        wrong += not agree(routes.act(obs.tolist()).json()["actions"], expected)
        report.target("wrong answers, before and after a restart", wrong, "<=", 0)


def replicas(report) -> None:
    """From a push's commit until the last of three replicas serves it, by their logs."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        url = stack.enter_context(closing(Postgres())).new_database()
        servers = [Server(Path(folder, str(n)), env=TOKENS, store=url) for n in range(3)]
        for server in servers:
            stack.callback(server.stop)
        time.sleep(1)
        unconfirmed = 0
        for seed in range(300):
            time.sleep(random.uniform(0, 0.025))
            receipt = Routes(servers[seed // 100], "default").push(models.actor(seed).bytes).json()
            unconfirmed += 3 - len(receipt["replicas"]["confirmed"])
        versions = servers[0].http.get("/weights").json()["versions"]
        served = [
            {e["version"]: datetime.fromisoformat(e["time"]).timestamp() for e in events}
            for events in (server.events("serving") for server in servers)
        ]
    delays = [max(each[v["version"]] for each in served) - v["created"] for v in versions]
    p50, p99 = np.percentile(delays, [50, 99]) * 1e3
    print(f"\n### {len(versions)} pushes to three replicas on PostgreSQL\n")
    print(f"- ms from the write to the last replica serving it, p50: {p50:.0f}")
    report.target("the same, p99", p99, "<=", 100)
    report.target("replicas that did not confirm", unconfirmed, "<=", 0)


def workers(report) -> None:
    """FastAPI writes a head and a body apart, which without TCP_NODELAY stalls for 40 ms."""
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, "--workers", 2)
        try:
            routes = Routes(server, "default", query="?ordinary").serving(models.actor().bytes)
            pushes = [routes.push(models.actor(seed).bytes).elapsed for seed in range(1, 31)]
            acts = [routes.act([0] * 17).elapsed for _ in range(1000)]
        finally:
            server.stop()
    print("\n### Two workers\n")
    print(f"- ms until a push is acknowledged, p50: {median(pushes).total_seconds() * 1e3:.0f}")
    p99 = np.percentile([each.total_seconds() * 1e3 for each in acts], 99)
    report.target("ms for httpx to act through FastAPI's route, p99", p99, "<", 20)
