"""Each test that has a server runs twice: on one, and on a cluster with its sink on another."""

import pytest

import rbnb
from tests.conftest import Pair, Restartable


@pytest.fixture(params=["alone", "cluster"])
def server(request, tmp_path):
    if request.param == "alone":
        server = Restartable(tmp_path / "data")
    else:
        server = Pair(tmp_path, request.getfixturevalue("nats"), request.config.option.replicas)
    yield server
    server.stop()


@pytest.fixture
def sink(server):
    with rbnb.Sink(server.for_sinks) as sink:
        yield sink
