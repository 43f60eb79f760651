import pytest

from tests.support.http import Routes


@pytest.fixture(params=["", "?ordinary"], ids=["fast lane", "FastAPI route"])
def lane(request):
    """A query string is enough to keep a request off the fast lane."""
    return request.param


@pytest.fixture
def routes(server):
    return Routes(server)


@pytest.fixture
def acting(server, lane):
    """A policy of the test's own, whose act requests take each lane in turn."""
    return Routes(server, query=lane)
