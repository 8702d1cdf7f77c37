"""Streams with late frames and backfills, and with channels and rings that are corrected."""

import math
import pickle
import time

import numpy as np
import pytest

import rbnb
from tests.oracle import contents, samples_of
from tests.processes import until


def write(server, times, name="lab", channel="x", **options):
    with rbnb.Source(name, server, **options) as source:
        for second in times:
            source.flush({channel: second}, time=second)


def fetched(stream, sink, *sources):
    """Wait until the stream has fetched all that these rings hold."""
    for ring in sink.sources(sources):
        goal = ring.ring_id, ring.frames.stop
        until(lambda: stream._fetcher.decoder.fetched.get(ring.name, ())[:2] == goal)  # noqa: B023
    until(lambda: stream._fetcher.inbox._deliveries)
    return stream


def take(stream, count):
    frames = [stream.get(timeout=30) for _ in range(count)]
    return [(name, each.values.item()) for frame in frames for name, each in frame.items()]


def test_frames_come_in_order_of_arrival_with_their_flags(server, sink):
    stream = sink.subscribe("lab")
    write(server, [5, 3, 6], late="merge")
    write(server, [1, 7], backfill=True)
    frames = [stream.get(timeout=30) for _ in range(5)]
    assert [(each["lab/x"].values.item(), each.late, each.backfill) for each in frames] == [
        *((5, False, False), (3, True, False), (6, False, False)),
        *((1, True, True), (7, False, True)),
    ]
    assert "frame 3 of 'lab', late, backfill" in repr(frames[3])
    assert pickle.loads(pickle.dumps(frames[1])).late
    assert not sink.request("lab").late


def test_a_batch_is_sorted_and_keeps_its_runs(server, sink):
    with rbnb.Source("lab", server, late="merge") as source:
        for start in (20, 0, 30, 10):
            values = {"mic": start + np.arange(5), "note": [f"{start}"] * 5}
            source.flush(values, rate=1, time=start)
        source.flush({"door": "a"}, time=1)
    batch = next(sink.subscribe("lab", start="oldest").batches())
    stored = sink.request("lab", last=math.inf)
    assert batch.late and contents(batch) == contents(stored)
    assert (batch["lab/mic"].runs, batch["lab/mic"].gaps) == (stored["lab/mic"].runs, [5, 10, 15])
    numbers, bounds = batch.frames_of("lab/note")
    assert (numbers.tolist(), bounds.tolist()) == ([1, 3, 0, 2], [0, 5, 10, 15, 20])


def test_a_backfill_comes_in_batches_of_its_own(server, sink):
    for times, is_backfill in ([10, 11], False), ([2, 1], True), ([12], False), ([3], True):
        write(server, times, backfill=is_backfill)
    stream, found = sink.subscribe("lab", start="oldest"), []
    while len(found) < 4:
        batch = next(stream.batches())
        found.append((batch["lab/x"].values.tolist(), batch.backfill))
        if len(found) == 2:
            assert take(sink.subscribe("lab", after=stream.position), 1) == [("lab/x", 12)]
    assert found == [([10, 11], False), ([1, 2], True), ([12], False), ([3], True)]


def test_a_monitor_gets_late_frames_but_no_backfill(server, sink):
    write(server, [100])
    stream = sink.monitor("lab", max_lag=60)
    assert take(stream, 1) == [("lab/x", 100)]
    write(server, range(20), backfill=True)
    write(server, [50], late="merge")
    frame = stream.get(timeout=30)
    assert (frame["lab/x"].values.item(), frame.late, frame.backfill) == (50, True, False)
    assert (frame.skipped, stream.skipped) == (0, 0)


def test_a_start_in_the_future_passes_over_late_frames_before_it(server, sink):
    write(server, [5])
    stream = sink.subscribe("lab", start=10)
    write(server, [7, 2, 11, 3], late="merge")
    assert take(stream, 2) == [("lab/x", 11), ("lab/x", 3)]


