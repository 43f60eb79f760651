"""The contract of POST /act, over both lanes."""

import json
import signal
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actline.wire import msgpack
from tests.support.http import Routes, Wire, metric, refusal
from tests.support.policies import RAW, accumulator, chooser, from_text, mlp, shifted

MSGPACK = {"content-type": "application/msgpack"}


@pytest.fixture
def plus_one(server, lane):
    routes = Routes(server, "plus-one", lane)
    assert routes.push(shifted(1)).is_success
    return routes


def test_each_lane_is_the_one_meant(plus_one, lane):
    # uvicorn adds a Date header; the fast lane writes its own reply.
    assert ("date" in plus_one.act().headers) == bool(lane)


def test_one_row_and_many(plus_one):
    one, many = plus_one.act([1, 2.5, 3]), plus_one.act([[1, 2, 3], [4e0, -5, 6]])
    assert one.json() == {"actions": [2, 3.5], "version": 1}
    assert many.json() == {"actions": [[2, 3], [5, -4]], "version": 1}
    assert one.headers["actline-version"] == "1"
    assert plus_one.act([[1, 2, 3]]).json()["actions"] == [[2, 3]]
    assert plus_one.act({"obs": [1, 2, 3]}).json()["actions"] == [2, 3]


@pytest.mark.parametrize("content_type", [None, "application/x-www-form-urlencoded", "text/plain"])
def test_any_other_content_type_is_json(plus_one, content_type):
    headers = {"content-type": content_type} if content_type else {}
    reply = plus_one.post(content=b'\xef\xbb\xbf{"obs":\r\n [1, 2, 3]}\r\n', headers=headers)
    assert reply.json()["actions"] == [2, 3]


def test_raw_rows(plus_one):
    rows = np.arange(6, dtype="<f4")
    reply = plus_one.post(content=rows.tobytes(), headers=RAW | {"Actline-Rows": "2"})
    assert np.frombuffer(reply.content, "<f4").tolist() == [1, 2, 4, 5]
    assert reply.headers["content-type"] == RAW["content-type"]
    assert reply.headers["actline-version"] == "1"


def test_float64_bytes_are_not_read_as_two_rows(plus_one):
    reply = plus_one.post(content=np.ones(3).tobytes(), headers=RAW)
    assert refusal(reply) == (422, "obs_shape")
    assert "Actline-Rows" in reply.text


@pytest.mark.parametrize("obs", [np.array([1.0, 2, 3]), np.array([1, 2, 3], ">f4"), [1, 2, 3]])
def test_msgpack(plus_one, obs):
    reply = msgpack.unpack(
        plus_one.post(content=msgpack.pack({"obs": obs}), headers=MSGPACK).content
    )
    assert (reply["actions"].dtype, reply["actions"].tolist()) == (np.float32, [2, 3])
    assert reply["version"] == 1


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ('{"obs": [1, 2]}', "obs_shape"),
        ('{"obs": []}', "obs_shape"),
        ('{"obs": [[]]}', "obs_shape"),
        ('{"obs": 1}', "obs_shape"),
        ('{"obs": [[[1, 2, 3]]]}', "obs_shape"),
        ('{"obs": [[1, 2, 3], [1, 2]]}', "obs_shape"),
        ('{"obs": [[1, 2, 3, 4], [1, 2]]}', "obs_shape"),
        ('{"obs": [[1, 2, 3], 4]}', "obs_shape"),
        ('{"obs": [1, [2], 3]}', "obs_value"),
        ('{"obs": [1, 2, "3"]}', "obs_value"),
        ('{"obs": [1, 2, null]}', "obs_value"),
        ('{"obs": [1, 2, true]}', "obs_value"),
        ('{"obs": [[1, 2, false]]}', "obs_value"),
        ('{"obs": null}', "obs_value"),
        ('{"obs": {"obs": "123"}}', "obs_value"),
        ('{"obs": {"obs": [1, 2, "3"]}}', "obs_value"),
        ('{"obs": [1, 2, 1e39]}', "obs_value"),
        ('{"obs": [1, 2, 1e999]}', "bad_request"),
        ('{"obs": [1, 2, 1%s]}' % ("0" * 400), "bad_request"),
        ('{"obs": [1, 2, NaN]}', "bad_request"),
        ('{"obs": [1, 2, -Infinity]}', "bad_request"),
        ('{"obs": {"joints": [1, 2, 3]}}', "obs_names"),
        ('{"obs": {}}', "obs_names"),
        ('{"obs": [1, 2, 3], "mask": [1, 0]}', "mask_unsupported"),
        ('{"obs": [1, 2, 3], "state": {"version": 1, "values": {"h": [0]}}}', "state_names"),
        ('{"obs": [1, 2, 3], "deadline": 5}', "bad_request"),
        ('{"obs": [1, 2, 3], "deadline_ms": -1}', "bad_request"),
        ('{"obs": [1, 2, 3], "version": 0}', "bad_request"),
        ('{"obs": [1, 2, 3]', "bad_request"),
        ("[1, 2, 3]", "bad_request"),
        ("{}", "bad_request"),
        ("", "bad_request"),
        pytest.param('{"obs": %s}' % ("[" * 10_000), "bad_request", id="deep"),
        (b'{"obs": [1, 2, 3], "robot": "\xff"}', "bad_request"),
    ],
)
def test_bad_json_is_refused(plus_one, body, code):
    assert refusal(plus_one.post(content=body)) == (422, code)


