"""The total of the large bodies that a worker receives at once."""

import json
from contextlib import ExitStack, contextmanager

import numpy as np
import psutil
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from actline.server.budget import Budget
from actline.wire.msgpack import pack
from tests.support.http import Routes, Wire, refusal
from tests.support.policies import shifted
from tests.support.server import eventually

FULL = 503, "receiving_full"


@pytest.fixture(scope="module")
def tight(serve_module):
    server = serve_module("--max-receiving-bytes", 1_000_000)
    Routes(server, "default").serving(shifted(0))
    return server


@pytest.fixture
def echo(tight, lane):
    return Routes(tight, "default", lane)


def padded(size):
    return json.dumps({"obs": [1, 2, 3]}).encode().ljust(size)


@contextmanager
def unfinished(routes, size):
    """A connection that has sent all but the last byte of a request."""
    with Wire(routes.server.port) as wire:
        wire.send(routes.request_bytes(padded(size))[:-1])
        routes.server.http.get("/healthz")
        yield wire


def test_a_body_may_take_half_of_what_is_left_or_anything_alone():
    budget = Budget(2**20)
    assert budget.hold("first", 2**21)
    assert (budget.hold("small", 2**16), budget.hold("second", 2**16 + 1)) == (True, False)
    assert budget.hold("first", 2**19)
    assert (budget.hold("second", 2**18 + 1), budget.hold("second", 2**18)) == (False, True)


def test_a_large_body_is_refused_until_the_one_before_has_arrived(echo):
    with unfinished(echo, 900_000) as first:
        refused = echo.post(content=padded(400_000))
        assert (refusal(refused), refused.headers["retry-after"]) == (FULL, "1")
        assert refusal(echo.post(content=iter([padded(400_000)]))) == FULL
        assert echo.post(content=padded(60_000)).status_code == 200
        first.send(b" ")
        assert first.reply()[2]["actions"] == [1, 2]
        assert echo.post(content=padded(3_000_000)).status_code == 200


def test_a_client_that_leaves_gives_its_room_back(echo):
    with unfinished(echo, 900_000):
        assert refusal(echo.post(content=padded(400_000))) == FULL
    eventually(lambda: echo.post(content=padded(400_000)).status_code == 200)


def test_experience_has_room_of_its_own(tight):
    routes, uploads = Routes(tight, "default"), Routes(tight, "default")
    uploads.act_path = "/experience"
    with unfinished(uploads, 900_000) as first:
        eventually(lambda: refusal(uploads.post(content=padded(400_000))) == FULL)
        assert routes.post(content=padded(400_000)).status_code == 200
        first.send(b" ")
        assert first.reply()[2]["code"] == "bad_request"
        assert refusal(uploads.post(content=padded(400_000))) == (422, "bad_request")


def test_websocket_messages_share_the_room(tight):
    routes = Routes(tight, "default")
    with connect(f"ws://127.0.0.1:{tight.port}") as socket:
        socket.recv()
        socket.socket.sendall(b"\x82\xff" + (900_000).to_bytes(8) + bytes(290_000))
        eventually(lambda: routes.post(content=padded(400_000)).status_code == 503)
        socket.close_socket()
    eventually(lambda: routes.post(content=padded(400_000)).status_code == 200)

    with unfinished(routes, 900_000), connect(f"ws://127.0.0.1:{tight.port}") as socket:
        socket.recv()
        socket.socket.sendall(b"\x82\xff" + (900_000).to_bytes(8) + bytes(100_000))
        with pytest.raises(ConnectionClosed, match=r"1013.*receiving_full"):
            socket.recv()
    assert "Traceback" not in tight.log


def test_an_idle_websocket_does_not_keep_its_last_message(tight):
    process, message = psutil.Process(tight.process.pid), pack({"obs": np.zeros(40_000_000, "u1")})
    before = process.memory_info().rss
    with ExitStack() as stack:
        for _ in range(5):
            socket = stack.enter_context(connect(f"ws://127.0.0.1:{tight.port}"))
            socket.recv()
            socket.send(message)
            assert socket.recv().startswith("obs_shape")
        eventually(lambda: process.memory_info().rss - before < 100e6, 5)
