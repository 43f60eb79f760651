"""Rollbacks, canaries, shadows, labels, the gate and retention, over HTTP."""

import pytest

from tests.support.http import Routes, metric, refusal
from tests.support.policies import chooser, from_text, mlp, shifted
from tests.support.server import eventually


def test_a_rollback_holds_until_it_is_released(routes):
    routes.serving(shifted(1), shifted(2))
    assert routes("POST", "/weights/1/activate").json()["held"] is True
    assert [routes.push(shifted(n)).status_code for n in (3, 4)] == [202, 202]
    assert routes.version() == 1
    assert refusal(routes.act(version=2)) == (409, "version_withdrawn")
    assert refusal(routes.act(version=5)) == (404, "version_unknown")
    routes("POST", "/release")
    assert routes.version() == 4
    assert routes.push(shifted(5)).status_code == 201


def test_activating_the_newest_ends_the_hold(routes):
    routes.serving(shifted(1), shifted(2))
    routes("POST", "/rollback")
    routes("POST", "/weights/2/activate")
    assert routes.version(version=2) == 2
    assert routes.push(shifted(3)).status_code == 201
    assert refusal(routes("POST", "/weights/9/activate")) == (404, "version_unknown")


def test_a_body_may_be_a_file_saved_on_windows(routes):
    routes.serving(shifted(1), shifted(2))
    routes("PUT", "/labels/stable", content=b'\xef\xbb\xbf{"version": 1}\r\n')
    assert routes.version(version="stable") == 1


def test_named_policies_stand_apart(server):
    left, right = Routes(server).serving(shifted(1), shifted(2)), Routes(server).serving(shifted(1))
    assert (left.version(), right.version()) == (2, 1)
    listed = {
        each["name"]: each["active"] for each in server.http.get("/policies").json()["policies"]
    }
    assert (listed[left.name], listed[right.name]) == (2, 1)


def test_a_canary_is_sticky_and_can_be_promoted(routes):
    routes.serving(shifted(1))
    assert routes.push(shifted(2), canary=0.3).status_code == 202
    sides = {f"arm-{n}": routes.version(robot=f"arm-{n}") for n in range(100)}
    assert 15 < list(sides.values()).count(2) < 45
    assert routes.version() == 1
    for robot, version in list(sides.items())[:20]:
        assert routes.version(robot=robot) == version
        download = routes("GET", "/weights/active", headers={"Actline-Robot": robot})
        assert download.headers["actline-version"] == str(version)
    assert routes("POST", "/weights/2/activate").json()["canary"] is None
    assert routes.version() == 2


def test_a_rollback_withdraws_the_canary_first(routes):
    routes.serving(shifted(1), shifted(2))
    routes.push(shifted(3), activate=False)
    routes("PUT", "/canary", json={"version": 3, "share": 1})
    assert routes.version(robot="a") == 3
    routes("POST", "/rollback")
    assert routes.version(robot="a") == 2
    assert refusal(routes.act(version=3)) == (409, "version_withdrawn")


@pytest.mark.parametrize("path", ["/canary", "/shadow"])
def test_a_trial_needs_a_candidate_that_fits(routes, path):
    routes.serving(shifted(1))
    routes.push(mlp([4, 2]), activate=False, force=True)
    for body, expected in [
        ({"version": 1, "share": 0.5}, (409, "no_baseline")),
        ({"version": 2, "share": 0.5}, (409, "interface_changed")),
        ({"version": 3, "share": 0.5}, (404, "version_unknown")),
        ({"version": 2, "share": 10}, (422, "bad_request")),
    ]:
        assert refusal(routes("PUT", path, json=body)) == expected


def test_a_canary_cannot_be_forced_past_the_interface_check(routes):
    routes.serving(shifted(1))
    assert refusal(routes.push(mlp([4, 2]), canary=0.5, force=True)) == (409, "interface_changed")


def test_a_shadow_reports_its_distance_and_answers_nobody(routes):
    routes.serving(shifted(1))
    routes.push(shifted(1.25), activate=False)
    routes("PUT", "/shadow", json={"version": 2, "share": 1})
    eventually(lambda: routes.version() == 1 and routes("GET", "/shadow").json()["rows"] >= 3)
    report = routes("GET", "/shadow").json()
    assert (report["mean_difference"], report["max_difference"], report["failed_rows"]) == (
        0.25,
        0.25,
        0,
    )
    routes("DELETE", "/shadow")
    assert refusal(routes("GET", "/shadow")) == (404, "no_shadow")


def test_a_label_pins_a_version(routes):
    routes.serving(shifted(1), shifted(2))
    routes("PUT", "/labels/stable", json={"version": 1})
    assert routes.version(version="stable") == 1
    routes("DELETE", "/labels/stable")
    assert refusal(routes.act(version="stable")) == (404, "label_unknown")


def test_the_gate_refuses_weights_that_fail_on_live_observations(routes):
    graph = "g (float[n, 1] obs) => (float[n, 1] actions) { actions = %s(obs) }"
    routes.serving(from_text(graph % "Abs"))
    routes.act([500])
    assert refusal(routes.push(from_text(graph % "Exp"))) == (422, "gate_not_finite")
    assert routes.push(from_text(graph % "Tanh")).status_code == 201


def test_the_gate_bounds_how_far_an_action_moves(routes):
    routes.serving(shifted(1))
    routes("PUT", "/gate", json={"max_action_change": 0.5})
    routes.act()
    assert refusal(routes.push(shifted(1.75))) == (409, "gate_change")
    assert routes.push(shifted(1.25)).status_code == 201
    routes("PUT", "/gate", json={"max_action_change": None})
    assert routes.push(shifted(9)).status_code == 201


def test_the_gate_bounds_the_share_of_discrete_actions_that_change(routes):
    routes.serving(chooser())
    routes("PUT", "/gate", json={"max_action_change": 0.3})
    routes.act([[1, 0, 0], [0, 3, 0], [0, 0, 9], [0, 0, 9]])
    biased = chooser()
    biased["layers"][0]["biases"] = [0, 0, 4]
    assert refusal(routes.push(biased)) == (409, "gate_change")
    biased["layers"][0]["biases"] = [0, 0, 2]
    assert routes.push(biased).status_code == 201


def test_the_audit_trail(routes):
    routes.serving(shifted(1), shifted(2))
    routes("POST", "/rollback", headers={"Actline-Actor": "night shift"})
    changes = routes("GET", "/audit").json()["changes"]
    assert [(c["who"], c["action"], c["active"]) for c in changes] == [
        ("night shift from 127.0.0.1", "roll back", 1),
        ("admin from 127.0.0.1", "push version 2", 2),
        ("admin from 127.0.0.1", "push version 1", 1),
    ]


def test_stored_and_loaded_versions_are_bounded(serve):
    server = serve("--keep-versions", 4, "--spare-versions", 1)
    routes = Routes(server).serving(shifted(1))
    routes("PUT", "/labels/first", json={"version": 1})
    routes.serving(*map(shifted, range(2, 9)))
    stored = [each["version"] for each in routes("GET", "/weights").json()["versions"]]
    assert stored == [1, 5, 6, 7, 8]
    assert [routes.version(version=version) for version in stored] == stored
    assert metric(server, "actline_loaded_versions", policy=routes.name) == 2
    assert refusal(routes.act(version=2)) == (409, "version_pruned")
    assert refusal(routes("POST", "/weights/2/activate")) == (409, "version_pruned")
