"""Crashes, bad disks, hostile models and overload, against real processes."""

import json
import resource
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import psutil
import pytest

from tests.support.http import Routes, Wire, metric, refusal
from tests.support.policies import RAW, from_text, mlp, shifted, slow
from tests.support.programs import accepts
from tests.support.server import eventually


def test_acknowledged_pushes_survive_kill_9_with_the_same_bits(serve):
    server = serve()
    routes = Routes(server, "default").serving(mlp([3, 64, 2]), mlp([3, 64, 2], seed=1))
    routes("POST", "/rollback")
    before = routes.act([0.1, 0.2, 0.3]).text
    checker = psutil.Process(server.process.pid).children()[0]
    server.kill()
    server.start()
    assert routes.act([0.1, 0.2, 0.3]).text == before
    receipt = routes.push(mlp([3, 64, 2], seed=2)).json()
    assert (receipt["version"], receipt["live"], receipt["held"]) == (3, False, True)
    eventually(lambda: not checker.is_running() or checker.status() == psutil.STATUS_ZOMBIE)


def test_a_damaged_version_is_never_served(serve):
    server = serve()
    routes = Routes(server, "default").serving(shifted(1), shifted(2))
    server.stop()
    with closing(sqlite3.connect(server.store / "actline.db")) as database, database:
        (onnx,) = database.execute("SELECT onnx FROM actline_weights WHERE version = 2").fetchone()
        flipped = onnx.replace(b"\x00\x00\x00\x40" * 2, b"\x00\x00\x40\x40" * 2)
        assert flipped != onnx
        database.execute("UPDATE actline_weights SET onnx = ? WHERE version = 2", [flipped])
    server.start()
    assert refusal(routes.act()) == refusal(routes("GET", "/weights/2")) == (503, "version_corrupt")
    assert server.http.get("/readyz").status_code == 503
    assert routes.push(shifted(2)).status_code == 200
    assert routes.version() == 2


def test_serving_goes_on_when_the_store_cannot_grow(serve):
    server = serve()
    routes = Routes(server, "default").serving(shifted(1))
    process = psutil.Process(server.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (300_000, resource.RLIM_INFINITY))
    large = mlp([3, 400, 400, 2], output="linear")
    assert refusal(routes.push(large)) == (503, "store_unavailable")
    assert routes.version() == 1
    process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert routes.push(large).json()["version"] == 2


@pytest.fixture(scope="module")
def wary(serve_module):
    server = serve_module("--check-seconds", 3, "--check-memory-bytes", 2**29)
    return Routes(server, "default").serving(shifted(1))


def test_a_model_that_takes_too_long_is_refused_while_serving_goes_on(wary):
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(wary.push, slow(3000), force=True)
        answers = []
        while not pushing.done():
            answers.append(wary.version())
    assert refusal(pushing.result()) == (422, "check_timeout")
    assert len(answers) > 20


def test_a_model_that_wants_huge_memory_is_refused(wary):
    greedy = from_text("""g (float[1, 1] obs) => (float[1, 1] actions) {
        shape = Constant<value_ints = [1, 400000000]>()
        huge = Expand(obs, shape)
        actions = ReduceMax<axes = [1]>(huge)
    }""")
    reply = wary.push(greedy, force=True)
    assert (reply.status_code, "memory" in reply.text.lower()) == (422, True), reply.text
    assert wary.version() == 1


def test_a_crash_of_the_runtime_refuses_the_push_and_the_next_one_works(wary):
    assert wary.push(shifted(1)).status_code == 200
    (checker,) = psutil.Process(wary.server.process.pid).children()
    idle = sum(checker.cpu_times()[:2])
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(wary.push, slow(3000), force=True)
        eventually(lambda: sum(checker.cpu_times()[:2]) > idle + 0.05)
        checker.send_signal(signal.SIGSEGV)
    assert refusal(pushing.result()) == (422, "check_crash")
    assert wary.push(shifted(1)).status_code == 200


@pytest.fixture(scope="module")
def sluggish(serve_module):
    server = serve_module("--max-queue-ms", 1)
    return Routes(server).serving(slow(4)), Routes(server).serving(shifted(1))


