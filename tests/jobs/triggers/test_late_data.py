"""Triggers pass over backfills, and keep their state through late frames and corrections."""

import json
import logging
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.jobs.queue import keys
from rbnb.jobs.triggers import sessions
from rbnb.jobs.triggers.event_search import Levels, find_events
from rbnb.model.block import LATE, Block, Track
from rbnb.model.channel import SampleType
from rbnb.model.column import Numbers
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.limits import UNLIMITED
from rbnb.model.timing import Timing
from rbnb.store import LocalStore, SaveRecords
from tests.jobs.triggers.test_events import EPOCH, SECOND, made, push, seconds
from tests.processes import until


def write(server, samples, name="lab", channel="x", **options):
    """Store a frame for each item of a dict from times to values, in the dict's order."""
    with rbnb.Source(name, server, **{"late": "merge"} | options) as source:
        for second, value in samples.items():
            source.flush({channel: float(value)}, time=second)


def rename(server, old, new):
    with rbnb.Admin(server) as admin:
        admin.rename(old, new)


@pytest.mark.parametrize("kind", [{"on": "sample"}, {"on": "threshold", "above": 1}])
def test_a_backfill_fires_nothing_and_moves_no_holdoff(server, jobs, kind):
    server.trigger(watch="lab/x", holdoff=10, **kind)
    write(server, {100: 9, 101: 0})
    write(server, {5: 9, 6: 0, 111: 9}, backfill=True)
    write(server, {112: 9})
    assert seconds(made(jobs, 2)) == [100, 112]


def test_a_backfill_that_overflows_the_ring_is_no_loss(server, jobs):
    server.trigger(on="sample", watch="lab/x")
    write(server, {100: 0}, archive=2)
    made(jobs, 1)
    server.configure()
    write(server, dict.fromkeys(range(5), 0), backfill=True)
    server.configure(triggers={"event": {"task": "work", "on": "sample", "watch": "lab*/x"}})
    write(server, {7: 0}, "lab2")
    assert seconds(made(jobs, 2)) == [100, 7]
    assert not any("missed" in problem for problem in server.problems())


def test_a_late_crossing_fires_at_its_own_time_and_leaves_the_level_alone(server, jobs):
    server.trigger(on="threshold", watch="lab/x", above=1, before=2)
    write(server, {100: 9, 50: 0, 101: 9, 102: 0, 60: 9, 61: 9, 103: 9})
    made(jobs, 3)
    write(server, {70: 9})
    made(jobs, 4)
    server.restart()
    write(server, {71: 9, 104: 9, 105: 0, 106: 9})
    found = made(jobs, 5)
    assert seconds(found) == [100, 60, 103, 70, 106]
    assert found[1].start == EPOCH + 58 * SECOND


def test_late_events_do_not_end_the_holdoff_of_a_live_one(server, jobs):
    server.trigger(on="sample", watch="lab/x", holdoff=10)
    late = range(0, 400, 20)
    write(server, dict.fromkeys([1000, *late, 381, 1005, 1010], 0))
    assert seconds(made(jobs, 22)) == [1000, *late, 1010]


def test_a_cleared_ring_can_have_the_same_events_again(server, jobs):
    server.trigger(on="sample", watch="lab/x", holdoff=5)
    write(server, {10: 0, 20: 0, 30: 0})
    made(jobs, 3)
    with rbnb.Admin(server) as admin:
        admin.clear("lab")
    write(server, {10: 0, 20: 0})
    assert seconds(made(jobs, 5))[3:] == [10, 20]


def test_a_stamp_that_is_ahead_does_not_blind_a_threshold(server, jobs):
    server.trigger(on="threshold", watch="lab/x", above=1, holdoff=2)
    now = int(time.time())
    write(server, {now - 20: 0, now + 3000: 9})
    write(server, {now - 10 + at: value for at, value in enumerate([0, 9, 9, 9, 9, 0, 9])})
    assert seconds(made(jobs, 3)) == pytest.approx([now + 3000, now - 9, now - 4], abs=0.01)


