"""How long a job waits for its channels, and what is said if they do not come."""

import time

import pytest

import rbnb
from rbnb.jobs.queue import queue, readiness
from tests.jobs.triggers.test_events import made, push
from tests.processes import until


@pytest.mark.parametrize("rate", [None, 100])
def test_more_is_expected_of_the_channel_of_events_only_if_it_has_a_rate(
    server, jobs, scripted_agent, rate
):
    server.trigger(on="sample", watch="lab/x", after=0.1, patience=0.1 if rate else 60)
    with rbnb.Source("lab", server) as source:
        source.flush({"x": [1]}, rate=rate)
        assert jobs.get(scripted_agent().run()).incomplete == (("lab",) if rate else ())


@pytest.mark.parametrize("patience", [0, 0.2])
def test_a_job_goes_ahead_when_a_source_stands_still_and_says_so(
    server, jobs, scripted_agent, caplog, patience
):
    caplog.set_level("INFO", "rbnb.server")
    server.trigger(
        on="threshold", watch="lab/x", above=1, after=0.1, patience=patience, channels="**"
    )
    push(server, [0], 1, "ended")
    with rbnb.Source("lab", server) as lab, rbnb.Source("still", server) as still:
        still.flush({"x": 0}, time=1)
        still.sync()
        lab.flush({"slow": 0}, time=1)
        lab.flush({"x": [9, 0]}, times=[5, 6])
        assert jobs.get(scripted_agent().run()).incomplete == ("still",)
    assert "job 1 goes ahead, though 'still' had not reached the end of its window" in caplog.text


@pytest.mark.parametrize(("end", "incomplete"), [(1500, ()), (1_700_000_000, ("late",))])
def test_a_source_that_is_behind_is_waited_for_if_it_could_get_there(
    server, jobs, scripted_agent, monkeypatch, end, incomplete
):
    monkeypatch.setattr(readiness, "_OVERDUE", 0)
    server.trigger(on="sample", watch="lab/x", patience=0.7, channels="late/x")
    scripted_agent()
    with rbnb.Source("late", server) as late:
        push(server, [0], end)
        began, problems = time.monotonic(), set()

        def has_started():
            late.flush({"x": 0}, time=(time.monotonic() - began) * 1000)
            problems.update(server.problems())
            return [job for job in jobs.list() if job.started]

        (job,) = until(has_started)
    assert job.incomplete == incomplete
    assert incomplete or any(each.startswith("job 1 is overdue, and its") for each in problems)


def test_each_job_that_late_samples_miss_is_a_problem_until_it_is_dealt_with(
    server, jobs, scripted_agent
):
    trigger = {"task": "work", "on": "sample", "watch": "lab/x", "before": 5, "patience": 0}
    trigger["channels"] = ["logger", "slow"]
    server.configure(jobs={"agent_timeout": 0.5}, triggers={"t": trigger})
    for name in ("logger", "slow"):
        push(server, [0], 0, name)
    for second in (10, 30, 50, 70):
        push(server, [0], second)
    made(jobs, 4)
    agent = scripted_agent()
    assert [agent.run() for _ in range(4)] == [1, 2, 3, 4]
    push(server, [0], 99, "slow")
    with rbnb.Source("logger", server) as logger:
        logger.flush({"x": [0, 0, 0]}, times=[7, 27, 67])
    problem = "samples have come too late for some jobs: `rbnb jobs retry {}`".format
    assert until(server.problems) == [problem("1 2 4")]
    assert jobs.get(1).reason == "samples of 'logger' have come too late for it"
    server.restart()
    jobs.remove(4)
    agent.connect()
    jobs.retry(2)
    assert (agent.run(), server.problems(), jobs.get(2).reason) == (2, [problem(1)], "")


def test_samples_that_come_before_a_job_starts_are_in_time(server, jobs, scripted_agent):
    server.trigger(on="leave", watch="lab", channels="rig", patience=0)
    with rbnb.Source("rig", server) as rig:
        rig.flush({"x": 0}, time=1)
        rig.sync()
        push(server, [0], 0)
        until(lambda: [job.incomplete for job in jobs.list()] == [("rig",)])
        rig.flush({"x": 0}, time=2)
        rig.flush({"x": 0})
    assignment = scripted_agent().expect("assignment")
    assert (list(assignment.job.incomplete), list(assignment.ring_ids)) == ([], ["rig"])


def test_a_job_by_hand_learns_of_the_rings_that_join_its_window(server, jobs, scripted_agent):
    job = jobs.add("work", channels=["a/x", "*/x"], start=0, end=time.time() + 1800)
    push(server, [0], 1, "other", channel="y")
    push(server, [0], 1, "a")
    with rbnb.Source("a", server) as source:
        source.flush({"x": 0}, time=job.end)
    assert list(scripted_agent().expect("assignment").ring_ids) == ["a"]


def test_a_job_by_hand_starts_at_once_if_its_window_is_whole(server, jobs, scripted_agent):
    push(server, [0] * 10, 0)
    scripted_agent()
    assert jobs.add("work", channels="lab/x", start=0, end=10).state == "running"


def test_late_samples_are_noticed_after_a_restart_too(server, jobs, scripted_agent):
    trigger = {"task": "work", "on": "sample", "watch": "lab/x", "before": 5, "patience": 0}
    server.configure(jobs={"agent_timeout": 0.5}, triggers={"t": trigger | {"channels": "logger"}})
    push(server, [0], 7, "logger")
    for second in (10, 30):
        push(server, [0], second)
    made(jobs, 2)
    agent = scripted_agent()
    assert [agent.run(), agent.run()] == [1, 2]
    server.restart()
    push(server, [0], 27, "logger")
    assert until(server.problems) == [
        "samples have come too late for some jobs: `rbnb jobs retry 2`"
    ]


def test_a_job_knows_the_rings_of_all_its_sources_and_the_queue_counts_them(
    server, jobs, scripted_agent, monkeypatch
):
    names = [f"s{number}" for number in range(101)]
    for name in names:
        with rbnb.Source(name, server, archive=0) as source:
            source.flush({"x": 0}, time=1)
    monkeypatch.setattr(queue, "MAX_UNFINISHED_BYTES", 1000)
    jobs.add("work", channels="*/x", start=0, end=1)
    with pytest.raises(rbnb.StorageFull):
        jobs.add("work")
    assert set(scripted_agent().expect("assignment").ring_ids) == set(names)
    jobs.cancel(1)
    assert jobs.add("work").id == 2
