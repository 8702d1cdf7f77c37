"""Cron lines, and windows that tile."""

import time
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.config.cron import Cron
from rbnb.jobs.triggers import cron
from rbnb.model.times import HOUR, SECOND, format_time, to_time
from rbnb.system.clocks import ClockReading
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
        now = ClockReading(0, 0, "first", False)
        readings = 0

        def read(self):
            self.readings += 1
            return self.now

        def set(self, text):
            """Time passes until the clock shows this."""
            wall, steady, boot, _ = self.now
            self.now = ClockReading(to_time(text), steady + to_time(text) - wall, boot, False)

        def step(self, text, **more):
            self.now = self.now._replace(wall=to_time(text), **more)

    clock = Clock()
    monkeypatch.setattr(cron, "read_clocks", clock.read)
    monkeypatch.setattr(cron, "_LOOK_SECONDS", 0.01)
    return clock


def windows(jobs, count):
    found = until(lambda: len(found := jobs.list()) >= count and found)
    assert all(before.end == after.start for before, after in pairwise(found))
    return [
        (format_time(job.start), (job.end - job.start) / np.timedelta64(1, "h")) for job in found
    ]


def test_windows_tile_by_the_real_clock(server, jobs, scripted_agent):
    server.trigger(cron="* * * * * *")
    agent = scripted_agent()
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


def test_windows_tile_when_the_line_changes(server, jobs, clock):
    clock.set("2026-01-01T00:10Z")
    server.trigger(cron="0 * * * *")
    clock.set("2026-01-01T01:00Z")
    windows(jobs, 1)
    server.trigger(cron="30 * * * *")
    clock.set("2026-01-01T02:40Z")
    assert windows(jobs, 3) == [
        ("2026-01-01T00:00:00Z", 1),
        ("2026-01-01T01:00:00Z", 0.5),
        ("2026-01-01T01:30:00Z", 1),
    ]


def spans(jobs, count):
    found = until(lambda: len(found := jobs.list()) >= count and found)
    return [f"{format_time(job.start)[:13]} {format_time(job.end)[:13]}" for job in found]


def hourly(server, clock, start):
    """Returns a function that waits until the trigger has seen the clock as it is now."""
    clock.set(start)
    server.trigger(cron="0 * * * *")

    def seen():
        for _ in range(2):
            before = clock.readings
            until(lambda before=before: clock.readings > before)

    return seen


@pytest.mark.parametrize("restart", [False, True])
def test_a_clock_that_is_ahead_for_a_moment_changes_no_job(server, jobs, clock, restart):
    seen = hourly(server, clock, "2030-01-01T00:10Z")
    for wall in ("2031-01-01T00:10Z", "2030-01-01T00:10Z"):
        clock.step(wall)
        if restart:
            server.restart()
        seen()
    assert jobs.list() == []
    clock.set("2030-01-01T02:00Z")
    assert spans(jobs, 2) == ["2030-01-01T00 2030-01-01T01", "2030-01-01T01 2030-01-01T02"]


def test_after_a_step_forward_one_job_has_all_that_was_passed_over(server, jobs, clock):
    seen = hourly(server, clock, "1970-01-01T00:10Z")
    clock.step("2030-01-01T00:40Z")
    seen()
    clock.set("2030-01-01T01:29Z")
    seen()
    assert jobs.list() == []
    clock.set("2030-01-01T01:30Z")  # 50 minutes have passed, as the first job had to wait
    spans(jobs, 1)
    clock.set("2030-01-01T02:00Z")
    assert spans(jobs, 2) == ["1970-01-01T00 2030-01-01T01", "2030-01-01T01 2030-01-01T02"]


def test_the_windows_of_a_time_with_a_wrong_clock_are_made_up_for(server, jobs, clock):
    seen = hourly(server, clock, "2030-01-01T00:10Z")
    clock.step("2031-01-01T00:10Z")
    seen()
    clock.set("2031-01-01T01:10Z")
    spans(jobs, 1)
    clock.step("2030-01-01T01:10Z")
    assert spans(jobs, 2) == ["2030-01-01T00 2031-01-01T01", "2030-01-01T00 2030-01-01T01"]


def test_a_boot_in_1970_leaves_no_window_out(server, jobs, clock):
    seen = hourly(server, clock, "2030-01-01T00:10Z")
    server.stop()
    clock.step("1970-01-01T00:00:30Z", boot="second", steady=0)
    server.start()
    seen()
    clock.step("2030-01-01T02:10Z")
    assert spans(jobs, 2) == ["2030-01-01T00 2030-01-01T01", "2030-01-01T01 2030-01-01T02"]


def test_a_reboot_into_next_year_runs_no_job_ahead(server, jobs, clock):
    seen = hourly(server, clock, "2030-01-01T00:10Z")
    server.stop()
    clock.step("2031-01-01T00:20Z", boot="second", steady=0)
    server.start()
    seen()
    assert jobs.list() == []
    clock.step("2030-01-01T01:20Z")
    assert spans(jobs, 1) == ["2030-01-01T00 2030-01-01T01"]


def test_jobs_that_were_due_before_a_step_keep_their_own_windows(server, jobs, clock):
    hourly(server, clock, "2030-01-01T00:10Z")
    server.stop()
    clock.set("2030-01-01T02:10Z")
    clock.step("2030-01-01T02:15Z")
    server.start()
    assert spans(jobs, 2) == ["2030-01-01T00 2030-01-01T01", "2030-01-01T01 2030-01-01T02"]


def test_after_a_step_back_it_goes_on_by_the_new_time(server, jobs, clock):
    seen = hourly(server, clock, "2031-01-01T00:10Z")
    clock.step("2030-01-01T00:10Z")
    seen()
    clock.set("2030-01-01T01:00Z")
    assert spans(jobs, 1) == ["2030-01-01T00 2030-01-01T01"]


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


def test_a_job_knows_the_rings_that_had_samples_in_its_window_and_no_others(
    server, clock, scripted_agent
):
    clock.set("2026-01-01T00:10Z")
    server.trigger(cron="0 * * * *", channels="*/x", patience=0)
    with rbnb.Source("other", server) as source:
        source.flush({"y": 0}, time="2026-01-01T00:05Z")
    for name, moment in {"ended": "2025-12-31T23:59Z", "lost": "2026-01-01T00:05Z"}.items():
        with rbnb.Source(name, server, archive=0) as source:
            source.flush({"x": 0}, time=moment)
    server.restart()
    clock.set("2026-01-01T01:00Z")
    assert list(scripted_agent().expect("assignment").ring_ids) == ["lost"]