@given(st.data())
def test_crossings_among_late_frames_are_those_of_a_plain_loop(data):
    sample = st.tuples(st.integers(0, 12), st.sampled_from([0.0, 3.0]))
    samples = data.draw(st.lists(sample, min_size=1, max_size=20))
    times, values = map(np.array, zip(*samples, strict=True))
    is_late = times < np.maximum.accumulate(times)
    expected, in_order = [], 0
    for at, (moment, value) in enumerate(samples):
        if is_late[at]:
            before = is_late[at - 1] and times[at - 1] <= moment and values[at - 1]
        else:
            before, in_order = in_order, value
        expected += [moment] * bool(value and not before)
    cuts = sorted(data.draw(st.sets(st.integers(0, len(samples)))) | {0, len(samples)})
    found, states = [], {}
    for part in map(slice, cuts, cuts[1:]):
        column, count = Numbers(("x",), SampleType("float64"), values[None, part]), len(times[part])
        track = Track(FrameLayout.even(count, 1), Timing([times[part]]), (column,))
        block = Block(0, count, [track], flags=is_late[part].astype(np.uint8) * LATE)
        late_names = {"x"} if is_late[part].any() else ()
        *_, hits, states = find_events(block, Levels(-np.inf, 1), states, late_names)
        found += hits.tolist()
    assert found == expected


def test_a_threshold_goes_on_from_a_checkpoint_of_format_1(server, jobs):
    server.trigger(on="threshold", watch="lab/x", above=1, holdoff=5)
    write(server, {10: 9})
    made(jobs, 1)
    server.stop()
    key, store = (
        keys.trigger("event", "lab"),
        LocalStore(server.data, 1 << 30, UNLIMITED, logging.getLogger()),
    )
    try:
        with store.snapshot() as snapshot:
            kept = json.loads(dict(snapshot.records(key))[key])
        del kept["states"], snapshot
        kept |= {"beyond": ["x"], "last_event": kept.pop("recent")[-1]}
        store.submit(SaveRecords("_jobs", {key: json.dumps(kept).encode()})).result()
    finally:
        store.close()
    server.start()
    write(server, {11: 9, 12: 0, 13: 9, 14: 0, 20: 9})
    assert seconds(made(jobs, 2)) == [10, 20]


def test_renaming_and_dropping_repeat_no_event(server, jobs):
    server.trigger(on="threshold", watch="lab*", above=1)
    write(server, {1: 9})
    write(server, {2: 9}, channel="junk")
    write(server, {3: 9}, "outside")
    made(jobs, 2)
    rename(server, "lab/x", "lab/y")
    with rbnb.Admin(server) as admin:
        admin.drop("lab/junk")
    rename(server, "lab", "lab2")
    rename(server, "outside", "lab3")
    write(server, {4: 9, 5: 0, 6: 9}, "lab2", "y")
    made(jobs, 3)
    write(server, {7: 0, 8: 9}, "lab3")
    made(jobs, 4)
    server.restart()
    write(server, {9: 9})
    found = made(jobs, 5)
    assert seconds(found) == [1, 2, 6, 8, 9]
    assert [job.metadata["channel"] for job in found[2:]] == ["lab2/y", "lab3/x", "lab/x"]


def test_a_backfill_neither_ends_nor_begins_a_silence(server, jobs):
    server.trigger(on="silence", watch="lab*", **{"for": 0.3})
    write(server, {100: 0})
    with rbnb.Source("lab", server, backfill=True) as card:
        times = iter(range(200, 10**6))
        until(lambda: card.flush({"x": 0.0, "only": 0.0}, time=next(times)) or jobs.list())
    server.restart()
    rename(server, "lab/x", "lab/y")
    rename(server, "lab", "lab2")
    push(server, [0], 7, "lab3")
    found = made(jobs, 2)
    assert [job.metadata["channel"] for job in found] == ["lab/x", "lab3/x"]
    assert seconds(found) == [100, 7]


def test_a_backfill_is_no_session_and_no_part_of_one(server, jobs, monkeypatch):
    monkeypatch.setattr(sessions, "_STEP_BYTES", 1)
    kinds = {kind: {"on": kind, "watch": "lab", "task": kind} for kind in ("connect", "leave")}
    server.configure(triggers=kinds)
    write(server, {1: 0}, backfill=True)
    with rbnb.Source("lab", server, late="merge") as source:
        made(jobs, 1)
        write(server, {2: 0}, backfill=True)
        for second in (100, 101, 50, 102):
            source.flush({"x": 0.0}, time=second)
            source.sync()
        write(server, {3: 0, time.time() + 3000: 0}, backfill=True)
    connect, leave = made(jobs, 2)
    assert (connect.task, leave.task, leave.start) == ("connect", "leave", EPOCH + 50 * SECOND)
    assert leave.end <= leave.created
