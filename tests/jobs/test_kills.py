"""A real server and real agents, killed and frozen in mid-job."""

import signal
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

import rbnb
from tests.jobs.agent.test_attempts import running
from tests.jobs.conftest import agent_file, reaches, sh, states
from tests.processes import RBNB, ServerProcess, environment, until

# Each start and each end is a line in `runs`. An attempt ends once its own file is there.
WORK = {
    "command": sh(
        "me=$RBNB_JOB_ID.$RBNB_JOB_ATTEMPT; setsid sleep 300 & echo $$ $! >> pids;"
        " echo start $me | tee -a runs;"
        " until [ -e go$me ]; do sleep 0.02; done; echo end $me | tee -a runs; exit $(cat go$me)"
    ),
    "retries": 0,
}
CONFIG = """
[jobs]
agent_timeout = "2s"

[triggers.line]
on = "sample"
watch = "detector/line"
task = "note"
"""


@pytest.fixture
def server(tmp_path):
    (tmp_path / "rbnb.toml").write_text(CONFIG)
    with ServerProcess(tmp_path / "data", "--config", str(tmp_path / "rbnb.toml")) as server:
        yield server


@pytest.fixture
def agent(server, folder):
    def start(name):
        file = agent_file(folder, {"work": WORK}, name=name)
        process = subprocess.Popen(
            [*RBNB, "agent", file],
            env=environment(server.address),
            stdout=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        assert process.stdout.readline() == f"Agent {name!r} offers work at {server.address}.\n"
        return process

    with ExitStack() as stack:
        yield start


def runs(folder):
    return (folder / "runs").read_text().splitlines() if (folder / "runs").exists() else []


def let_end(folder, attempt, status=0):
    (folder / "next").write_text(str(status))
    (folder / "next").rename(folder / f"go{attempt}")


def test_a_killed_server_loses_no_job_and_repeats_none(server, jobs, agent, folder):
    agent("one")
    let_end(folder, "1.1")
    let_end(folder, "4.1")
    added = [jobs.add("work") for _ in range(4)]
    until(lambda: "start 2.1" in runs(folder))
    server.kill()
    server.start()  # job 2 runs through this restart
    assert [job.state for job in jobs.list()] == ["completed", "running", "waiting", "waiting"]
    let_end(folder, "2.1")
    until(lambda: "start 3.1" in runs(folder))
    server.kill()
    let_end(folder, "3.1")  # and job 3 ends while there is no server
    until(lambda: "end 3.1" in runs(folder))
    server.start()
    assert [(jobs.wait(job).state, jobs.get(job).attempts) for job in added] == [
        ("completed", 1)
    ] * 4
    assert runs(folder) == [f"{what} {job}.1" for job in "1234" for what in ("start", "end")]
    assert jobs.log(3) == "start 3.1\nend 3.1\n"


def test_a_killed_agent_takes_its_processes_along_and_its_job_runs_again(jobs, agent, folder):
    first, job = agent("one"), jobs.add("work")
    until(lambda: runs(folder))
    first.kill()
    until(lambda: not running(folder))
    let_end(folder, "1.2")
    agent("two")
    assert (jobs.wait(job).state, jobs.get(job).agent) == ("completed", "two")
    assert runs(folder) == ["start 1.1", "start 1.2", "end 1.2"]


def test_the_late_result_of_a_frozen_agent_is_ignored(jobs, agent, folder):
    frozen, job = agent("frozen"), jobs.add("work")
    until(lambda: runs(folder))
    frozen.send_signal(signal.SIGSTOP)
    let_end(folder, "1.1", status=0)
    agent("other")
    until(lambda: "start 1.2" in runs(folder))
    frozen.send_signal(signal.SIGCONT)
    assert "Job 1 (work) completed.\n" in iter(frozen.stdout.readline, "")
    until(lambda: (each := jobs.agents()[0]).online and not each.jobs)
    assert (jobs.get(job).state, jobs.get(job).agent) == ("running", "other")
    let_end(folder, "1.2", status=9)
    assert (jobs.wait(job).state, jobs.get(job).exit_status) == ("failed", 9)


def test_an_agent_rereads_on_sighup_and_hands_its_job_back_on_sigterm(jobs, agent, folder):
    process, job = agent("one"), jobs.add("work")
    until(lambda: runs(folder))
    agent_file(folder, {"work": WORK, "more": WORK})
    process.send_signal(signal.SIGHUP)
    until(lambda: "more" in jobs.agents()[0].tasks)
    process.terminate()
    assert (process.wait(30), running(folder)) == (0, [])
    assert states(reaches(jobs, job, "waiting")) == ["waiting", "running", "waiting"]


def test_one_event_makes_one_job_however_the_server_is_killed(server, jobs):
    with rbnb.Source("detector", server) as source:
        for burst in range(3):
            for first in range(400 * burst, 400 * (burst + 1), 200):
                numbers = np.arange(first, first + 200)
                source.flush({"line": numbers}, times=numbers + 1)
            if burst:
                until(lambda: jobs.list(limit=1)[0].id > 400 * burst)  # noqa: B023
            else:
                source.sync()
            server.kill()
            server.start()
        source.flush({"line": [1200]}, times=[1201])
    until(lambda: [job.metadata["value"] for job in jobs.list(limit=1)] == ["1200"])
    assert [int(job.metadata["value"]) for job in jobs.list()] == list(range(1201))
