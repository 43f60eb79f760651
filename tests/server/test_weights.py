"""POST /weights, and what is then listed and downloaded."""

import json
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.http import Routes, refusal
from tests.support.policies import RAW, from_text, mlp, shifted

DOUBLER = "g (float[n, 3] obs) => (float[n, 3] actions) { actions = Add(obs, obs) }"


def test_a_push_is_served_by_the_time_it_is_answered(routes):
    for version in (1, 2, 3):
        reply = routes.push(shifted(version))
        assert (reply.status_code, reply.json()["version"]) == (201, version)
        assert routes.version() == version


def test_the_download_is_the_stored_file_and_runs_alone(routes):
    digest = routes.push(shifted(1)).json()["sha256"]
    reply = routes("GET", "/weights/1")
    assert sha256(reply.content).hexdigest() == digest == routes("GET", "/policy").json()["sha256"]
    assert routes("GET", "/weights/active").content == reply.content
    session = onnxruntime.InferenceSession(reply.content)
    assert session.run(None, {"obs": np.float32([[1, 2, 3]])})[0].tolist() == [[2, 3]]
    for path in ("/weights/1", "/weights/active"):
        assert (
            routes("GET", path, headers={"If-None-Match": reply.headers["etag"]}).status_code == 304
        )
    assert refusal(routes("GET", "/weights/2")) == (404, "version_unknown")
    assert refusal(routes("GET", f"/weights/{10**30}")) == (404, "version_unknown")
    assert refusal(routes("GET", "/weights/latest")) == (422, "bad_request")


def test_the_list(routes):
    assert routes("GET", "/weights").json()["versions"] == []
    routes.serving(shifted(1, run="a", step=10), shifted(2))
    routes.push(shifted(3), activate=False)
    listed = routes("GET", "/weights").json()
    assert (listed["active"], listed["rollback_target"]) == (2, 1)
    assert [(v["version"], v["status"], v["run"], v["step"]) for v in listed["versions"]] == [
        (1, "served", "a", 10),
        (2, "active", None, None),
        (3, "staged", None, None),
    ]


def test_onnx_with_a_spec_and_external_data(routes, tmp_path):
    model = onnx.load_from_string(from_text(DOUBLER))
    model.graph.node[0].input[1] = "offset"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2, 3]), "offset"))
    onnx.save(
        model, tmp_path / "p.onnx", save_as_external_data=True, location="p.data", size_threshold=0
    )
    graph, data = (tmp_path / "p.onnx").read_bytes(), (tmp_path / "p.data").read_bytes()
    assert "p.data" in routes.push(graph).json()["error"]
    spec = json.dumps({"output": "linear", "action_low": [0] * 3, "action_high": [2.5] * 3})
    files = {"model": ("p.onnx", graph), "external": ("p.data", data)}
    assert routes("POST", "/weights", files=files, data={"spec": spec}).status_code == 201
    assert routes.act().json()["actions"] == [1, 2, 2.5]


def test_a_model_reads_no_file_of_the_servers(routes, server):
    (server.directory / "secret.bin").write_bytes(bytes(12))
    for location in ("secret.bin", str(server.directory / "secret.bin")):
        model = onnx.load_from_string(from_text(DOUBLER))
        model.graph.node[0].input[1] = "offset"
        tensor = model.graph.initializer.add(name="offset", dims=[3], data_type=1, data_location=1)
        tensor.external_data.add(key="location", value=location)
        assert routes.push(model.SerializeToString()).status_code == 422


def test_plain_curl_can_push_either_format(routes):
    form = {"content-type": "application/x-www-form-urlencoded"}
    assert routes("POST", "/weights", content=from_text(DOUBLER), headers=form).status_code == 201
    layers = json.dumps(shifted(2))
    assert routes("POST", "/weights?force=true", content=layers, headers=form).status_code == 201


