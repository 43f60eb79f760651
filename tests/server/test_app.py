"""Health, metrics, API docs and the machine."""

import os

import pytest

from actline.server.machine import usable_cpus
from actline.server.metrics import Family, quantile
from tests.support.http import Routes, metric, refusal
from tests.support.policies import shifted


def test_an_empty_server_becomes_ready_through_the_examples_in_its_docs(serve):
    http = serve().http
    assert http.get("/healthz").status_code == 200
    assert http.get("/readyz").status_code == 503
    assert refusal(http.post("/act", json={"obs": [0]})) == (503, "no_policy")
    assert refusal(http.get("/policy")) == (503, "no_policy")
    assert "swagger" in http.get("/docs").text
    paths = http.get("/openapi.json").json()["paths"]

    def send_example(method, path, **params):
        body = paths[path][method]["requestBody"]["content"]["application/json"]["example"]
        return http.request(method, path.format(label="x"), json=body, params=params).status_code

    assert send_example("post", "/weights") == 201
    assert send_example("post", "/act") == http.get("/readyz").status_code == 200
    assert send_example("post", "/experience") == 201
    example = paths["/weights"]["post"]["requestBody"]["content"]["application/json"]["example"]
    assert http.post("/weights?activate=false", json=example | {"obs_clip": 5}).status_code == 202
    for path in ("/canary", "/shadow", "/labels/{label}", "/gate", "/canary/rule", "/learner"):
        assert send_example("put", path) == 200


def test_unknown_routes_and_methods_have_the_usual_error(server):
    assert refusal(server.http.get("/nowhere")) == (404, "no_route")
    assert refusal(server.http.get("/act")) == (405, "no_route")


def test_metrics(server, lane):
    routes = Routes(server, query=lane).serving(shifted(1), shifted(2))
    rejected = metric(server, "actline_rejections_total", code="obs_shape")
    routes.act()
    routes.act([[0, 0, 0]] * 5)
    routes.act([0])
    expected = {
        "actline_requests_total": 2,
        "actline_request_seconds_count": 2,
        "actline_batch_rows_sum": 6,
        "actline_queue_rows": 0,
        "actline_active_version": 2,
        "actline_pushes_total": 2,
    }
    assert {name: metric(server, name, policy=routes.name) for name in expected} == expected
    assert metric(server, "actline_batch_rows_bucket", policy=routes.name, le="4.0") == 1
    assert metric(server, "actline_rejections_total", code="obs_shape") == rejected + 1


def test_callers_cannot_add_labels(server):
    Routes(server, "never-pushed").act()
    assert "never-pushed" not in server.http.get("/metrics").text


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_a_containers_cpu_limit_bounds_the_threads(tmp_path, monkeypatch, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert usable_cpus(tmp_path) == cpus


def test_quantiles_are_estimated_within_their_bucket():
    family = Family("latency", "histogram", "policy", "", (1, 2, 4))
    assert quantile(family, [0, 50, 50, 0], 0.25) == 1.5
    assert quantile(family, [0, 50, 50, 0], 0.99) == pytest.approx(3.96)
    assert quantile(family, [0, 0, 0, 5], 0.5) == 4
    assert quantile(family, [0, 0, 0, 0], 0.5) is None
