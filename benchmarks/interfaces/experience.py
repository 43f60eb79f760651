"""A transition's whole way: recorded on a robot, stored, read by a learner, exported."""

import time

import numpy as np

from actline import Client, Recorder
from actline.experience.reading import read_page
from actline.wire.experience import Chunk
from benchmarks.serving import models, servers
from benchmarks.serving.report import Report, print_header, print_row, seconds_of
from tests.support.server import run_actline

ACTORS = {"17 numbers": (models.actor, 200_000), "4×84×84 pixels": (models.pixel_actor, 3000)}


def experience(_: Report) -> None:
    columns = ["`record`", "until stored", "read back", "`actline export`", "copying the arrays"]
    print_header("Experience, µs a transition", "observation", *columns)
    for name, (make, count) in ACTORS.items():
        model = make()
        obs, action = model.observations(count + 1), np.zeros(6, np.float32)
        with servers.actline(model) as server, Recorder(server.url, server.token) as recorder:
            start, own_start = time.perf_counter(), time.thread_time()
            for step in range(count):
                recorder.record(obs[step], action, 1, obs[step + 1], False, step % 500 == 499, 1)
            recording = time.thread_time() - own_start
            recorder.flush()
            stored = time.perf_counter() - start
            if recorder.sent != count:
                raise SystemExit(f"{recorder.dropped} transitions were dropped")
            times = [recording, stored, seconds_of(_read, server), seconds_of(_export, server)]
        times.append(seconds_of(_copy, obs, action))
        print_row(name, *(seconds / count * 1e6 for seconds in times))


def _read(server: servers.Server) -> None:
    with Client(server.url, servers.ADMIN_TOKEN) as client:
        cursor, end = 0, 1
        while cursor < end:
            page = read_page(client, cursor, 2**22)
            cursor, end = page.cursor, page.end
            for chunk in page.chunks:
                Chunk.unpack(chunk)


def _export(server: servers.Server) -> None:
    file = server.model_file.with_suffix(".parquet")
    flags = ["--url", server.url, "--token", servers.ADMIN_TOKEN]
    run_actline("export", file, *flags).check_returncode()


def _copy(obs: np.ndarray, action: np.ndarray) -> None:
    for step in range(len(obs) - 1):
        obs[step].copy(), action.copy(), obs[step + 1].copy()
