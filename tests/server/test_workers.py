"""`--workers`: several processes behind one port."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import psutil
import pytest

from tests.support.http import Routes, Wire, metric, refusal
from tests.support.policies import shifted
from tests.support.programs import accepts
from tests.support.server import eventually


@pytest.fixture(scope="module")
def pair(serve_module):
    return serve_module("--workers", 2)


@pytest.fixture
def wires(pair):
    """A connection to each worker, by its process id. Each is made while the other is paused."""
    pids = [event["pid"] for event in pair.events("ready")][-2:]
    with ExitStack() as stack:
        found = {}
        for pid, other in (pids, pids[::-1]):
            os.kill(other, signal.SIGSTOP)
            found[pid] = stack.enter_context(Wire(pair.port))
            found[pid].send(b"GET /healthz HTTP/1.1\r\n\r\n")
            found[pid].reply()
            os.kill(other, signal.SIGCONT)
        yield found


def ask(wire, routes, body, path="/act"):
    wire.send(routes.request_bytes(body).replace(b"/act ", f"{path} ".encode(), 1))
    return wire.reply()[2]


def test_every_worker_serves_a_change_once_it_is_acknowledged(pair, wires):
    routes = Routes(pair)
    for version in range(1, 9):
        assert len(routes.push(shifted(version)).json()["replicas"]["confirmed"]) == 2
        assert [ask(w, routes, {"obs": [0, 0, 0]})["version"] for w in wires.values()] == [
            version
        ] * 2
    routes("POST", "/rollback")
    assert [ask(w, routes, {"obs": [0, 0, 0]})["version"] for w in wires.values()] == [7, 7]
    eventually(lambda: metric(pair, "actline_requests_total", policy=routes.name) == 18)


def test_a_push_waits_for_a_worker_that_is_late(pair, wires):
    routes = Routes(pair).serving(shifted(1))
    (_, prompt), (late, _) = wires.items()
    os.kill(late, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(ask, prompt, routes, shifted(2), "/weights")
        finished = wait([pushing], timeout=3).done
        os.kill(late, signal.SIGCONT)
    assert not finished
    assert pushing.result()["replicas"]["unconfirmed"] == []


def test_the_gate_sees_what_another_worker_was_sent(pair, wires):
    routes = Routes(pair).serving(shifted(1))
    routes("PUT", "/gate", json={"max_action_change": 0.5})
    acting, pushing = wires.values()
    ask(acting, routes, {"obs": [0, 0, 0]})
    staged = "/weights?activate=false"
    eventually(lambda: ask(pushing, routes, shifted(5), staged).get("code") == "gate_change")
    assert refusal(routes.push(shifted(5))) == (409, "gate_change")


def test_a_dead_worker_is_replaced_and_its_counts_are_kept(pair, wires):
    routes = Routes(pair).serving(shifted(1))
    (victim, wire), (_, survivor) = wires.items()
    ask(wire, routes, {"obs": [0, 0, 0]})
    wire.send(b"GET /metrics HTTP/1.1\r\n\r\n")
    wire.reply()
    pair.http.get("/healthz", headers={"connection": "close"})
    os.kill(victim, signal.SIGKILL)
    assert ask(survivor, routes, shifted(2), "/weights")["version"] == 2
    eventually(lambda: len(pair.events("ready")) == 3)
    assert len(routes.push(shifted(3)).json()["replicas"]["confirmed"]) == 2
    assert metric(pair, "actline_requests_total", policy=routes.name) == 1


def test_workers_do_not_outlive_their_supervisor(pair):
    family = psutil.Process(pair.process.pid).children(recursive=True)
    pair.kill()
    eventually(lambda: not accepts(pair.port))
    eventually(
        lambda: all(not p.is_running() or p.status() == psutil.STATUS_ZOMBIE for p in family)
    )
