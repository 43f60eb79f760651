"""What an earlier release stored opens whole."""

import sqlite3
from contextlib import closing
from pathlib import Path

from actline.wire import msgpack
from actline.wire.experience import Chunk
from tests.support.http import Routes, refusal
from tests.support.policies import shifted


def test_a_store_of_schema_1(serve, tmp_path):
    with closing(sqlite3.connect(tmp_path / "actline.db")) as database:
        database.executescript(Path(__file__).with_name("schema-1.sql").read_text())
    routes = Routes(serve(store=tmp_path), "default")
    assert [routes.version(), routes.version(version="stable"), routes.version(robot=1)] == [
        1,
        1,
        3,
    ]
    assert refusal(routes.act(version=2)) == (409, "version_withdrawn")
    assert refusal(routes.push(shifted(4, run="a", step=0))) == (409, "stale_push")
    assert refusal(routes.push(shifted(40))) == (409, "gate_change")
    assert routes.push(routes("GET", "/weights/2").content).status_code == 202
    assert len(routes("GET", "/audit").json()["changes"]) == 9
    (chunk,) = map(Chunk.unpack, msgpack.unpack(routes("GET", "/experience").content)["chunks"])
    assert (chunk.reward.tolist(), chunk.next_obs["obs"].tolist()) == ([7, 8], [[4, 5, 6]] * 2)
    assert routes("GET", "/returns").json()["versions"][0]["mean_return"] == 7