def test_a_wrong_shape_names_the_right_one(plus_one):
    assert (
        plus_one.act([1, 2]).json()["error"] == "obs has the shape [2]; expected [3] or [rows, 3]"
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e39])
def test_binary_values_that_are_not_finite_are_refused(plus_one, value):
    for obs in (np.array([0, 0, value]), [0, 0, value]):
        reply = plus_one.post(content=msgpack.pack({"obs": obs}), headers=MSGPACK)
        assert refusal(reply) == (422, "obs_value")
    with np.errstate(over="ignore"):
        raw = np.array([0, 0, value], "<f4").tobytes()
    assert refusal(plus_one.post(content=raw, headers=RAW)) == (422, "obs_value")


@pytest.mark.parametrize("dtype", ["O", "U3", "c8", "V12", "nonsense", "f4,(", 7])
def test_msgpack_arrays_hold_only_numbers(plus_one, dtype):
    array = {b"__ndarray__": True, b"data": bytes(24), b"dtype": dtype, b"shape": [3]}
    assert plus_one.post(content=msgpack.pack({"obs": array}), headers=MSGPACK).status_code == 422


@pytest.mark.parametrize(
    "header",
    [
        {"Actline-Rows": "0"},
        {"Actline-Rows": "two"},
        {"Actline-Deadline": "5"},
        {"Actline-Deadline-Ms": "nan"},
    ],
)
def test_bad_headers_are_refused(plus_one, header):
    assert refusal(plus_one.post(content=bytes(12), headers=RAW | header)) == (422, "bad_request")


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["obs", "version", "values"]), inner)
    ),
)


@given(
    st.dictionaries(st.sampled_from(["obs", "mask", "state", "version", "robot"]), ANYTHING),
    ANYTHING,
)
def test_no_body_is_a_server_error(plus_one, fields, obs):
    for message in (fields, {"obs": obs}, {"obs": [1, 2, 3]} | fields):
        assert plus_one.post(content=json.dumps(message)).status_code < 500
        assert plus_one.post(content=msgpack.pack(message), headers=MSGPACK).status_code < 500


def test_discrete_actions_honour_the_mask(acting):
    acting.serving(chooser())
    assert acting.act([1, 3, 2]).text == '{"actions":1,"version":1}'
    assert acting.act([1, 3, 2], mask=[True, False, True]).json()["actions"] == 2
    assert acting.act([[1, 3, 2]] * 2, mask=[[1, 0, 0], [1, 1, 1]]).json()["actions"] == [0, 1]
    raw = np.array([1, 3, 2], "<f4").tobytes()
    masked = acting.post(content=raw, headers=RAW | {"Actline-Mask": "1,0,1"})
    assert masked.content == np.array([2], "<i8").tobytes()
    assert refusal(acting.act(mask=[0, 0, 0])) == (422, "mask_value")
    assert refusal(acting.act(mask=[0, 2, 0])) == (422, "mask_value")
    assert refusal(acting.act(mask=[1, 1])) == (422, "mask_shape")
    assert refusal(acting.act([[0, 0, 0]] * 2, mask=[1, 1, 1])) == (422, "mask_shape")


def test_pixels_must_be_whole_bytes(acting):
    acting.serving(
        from_text("""g (uint8[n, 2, 2] obs) => (float[n, 4] actions) {
            numbers = Cast<to = 1>(obs)
            actions = Flatten(numbers)
        }""")
    )
    assert acting.act([[0, 1], [2.0, 255]]).json()["actions"] == [0, 1, 2, 255]
    assert (
        acting.post(content=bytes([1, 2, 3, 4]), headers=RAW).content
        == np.arange(1, 5, dtype="<f4").tobytes()
    )
    for value in (0.5, 256, -1):
        assert refusal(acting.act([[0, 0], [0, value]])) == (422, "obs_value")


def test_state_stays_with_the_version_that_made_it(acting):
    acting.serving(accumulator(1))
    first = acting.act([2]).json()
    acting.serving(accumulator(10))
    second = acting.act([3], state=first["state"]).json()
    assert (second["actions"], second["version"]) == ([5], 1)
    fresh = acting.act([3]).json()
    assert (fresh["actions"], fresh["version"]) == ([30], 2)
    assert refusal(acting.act([3], state=first["state"], version=2)) == (409, "state_version")
    acting("POST", "/rollback")
    assert refusal(acting.act([3], state=fresh["state"])) == (409, "version_withdrawn")


