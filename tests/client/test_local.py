import numpy as np
import pytest

from actline import ActlineError, Client, LocalPolicy, Unreachable
from tests.client import policies
from tests.support.server import eventually


@pytest.fixture
def follow(relay, name):
    return lambda **options: LocalPolicy(relay.url, policy=name, poll_seconds=0.01, **options)


def wait_for(policy, version):
    eventually(lambda: policy.describe()["version"] == version)


def test_a_file_gives_the_servers_bits(admin, tmp_path):
    upload, file = policies.scale(0.37, output="tanh"), tmp_path / "my policy.JSON"
    file.write_bytes(upload.model)
    admin.push(upload)
    obs = np.random.default_rng(0).normal(size=(100, 2))
    with LocalPolicy(file) as policy:
        assert policy.act(obs).tobytes() == admin.act(obs).tobytes()
        assert policy.version is None


def test_follows_pushes_and_rollbacks(doubler, admin, follow):
    with follow() as policy:
        admin.push(policies.scale(3))
        wait_for(policy, 2)
        assert (policy.act([1, 1])[0], policy.version) == (3, 2)
        admin.activate(1)
        wait_for(policy, 1)
        assert (policy.act([1, 1])[0], policy.version) == (2, 1)


def test_gets_the_same_side_of_a_canary_as_a_client(doubler, admin, follow, server, name):
    admin.push(policies.scale(3), canary=0.5)
    seen = set()
    for robot in (f"腕 {number}" for number in range(12)):
        with follow(robot=robot) as local, Client(server.url, policy=name, robot=robot) as remote:
            assert local.act([1, 1])[0] == remote.act([1, 1])[0]
            seen.add(local.version)
    assert seen == {1, 2}


def test_acts_through_an_outage_and_then_catches_up(doubler, admin, follow, relay, caplog):
    with follow() as policy:
        relay.down = True
        relay.cut()
        eventually(lambda: caplog.records)
        admin.push(policies.scale(3))
        eventually(lambda: policy.seconds_since_sync > 0.1)
        assert policy.act([1, 1])[0] == 2
        assert len(caplog.records) == 1
        relay.down = False
        wait_for(policy, 2)
        assert policy.act([1, 1])[0] == 3


def test_starts_from_its_cache_only_when_the_server_is_out_of_reach(
    doubler, admin, follow, relay, tmp_path
):
    cache = tmp_path / "cache/policy.onnx"
    follow(cache=cache).close()
    admin.push(policies.scale(3))
    relay.down = True
    with pytest.raises(Unreachable):
        follow()
    with follow(cache=cache) as policy:
        assert (policy.act([1, 1])[0], policy.version) == (2, None)
        relay.down = False
        wait_for(policy, 2)
    assert cache.read_bytes() == admin.download(2)


def test_an_episode_stays_on_its_version_until_that_is_rolled_back(admin, follow):
    admin.push(policies.running_sum(1))
    with follow() as policy:
        policy.act([1, 1])
        admin.push(policies.running_sum(10))
        wait_for(policy, 2)
        assert (policy.act([1, 1])[0], policy.version) == (2, 1)
        policy.reset()
        assert policy.act([1, 1])[0] == 10
        admin.activate(1)
        admin.push(policies.running_sum(100))
        admin.request("POST", "/release")
        wait_for(policy, 3)
        with pytest.raises(ActlineError, match="rolled back"):
            policy.act([1, 1])
        policy.reset()
        assert policy.act([1, 1])[0] == 100
