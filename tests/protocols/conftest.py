from uuid import uuid4

import pytest

from actline import Client
from tests.client import policies


@pytest.fixture(scope="module")
def guarded(serve_module):
    """A server with tokens, whose default policy doubles."""
    server = serve_module(env={"ACTLINE_ADMIN_TOKEN": "a" * 32, "ACTLINE_ROBOT_TOKEN": "r" * 32})
    server.token = server.env["ACTLINE_ROBOT_TOKEN"]
    server.http.post("/weights", content=policies.scale(2).model).raise_for_status()
    return server


@pytest.fixture
def name():
    return uuid4().hex


@pytest.fixture
def admin(guarded, name):
    with Client(guarded.url, guarded.env["ACTLINE_ADMIN_TOKEN"], name) as client:
        yield client
