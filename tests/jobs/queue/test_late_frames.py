"""Late frames and stamps that are ahead, as the jobs of their windows meet them."""

import time

import pytest

import rbnb
from rbnb.jobs.queue import late_frames
from rbnb.store import RingView
from tests.jobs.triggers.test_late_data import write
from tests.plugins.handlers import double
from tests.processes import until

PROBLEM = "samples have come too late for some jobs: `rbnb jobs retry {}`".format


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(late_frames, "PERIOD_SECONDS", 0.02)


@pytest.fixture
def done(server, jobs, scripted_agent):
    """Runs a job for each ten seconds from 0 to 50 of `lab/x`, which is complete."""
    write(server, dict.fromkeys(range(5, 100, 10), 0))
    write(server, {99: 0}, channel="other")
    agent = scripted_agent()
    for start in range(0, 50, 10):
        jobs.add("work", channels="lab/x", start=start, end=start + 10)
        agent.run()
    return agent


def reported(server, ids):
    return until(lambda: server.problems() == [PROBLEM(ids)])


@pytest.mark.parametrize("options", [{}, {"backfill": True}, {"late": "replace"}])
def test_what_lands_in_a_complete_window_is_reported(server, jobs, done, options):
    write(server, {5: 0, 15: 0}, **options)  # repeats
    write(server, {26: 1}, channel="other", **options)
    with rbnb.Admin(server) as admin:
        admin.hide("lab/x", 20, 30)
    write(server, {50: 1, 35: 1, 40: 1}, **options)
    reported(server, "4 5")
    assert jobs.get(4).reason == "samples of 'lab' have come too late for it"
    jobs.retry(4)
    done.run()
    write(server, {1: 1}, **options)
    reported(server, "1 5")


def test_a_replacement_that_only_removes_from_a_window_is_reported(server, done):
    with rbnb.Source("lab", server, late="replace") as source:
        source.flush({"x": [1.0, 1.0]}, times=[9, 20])
    reported(server, "1 2 3")


def test_what_came_just_before_a_restart_is_reported_and_nothing_older(server, done, monkeypatch):
    write(server, {1: 1}, backfill=True)
    reported(server, "1")
    monkeypatch.setattr(late_frames, "PERIOD_SECONDS", 1000)
    server.restart()
    with rbnb.Jobs(server) as jobs:
        done.connect()
        jobs.retry(1)
        done.run()
    write(server, {21: 1}, backfill=True)
    monkeypatch.setattr(late_frames, "PERIOD_SECONDS", 0.02)
    server.restart()
    reported(server, "3")


def test_patterns_computed_channels_and_new_channels_count(server, jobs, scripted_agent):
    write(server, {100: 0})
    agent = scripted_agent()
    with rbnb.Plugin("double", double, server=server):
        for channels in ("double/lab/x", "*/x", "lab"):
            jobs.add("work", channels=channels, start=0, end=10)
            agent.run()
    write(server, {5: 0}, channel="new", backfill=True)
    reported(server, "3")
    write(server, {5: 0}, backfill=True)
    reported(server, "1 2 3")


def test_frames_in_order_are_never_read_and_late_ones_once(server, done, monkeypatch):
    def noting(view, first, *more):
        block = read(view, first, *more)
        frames.extend(range(block.first, block.end))
        return block

    write(server, {1: 1})
    reported(server, "1")
    read, frames = RingView.read, []
    monkeypatch.setattr(RingView, "read", noting)
    write(server, dict.fromkeys(range(100, 200), 0))
    write(server, {11: 1}, "unrelated")
    searches = []
    search = late_frames.LateFrameSearch._search
    monkeypatch.setattr(
        late_frames.LateFrameSearch, "_search", lambda self: searches.append(1) or search(self)
    )
    until(lambda: len(searches) > 1)
    write(server, {11: 1})
    reported(server, "1 2")
    assert len(frames) == 1


def test_a_stamp_that_is_ahead_does_not_start_a_job(server, jobs, scripted_agent):
    agent, now = scripted_agent(), time.time()
    with rbnb.Source("lab", server, late="merge") as source:
        for moment in (now - 2, now + 3000, now - 1):
            source.flush({"x": 0}, time=moment)
            source.sync()
            job = jobs.add("work", channels="lab/x", start=now - 5, end=time.time() + 1000)
            assert job.state == "waiting"
        job = jobs.add("work", channels="lab/x", start=now - 5, end=time.time() + 0.2)
        assert agent.held == {}
        until(lambda: source.flush({"x": 0}) or jobs.get(job).state == "running")
    assert (agent.take().job, jobs.get(job).incomplete) == (job.id, ())
