import os
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.programs import Postgres
from tests.support.server import Server

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import onnxruntime before actline does.

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def _servers(tmp_path_factory):
    servers = []

    def start(*flags, **options):
        servers.append(Server(tmp_path_factory.mktemp("server"), *flags, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def serve(tmp_path_factory):
    """`serve(*flags, env=..., store=...)` starts a server that lasts for the test."""
    yield from _servers(tmp_path_factory)


@pytest.fixture(scope="module")
def serve_module(tmp_path_factory):
    """`serve`, for servers that last for the module."""
    yield from _servers(tmp_path_factory)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One server with default settings. Tests keep apart by using policies of their own."""
    shared = Server(tmp_path_factory.mktemp("shared"))
    yield shared
    shared.stop()


@pytest.fixture(scope="session")
def postgres():
    with closing(Postgres()) as running:
        yield running


@pytest.fixture(params=["sqlite", "postgresql"])
def store_location(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "a störe?#%41")
    return request.getfixturevalue("postgres").new_database()
