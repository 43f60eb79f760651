"""Three replicas on one PostgreSQL, behind nginx."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from tests.support.http import Routes, metric, refusal
from tests.support.policies import shifted
from tests.support.programs import Link, Nginx
from tests.support.server import TOKENS, eventually


@pytest.fixture(scope="module")
def link(postgres):
    with closing(Link(postgres.port)) as link:
        yield link


@pytest.fixture(scope="module")
def replicas(serve_module, postgres, link):
    """The last one reaches the database through `link`."""
    url = postgres.new_database()
    urls = [url, url, url.replace(str(postgres.port), str(link.port))]
    flags = ["--max-staleness-seconds", 1, "--drain-seconds", 1]
    return [serve_module(*flags, env=TOKENS, store=each) for each in urls]


@pytest.fixture
def fleet(replicas):
    """One policy's routes on each replica, once all three see each other."""
    first = Routes(replicas[0]).serving(shifted(1))
    eventually(lambda: len(first("POST", "/release").json()["replicas"]["confirmed"]) == 3)
    return [Routes(replica, first.name) for replica in replicas]


def store_state(routes):
    return routes.server.http.get("/readyz").json()["store"]


def test_a_change_on_any_replica_is_served_by_all_when_it_is_acknowledged(fleet):
    for version, routes in enumerate(fleet, start=2):
        assert len(routes.push(shifted(version)).json()["replicas"]["confirmed"]) == 3
        assert [each.version() for each in fleet] == [version] * 3
    fleet[0]("POST", "/rollback")
    assert fleet[1].push(shifted(5)).status_code == 202
    assert [each.version() for each in fleet] == [3] * 3


def test_replicas_serve_through_an_outage_and_recover_by_themselves(fleet, postgres):
    postgres.crash()
    try:
        eventually(lambda: all(store_state(each)["staleness_seconds"] > 2.5 for each in fleet))
        for routes in fleet:
            ready = routes.server.http.get("/readyz")
            assert (ready.status_code, ready.json()["store"]["reachable"]) == (200, False)
            assert routes.version() == 1
            assert refusal(routes.push(shifted(2))) == (503, "store_unavailable")
            assert metric(routes.server, "actline_store_reachable") == 0
    finally:
        postgres.start()
    eventually(lambda: all(store_state(each)["reachable"] for each in fleet))
    fleet[0].serving(shifted(2))
    eventually(lambda: [each.version() for each in fleet] == [2] * 3)
    assert "secret" not in fleet[0].server.log


def test_a_replica_cut_off_alone_stops_acting_until_it_catches_up(fleet, link):
    first, _, cut_off = fleet
    link.up.clear()
    try:
        (late,) = first.push(shifted(2)).json()["replicas"]["unconfirmed"]
        assert late.startswith(cut_off.server.url)
        eventually(lambda: cut_off.server.http.get("/readyz").status_code == 503)
        assert refusal(cut_off.act()) == (503, "replica_stale")
        assert metric(cut_off.server, "actline_left_behind") == 1
    finally:
        link.up.set()
    while (reply := cut_off.act()).status_code == 503:
        pass
    assert reply.json()["version"] == 2
    assert cut_off.server.http.get("/readyz").status_code == 200


def test_restarting_each_replica_in_turn_fails_no_request(fleet, tmp_path):
    stop = threading.Event()

    def robot():
        statuses = []
        headers = {"authorization": f"Bearer {TOKENS['ACTLINE_ROBOT_TOKEN']}"}
        with httpx.Client(base_url=nginx.url, headers=headers, timeout=30) as http:
            while not stop.wait(0.002):
                statuses.append(http.post(fleet[0].act_path, json={"obs": [0, 0, 0]}).status_code)
        return statuses

    with (
        closing(Nginx(tmp_path, [r.server.port for r in fleet])) as nginx,
        ThreadPoolExecutor() as pool,
    ):
        robots = [pool.submit(robot) for _ in range(4)]
        try:
            for routes in fleet:
                routes.server.restart()
        finally:
            stop.set()
        statuses = [status for each in robots for status in each.result()]
    assert set(statuses) == {200}
    assert len(statuses) > 300
