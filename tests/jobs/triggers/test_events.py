"""Events make jobs. A last, known event shows that no job is still to come."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.jobs.queue import queue
from rbnb.jobs.triggers.event_search import Levels, find_events
from rbnb.model.block import Block, Track
from rbnb.model.channel import SampleType
from rbnb.model.column import Numbers
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.timing import Timing
from rbnb.wire.endpoint import resolve
from tests.processes import RBNB, run, until
from tools.administration import delete_ring

SECOND = np.timedelta64(1, "s")
EPOCH = np.datetime64(0, "ns")


def push(server, values, start, name="lab", channel="x", **ring):
    with rbnb.Source(name, server, **ring) as source:
        source.flush({channel: values}, time=start, rate=1)


def made(jobs, count):
    return until(lambda: len(found := jobs.list()) >= count and found)


def seconds(found):
    return [(np.datetime64(job.metadata["time"][:-1]) - EPOCH) / SECOND for job in found]


def test_a_crossing_makes_a_job_with_its_window_and_its_facts(server, jobs):
    server.trigger(
        "shock",
        ["export", "analyse"],
        on="threshold",
        watch="buoy-*/acc/*",
        above=2,
        before="20s",
        after="40s",
        metadata={"site": "north"},
    )
    push(server, np.array([0, 2, 2.1, 5], "float32"), 100, "buoy-7", "acc/z")
    export, analyse = made(jobs, 2)
    assert (export.task, analyse.task, export.trigger) == ("export", "analyse", "shock")
    assert (export.start, export.end) == (EPOCH + 82 * SECOND, EPOCH + 142 * SECOND)
    assert export.channels == ("buoy-7/acc/*",)
    assert export.metadata == {
        "site": "north",
        "trigger": "shock",
        "time": "1970-01-01T00:01:42Z",
        "source": "buoy-7",
        "channel": "buoy-7/acc/z",
        "value": "2.1",
    }


def test_hold_off_and_the_level_outlast_frames_and_restarts(server, jobs):
    server.trigger(on="threshold", watch="lab/x", above=1, below=-1, holdoff=5)
    push(server, [0.0, 9, 0, 9, 0], 0)
    made(jobs, 1)
    server.restart()
    push(server, [9.0, 0, -9, -9, -9, -9, -9, -9, -9], 5)
    made(jobs, 2)
    server.restart()
    push(server, [-9, np.nan, -9, 0, 9], 14)
    assert seconds(made(jobs, 3)) == [1, 7, 18]


@given(st.data())
def test_crossings_are_those_of_a_plain_loop_however_frames_are_cut(data):
    sample = st.lists(st.sampled_from([-3.0, -1.0, 0.0, 1.0, 3.0, np.nan]), min_size=2, max_size=2)
    samples = data.draw(st.lists(sample, min_size=1, max_size=20))
    levels = data.draw(st.sampled_from([Levels(-1, 1), Levels(-np.inf, 1), Levels(-1, np.inf)]))
    expected, is_beyond = [], False
    for index, elements in enumerate(samples):
        outside = any(each > levels.above or each < levels.below for each in elements)
        expected += [index] * (outside and not is_beyond)
        is_beyond = outside or (is_beyond and any(np.isnan(elements)))
    cuts = sorted(data.draw(st.sets(st.integers(0, len(samples)))) | {0, len(samples)})
    found, states = [], {}
    for start, stop in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
        column = Numbers(("x",), SampleType("float64", (2,)), np.array([samples[start:stop]]))
        track = Track(
            FrameLayout.even(stop - start, 1), Timing([np.arange(start, stop)]), (column,)
        )
        *_, times, states = find_events(Block(0, stop - start, [track]), levels, states)
        found += times.tolist()
    assert found == expected


@pytest.mark.parametrize(
    ("values", "level"),
    [
        (np.array([0.1, 0.2], "float32"), {"above": 0.1}),
        (np.array([1, 2], "uint8"), {"above": 1.5, "below": -1000}),
        (np.array([False, True]), {"above": 0}),
        (np.array([1j, -3j]), {"above": 2}),
        (np.array([0, np.inf], "float16"), {"above": 60000}),
    ],
)
def test_a_level_suits_every_type_of_number(server, jobs, values, level):
    server.trigger(on="threshold", watch="lab", **level)
    push(server, ["text is passed over"], 0, channel="note")
    push(server, values, 0)
    assert seconds(made(jobs, 1)) == [1]


def test_each_line_of_a_detector_makes_a_job_around_its_own_time(server, jobs, scripted_agent):
    server.trigger(on="sample", watch="detector/line", before=1, after=2, channels="lab/mic")
    agent = scripted_agent()
    push(server, np.zeros(12), 0, channel="mic")
    with rbnb.Source("detector", server) as source:
        source.flush({"line": ["owl", "bat\0", "bat"]}, times=[5, 10, 11])
    found = made(jobs, 3)
    assert [job.metadata["value"] for job in found] == ["owl", "bat\ufffd", "bat"]
    assert [(job.start - EPOCH) / SECOND for job in found] == [4, 9, 10]
    assert [agent.run(), agent.run()] == [1, 2]
    waits = "its window is not complete until 'lab/mic' reaches 1970-01-01T00:00:13Z"
    assert jobs.get(3).reason == waits
    server.restart()
    agent.connect()
    assert jobs.get(3).state == "waiting"
    push(server, [0.0], 12, channel="mic")
    assert agent.run() == 3
    assert not jobs.get(3).incomplete


def test_a_crossing_that_comes_late_is_held_off_only_within_a_window(server, jobs):
    server.trigger(on="threshold", watch="lab", above=1, before=2, after=40)
    for channel, second in {"x": 50, "y": 48, "z": 20}.items():
        push(server, [9], second, channel=channel)
    assert seconds(made(jobs, 2)) == [50, 20]


def test_a_new_trigger_passes_over_the_past_and_an_old_one_catches_up(server, jobs):
    push(server, [9], 1)
    server.trigger(on="sample", watch="lab/x")
    push(server, [9], 2)
    made(jobs, 1)
    server.configure()
    push(server, [9], 3)
    server.trigger(on="sample", watch="lab/x")
    assert seconds(made(jobs, 2)) == [2, 3]


def test_a_ring_that_is_made_anew_is_watched_from_its_start(server, jobs):
    server.trigger(on="sample", watch="lab/x")
    push(server, [9, 9], 1, archive=0)
    made(jobs, 2)
    server.restart()
    push(server, [9], 1)
    made(jobs, 3)
    delete_ring(resolve(server), "lab")
    push(server, [9], 7)
    assert seconds(made(jobs, 4)) == [1, 2, 1, 7]


def test_a_restored_backup_repeats_no_event(server, jobs, tmp_path, nowhere):
    server.trigger(on="sample", watch="lab/x")
    push(server, [9, 9], 1)
    made(jobs, 2)
    run([*RBNB, "archive", "backup", tmp_path / "copy", "--data", server.data], nowhere, check=True)
    server.data = tmp_path / "copy"
    server.restart()
    push(server, [9], 3)
    assert seconds(made(jobs, 3)) == [1, 2, 3]


def test_with_no_room_a_trigger_waits_in_the_middle_of_a_frame(
    server, jobs, scripted_agent, monkeypatch
):
    monkeypatch.setattr(queue, "MAX_OF_A_TRIGGER", 2)
    server.trigger(on="sample", watch="lab/x")
    push(server, [0] * 5, 0)
    made(jobs, 2)
    assert "trigger 'event': it waits for room, since it has 2 unfinished" in server.problems()[-1]
    server.restart()
    agent = scripted_agent()
    assert [agent.run() for _ in range(5)] == [1, 2, 3, 4, 5]
    assert seconds(jobs.list()) == [0, 1, 2, 3, 4]


def test_frames_that_a_trigger_has_missed_are_told_of(server, jobs):
    server.trigger(on="sample", watch="lab/x")
    push(server, [0], 0, archive=2)
    made(jobs, 1)
    server.configure()
    for second in range(1, 6):
        push(server, [0], second)
    server.trigger(on="sample", watch="lab/x")
    assert seconds(made(jobs, 3)) == [0, 4, 5]
    assert "it may have missed events in 3 frames of 'lab'" in server.problems()[-1]


def test_a_trigger_with_nothing_to_watch_is_a_problem(server):
    server.trigger(on="threshold", watch="lab/x", above=1, channels=["{source}/y", "garden"])
    assert server.problems() == [
        "trigger 'event': its `channels` name 'garden', and there is no such source",
        "trigger 'event': there is nothing to watch in lab/x",
    ]
    push(server, [0], 0, "garden")
    push(server, [0], 0)
    until(lambda: not server.problems())


def test_a_silence_makes_one_job_until_the_channel_speaks_again(server, jobs):
    server.trigger(on="silence", watch="*/x", before=10, **{"for": 0.2})
    push(server, [0, 0], 100)
    (job,) = made(jobs, 1)
    assert (job.metadata["channel"], job.start) == ("lab/x", EPOCH + 91 * SECOND)
    server.restart()
    push(server, [0], 7, "other")
    made(jobs, 2)
    push(server, [0], 200)
    assert seconds(made(jobs, 3)) == [101, 7, 200]


def test_a_channel_that_speaks_is_not_silent_with_its_neighbour(server, jobs):
    server.trigger(on="silence", watch="lab", **{"for": 1})
    with rbnb.Source("lab", server) as source:
        source.flush({"dead": 0, "live": 0})
        (job,) = until(lambda: source.flush({"live": 0}) or jobs.list())
    assert job.metadata["channel"] == "lab/dead"


@pytest.fixture
def door(server):
    kinds = {kind: {"on": kind, "watch": "lab*", "task": kind} for kind in ("connect", "leave")}
    server.configure(triggers=kinds)


def visits(jobs, count):
    found = made(jobs, count)
    return {
        kind: [job.metadata["source"] for job in found if job.task == kind]
        for kind in ("connect", "leave")
    }


def test_each_session_connects_and_leaves_once_and_a_restart_is_neither(server, jobs, door):
    with rbnb.Source("lab", server) as source:
        source.flush({"x": 0}, time=5)
        made(jobs, 1)
        server.restart()
        source.flush({"x": 0}, time=6)
    push(server, [0], 0, "elsewhere")
    push(server, [0], 9)
    push(server, [0], 0, "lab-last")
    expected = ["lab", "lab", "lab-last"]
    assert visits(jobs, 6) == {"connect": expected, "leave": expected}
    first, second, _ = jobs.list(task="leave")
    assert (first.start, second.start) == (EPOCH + 5 * SECOND, EPOCH + 9 * SECOND)
    assert first.channels == ("lab/**",)


def test_a_source_leaves_when_its_link_stays_down(server, jobs, short_lease, door, relay):
    with rbnb.Source("lab", relay) as source:
        made(jobs, 1)
        relay.cut(refuse=True)
        assert visits(jobs, 2) == {"connect": ["lab"], "leave": ["lab"]}
        relay.cut()
        source.flush({"x": 0})
    assert visits(jobs, 4) == {"connect": ["lab"] * 2, "leave": ["lab"] * 2}


def test_sessions_that_wait_for_room_outlast_a_restart(server, jobs, scripted_agent, monkeypatch):
    monkeypatch.setattr(queue, "MAX_OF_A_TRIGGER", 1)
    server.trigger(on="leave", watch="lab")
    for second in range(3):
        push(server, [0], second)
    made(jobs, 1)
    server.restart()
    agent = scripted_agent()
    assert [(jobs.get(agent.run()).start - EPOCH) / SECOND for _ in range(3)] == [0, 1, 2]


def test_a_crossing_is_found_in_a_large_frame_that_has_left_the_cache(server, jobs):
    server.trigger(on="threshold", watch="lab/x", above=1)
    server.configure()
    push(server, 2.5 * (np.arange(100_000) == 77_777), 0, cache=1)
    push(server, np.zeros(100_000), 100_000)
    server.trigger(on="threshold", watch="lab/x", above=1)
    (job,) = made(jobs, 1)
    assert (seconds([job]), job.metadata["value"]) == ([77_777], "2.5")