def test_a_slow_model_holds_up_nothing_else(sluggish):
    slow_policy, quick_policy = sluggish
    with Wire(slow_policy.server.port) as wire:
        before = metric(slow_policy.server, "actline_requests_total", policy=slow_policy.name)
        wire.send(slow_policy.request_bytes({"obs": [[0, 0, 0]] * 40}))
        assert [quick_policy.version() for _ in range(5)] == [1] * 5
        assert (
            metric(slow_policy.server, "actline_requests_total", policy=slow_policy.name) == before
        )
        assert wire.reply()[0] == 200


def test_a_deadline_is_answered_while_the_model_still_runs(sluggish):
    slow_policy, _ = sluggish
    runs = metric(slow_policy.server, "actline_batch_rows_count", policy=slow_policy.name)
    assert refusal(slow_policy.act([[0, 0, 0]] * 40, deadline_ms=10)) == (504, "deadline_passed")
    assert metric(slow_policy.server, "actline_batch_rows_count", policy=slow_policy.name) == runs


def test_a_huge_request_leaves_no_memory_behind(sluggish):
    routes = Routes(sluggish[0].server).serving(mlp([3, 512, 2]))
    process = psutil.Process(routes.server.process.pid)
    before = process.memory_info().rss
    for _ in range(2):  # The hidden layer takes 134 MB.
        reply = routes.post(content=bytes(12 * 2**16), headers=RAW | {"Actline-Rows": "65536"})
        assert reply.status_code == 200
    assert process.memory_info().rss - before < 60e6


def test_the_excess_is_refused_when_the_queue_is_full(sluggish, lane):
    slow_policy = Routes(sluggish[0].server, sluggish[0].name, lane)
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(slow_policy.server.port)) for _ in range(60)]
        for wire in wires:
            wire.send(slow_policy.request_bytes({"obs": [0, 0, 0]}))
        replies = [wire.reply() for wire in wires]
    refused = [
        (headers["retry-after"], body["code"]) for status, headers, body in replies if status != 200
    ]
    assert set(refused) == {("1", "queue_full")}
    assert len(replies) - len(refused) >= 16


def test_sigterm_drains_and_finishes_what_was_begun(serve):
    server = serve("--drain-seconds", 1)
    routes = Routes(server, "default").serving(shifted(1))
    request = routes.request_bytes({"obs": [0, 0, 0]})
    with Wire(server.port) as draining, Wire(server.port) as begun, Wire(server.port) as idle:
        begun.send(request[:-1])
        server.process.terminate()
        eventually(lambda: "draining" in httpx.get(f"{server.url}/readyz", verify=False).text)
        draining.send(request)
        status, headers, _ = draining.reply()
        assert (status, headers["connection"]) == (200, "close")
        assert idle.is_closed()
        begun.send(request[-1:])
        assert begun.reply()[0] == 200
    assert server.process.wait(30) == 0
    assert json.loads(server.log.splitlines()[-1])["event"] == "stopped"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_server_that_is_finishing_refuses_new_connections(serve, workers):
    server = serve("--workers", workers)
    routes = Routes(server, "default").serving(shifted(1))
    request = routes.request_bytes({"obs": [0, 0, 0]})
    with Wire(server.port) as begun:
        begun.send(request + request[:-1])
        begun.reply()
        server.process.terminate()
        eventually(lambda: not accepts(server.port))
        begun.send(request[-1:])
        assert begun.reply()[0] == 200
    assert server.process.wait(30) == 0


def test_connections_that_wait_together_are_accepted_in_one_turn(routes):
    routes.serving(shifted(1))
    with ExitStack() as stack:
        routes.server.process.send_signal(signal.SIGSTOP)
        try:
            wires = [stack.enter_context(Wire(routes.server.port)) for _ in range(30)]
            for wire in wires:
                wire.send(routes.request_bytes({"obs": [0, 0, 0]}))
        finally:
            routes.server.process.send_signal(signal.SIGCONT)
        assert [wire.reply()[0] for wire in wires] == [200] * 30
    assert metric(routes.server, "actline_batch_rows_count", policy=routes.name) <= 3


def test_a_server_that_was_suspended_takes_a_push_at_once(wary):
    body = json.dumps(shifted(1)).encode()
    with Wire(wary.server.port) as wire:
        wary.server.http.get("/healthz")
        wary.server.process.send_signal(signal.SIGSTOP)
        wire.send(wary.request_bytes(body).replace(b"/act", b"/weights", 1))
        time.sleep(5.5)
        wary.server.process.send_signal(signal.SIGCONT)
        assert wire.reply()[0] == 200
