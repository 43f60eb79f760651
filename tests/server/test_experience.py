"""POST and GET /experience, returns, the canary rule and drift, on both stores."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from actline.wire import msgpack
from actline.wire.experience import Chunk
from tests.support.http import Routes, metric, refusal
from tests.support.policies import chooser, shifted
from tests.support.server import TOKENS, eventually

BOUNDS = {"action_low": [-9, -9], "action_high": [9, 9]}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def servers(request, serve_module):
    """Two servers on one store that keeps 100 KB of experience for each policy."""
    store = (
        request.getfixturevalue("postgres").new_database() if request.param != "sqlite" else None
    )
    first = serve_module("--keep-experience-bytes", 100_000, env=TOKENS, store=store)
    return first, serve_module("--keep-experience-bytes", 100_000, env=TOKENS, store=first.store)


@pytest.fixture
def routes(servers):
    return Routes(servers[0]).serving(shifted(1, **BOUNDS))


def chunk(rewards, ends=True, **fields):
    rows = len(rewards)
    return {
        "chunk_id": uuid.uuid4().hex,
        "robot": "arm",
        "episode": uuid.uuid4().hex,
        "version": 1,
        "obs": [[n, 0, 0] for n in range(rows)],
        "action": [[0.5, -9]] * rows,
        "reward": list(rewards),
        "next_obs": [[n + 1, 0, 0] for n in range(rows)],
        "terminated": [False] * rows,
        "truncated": [False] * (rows - 1) + [ends],
    } | fields


def send(routes, *chunks):
    for each in chunks:
        reply = routes("POST", "/experience", json=each)
        assert reply.status_code == 201, reply.text
    return reply.json()


def read(routes, cursor=0, **params):
    page = msgpack.unpack(routes("GET", "/experience", params={"cursor": cursor, **params}).content)
    return page | {"chunks": [Chunk.unpack(each) for each in page["chunks"]]}


def episodes(routes):
    found = routes("GET", "/returns").json()["episodes"]
    return [(each["version"], each["mixed"], each["steps"], each["return"]) for each in found]


def test_what_is_stored_is_what_was_sent_in_either_encoding(routes):
    sent = chunk([1.5, 2])
    arrays = {key: np.array(value) if type(value) is list else value for key, value in sent.items()}
    assert send(routes, sent)["end"] == 2
    body = msgpack.pack(arrays | {"chunk_id": 7})
    routes("POST", "/experience", content=body, headers={"content-type": msgpack.CONTENT_TYPE})
    page = read(routes)
    assert (page["cursor"], page["end"], page["missed"]) == (4, 4, 0)
    first, second = page["chunks"]
    assert first.pack() == second.pack()
    assert first.next_obs["obs"].tolist() == sent["next_obs"]
    assert first.action["actions"].tolist() == sent["action"]
    assert (first.reward.tolist(), first.truncated.tolist()) == ([1.5, 2], [False, True])
    assert read(routes, 4)["chunks"] == []
    assert read(routes, 0, max_bytes=0)["cursor"] == 2
    for cursor in (1, 5):
        assert refusal(routes("GET", f"/experience?cursor={cursor}")) == (409, "bad_cursor")


def test_a_retry_is_ignored_and_a_reused_id_is_not(routes):
    sent = chunk([1], chunk_id=1)
    send(routes, sent, sent | {"robot": "another"})
    assert routes("POST", "/experience", json=sent).status_code == 200
    assert refusal(routes("POST", "/experience", json=sent | {"reward": [2]})) == (
        409,
        "chunk_conflict",
    )
    assert read(routes)["end"] == len(episodes(routes)) == 2


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"obs": [[0, 0]] * 2}, "obs_shape"),
        ({"next_obs": [[0, 0, 0]]}, "chunk_shape"),
        ({"next_obs": [[0, 0, "x"]] * 2}, "obs_value"),
        ({"action": [[0, 9.1]] * 2}, "action_value"),
        ({"action": [0, 0]}, "chunk_shape"),
        ({"action": {"torque": [[0, 0]] * 2}}, "action_names"),
        ({"reward": [1, None]}, "reward_value"),
        ({"reward": [1, 1e39]}, "reward_value"),
        ({"reward": []}, "reward_shape"),
        ({"terminated": [0, 2]}, "terminated_value"),
        ({"terminated": [True, False]}, "episode_ended"),
        ({"episode": ["a"]}, "chunk_shape"),
        ({"version": 2}, "version_unknown"),
        ({"version": [1, -1]}, "version_unknown"),
        ({"robot": "a\x00"}, "bad_request"),
        ({"done": [0, 1]}, "bad_request"),
    ],
)
def test_a_bad_chunk_is_refused_whole(routes, change, code):
    assert refusal(routes("POST", "/experience", json=chunk([1, 2]) | change)) == (422, code)
    assert read(routes)["end"] == 0


def test_a_discrete_action_must_be_one_of_the_choices(servers):
    routes = Routes(servers[0]).serving(chooser())
    send(routes, chunk([1, 1], action=[0, 2]))
    assert refusal(routes("POST", "/experience", json=chunk([1], action=[3]))) == (
        422,
        "action_value",
    )


def test_a_reader_misses_nothing_while_two_replicas_append(routes, servers):
    other = Routes(servers[1], routes.name)
    eventually(lambda: other.act().is_success)
    rewards, cursor = [], 0
    with ThreadPoolExecutor(6) as pool:
        sending = [pool.submit(send, (routes, other)[n % 2], chunk([n])) for n in range(90)]
        while len(rewards) < 90 and not any(each.done() and each.exception() for each in sending):
            page = read(routes, cursor)
            rewards += [each.reward[0] for each in page["chunks"]]
            cursor = page["cursor"]
    assert sorted(rewards) == list(range(90))


def test_retention_drops_the_oldest_and_says_how_much(routes):
    sent = [chunk([n] * 500) for n in range(10)]
    progress = send(routes, *sent)
    page = read(routes, 500)
    assert [each.reward[0] for each in page["chunks"]] == [6, 7, 8, 9]
    assert (progress["oldest"], page["missed"], page["cursor"]) == (3000, 2500, 5000)
    assert routes("POST", "/experience", json=sent[0]).status_code == 200


def test_collectors_hear_how_far_the_learner_is(routes):
    assert send(routes, chunk([1]))["learned"] is None
    routes("PUT", "/learner", json={"cursor": 1})
    assert send(routes, chunk([1]))["learned"] == 1
    assert routes("GET", "/experience/progress").json()["learned_seconds_ago"] >= 0
    routes("DELETE", "/learner")
    assert send(routes, chunk([1]))["learned"] is None


def test_returns_add_up_across_chunks_and_only_whole_episodes_count(routes):
    routes.serving(shifted(2, **BOUNDS))
    send(
        routes,
        chunk([1, 2], ends=False, episode="a", step=0),
        chunk(
            [3, 10, 20], episode=["a", "b", "b"], step=2, terminated=[1, 0, 0], version=[1, 1, 2]
        ),
        chunk([100], ends=False, episode="gap", step=0),
        chunk([100], episode="gap", step=2),
        chunk([100], ends=False, episode="restarted", step=0),
        chunk([4], episode="restarted", step=0),
        chunk([1], ends=False, episode="unnumbered", version=2),
        chunk([1], episode="unnumbered", version=2),
    )
    assert episodes(routes) == [
        (1, False, 3, 6),
        (2, True, 2, 30),
        (1, False, 1, 4),
        (2, False, 2, 2),
    ]
    assert routes("GET", "/returns").json()["versions"] == [
        {"version": 1, "episodes": 2, "mean_return": 5},
        {"version": 2, "episodes": 1, "mean_return": 2},
    ]


@pytest.mark.parametrize(
    ("gain", "active", "verb"), [(50, 2, "promote"), (-50, 1, "withdraw"), (0, 1, "withdraw")]
)
def test_a_rule_settles_a_canary(routes, gain, active, verb):
    send(routes, *(chunk([-1000 * gain], version=1) for _ in range(3)))  # From before the trial.
    routes("PUT", "/canary/rule", json={"min_episodes": 6, "max_episodes": 6})
    routes.push(shifted(2, **BOUNDS), canary=0.5)
    for n in range(6):
        assert routes("GET", "/returns").json()["verdict"]["outcome"] == "waiting"
        send(routes, chunk([n], version=1), chunk([n + gain], version=2))
    eventually(lambda: routes("GET", "/weights").json()["canary"] is None)
    state, change = routes("GET", "/weights").json(), routes("GET", "/audit").json()["changes"][0]
    assert (state["active"], state["held"]) == (active, False)
    assert (change["who"], change["action"].split()[0]) == ("canary rule", verb)


def test_drift_names_the_dimension_in_the_wrong_units(server):
    trained = {
        "obs_min": [-1, -3.2, -8],
        "obs_max": [1, 3.2, 8],
        "obs_names": ["x", "angle", "speed"],
    }
    routes = Routes(server).serving(shifted(1, **trained))
    routes.act([1.05, 3, -8])
    assert routes("GET", "/drift").json() == {"range_known": True, "rows": 1, "drifting": []}
    (found,) = eventually(
        lambda: routes.act([0, 170, 0]) and routes("GET", "/drift").json()["drifting"]
    )
    assert (found["name"], found["index"], found["live"]) == ("angle", 1, [3, 170])
    assert metric(server, "actline_drifting_dimensions", policy=routes.name) == 1
