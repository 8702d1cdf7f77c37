"""Submitting and acting as an agent are rights of their own, on tasks."""

import subprocess

import pytest

import rbnb
from tests.jobs.conftest import Configurable, agent_file
from tests.jobs.scripted_agent import task
from tests.processes import RBNB, environment, run
from tests.tokens import secret, tokens

CONFIG = tokens(
    root={"admin": ["*", "_*"]},
    submit={"submit": ["work"], "read": ["lab"]},
    agent={"agent": ["work", "export"], "read": ["lab"]},
    other={"submit": ["other"], "agent": ["other"]},
    reader={"read": ["*"]},
    writer={"write": ["*"]},
    all={"submit": ["*"], "admin": ["*"]},
)


@pytest.fixture
def server(tmp_path):
    server = Configurable(tmp_path / "data", config=CONFIG)
    yield server
    server.stop()


def jobs_of(server, name):
    return rbnb.Jobs(server, token=secret(name))


@pytest.mark.parametrize("name", ["root", "agent", "other"])
def test_only_the_submit_right_adds_and_changes_jobs(server, name):
    with jobs_of(server, "submit") as owner, jobs_of(server, name) as jobs:
        with pytest.raises(rbnb.Denied, match="has no submit right on task 'work'"):
            jobs.add("work")
        job = owner.add("work")
        for change in (jobs.cancel, jobs.retry, jobs.remove):
            with pytest.raises(rbnb.NotFound if name == "other" else rbnb.Denied):
                change(job)
        assert (owner.list(), job.submitter) == ([job], "submit")


@pytest.mark.parametrize("name", ["root", "submit", "other"])
def test_only_the_agent_right_runs_jobs_and_reloads(server, scripted_agent, name):
    with pytest.raises(rbnb.Denied, match="has no agent right"):
        scripted_agent(token=secret(name))
    scripted_agent(token=secret("agent"))
    refusal = rbnb.NotFound if name == "other" else rbnb.Denied
    with jobs_of(server, name) as jobs, pytest.raises(refusal):
        jobs.reload()


def test_agents_and_jobs_with_no_channels_are_seen_by_a_right_on_their_task(server, scripted_agent):
    scripted_agent(task(), task("export"), token=secret("agent"))
    with jobs_of(server, "all") as jobs:
        jobs.add("work")
    seen = {}
    for name in ("root", "submit", "other"):
        with jobs_of(server, name) as jobs:
            seen[name] = len(jobs.list()), [list(each.tasks) for each in jobs.agents()]
    assert seen == {"root": (1, [["work", "export"]]), "submit": (1, [["work"]]), "other": (0, [])}
    with jobs_of(server, "other") as jobs, pytest.raises(rbnb.NotFound, match="there is no job 1"):
        jobs.log(1)
    with jobs_of(server, "reader") as jobs:
        assert jobs.list() == jobs.agents() == []
    with jobs_of(server, "writer") as jobs, pytest.raises(rbnb.Denied, match="sees no jobs"):
        jobs.list()


def test_a_later_offer_gains_no_task(server, scripted_agent):
    agent = scripted_agent(task("other"), token=secret("other"))
    agent.offer.tasks.append(task())
    agent.offer.strict = False
    agent.send(offer=agent.offer)
    agent.disconnect()
    agent.connect()
    with jobs_of(server, "all") as jobs:
        jobs.add("other")
        agent.run()
        assert jobs.add("work").state == "waiting"
        assert jobs.agents()[0].problem == "token 'other' has no agent right on task 'work'"


@pytest.mark.parametrize("channels", ["secret/x", "*/x", "**", "_log/*"])
def test_a_job_names_only_channels_that_its_submitter_may_read(server, channels):
    with jobs_of(server, "submit") as jobs:
        with pytest.raises(rbnb.Denied, match="has no read right"):
            jobs.add("work", channels=channels)
        assert jobs.add("work", channels="lab/**").id == 1


def test_an_agent_without_its_right_says_so_and_ends(server, folder):
    file = agent_file(folder, {"other": {"command": ["true"]}})
    result = run([*RBNB, "agent", file, "--token", secret("agent")], server.address)
    assert result.returncode == 1
    assert result.stderr == "rbnb: token 'agent' has no agent right on task 'other'\n"


def test_jobs_get_their_agents_token_and_certificate(server, folder, pem):
    server.configure(**CONFIG, tls={"certificate": pem / "server.pem", "key": pem / "server.key"})
    access = {"token": secret("all"), "tls": pem / "ca.pem"}
    for name in ("lab", "vault"):
        with rbnb.Source(name, server, **access) as source:
            source.flush({"x": 1}, time=5)
    flags = ["--token", secret("agent"), "--tls", "ca.pem"]
    command = [*RBNB, "agent", agent_file(folder, {"export": {"output": "{id}.csv"}}), *flags]
    with subprocess.Popen(command, cwd=pem, env=environment(server.address)) as process:
        try:
            with rbnb.Jobs(server, **access) as jobs:
                job = jobs.wait(jobs.add("export", channels="*/x", start=5, end=6), 60)
        finally:
            process.terminate()
    assert job.reason == "wrote 1 sample to 1.csv; the agent's token may not read 'vault'"
