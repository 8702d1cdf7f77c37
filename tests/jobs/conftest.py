import json
from contextlib import ExitStack, closing

import pytest

import rbnb
from rbnb.jobs.agent.agent import Agent
from rbnb.wire.endpoint import resolve
from tests.conftest import Restartable
from tests.jobs.scripted_agent import ScriptedAgent
from tests.processes import until
from tools.administration import get_status


class Configurable(Restartable):
    def configure(self, **config):
        """Restart with this config."""
        self._options["config"] = config
        self.restart()

    def trigger(self, name="event", task="work", **keys):
        self.configure(triggers={name: {"task": task, **keys}})

    def problems(self):
        return list(get_status(resolve(self)).problems)


@pytest.fixture
def server(tmp_path):
    server = Configurable(tmp_path / "data")
    yield server
    server.stop()


@pytest.fixture
def jobs(server):
    with rbnb.Jobs(server) as jobs:
        yield jobs


@pytest.fixture
def scripted_agent(server):
    with ExitStack() as stack:
        yield lambda *tasks, server=server, **fields: stack.enter_context(
            closing(ScriptedAgent(server, *tasks, **fields))
        )


def agent_file(folder, tasks, **top):
    def lines(table):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items())

    folder.mkdir(exist_ok=True)
    tables = (f"[tasks.{name}]\n{lines(table)}" for name, table in tasks.items())
    (folder / "agent.toml").write_text(lines(top) + "".join(tables))
    return folder / "agent.toml"


@pytest.fixture
def folder(tmp_path):
    """The agent's folder, which differs from the test's working directory."""
    (tmp_path / "agent").mkdir()
    return tmp_path / "agent"


@pytest.fixture
def agent(server, jobs, folder):
    """Starts a real agent in this process, and waits until it is online."""

    def start(*, top=(), server=server, **tasks):
        said = []
        agents.append(
            Agent(agent_file(folder, tasks, **dict(top)), resolve(server), {}, said.append)
        )
        until(lambda: said)
        return agents[-1]

    agents = []
    yield start
    for each in agents:
        each.close()


def sh(script):
    return ["sh", "-c", script]


def reaches(jobs, job, state):
    return until(lambda: (now := jobs.get(job)).state == state and now)


def states(job):
    return [each["state"] for each in job.history]
