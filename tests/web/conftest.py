import pytest

from tests.conftest import Restartable
from tests.web.requests import Client


@pytest.fixture
def config():
    return {}


@pytest.fixture
def server(tmp_path, config):
    server = Restartable(tmp_path / "data", http="127.0.0.1:0", config=config)
    yield server
    server.stop()


@pytest.fixture
def web(server):
    return Client(server.url)
