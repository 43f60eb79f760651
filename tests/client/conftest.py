import asyncio
import inspect
from contextlib import ExitStack, closing
from uuid import uuid4

import pytest

import actline
from tests.client import policies
from tests.client.relay import Relay


@pytest.fixture
def name():
    return uuid4().hex


@pytest.fixture
def admin(server, name):
    """Manages this test's own policy on the shared server."""
    with actline.Client(server.url, policy=name) as client:
        yield client


@pytest.fixture
def doubler(admin):
    admin.push(policies.scale(2))


@pytest.fixture
def relay(server):
    with closing(Relay(server.port)) as relay:
        yield relay


@pytest.fixture(params=["Client", "AsyncClient"])
def kind(request):
    return request.param


@pytest.fixture
def connect(kind, server, name):
    """Makes a client of each kind, by default for this test's policy."""
    with asyncio.Runner() as runner, ExitStack() as clients:

        def connect(url=server.url, **options):
            client = getattr(actline, kind)(url, **{"policy": name, **options})
            return clients.enter_context(closing(Awaited(client, runner)))

        yield connect


class Awaited:
    """Lets one test drive a blocking client and an asyncio one alike."""

    def __init__(self, client, runner):
        self._client, self._runner = client, runner

    def __getattr__(self, name):
        member = getattr(self._client, name)
        if inspect.iscoroutinefunction(member):
            return lambda *args, **options: self._runner.run(member(*args, **options))
        return member
