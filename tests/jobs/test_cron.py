"""Cron lines, and windows that tile."""

import time
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.formats.cron import Cron
from rbnb.jobs.triggers import cron
from rbnb.model.times import HOUR, SECOND, format_time, to_time
from tests.processes import until

CHANGES = {
    "Europe/Berlin": ["2026-03-29T01:00Z", "2026-10-25T01:00Z"],
    "America/Santiago": ["2026-04-05T03:00Z", "2026-09-06T04:00Z"],
    "Australia/Lord_Howe": ["2026-04-04T15:00Z", "2026-10-03T15:30Z"],
}


@pytest.fixture
def clock(monkeypatch):
    """The triggers' own."""

    class Clock:
        now = 0

        def set(self, text):
            self.now = to_time(text)

        def time_ns(self):
            return self.now

    monkeypatch.setattr(cron, "time", clock := Clock())
    monkeypatch.setattr(cron, "_LOOK_SECONDS", 0.01)
    return clock


def windows(jobs, count):
    found = until(lambda: len(found := jobs.list()) >= count and found)
    assert all(before.end == after.start for before, after in pairwise(found))
    return [
        (format_time(job.start), (job.end - job.start) / np.timedelta64(1, "h")) for job in found
    ]


def test_windows_tile_by_the_real_clock(server, jobs, puppet):
    server.trigger(cron="* * * * * *")
    agent = puppet()
    agent.run()
    server.restart()
    assert [hours for _, hours in windows(jobs, 2)[:2]] == [1 / 3600] * 2
    assert jobs.get(1).started >= jobs.get(1).end
    assert abs(int(jobs.get(1).end) / SECOND - time.time()) < 60


@pytest.mark.parametrize(
    ("line", "began", "ended", "hours"),
    [
        ("0 0 * * *", "2026-03-28T12:00Z", "2026-03-30T23:00Z", [24, 23, 24]),
        ("0 0 * * *", "2026-10-24T12:00Z", "2026-10-26T23:00Z", [24, 25, 24]),
        ("0 * * * *", "2026-03-28T23:30Z", "2026-03-29T03:00Z", [1, 1, 1, 1]),
        ("0 * * * *", "2026-10-24T23:30Z", "2026-10-25T03:00Z", [1, 1, 1, 1]),
        ("30 2 * * *", "2026-03-28T12:00Z", "2026-03-30T12:00Z", [23.5, 23.5]),
        ("30 2 * * *", "2026-10-24T12:00Z", "2026-10-26T12:00Z", [24, 25]),
    ],
)
def test_windows_tile_across_downtime_and_daylight_saving(
    server, jobs, clock, line, began, ended, hours
):
    clock.set(began)
    server.trigger(cron=line, timezone="Europe/Berlin")
    server.stop()
    clock.set(ended)
    server.start()
    assert [length for _, length in windows(jobs, len(hours))] == hours


def test_windows_tile_when_the_line_changes_or_the_clock_goes_back(server, jobs, clock):
    clock.set("2026-01-01T00:10Z")
    server.trigger(cron="0 * * * *")
    clock.set("2026-01-01T01:00Z")
    windows(jobs, 1)
    clock.set("2025-12-31T00:00Z")
    server.trigger(cron="30 * * * *")
    assert "the clock has gone back" in server.problems()[-1]
    clock.set("2026-01-01T02:40Z")
    assert windows(jobs, 3) == [
        ("2026-01-01T00:00:00Z", 1),
        ("2026-01-01T01:00:00Z", 0.5),
        ("2026-01-01T01:30:00Z", 1),
    ]


def test_a_very_long_downtime_ends_in_one_long_window(server, jobs, clock, monkeypatch):
    monkeypatch.setattr(cron, "MAX_CAUGHT_UP", 3)
    clock.set("2026-01-01T00:00Z")
    server.trigger(cron="0 * * * *")
    clock.set("2026-01-02T00:30Z")
    assert [hours for _, hours in windows(jobs, 3)] == [1, 1, 22]


@given(
    st.sampled_from(["* * * * *", "*/20 * * * *", "0 * * * *", "30 2 * * *", "15 0,2,23 * * *"]),
    st.sampled_from([(zone, each) for zone, changes in CHANGES.items() for each in changes]),
    st.integers(-3 * HOUR, 3 * HOUR),
)
def test_moments_are_the_same_from_wherever_they_are_counted(line, change, offset):
    schedule, now = Cron.parse(line, ZoneInfo(change[0])), to_time(change[1]) + offset
    last = schedule.last_until(now)
    moments = list(islice(schedule.after(last), 4))
    assert last <= now < moments[0]
    assert [next(schedule.after(each)) for each in (now, *moments[:-1])] == moments


def test_a_schedule_covers_whole_minutes_of_its_zone():
    night = Cron.parse("* 0-6 * * *", ZoneInfo("Europe/Berlin"))
    moments = [
        "2026-06-30T21:59:59Z",
        "2026-06-30T22:00Z",
        "2026-07-01T04:59:59Z",
        "2026-07-01T05:00Z",
    ]
    assert [night.covers(to_time(each)) for each in moments] == [False, True, True, False]


def test_a_job_knows_the_rings_that_had_samples_in_its_window_and_no_others(server, clock, puppet):
    clock.set("2026-01-01T00:10Z")
    server.trigger(cron="0 * * * *", channels="*/x", patience=0)
    with rbnb.Source("other", server) as source:
        source.flush({"y": 0}, time="2026-01-01T00:05Z")
    for name, moment in {"ended": "2025-12-31T23:59Z", "lost": "2026-01-01T00:05Z"}.items():
        with rbnb.Source(name, server, archive=0) as source:
            source.flush({"x": 0}, time=moment)
    server.restart()
    clock.set("2026-01-01T01:00Z")
    assert list(puppet().expect("assignment").ring_ids) == ["lost"]
