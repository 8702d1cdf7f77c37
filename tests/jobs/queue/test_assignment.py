"""Each rule alone holds a job back, says so, and lets it go once it is met."""

from datetime import UTC, datetime

import pytest

import rbnb
from tests.jobs.conftest import agent_file, reaches, sh
from tests.jobs.scripted_agent import task
from tests.processes import until

QUICK = {"command": ["true"]}
HOLDING = {"command": sh("until [ -e go ]; do sleep 0.02; done")}
NAMED = {"name": "one"}


def closed_hours():
    return f"* {(datetime.now(UTC).hour + 12) % 24} * * *"


def is_held(jobs, job, reason):
    assert (jobs.get(job).state, jobs.get(job).reason) == ("waiting", reason)


def test_the_task_must_be_offered(server, jobs, agent, folder):
    agent(other=QUICK)
    is_held(jobs, job := jobs.add("work"), "no agent that is online offers task 'work'")
    assert server.problems() == ["jobs wait, and no agent that is online offers their task: 'work'"]
    agent_file(folder, {"work": QUICK})
    jobs.reload()
    reaches(jobs, job, "completed")


def test_the_agent_must_be_online(jobs, agent, relay):
    agent(work=QUICK, top=NAMED, server=relay)
    relay.cut(refuse=True)
    until(lambda: not jobs.agents()[0].online)
    is_held(jobs, job := jobs.add("work"), "agent 'one' is offline")
    relay.cut()
    reaches(jobs, job, "completed")


def test_an_agent_with_a_link_and_no_heartbeat_is_offline(server, jobs, scripted_agent, agent):
    server.configure(jobs={"agent_timeout": 0.5})
    agent(idle=QUICK, top=NAMED)
    silent = scripted_agent()
    silent.beating = False
    with pytest.raises(rbnb.Unavailable, match="was silent for too long"):
        silent.take()
    is_held(jobs, jobs.add("work"), "agent 'puppet' is offline")
    assert [(each.name, each.online) for each in jobs.agents()] == [
        ("one", True),
        ("puppet", False),
    ]


def test_the_agent_must_be_within_its_schedule(jobs, agent, folder):
    hours = closed_hours()
    agent(work=QUICK, top={**NAMED, "schedule": hours, "timezone": "UTC"})
    is_held(jobs, job := jobs.add("work"), f"agent 'one' is outside its schedule, {hours!r}")
    agent_file(folder, {"work": QUICK}, schedule="* * * * *")
    jobs.reload("one")
    reaches(jobs, job, "completed")


def test_the_task_must_be_within_its_schedule(jobs, agent, folder):
    hours = closed_hours()
    agent(work={**QUICK, "schedule": hours}, other=QUICK, top={**NAMED, "timezone": "UTC"})
    job = jobs.add("work")
    reaches(jobs, jobs.add("other"), "completed")
    is_held(jobs, job, f"the task is outside its schedule on agent 'one', {hours!r}")
    around = f"* {datetime.now(UTC).hour},{(datetime.now(UTC).hour + 1) % 24} * * *"
    agent_file(folder, {"work": {**QUICK, "schedule": around}}, timezone="UTC")
    jobs.reload()
    reaches(jobs, job, "completed")


def test_a_schedule_opens_by_itself(jobs, agent, monkeypatch):
    real = rbnb.jobs.agent.agent.time
    agent(work={**QUICK, "schedule": closed_hours()}, top={"timezone": "UTC"})
    job = jobs.add("work")
    assert job.state == "waiting"

    class Later:
        monotonic, sleep = real.monotonic, real.sleep

        def time_ns():
            return real.time_ns() + 12 * 3600 * 10**9

    monkeypatch.setattr("rbnb.jobs.agent.agent.time", Later)
    reaches(jobs, job, "completed")


def test_the_resources_must_be_free(jobs, agent, folder):
    agent(big={**HOLDING, "resources": 60}, work={**QUICK, "resources": 50}, top=NAMED)
    big = jobs.add("big")
    is_held(jobs, job := jobs.add("work"), "it needs 50 resources, and agent 'one' has 40 free")
    (one,) = jobs.agents()
    assert (one.free_resources, one.resources, one.jobs) == (40, 100, (big.id,))
    (folder / "go").touch()
    assert reaches(jobs, job, "completed").started >= jobs.get(big).finished


def test_the_agent_must_be_under_max_instances(jobs, agent, folder):
    agent(work={**HOLDING, "max_instances": 2}, top=NAMED)
    *running, job = (jobs.add("work") for _ in range(3))
    assert [each.state for each in running] == ["running", "running"]
    is_held(jobs, job, "agent 'one' is at the task's max_instances, 2")
    (folder / "go").touch()
    reaches(jobs, job, "completed")


def test_a_job_says_what_holds_it_on_each_agent(jobs, scripted_agent):
    scripted_agent(task(resources=5), name="small", resources=4)
    scripted_agent(name="night", schedule="* 0 * * *", off_schedule=True)
    assert jobs.add("work").reason == (
        "it needs 5 resources, and agent 'small' has only 4;"
        " agent 'night' is outside its schedule, '* 0 * * *'"
    )


def test_jobs_spread_over_agents(jobs, scripted_agent):
    agents = [scripted_agent(task(max_instances=9), name=name) for name in "ab"]
    for _ in range(4):
        jobs.add("work")
    assert [[each.take().job for _ in range(2)] for each in agents] == [[1, 3], [2, 4]]
