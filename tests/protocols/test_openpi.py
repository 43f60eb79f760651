"""openpi-client, unmodified, against a real server."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.exceptions import InvalidStatus

from actline.wire.msgpack import pack, unpack
from tests.client import policies

pytestmark = pytest.mark.filterwarnings("ignore:connect.. must be used as a context manager")


@pytest.fixture
def connect(guarded):
    clients = []

    def connect(name=None, api_key=guarded.token, port=guarded.port):
        where = [f"ws://127.0.0.1:{port}/policies/{name}"] if name else ["127.0.0.1", port]
        clients.append(WebsocketClientPolicy(*where, api_key=api_key))
        return clients[-1]

    yield connect
    for client in clients:
        client._ws.close()


def test_the_server_speaks_first(connect):
    metadata = connect().get_server_metadata()
    assert (metadata["name"], metadata["version"]) == ("default", 1)
    assert metadata["interface"]["inputs"][0]["shape"] == [2]


def test_actions_have_a_leading_axis(connect):
    client = connect()
    one = client.infer({"obs": np.array([1.0, 2.0])})
    assert_array_equal(one["actions"], np.float32([[2, 4]]), strict=True)
    assert one["version"] == 1
    for rows in 1, 3:
        many = client.infer({"obs": np.ones((rows, 2), np.float32)})
        assert_array_equal(many["actions"], np.full((rows, 2), 2, np.float32), strict=True)


def test_the_chunk_broker_gets_whole_actions(connect):
    broker = ActionChunkBroker(connect(), action_horizon=1)
    assert [broker.infer({"obs": [n, 1]})["actions"].tolist() for n in (1, 2)] == [[2, 2], [4, 2]]


def test_a_policy_that_gives_chunks_gets_no_second_axis(admin, connect, name):
    admin.push(policies.chunks())
    broker = ActionChunkBroker(connect(name), action_horizon=2)
    steps = [broker.infer({"obs": [1, 2]})["actions"].tolist() for _ in range(2)]
    assert steps == [[1, 2], [-1, -2]]


def test_a_message_may_be_the_named_inputs(admin, connect, name):
    admin.push(policies.hybrid())
    client, obs = connect(name), {"joints": np.array([1, 2.0]), "camera": np.uint8([0, 9, 3, 0])}
    for message in obs, {"obs": obs}:
        actions = client.infer(message)["actions"]
        assert (actions["move"].tolist(), actions["grip"].tolist()) == ([[10, 11]], [1])
    assert client.infer({**obs, "mask": [True, False]})["actions"]["grip"].tolist() == [0]


def test_state_lives_with_the_connection_and_its_version(admin, connect, name):
    admin.push(policies.running_sum(1))
    first, second, step = connect(name), connect(name), {"obs": [1, 1]}
    assert [each.infer(step)["actions"][0, 0] for each in (first, first, second)] == [1, 2, 1]
    admin.push(policies.running_sum(10))
    assert first.infer(step)["actions"][0, 0] == 3
    assert first.infer({**step, "reset": np.True_})["actions"][0, 0] == 10


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ({"obs": np.zeros(3)}, "obs_shape"),
        ({"obs": np.array([1, np.nan])}, "obs_value"),
        ({"obs": np.array(["1", "2"])}, "obs_value"),
        ({"obs": [1, 2], "prompt": "wave"}, "obs_names"),
        ({"obs": [1, 2], "reset": "no"}, "bad_request"),
        ({}, "obs_names"),
        ([1, 2], "bad_request"),
    ],
    ids=repr,
)
def test_an_error_is_a_text_frame_and_the_connection_lives(connect, message, code):
    client = connect()
    with pytest.raises(RuntimeError, match=code):
        client.infer(message)
    assert client.infer({"obs": [1, 2]})["actions"].tolist() == [[2, 4]]


def test_frames_that_the_client_would_not_send(connect):
    socket = connect()._ws
    objects = {b"__ndarray__": True, b"data": bytes(16), b"dtype": "|O", b"shape": [2]}
    for frame in pack({"obs": objects}), b"", b"\xc1", '{"obs": [1, 2]}':
        socket.send(frame)
        assert socket.recv().startswith(("obs_value: ", "bad_request: "))


def test_messages_sent_without_waiting_are_answered_in_order(connect):
    socket = connect()._ws
    sent = [np.full((1 + 20_000 * (n % 50 == 1), 2), n, np.float32) for n in range(200)]
    for n, obs in enumerate(sent):
        message = pack({"obs": obs if n % 7 else obs[:, :1]})
        socket.send([message[:9], message[9:]] if n % 3 else message)  # some in two frames
    for n, obs in enumerate(sent):
        if n % 7:
            assert_array_equal(unpack(socket.recv())["actions"], 2 * obs)
        else:
            assert socket.recv().startswith("obs_shape")


@pytest.mark.parametrize(
    ("options", "status", "code"),
    [
        ({"api_key": None}, 401, "no_token"),
        ({"api_key": "wrong"}, 401, "bad_token"),
        ({"name": "absent"}, 404, "no_policy"),
    ],
)
def test_a_refused_handshake_says_why(connect, options, status, code):
    with pytest.raises(InvalidStatus) as refusal:
        connect(**options)
    reply = refusal.value.response
    assert (reply.status_code, json.loads(reply.body)["code"]) == (status, code)


def test_public_acting_keeps_the_interface_private(serve, guarded, connect):
    server = serve("--public-act", env=guarded.env)
    server.http.post("/weights", content=policies.scale(2).model)
    client = connect(api_key=None, port=server.port)
    assert client.get_server_metadata() == {"name": "default", "version": 1}
    assert client.infer({"obs": [1, 2]})["actions"].tolist() == [[2, 4]]
    assert server.stop() == 0
    assert "Traceback" not in server.log
