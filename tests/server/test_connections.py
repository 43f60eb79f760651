"""HTTP itself, and the limits on it, over both lanes."""

import json
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.http import Routes, Wire, refusal
from tests.support.policies import RAW, mlp, shifted
from tests.support.server import eventually

HEALTH = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(scope="module")
def strict(serve_module):
    limits = {
        "ACTLINE_MAX_ACT_BYTES": "3000000",
        "ACTLINE_MAX_ROWS": "1000",
        "ACTLINE_MAX_WEIGHTS_BYTES": "200000",
        "ACTLINE_STALL_SECONDS": "1",
        "ACTLINE_KEEP_ALIVE_SECONDS": "3",
    }
    server = serve_module(env=limits)
    Routes(server, "default").serving(shifted(0))
    return server


@pytest.fixture
def echo(strict, lane):
    return Routes(strict, "default", lane)


@pytest.fixture
def wire(strict):
    with Wire(strict.port) as wire:
        yield wire


def row(number):
    return {"obs": [number, 0, 0]}


def test_pipelined_replies_keep_their_order(echo, wire):
    requests = [echo.request_bytes(row(n) if n % 7 else b"bad") for n in range(300)]
    wire.send(b"".join([*requests[:150], HEALTH, *requests[150:]]))
    replies = [wire.reply()[2] for _ in range(301)]
    assert replies.pop(150) == {"status": "ok"}
    assert [reply.get("actions") for reply in replies] == [
        [n, 0] if n % 7 else None for n in range(300)
    ]


def test_a_request_may_be_split_anywhere(echo, wire):
    request = echo.request_bytes(row(5))
    for cut in range(1, len(request)):
        wire.send(request[:cut])
        time.sleep(0.001)
        wire.send(request[cut:])
        assert wire.reply()[2]["actions"] == [5, 0]


def test_a_body_that_looks_like_a_request_is_only_a_body(echo, wire):
    inner = Routes(echo.server, "default").request_bytes(row(9))
    wire.send(echo.request_bytes(inner)[: -len(inner)])
    echo.server.http.get("/healthz")
    wire.send(inner)
    assert wire.reply()[0] == 422
    wire.send(echo.request_bytes(row(1)))
    assert wire.reply()[2]["actions"] == [1, 0]


def test_expect_continue(echo, wire):
    head, gap, body = echo.request_bytes(row(1), "Expect: 100-continue").partition(b"\r\n\r\n")
    wire.send(head + gap)
    assert wire.reply()[0] == 100
    wire.send(body)
    assert wire.reply()[2]["actions"] == [1, 0]


@pytest.mark.parametrize("together", [True, False])
def test_an_offer_of_http2_is_declined_and_the_body_is_read(echo, wire, together):
    for number, connection in enumerate(["Upgrade, HTTP2-Settings", "Upgrade, close"]):
        request = echo.request_bytes(row(number), f"Connection: {connection}", "Upgrade: h2c")
        cut = len(request) if together else request.index(b"{")
        wire.send(request[:cut])
        echo.server.http.get("/healthz")
        wire.send(request[cut:])
        assert wire.reply()[2]["actions"] == [number, 0]
    assert wire.is_closed()


def test_chunked_bodies(echo):
    assert echo.post(content=iter([b'{"obs": [1,', b" 2, 3]}"])).json()["actions"] == [1, 2]


@pytest.mark.parametrize(
    ("headers", "protocol"), [(["Connection: close"], "HTTP/1.1"), ([], "HTTP/1.0")]
)
def test_the_connection_closes_when_asked(echo, wire, headers, protocol):
    wire.send(echo.request_bytes(row(1), *headers, protocol=protocol))
    _, reply_headers, body = wire.reply()
    assert (reply_headers["connection"], body["actions"]) == ("close", [1, 0])
    assert wire.is_closed()


@pytest.mark.parametrize("header", ["Content-Length: 3", "Transfer-Encoding: chunked", "No colon"])
def test_ambiguous_framing_is_refused(echo, wire, header):
    wire.send(echo.request_bytes(row(1), header))
    status, _, body = wire.reply()
    assert (status, body["code"]) == (400, "bad_http")
    assert wire.is_closed()


def test_a_client_that_leaves_harms_nobody(echo):
    request = echo.request_bytes(row(1))
    for sent in (request, request[:-3], request[:20]):
        with Wire(echo.server.port) as wire:
            wire.send(sent)
    assert echo.act().status_code == 200
    assert "Traceback" not in echo.server.log