@pytest.mark.parametrize(
    "body",
    [
        {"content": b""},
        {"content": b"{"},
        {"content": json.dumps(shifted(float("nan")))},
        {"json": shifted(1e39)},
        {"json": shifted(2, colour="red")},
        {"json": {"layers": shifted(2)["layers"]}},
        {"json": shifted(2, probe={"obs": [[0, 0, 0]], "actions": [[3, 3]]})},
        {"content": b"not onnx", "headers": RAW},
        {"content": from_text(DOUBLER)[:-9], "headers": RAW},
        {"content": b"junk", "headers": {"content-type": "multipart/form-data; boundary=x"}},
        {"content": b"junk", "headers": {"content-type": "multipart/form-data"}},
        {"files": {"weights": ("p.onnx", from_text(DOUBLER))}},
        {"files": {"model": ("p.onnx", from_text(DOUBLER))}, "data": {"specs": "{}"}},
    ],
)
def test_a_bad_push_is_refused_and_the_old_version_serves_on(routes, body):
    routes.serving(shifted(1))
    assert refusal(routes("POST", "/weights", **body))[0] == 422
    assert routes.version() == 1
    assert routes.push(shifted(2)).json()["version"] == 2


def test_repeats_change_nothing(routes):
    routes.serving(shifted(1, run="a", step=1), shifted(2, run="a", step=2))
    again = routes.push(routes("GET", "/weights/2").content)
    retry = routes.push(shifted(1, run="a", step=1))
    assert (again.status_code, again.json()["version"]) == (200, 2)
    assert (retry.status_code, retry.json()["version"], retry.json()["live"]) == (200, 1, False)
    assert routes.version() == 2
    assert len(routes("GET", "/audit").json()["changes"]) == 2


def test_a_run_never_goes_backwards(routes):
    routes.serving(shifted(1, run="a", step=100))
    assert refusal(routes.push(shifted(9, run="a", step=99))) == (409, "stale_push")
    assert refusal(routes.push(shifted(9, run="a", step=100))) == (409, "step_conflict")
    routes.serving(shifted(2, run="a", attempt=1, step=50), shifted(3, run="b", step=1))
    assert refusal(routes.push(shifted(9, run="a", step=500))) == (409, "stale_push")
    assert routes.version() == 3


@pytest.mark.parametrize(
    ("policy", "named"),
    [
        (mlp([4, 2], output="linear"), "inputs[0].shape was [3] and is now [4]"),
        (shifted(2, action_low=[-1, -1], action_high=[1, 1]), "actions[0].low"),
        (shifted(2, obs_names=["x", "y", "z"]), "inputs[0].names"),
    ],
)
def test_another_interface_needs_force(routes, policy, named):
    routes.serving(shifted(1))
    refused = routes.push(policy)
    assert refusal(refused) == (409, "interface_changed")
    assert named in refused.json()["error"]
    assert routes.push(policy, force=True).status_code == 201
    assert refusal(routes("POST", "/weights/1/activate")) == (409, "interface_changed")
    assert routes("POST", "/weights/1/activate?force=true").json()["active"] == 1


def test_concurrent_pushers_get_distinct_versions_in_order(routes):
    with ThreadPoolExecutor(8) as pool:
        versions = [r.json()["version"] for r in pool.map(routes.push, map(shifted, range(16)))]
    assert sorted(versions) == list(range(1, 17))
    for bias, version in enumerate(versions):
        assert routes.act(version=version).json()["actions"] == [bias, bias]
    assert routes.act().json()["version"] == 16


def test_every_action_is_that_of_the_version_named(routes):
    routes.serving(shifted(1))
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(routes.serving, *map(shifted, range(2, 30)))
        seen = []
        while not pushing.done():
            seen.append(routes.version())
        pushing.result()
    assert seen == sorted(seen)
    assert len(set(seen)) > 5


@pytest.mark.parametrize("name", ["-x", "a b", "é", "x" * 65, "a%0A"])
def test_a_policys_name_is_plain(server, name):
    assert refusal(Routes(server, name).push(shifted(1))) == (422, "bad_request")
