"""Robots that ask at a fixed rate. Latency counts from when a request was due, not sent."""

import select
import socket
from contextlib import ExitStack
from functools import partial
from time import perf_counter

import numpy as np

from benchmarks.serving import load, models, servers
from benchmarks.serving.report import Report

HERTZ = 50


def robots(report: Report) -> None:
    model = models.actor()
    starters = [servers.actline(model), servers.mosec(model, 64), servers.echo(model)]
    with ExitStack() as stack:
        running = [stack.enter_context(starter) for starter in starters]
        contenders = {
            f"{server.name}, {count:,} robots": partial(drive, server, model, count)
            for count in (250, 500, 750, 1000)
            for server in running
        }
        report.race(f"Robots at {HERTZ} Hz, JSON", contenders)


def drive(server: servers.Server, model: models.Model, count: int, seconds: int) -> load.Timing:
    """Request number n is due at n / rate, on connection n % count, which holds one at a time."""
    obs, rate = model.observations(1), count * HERTZ
    request, total = load.as_json(obs), 3 * seconds * rate
    message, latencies, replies = load.message(server, request), [], set()
    with ExitStack() as stack:
        poller, links = stack.enter_context(select.epoll()), {}
        for _ in range(count):
            link = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            link.sendall(message)
            link.recv(4096)  # The connection has now been accepted.
            poller.register(link, select.EPOLLIN)
            links[link.fileno()] = link
        order, in_flight, due, start = list(links), {}, 0, perf_counter()
        while len(latencies) < total:
            reached = min(int((perf_counter() - start) * rate) + 1, total)
            for number in range(due, reached):
                if in_flight.setdefault(descriptor := order[number % count], number) == number:
                    links[descriptor].send(message)
            due = reached
            for descriptor, _ in poller.poll(0):
                replies.add(links[descriptor].recv(4096))
                number = in_flight.pop(descriptor)
                latencies.append(perf_counter() - start - number / rate)
                if number + count < due:  # This robot's next request fell due meanwhile.
                    in_flight[descriptor] = number + count
                    links[descriptor].send(message)
        elapsed = perf_counter() - start
    bodies = {reply.partition(b"\r\n\r\n")[2] for reply in replies}
    load.require_actions(server, request, bodies, model.actions(obs))
    return load.Timing(total / elapsed, *np.percentile(latencies, [50, 99]) * 1e6, failed=0)
