"""Client and AsyncClient: versions, tokens, and a network that fails."""

import asyncio
import os
import socket
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from actline import ActlineError, AsyncClient, Client, DeadlineExceeded, Unreachable
from tests.client import policies

TOKENS = {"ACTLINE_ADMIN_TOKEN": "a" * 32, "ACTLINE_ROBOT_TOKEN": "r" * 32}


def code_of(call, *args, **options):
    with pytest.raises(ActlineError) as refusal:
        call(*args, **options)
    return refusal.value.code


def test_push_list_download_and_roll_back(connect):
    client = connect()
    assert code_of(client.act, [1, 2]) == "no_policy"
    assert [client.push(policies.scale(factor))["version"] for factor in (2, 3)] == [1, 2]
    assert not client.push(policies.scale(4), activate=False)["live"]
    assert (client.act([1, 2]).tolist(), client.version) == ([3, 6], 2)
    assert connect(version=3).act([1, 2]).tolist() == [4, 8]
    assert [each["version"] for each in client.versions()["versions"]] == [1, 2, 3]
    client.activate(1)
    assert (client.act([1, 2]).tolist(), client.version) == ([2, 4], 1)
    assert client.download() == client.download(1) != client.download(2)


def test_route_pins_and_unpins_a_live_client(doubler, admin, connect):
    admin.push(policies.scale(3))
    client, obs = connect(), np.ones(2)
    for version, factor in (None, 3), (1, 2), (None, 3):
        client.route(version=version)
        assert [client.act(obs)[0] for _ in range(2)] == [factor, factor]


def test_a_forced_interface_never_regroups_an_observation(admin, connect):
    admin.push(policies.scale(1, width=4))
    client = connect()
    client.act(np.zeros(4, np.float32))
    assert code_of(admin.push, policies.scale(1, width=2)) == "interface_changed"
    admin.push(policies.scale(1, width=2), force=True)
    assert code_of(client.act, np.zeros(4, np.float32)) == "obs_shape"


def test_an_episode_stays_on_its_version_until_that_is_rolled_back(admin, connect):
    admin.push(policies.running_sum(1))
    client = connect()
    client.act([1, 1])
    admin.push(policies.running_sum(10))
    assert (client.act([1, 1])[0], client.version) == (2, 1)
    client.reset()
    assert (client.act([1, 1])[0], client.version) == (10, 2)
    admin.activate(1)
    assert code_of(client.act, [1, 1]) == "version_withdrawn"
    client.reset()
    assert client.act([1, 1])[0] == 1


def test_a_late_reply_answers_no_later_call_and_changes_no_state(admin, connect, relay):
    admin.push(policies.running_sum())
    client = connect(relay.url)
    client.act([1, 1])
    relay.replies_flow.clear()
    with pytest.raises(DeadlineExceeded):
        client.act([100, 100], deadline_ms=50)
    relay.replies_flow.set()
    assert client.act([2, 2]).tolist() == [3, 3]


@pytest.mark.parametrize("deadline_ms", [0, -1, 1e-6])
def test_a_deadline_that_has_passed(doubler, connect, deadline_ms):
    client = connect()
    client.act([1, 2])
    with pytest.raises(DeadlineExceeded):
        client.act([1, 2], deadline_ms=deadline_ms)


def test_a_deadline_that_never_comes(doubler, connect):
    assert connect(deadline_ms=float("inf")).act([1, 2]).tolist() == [2, 4]


def test_keeps_one_connection_and_replaces_it_unnoticed(doubler, connect, relay):
    client = connect(relay.url)
    client.act([1, 2])
    code_of(client.act, [1])
    client.act([1, 2])
    assert relay.connections == 1
    relay.cut()
    assert client.act([3, 4]).tolist() == [6, 8]
    assert relay.connections == 2


def test_an_outage_raises_and_then_passes(doubler, connect, relay):
    client = connect(relay.url)
    client.act([1, 2])
    relay.down = True
    relay.cut()
    for call in lambda: client.act([1, 2]), client.describe:
        with pytest.raises(Unreachable, match=relay.url):
            call()
    relay.down = False
    assert client.act([3, 4]).tolist() == [6, 8]


@contextmanager
def answering(reply):
    """The URL of something that answers one request with these bytes."""

    def answer():
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=answer)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.join()


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 6\r\n\r\n<html>", "unreachable"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>", "bad_reply"),
        (b"HTTP/1.1 301 Moved\r\nContent-Length: 0\r\n\r\n", "bad_reply"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 60\r\n\r\ncut short", "unreachable"),
        (b"SSH-2.0\r\n", "unreachable"),
    ],
)
def test_what_is_not_actline_yields_no_action(connect, reply, code):
    with answering(reply) as url:
        assert code_of(connect(url).act, [1, 2]) == code


