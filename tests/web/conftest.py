import pytest

import rbnb
from rbnb.jobs.agent.agent import Agent
from rbnb.wire.endpoint import resolve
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


@pytest.fixture
def queue(server):
    with rbnb.Jobs(server) as queue:
        yield queue


@pytest.fixture
def start_agent(server, tmp_path):
    """A function that writes its text to agent.toml in `tmp_path`, and starts an agent on it."""
    agents = []

    def start_agent(text, token=None):
        (path := tmp_path / "agent.toml").write_text(text)
        agents.append(Agent(path, resolve(server.address, token), {}, print))
        return agents[-1]

    yield start_agent
    for agent in agents:
        agent.close()
