"""Jobs neither age nor wait by a step of the server's clock."""

import pytest

import rbnb
from tests.clocks import DAY, HOUR, YEAR, S
from tests.jobs.triggers.test_events import push
from tests.processes import until


@pytest.fixture
def server(clocks, server):
    return server


@pytest.mark.parametrize("restart", [False, True])
def test_a_finished_job_is_pruned_by_its_true_age(clocks, server, jobs, scripted_agent, restart):
    server.configure(jobs={"max_age": "30d"})
    agent = scripted_agent()
    for _ in range(2):
        clocks.tick(20 * DAY)
        jobs.wait(jobs.add("work") and agent.run(), 30)
    clocks.server_error = YEAR
    clocks.tick(11 * DAY)
    if restart:
        server.restart()
    until(lambda: 1 not in [job.id for job in jobs.list()])
    assert [job.id for job in jobs.list()] == [2]


def test_a_job_from_a_clock_that_was_ahead_does_not_wait_for_that_time(
    clocks, server, jobs, scripted_agent
):
    clocks.server_error = clocks.source_error = YEAR
    server.trigger(on="sample", watch="lab/x", after="1min", patience=0)
    push(server, [0], 1)
    until(jobs.list)
    clocks.server_error = 0
    until(lambda: int(jobs.get(1).created) == clocks.now)
    clocks.tick(61 * S)
    assert scripted_agent().run() == 1


def test_a_step_forward_does_not_use_up_a_jobs_patience(clocks, server, jobs, scripted_agent):
    server.trigger(on="threshold", watch="lab/x", above=1, after=1, patience="1h")
    with rbnb.Source("lab", server) as source:
        source.flush({"x": [0, 9]}, times=[4, 5])
        until(jobs.list)
        clocks.server_error = YEAR
        clocks.tick(HOUR // 2)
        jobs.add("work", channels="lab/x", start=0, end=1)  # the windows are looked at for this
        assert scripted_agent().run() == 2
        assert "its window is not complete" in jobs.get(1).reason