def test_each_series_has_the_metadata_of_its_own_samples(server, sink):
    with rbnb.Source("lab", server) as source:
        source.register("x", unit="V", attributes={"gain": 1})
        source.flush({"x": [1, 2]}, times=[1, 2])
        source.register("x", unit="kN", attributes={"gain": 2})
        source.flush({"x": 3}, time=3)
    write(server, [0], backfill=True)
    stream = sink.subscribe("lab", start="oldest")
    frames = [stream.get(timeout=30)["lab/x"] for _ in range(3)]
    assert [(each.unit, each.units, each.attributes["gain"]) for each in frames] == [
        *(("V", ["V"], 1), ("kN", ["kN"], 2), ("V", ["V"], 1))
    ]
    assert pickle.loads(pickle.dumps(frames[0])).unit == "V"
    assert [each["lab/x"].unit for each in sink.replay("lab", speed=math.inf)] == [*"VVV", "kN"]
    window = sink.request("lab", last=9)
    overview = sink.overview("lab", last=9)["lab/x"]
    recent = sink.rolling("lab", last=9).snapshot()["lab/x"]
    for each in (window["lab/x"], pickle.loads(pickle.dumps(window))["lab/x"], overview, recent):
        assert (each.unit, each.units) == (None, ["V", "kN"])
        assert "V then kN" in repr(each)
    assert sink.overview("lab", end=2.5)["lab/x"].units == ["V"]
    with pytest.warns(rbnb.DataWarning, match="mixes units.*'lab/x'"):
        assert len(window.to_pandas()) == 4


def test_a_unit_that_no_sample_of_the_window_has_does_not_count(server, sink, admin):
    with rbnb.Source("lab", server) as source:
        for second, unit in enumerate(["V", "kN", "V"]):
            source.register("x", unit=unit)
            source.flush({"x": second}, time=second)
    admin.hide("lab/x", 1, 2)
    for hidden, units in (False, ["V"]), (True, ["V", "kN"]):
        assert sink.request("lab", last=9, hidden=hidden)["lab/x"].units == units
        assert sink.overview("lab", last=9, hidden=hidden)["lab/x"].units == units


def test_a_channel_is_renamed_dropped_and_comes_back_with_another_type(server, sink, admin):
    stream = sink.subscribe("lab")
    write(server, [1])
    fetched(stream, sink, "lab")
    admin.rename("lab/x", "lab/y")
    write(server, [2], channel="y")
    fetched(stream, sink, "lab")
    admin.drop("lab/y")
    with rbnb.Source("lab", server) as source:
        source.flush({"y": "three"}, time=0)
    batches = fetched(stream, sink, "lab").batches()
    found = [
        (name, each.dtype, *each.values) for _ in "abc" for name, each in next(batches).items()
    ]
    assert found == [("lab/x", "float64", 1), ("lab/y", "float64", 2), ("lab/y", "text", "three")]


def test_every_position_around_a_ring_s_rename_resumes_with_each_frame_once(server, sink, admin):
    write(server, range(3))
    stream = fetched(sink.subscribe("*", start="oldest"), sink, "lab")
    admin.rename("lab", "rig")
    fetched(stream, sink, "rig")
    write(server, [3, 4], "rig")
    fetched(stream, sink, "rig")
    positions = []
    for name, second in [*(("lab/x", n) for n in range(3)), ("rig/x", 3), ("rig/x", 4)]:
        positions.append(stream.position)
        assert take(stream, 1) == [(name, second)]
    for first, position in enumerate(positions):
        with sink.subscribe("*", after=position) as resumed:
            assert take(resumed, 5 - first) == [("rig/x", n) for n in range(first, 5)]


def test_rings_that_take_each_other_s_names_keep_their_cursors(server, sink, admin):
    write(server, [1], "a")
    write(server, [2, 3], "b")
    position = sink.subscribe("*").position
    for old, new in ("a", "c"), ("b", "a"), ("c", "b"):
        admin.rename(old, new)
    write(server, [4], "a")
    write(server, [5], "b")
    assert sorted(take(sink.subscribe("*", after=position), 2)) == [("a/x", 4), ("b/x", 5)]


# ---- Rolling windows ----


def shows(rolling, values, name="lab/x"):
    def held():
        series = rolling.snapshot().get(name)
        return None if series is None else series.values.tolist()

    until(lambda: held() == values)


def test_a_rolling_window_takes_in_late_samples_that_belong_in_it(server, sink):
    write(server, [100, 104, 108])
    rolling = sink.rolling("lab", last=10)
    before = rolling.snapshot()
    write(server, [3, 102, 106, 104, 50], backfill=True)
    shows(rolling, [100, 102, 104, 106, 108])
    write(server, [101, 111], late="merge")
    shows(rolling, [102, 104, 106, 108, 111])
    assert before["lab/x"].values.tolist() == [100, 104, 108]
    assert not rolling.snapshot()["lab/x"].truncated


