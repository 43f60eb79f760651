"""actline on its own: what it costs when idle, and how it bears swaps and a heavy neighbour."""

import dataclasses
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import orjson
import psutil

from actline import Client
from actline.policy.upload import Upload
from benchmarks.serving import load, models, servers
from benchmarks.serving.load import hammer
from benchmarks.serving.report import Report

SWAPS = 1000
IDLE_SECONDS = 10


def footprint(report: Report) -> None:
    model, first, again = models.actor(), [], []
    for _ in range(report.rounds):
        with tempfile.TemporaryDirectory() as store:
            for seconds in first, again:
                with servers.actline(model, Path(store)) as server:
                    seconds.append(server.seconds_to_ready)
    with servers.actline(model) as server:
        hammer(server, model, load.as_json, 1, 64)(report.seconds)
        before = server.total(_cpu_seconds)
        time.sleep(IDLE_SECONDS)
        idle = (server.total(_cpu_seconds) - before) / IDLE_SECONDS
        megabytes = server.megabytes()
    print("\n### Footprint\n")
    report.target("seconds to ready, empty store", median(first), "<=", 1.5)
    report.target("seconds to ready, restart", median(again), "<=", 1.5)
    report.target("resident MB after load, all processes", megabytes, "<", 150)
    report.target("CPU % when idle", 100 * idle, "<", 1)


def swaps(report: Report) -> None:
    """Swap weights as fast as the server takes them, under 64 connections of load."""
    with servers.actline(models.actor()) as server, Swapper(server) as swapper:
        failed, marks, requests = 0, [], 0
        while len(swapper.delays) < SWAPS:
            timing = swapper.under_load(report.seconds, pause=0)
            failed, requests = failed + timing.failed, requests + timing.rate * report.seconds
            threads = server.total(psutil.Process.num_threads)
            marks.append((len(swapper.delays), server.megabytes(), threads))
    print(f"\n### {len(swapper.delays):,} swaps under about {requests:,.0f} requests\n")
    print("| swaps | resident MB | threads |\n|--:|--:|--:|")
    half = len(marks) // 2
    for count, megabytes, threads in sorted({marks[0], marks[half // 2], marks[half], marks[-1]}):
        print(f"| {count:,} | {megabytes:.0f} | {threads} |")
    p50, p99 = np.percentile(swapper.delays, [50, 99]) * 1e3
    print(f"\n- ms from the start of a push to its first action: p50 {p50:.0f}, p99 {p99:.0f}")
    print(f"- versions seen by the load: {len(swapper.seen):,}")
    report.target("failed requests", failed, "<=", 0)
    report.target("replies unlike their version's action", swapper.wrong, "<=", 0)
    report.target("memory at the end / halfway", marks[-1][1] / marks[half][1], "<=", 1.05)
    report.target("threads added since halfway", marks[-1][2] - marks[half][2], "<=", 0)


def swap_latency(report: Report) -> None:
    with servers.actline(models.actor()) as server, Swapper(server) as swapper:
        contenders = {
            "actline, steady": lambda seconds: swapper.under_load(seconds, pause=None),
            "actline, a swap a second": lambda seconds: swapper.under_load(seconds, pause=1),
        }
        steady, swapping = report.race("64 connections while swapping", contenders).values()
        loaded = median(swapper.delays)
        idle = median(swapper.swap() for _ in range(20))
    print(f"- ms from push to first action: {1e3 * idle:.0f} idle, {1e3 * loaded:.0f} under load")
    report.target("p99 swapping / steady", swapping.p99 / steady.p99, "<=", 2)
    report.target("replies unlike their version's action", swapper.wrong, "<=", 0)


def neighbour(report: Report) -> None:
    """One robot on a small policy, while 16 connections saturate a pixel policy beside it."""
    small, heavy = models.actor(), models.pixel_actor()
    with servers.actline(small) as server, ThreadPoolExecutor() as pool:
        with Client(server.url, servers.ADMIN_TOKEN, "pixels") as admin:
            admin.push(Upload(heavy.bytes, "onnx"))
        pixels = dataclasses.replace(server, route="/policies/pixels/act")
        one_robot = hammer(server, small, load.as_json, 1, 1)
        for rows in 1, 32:
            saturate, quiet, busy = hammer(pixels, heavy, load.as_raw, rows, 16), [], []
            for _ in range(report.rounds):
                background = pool.submit(saturate, report.seconds)
                quiet.append(one_robot(report.seconds))
                busy.append(background.result())
            timings = {"actline, small policy": quiet, "actline, pixel policy": busy}
            title = f"Beside a saturated pixel policy, {rows} × 4 × 84 × 84 a request"
            p99 = report.table(title, timings)["actline, small policy"].p99
            report.target("small policy's p99, ms", p99 / 1e3, "<", 10)


class Swapper(Client):
    """Pushes ever new weights, and remembers what each version must answer."""

    def __init__(self, server: servers.Server):
        super().__init__(server.url, servers.ADMIN_TOKEN)
        self.server, first = server, models.actor()
        self.obs = first.observations(1)
        self.expected = {1: first.actions(self.obs)}
        self.delays, self.seen, self.wrong = [], set(), 0

    def swap(self) -> float:
        """Seconds from the start of a push until the new version has given an action."""
        model = models.actor(seed=len(self.expected))
        start = time.perf_counter()
        version = self.push(Upload(model.bytes, "onnx"))["version"]
        self.act(self.obs)
        delay = time.perf_counter() - start
        self.wrong += self.version != version
        self.expected[version] = model.actions(self.obs)
        return delay

    def under_load(self, seconds: int, pause: float | None) -> load.Timing:
        """Start a swap every `pause` seconds, or none, while wrk runs."""
        with ThreadPoolExecutor() as pool:
            running = pool.submit(load.wrk, self.server, load.as_json(self.obs), 64, seconds)
            start, count = time.perf_counter(), 0
            while pause is not None:
                time.sleep(max(0, start + (count + 0.25) * pause - time.perf_counter()))
                if running.done():
                    break
                self.delays.append(self.swap())
                count += 1
            timing, replies = running.result()
        for reply in map(orjson.loads, replies):
            self.seen.add(reply["version"])
            self.wrong += not load.agree(reply["actions"], self.expected[reply["version"]])
        return timing


def _cpu_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])
