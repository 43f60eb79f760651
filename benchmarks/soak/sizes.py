"""Inputs past each limit, and how cost grows with size."""

import itertools
import resource
import socket
import time
from statistics import median

import httpx

from actline import Client
from actline.policy.upload import Upload
from actline.wire import msgpack
from benchmarks.serving import models, servers
from benchmarks.serving.report import seconds_of
from tests.support.policies import RAW

MEMORY_CAP = 2**29


def limits(report) -> None:
    rows = b'{"obs": [' + b"[0]," * 16_000_000 + b"[0]]}"
    cases = {
        "`/act`, 65 MiB declared": ("/act", {"Content-Length": 65 * 2**20}, []),
        "`/act`, endless chunks": ("/act", {"Transfer-Encoding": "chunked"}, _endless()),
        "`/act`, 16 million JSON rows": _sized("/act", rows, {}),
        "`/act`, 60 million msgpack rows": _sized(
            "/act", msgpack.pack({"obs": [0] * 60_000_000}), {"Content-Type": msgpack.CONTENT_TYPE}
        ),
        "`/act`, 65,537 raw rows": _sized(
            "/act", bytes(68 * 65_537), RAW | {"Actline-Rows": 65_537}
        ),
        "a 1 MiB header": ("/act", {"Padding": "x" * 2**20}, []),
        "`/experience`, endless chunks": (
            "/experience",
            {"Transfer-Encoding": "chunked"},
            _endless(),
        ),
        "`/weights`, 513 MiB declared": ("/weights", {"Content-Length": 513 * 2**20}, []),
        "`/weights`, endless chunks": ("/weights", {"Transfer-Encoding": "chunked"}, _endless()),
    }
    print("\n### Past each limit, with the server's memory capped\n")
    print("| request | status | ms |\n|---|--:|--:|")
    wrong = 0
    with servers.actline(models.actor()) as server:
        for name, (path, headers, body) in cases.items():
            cap = server.process.memory_info().data + MEMORY_CAP * (
                1.25 if "weights" in path else 0.5
            )
            server.process.rlimit(resource.RLIMIT_DATA, (int(cap), resource.RLIM_INFINITY))
            start = time.perf_counter()
            status = _status(server, path, headers, body)
            print(f"| {name} | {status} | {(time.perf_counter() - start) * 1e3:.0f} |")
            wrong += not 400 < status < 500
        wrong += httpx.get(f"{server.url}/readyz").status_code != 200
    print()
    report.target("not refused, or the server harmed", wrong, "<=", 0)


def _endless():
    return itertools.repeat(b"100000\r\n" + bytes(2**20) + b"\r\n", 600)


def _sized(path: str, body: bytes, headers: dict):
    return path, headers | {"Content-Length": len(body)}, [body]


def _status(server, path: str, headers: dict, body) -> int:
    """Send until the server answers."""
    headers = headers | {"Authorization": f"Bearer {servers.ADMIN_TOKEN}"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.create_connection(("127.0.0.1", server.port)) as client:
        for part in itertools.chain([f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode()], body):
            try:
                client.sendall(part)
                client.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            except BlockingIOError:
                continue
            except ConnectionError:
                pass
            break
        return int(client.recv(4096).split()[1])


def growth(report) -> None:
    print("\n### Ten times the size\n\n| | usual, ms | ten times, ms | ratio |\n|---|--:|--:|--:|")
    model, seeds, ratios = models.actor(), itertools.count(1), []

    def compare(name: str, usual: float, tenfold: float) -> None:
        ratios.append(tenfold / usual)
        print(f"| {name} | {usual * 1e3:.2f} | {tenfold * 1e3:.2f} | {ratios[-1]:.1f} |")

    with servers.actline(model) as server, Client(server.url, servers.ADMIN_TOKEN) as client:

        def act(rows: int) -> float:
            obs = model.observations(rows)
            return median(seconds_of(client.act, obs) for _ in range(50))

        def push(width: int, count: int = 9) -> float:
            uploads = (Upload(_actor(width, next(seeds)), "onnx") for _ in range(count))
            return median(seconds_of(client.push, upload) for upload in uploads)

        compare("act: 256 rows", act(256), act(2560))
        compare("push: 0.3 MB", push(256), push(840))
        compare("push: 10 MB", push(1570, 3), push(5000, 3))
        push(8, 100 - 25)
        with_100 = push(8), median(seconds_of(client.versions) for _ in range(9))
        push(8, 900 - 9)
        compare("push, with 100 versions stored", with_100[0], push(8))
        compare(
            "list 100 versions", with_100[1], median(seconds_of(client.versions) for _ in range(9))
        )
    print()
    report.target("the steepest growth", max(ratios), "<=", 10)


def _actor(width: int, seed: int) -> bytes:
    return models.actor(seed, (17, width, width, 6)).bytes