def test_a_rolling_window_keeps_what_its_ring_has_dropped(server, sink):
    write(server, [0], archive=3)
    rolling = sink.rolling("lab", last=100)
    for second in range(1, 8):
        write(server, [2 * second])
        shows(rolling, [*range(0, 2 * second + 1, 2)])
    write(server, [11], late="merge")
    shows(rolling, [0, 2, 4, 6, 8, 10, 11, 12, 14])


def test_a_rolling_window_follows_corrections(server, sink, admin):
    write(server, range(5))
    rolling, whole = sink.rolling("lab", last=4), sink.rolling("lab", last=4, hidden=True)
    with rbnb.Source("lab", server, late="replace") as source:
        source.flush({"x": [20, 30]}, times=[2, 3])
        shows(rolling, [1, 20, 30, 4])
        source.flush({"x": 40}, time=4)
        shows(rolling, [1, 20, 30, 40])
    span = admin.hide("lab/x", 4, 5)
    shows(rolling, [0, 1, 20, 30])
    shows(whole, [1, 2, 20, 3, 30, 4, 40])
    admin.unhide(span.id)
    shows(rolling, [1, 20, 30, 40])
    admin.describe("lab/x", unit="K")
    until(lambda: rolling.snapshot()["lab/x"].unit == "K")
    admin.rename("lab/x", "lab/y")
    shows(rolling, [1, 20, 30, 40], "lab/y")
    shows(rolling, None)
    admin.drop("lab/y")
    shows(rolling, None, "lab/y")


def test_a_rolling_window_learns_of_what_was_corrected_while_it_was_away(server, relay, admin):
    write(server, range(3))
    with rbnb.Sink(relay.address) as sink:
        rolling = sink.rolling("*", last=9)
        relay.cut(refuse=True)
        admin.hide("lab/x", 1, 2)
        relay.cut()
        shows(rolling, [0, 2])
        admin.rename("lab", "rig")
        shows(rolling, [0, 2], "rig/x")
        shows(rolling, None)


@pytest.mark.parametrize("opens_after", [0, 1, 2])
def test_a_stamp_far_ahead_neither_empties_nor_blinds_a_rolling_window(server, sink, opens_after):
    now, rolling = time.time(), None
    with rbnb.Source("lab", server, late="merge") as source:
        for step, seconds in enumerate([[-3, -2], [3000], [-1], [0]]):
            source.flush({"x": seconds}, times=[now + each for each in seconds])
            source.sync()
            rolling = sink.rolling("lab", last=10) if step == opens_after else rolling
            if rolling:
                source.flush({"mark": step})
                until(lambda: step in np.asarray(rolling.snapshot().get("lab/mark", [])))  # noqa: B023
                assert rolling.snapshot()["lab/x"].values[:2].tolist() == [-3, -2]
    shows(rolling, [-3, -2, -1, 0])


def test_a_rolling_window_follows_a_source_that_stays_ahead_and_comes_back(server, sink):
    now = time.time()
    rolling = sink.rolling("lab", last=10)
    with rbnb.Source("lab", server, late="merge") as source:
        for step, second in enumerate([-2, 3000, 3001, 3002]):
            source.flush({"x": second}, time=now + second)
            source.flush({"step": step})
            until(lambda: step in np.asarray(rolling.snapshot().get("lab/step", [])))  # noqa: B023
        shows(rolling, [3000, 3001, 3002])
        source.flush({"x": -1}, time=now - 1)
        shows(rolling, [-2, -1])


def test_a_rolling_window_settles_on_what_a_request_gives_after_any_order(server, sink):
    chance = np.random.default_rng(3)
    rolling = sink.rolling("lab", last=300)
    with (
        rbnb.Source("lab", server, late="merge") as live,
        rbnb.Source("lab", server, backfill=True, late="replace") as other,
    ):
        for step in range(300):
            writer = live if chance.random() < 0.9 else other
            times = np.sort(2 * step - chance.integers(0, 2 + 400 * (chance.random() < 0.2), 2))
            writer.flush({"x": [step, -step]}, times=times.tolist())
            if step % 7 == 0:
                writer.sync()
    stored = samples_of(sink.request("lab", last=300)["lab/x"])
    shows(rolling, [value for _, value in stored])