def test_a_body_over_the_limit_is_refused_before_it_is_sent(echo, wire):
    wire.send(f"POST {echo.act_path} HTTP/1.1\r\nContent-Length: 3000001\r\n\r\n".encode())
    status, _, body = wire.reply()
    assert (status, body["code"]) == (413, "too_large")


@pytest.mark.parametrize("path", ["/act", "/weights", "/canary"])
def test_an_endless_chunked_body_is_refused(wire, path):
    method = "PUT" if path == "/canary" else "POST"
    wire.send(f"{method} {path} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n".encode())
    wire.send((b"10000\r\n" + bytes(0x10000) + b"\r\n") * 50)
    assert wire.reply()[2]["code"] == "too_large"


def test_the_row_limit(echo):
    assert len(echo.act([[0, 0, 0]] * 1000).json()["actions"]) == 1000
    assert refusal(echo.act([[0, 0, 0]] * 1001)) == (413, "too_many_rows")
    raw = echo.post(content=bytes(12 * 1001), headers=RAW | {"Actline-Rows": "1001"})
    assert refusal(raw) == (413, "too_many_rows")


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf \n"])
def test_far_too_many_rows_are_refused_without_decoding(echo, start):
    unfinished = start + b'{ "obs": [' + b"[0]," * 600_000
    assert refusal(echo.post(content=unfinished)) == (413, "too_many_rows")


def test_the_header_limit(echo, wire):
    wire.send(echo.request_bytes(row(1), "X-Padding: " + "x" * 60_000))
    assert wire.reply()[0] == 200
    wire.send(echo.request_bytes(row(1), "X-Padding: " + "x" * 66_000))
    assert wire.reply()[2]["code"] == "headers_too_large"


def test_a_header_without_end_is_refused(wire):
    wire.send(b"POST /act HTTP/1.1\r\nX-Padding: " + b"x" * 70_000)
    assert wire.reply()[0] == 431


def test_the_deadline_counts_from_the_first_byte(echo, wire):
    request = echo.request_bytes(row(1) | {"deadline_ms": 20})
    wire.send(request[:-1])
    echo.server.http.get("/healthz")
    time.sleep(0.05)
    wire.send(request[-1:])
    assert wire.reply()[0] == 504


def test_stalled_requests_are_dropped_before_idle_connections(echo):
    request = echo.request_bytes(row(1))
    with ExitStack() as stack:
        idle, silent, in_head, in_body = (
            stack.enter_context(Wire(echo.server.port)) for _ in range(4)
        )
        idle.send(request)
        idle.reply()
        in_head.send(request[:20])
        in_body.send(request[:-1])
        assert in_head.is_closed()
        assert in_body.is_closed()
        idle.send(request)
        assert idle.reply()[0] == 200
        assert silent.is_closed()


def test_a_client_that_never_reads_is_dropped_and_costs_little(strict, lane):
    wide = Routes(strict, query=lane).serving(mlp([1, 1000]))
    process = psutil.Process(strict.process.pid)
    before = process.memory_info().rss
    with Wire(strict.port) as wire:
        # Each reply is 1 MB, so the server would hold 500 MB if it answered them all.
        wire.send(wide.request_bytes(json.dumps({"obs": [[1]] * 100}).encode()) * 500)
        mine, growth = wire.socket.getsockname(), []

        def is_dropped():
            growth.append(process.memory_info().rss - before)
            return all(each.raddr != mine for each in process.net_connections())

        strict.http.get("/healthz")
        eventually(is_dropped)
    assert max(growth) < 60e6


def test_a_flood_of_pipelined_requests_is_cut_short(strict, wire):
    # Within one TCP segment, or the server could answer a part before it reads the rest.
    wire.send(b"GET /healthz HTTP/1.1\r\n\r\n" * 1100)
    replies = 1
    while wire.reply()[1]["connection"] != "close":
        replies += 1
    assert replies == 1025


def test_a_client_that_pipelines_is_read_no_faster_than_it_is_answered(strict, wire):
    process = psutil.Process(strict.process.pid)
    before, sizes = process.memory_info().rss, []
    padded = b"GET /openapi.json HTTP/1.1\r\nX-Padding: %b\r\n\r\n" % (b"x" * 50_000)
    wire.socket.settimeout(0.5)
    with suppress(TimeoutError, ConnectionError):
        for _ in range(1000):
            wire.send(padded)
            sizes.append(process.memory_info().rss - before)
    assert len(sizes) < 1000
    assert max(sizes) < 30e6
