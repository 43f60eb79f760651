"""More work than the server can do, and clients that misbehave."""

import asyncio
import os
import socket
import time
from collections import defaultdict
from contextlib import ExitStack, suppress

import numpy as np
import uvloop

from benchmarks.serving import load, models, servers

# The first second of overload counts as a burst, for which the server allows a longer queue.
SETTLE_SECONDS = 2


def request_bytes(server, request: load.Request) -> bytes:
    headers = request.headers | {"Authorization": f"Bearer {server.token}"}
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    head = f"POST {server.route} HTTP/1.1\r\n{lines}Content-Length: {len(request.body)}\r\n\r\n"
    return head.encode() + request.body


def overload(report) -> None:
    """Requests at a fixed rate, whether or not the earlier ones were answered."""
    os.sched_setaffinity(0, {servers.CLIENT_CORE})
    model = models.actor()
    with servers.actline(model) as server:
        capacity = load.hammer(server, model, load.as_raw, 512, 8)(report.seconds).rate
        message = request_bytes(server, load.as_raw(model.observations(512)))
        print(f"\n### Requests of 512 rows, of which the server answers {capacity:,.0f} a second\n")
        print("| load | answered/s | their p50 ms | p99 ms | 503s/s | their p99 ms | peak MB |")
        print("|--:|--:|--:|--:|--:|--:|--:|")
        strays = 0
        for factor, seconds in (0.5, 3), (3, 3), (3, 15):
            latencies, peak = uvloop.run(_open_loop(server, message, factor * capacity, seconds))
            good, refused = (np.array(latencies.pop(status, [0])) * 1e3 for status in (200, 503))
            strays += len(latencies)
            print(
                f"| {factor}x for {seconds} s | {len(good) / seconds:,.0f} | {np.median(good):.0f} "
                f"| {np.percentile(good, 99):.0f} | {len(refused) // seconds:,} "
                f"| {np.percentile(refused, 99):.0f} | {peak:.0f} |"
            )
    print()
    report.target("replies that were neither 200 nor 503", strays, "<=", 0)


async def _open_loop(server, message: bytes, rate: float, seconds: float):
    latencies, idle, peak = defaultdict(list), [], 0

    async def ask(due: float) -> None:
        reader, writer = (
            idle.pop() if idle else await asyncio.open_connection("127.0.0.1", server.port)
        )
        writer.write(message)
        head = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(head.rpartition(b"content-length:")[2]))
        if due > start + SETTLE_SECONDS:
            latencies[int(head[9:12])].append(time.perf_counter() - due)
        idle.append((reader, writer))

    start = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for count in range(int(rate * (SETTLE_SECONDS + seconds))):
            due = start + count / rate
            await asyncio.sleep(max(0, due - time.perf_counter()))
            group.create_task(ask(min(due, time.perf_counter())))
            if count % 500 == 0:
                peak = max(peak, server.process.memory_info().rss / 1e6)
    for _, writer in idle:
        writer.close()
    return latencies, peak


def crowd(report) -> None:
    """64 good connections, alone and then among idle, stalled and deaf ones."""
    os.sched_setaffinity(0, {servers.CLIENT_CORE})
    model = models.actor()
    with servers.actline(model) as server, ExitStack() as stack:
        ours = _connections(server)  # The one that asked whether the server was ready.
        good = load.hammer(server, model, load.as_json, 1, 64)
        one, many = (request_bytes(server, load.as_json(model.observations(n))) for n in (1, 1000))
        timings = {"actline, alone": [good(report.seconds)]}
        before = server.megabytes()

        def connect(sent: bytes) -> socket.socket:
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(sent)
            return client

        for _ in range(5000):
            connect(one).recv(4096)
        for cut in [40, -1] * 250:
            connect(one[:cut])
        for deaf in [connect(b"") for _ in range(10)]:
            deaf.settimeout(0.5)
            with suppress(TimeoutError):
                for _ in range(1000):
                    deaf.sendall(many)
        timings["actline, in the crowd"] = [good(report.seconds)]
        after = server.megabytes()
        title = "5,000 idle connections, 500 stalled senders and 10 clients that never read"
        report.table(title, timings)
        print(f"- resident MB: {before:.0f} alone, {after:.0f} in the crowd")
        start = time.perf_counter()
        while (left := _connections(server) - ours) > 5000 and time.perf_counter() - start < 60:
            time.sleep(1)
        print(f"- connections open {time.perf_counter() - start:.0f} s later: {left:,}")
    report.target("stalled or deaf ones kept, or idle ones dropped", abs(left - 5000), "<=", 0)


def _connections(server) -> int:
    return sum(each.status == "ESTABLISHED" for each in server.process.net_connections())