def test_threads_get_their_own_answers(doubler, admin):
    with ThreadPoolExecutor(8) as pool:
        answers = pool.map(lambda n: admin.act([n, 0])[0], range(400))
        assert list(answers) == list(range(0, 800, 2))


def test_tasks_get_their_own_answers_even_beside_cancelled_ones(doubler, server, name):
    async def main():
        async with AsyncClient(server.url, policy=name) as client:
            await asyncio.gather(*(client.act([0, 0]) for _ in range(20)))
            doomed = [asyncio.create_task(client.act([-1, 0])) for _ in range(10)]
            await asyncio.sleep(0)
            for task in doomed:
                task.cancel()
            return await asyncio.gather(*(client.act([n, 0]) for n in range(50)))

    assert [action[0] for action in asyncio.run(main())] == list(range(0, 100, 2))


def test_an_async_client_outlives_its_event_loop(doubler, server, name):
    script = f"""if True:
        import asyncio, actline
        client = actline.AsyncClient({server.url!r}, policy={name!r})
        assert [asyncio.run(client.act([n, 0]))[0] for n in (1, 2)] == [2, 4]
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_forked_child_leaves_its_parents_connection_alone(doubler, relay, name):
    script = f"""if True:
        import os, sys, actline
        client = actline.Client({relay.url!r}, policy={name!r})
        client.act([0, 0])
        mine = 1 if os.fork() else 2
        assert all(client.act([mine, 0])[0] == 2 * mine for _ in range(100))
        assert mine == 2 or os.wait()[1] == 0
        assert not {{"httpx", "onnxruntime", "onnx", "fastapi", "torch"}} & sys.modules.keys()
    """
    subprocess.run([sys.executable, "-c", script], check=True)
    assert relay.connections == 2


@pytest.fixture(scope="module")
def guarded(serve_module, tmp_path_factory):
    """A server with TLS, tokens and a small limit, and a context that trusts it."""
    certificate = tmp_path_factory.mktemp("tls") / "server.pem"
    key = certificate.with_suffix(".key")
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -days 1"
    options = ["-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key]
    subprocess.run([*request.split(), *options], check=True, capture_output=True)
    flags = ["--ssl-certfile", certificate, "--ssl-keyfile", key, "--max-act-bytes", 2**20]
    server, tls = serve_module(*flags, env=TOKENS), ssl.create_default_context(cafile=certificate)
    with Client(server.url, TOKENS["ACTLINE_ADMIN_TOKEN"], tls=tls) as admin:
        admin.push(policies.scale(2))
    return {"url": server.url, "policy": "default", "tls": tls}


def test_tokens(guarded, connect, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    assert code_of(connect(**guarded).act, [1, 2]) == "no_token"
    assert code_of(connect(**guarded, token="wrong").act, [1, 2]) == "bad_token"
    os.environ["ACTLINE_ROBOT_TOKEN"] = TOKENS["ACTLINE_ROBOT_TOKEN"] + "\r\n"
    robot = connect(**guarded)
    assert robot.act(np.ones((50_000, 2))).tolist() == [[2, 2]] * 50_000
    assert code_of(robot.push, policies.scale(3)) == "forbidden"


def test_an_untrusted_certificate_is_refused(guarded, connect):
    client = connect(guarded["url"])
    for call in lambda: client.act([1, 2]), client.describe:
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            call()


def test_a_body_past_the_limit_gets_the_servers_reason(guarded, connect):
    client = connect(**guarded, token=TOKENS["ACTLINE_ROBOT_TOKEN"])
    assert code_of(client.act, np.ones((2_000_000, 2))) == "too_large"
    assert client.act([1, 2]).tolist() == [2, 4]


@pytest.mark.parametrize(
    "options",
    [
        {"url": "localhost:8000"},
        {"url": "ftp://localhost:8000"},
        {"url": "http://localhost:port"},
        {"url": "http://user:secret@localhost"},
        {"token": "a\r\nActline-Version: 1"},
        {"policy": ".."},
    ],
    ids=repr,
)
def test_bad_settings_are_refused_at_once(options):
    with pytest.raises(ActlineError):
        Client(**options)


def test_a_policys_name_stays_a_name(doubler, connect, name):
    for call in "describe", "versions":
        assert code_of(getattr(connect(policy=f"x/../{name}"), call)) == "no_route"