def test_raw_state_travels_in_a_header(acting):
    acting.serving(accumulator(1))
    two = np.float32(2).tobytes()
    state = acting.post(content=two, headers=RAW).headers["actline-state"]
    assert (
        acting.post(content=two, headers=RAW | {"Actline-State": state}).content
        == np.float32(4).tobytes()
    )


def test_headers_pin_a_version_in_any_encoding(acting):
    acting.serving(shifted(1), shifted(2))
    assert (
        acting.post(content=bytes(12), headers=RAW | {"Actline-Version": "1"}).headers[
            "actline-version"
        ]
        == "1"
    )
    assert (
        acting.post(json={"obs": [0, 0, 0]}, headers={"Actline-Version": "1"}).json()["version"]
        == 1
    )


def test_a_passed_deadline_gives_no_action(plus_one):
    assert refusal(plus_one.act(deadline_ms=0.0001)) == (504, "deadline_passed")
    assert plus_one.act(deadline_ms=60_000).status_code == 200


def test_no_policy_yet(acting, server, lane):
    assert refusal(acting.act()) == (404, "no_policy")
    acting.push(shifted(1), activate=False)
    assert refusal(acting.act()) == (503, "no_policy")


def together(routes, bodies):
    """Send each body on its own connection while the server is paused, so that they batch."""
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(routes.server.port)) for _ in bodies]
        routes.server.http.get("/healthz")
        routes.server.process.send_signal(signal.SIGSTOP)
        try:
            for wire, body in zip(wires, bodies, strict=True):
                wire.send(routes.request_bytes(body))
        finally:
            routes.server.process.send_signal(signal.SIGCONT)
        return [wire.reply() for wire in wires]


def test_requests_are_batched_and_a_bad_one_spoils_no_neighbour(acting, server):
    acting.serving(
        from_text("g (float[n, 1] obs) => (float[n, 1] actions) { actions = Mul(obs, obs) }")
    )
    values = [*range(10), 1e30, "x", *range(10, 20)]
    replies = together(acting, [{"obs": [value]} for value in values])
    outcomes = [body.get("actions", body.get("code")) for _, _, body in replies]
    squares = [[n * n] for n in range(20)]
    assert outcomes == [*squares[:10], "action_not_finite", "obs_value", *squares[10:]]
    assert metric(server, "actline_batch_rows_sum", policy=acting.name) == 20
    assert metric(server, "actline_batch_rows_count", policy=acting.name) < 20


@given(
    sizes=st.lists(st.integers(1, 70), min_size=2, max_size=4),
    activation=st.sampled_from(["relu", "tanh", "elu", "silu", "gelu"]),
    mix=st.lists(st.integers(1, 40), min_size=1, max_size=6),
)
def test_the_same_bits_alone_in_any_batch_and_in_any_encoding(server, sizes, activation, mix):
    routes = Routes(server).serving(mlp(sizes, activation=activation))
    obs = np.random.default_rng(0).normal(0, 3, (sum(mix), sizes[0])).astype("<f4")
    groups = np.split(obs, np.cumsum(mix)[:-1])
    replies = together(routes, [{"obs": group.tolist()} for group in groups])
    mixed = np.concatenate([np.array(body["actions"], "<f4") for _, _, body in replies])
    packed = routes.post(content=msgpack.pack({"obs": obs.astype(float)}), headers=MSGPACK)
    assert msgpack.unpack(packed.content)["actions"].tobytes() == mixed.tobytes()
    for row in {0, len(obs) // 2, len(obs) - 1}:
        assert routes.post(content=obs[row].tobytes(), headers=RAW).content == mixed[row].tobytes()


def test_an_input_answers_to_its_name_in_the_pushed_file(acting):
    acting.serving(from_text("g (float[n, 1] joints) => (float[n, 1] y) { y = Neg(joints) }"))
    assert acting.act({"joints": [2]}).json()["actions"] == [-2]
    assert refusal(acting.act({"joints": [2], "obs": [3]})) == (422, "obs_names")


def test_like_msgpack_requests_each_get_their_own_answer(acting):
    def act(value, **fields):
        body = msgpack.pack({"obs": np.float32([value, 0, 0]), **fields})
        reply = msgpack.unpack(acting.post(content=body, headers=MSGPACK).content)
        return reply["actions"].tolist(), reply["version"]

    acting.serving(shifted(1))
    assert [act(1, version=1), act(2, version=1)] == [([2, 1], 1), ([3, 1], 1)]
    acting.serving(shifted(2))
    assert [act(1, version=2), act(2, version=2)] == [([3, 2], 2), ([4, 2], 2)]
    assert act(5, version=1) == ([6, 1], 1)
