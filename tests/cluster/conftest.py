import pytest

import rbnb
from tests.conftest import Pair


@pytest.fixture
def server(tmp_path, nats, request):
    """The first of two. `server.other` is the second."""
    server = Pair(tmp_path, nats, request.config.option.replicas)
    yield server
    server.stop()


@pytest.fixture
def sink(server):
    with rbnb.Sink(server.other) as sink:
        yield sink
