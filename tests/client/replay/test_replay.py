"""`Sink.replay`: order, timing, slow readers, and rings that change meanwhile."""

import asyncio
import gc
import math
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from rbnb.client.replay import replay, resumable_request
from rbnb.server.rpc.quotas import ReplyQuota
from rbnb.store.query import request
from tests.oracle import nanoseconds, samples_of
from tests.processes import until
from tools.administration import clear_ring, delete_ring

INF = math.inf


@pytest.fixture
def small_steps(monkeypatch):
    """Small chunks, and a call that is given up as soon as one of them waits."""
    monkeypatch.setattr(request, "MAX_SHARE", 1024)
    monkeypatch.setattr(resumable_request, "AHEAD_BYTES", 2)
    monkeypatch.setattr(replay, "HOLD_SECONDS", 0)


def write(server, times, name="lab", channel="x", **limits):
    with rbnb.Source(name, server, **limits) as source:
        for second in times:
            source.flush({channel: second}, time=second)


def gathered(frames):
    """Also checks that no frame has a sample earlier than one of the frame before."""
    found, reached = {}, -INF
    for frame in frames:
        times = [time for series in frame.values() for time in nanoseconds(series)]
        assert min(times) >= reached
        reached = max(times)
        for name, series in frame.items():
            found.setdefault(name, []).extend(samples_of(series))
    return found


def requested(sink, patterns, **window):
    return {
        name: samples_of(each) for name, each in sink.request(patterns, **window).items() if each
    }


def values(frames, name="lab/x"):
    return [value for _, value in gathered(frames)[name]]


def test_slow_samples_come_one_instant_of_one_source_at_a_time(server, sink):
    write(server, [0, 2, 4], "a")
    write(server, [1, 2, 3], "b")
    frames = list(sink.replay("**", speed=INF))
    shown = [(each.source, each[f"{each.source}/x"].values.item()) for each in frames]
    assert shown == [("a", 0), ("b", 1), ("a", 2), ("b", 2), ("b", 3), ("a", 4)]
    assert {(each.frames, each.skipped) for each in frames} == {(None, 0)}


@pytest.mark.parametrize(("speed", "size"), [(INF, 80), (100, 80), (0.5, 40)])
def test_fast_channels_come_in_slices_with_their_runs(server, sink, speed, size):
    for name in "ab":
        with rbnb.Source(name, server) as source:
            source.register("mic", unit="Pa", attributes={"gain": 2})
            source.flush({"mic": np.arange(240, dtype="int16")}, rate=8_000, time=5)
    frames = list(sink.replay("**", speed=speed))
    assert gathered(frames) == requested(sink, "**", last=INF)
    for number, frame in enumerate(frames):
        mic = frame["b/mic"]
        assert (frame.source, mic.unit, mic.attributes) == (None, "Pa", {"gain": 2})
        (run,) = mic.runs
        assert (run.anchor, run.first, run.count) == (np.datetime64(5, "s"), number * size, size)


@pytest.mark.parametrize("way", ["for", "batches", "get", "async"])
def test_no_sample_is_early(source, sink, way):
    source.flush({"mic": np.arange(300)}, rate=1_000, time=100)
    source.flush({"door": ["a", "b"]}, times=[100.05, 100.4])
    source.sync()
    stream, frames = sink.replay("lab/*", speed=4), []

    def check(frame):
        newest = max(nanoseconds(series)[-1] for series in frame.values())
        assert time.monotonic() - began >= (newest / 1e9 - 100) / 4 - 1e-9
        frames.append(frame)

    async def read():
        async for frame in stream:
            check(frame)

    began = time.monotonic()
    if way == "async":
        asyncio.run(read())
    elif way == "get":
        with pytest.raises(rbnb.Closed, match="has ended"):
            while True:
                if (frame := stream.get(timeout=0.001)) is not None:
                    check(frame)
    else:
        for frame in stream.batches() if way == "batches" else stream:
            check(frame)
    assert gathered(frames) == requested(sink, "lab/*", last=INF)


def test_lateness_does_not_add_up(server, sink, monkeypatch):
    write(server, range(10))
    now = [50.0]
    monkeypatch.setattr(replay, "monotonic", lambda: now[0])
    stream = sink.replay("lab/x", speed=2)

    def due_at(second):
        now[0] = second
        return [each["lab/x"].values.item() for each in iter(lambda: stream.get(timeout=0), None)]

    assert due_at(100) == [0]  # the clock starts with the first read
    assert due_at(100.499) == []
    assert due_at(101.9) == [1, 2, 3]
    assert due_at(102) == [4]
    now[0] = 103.7
    assert next(stream.batches())["lab/x"].values.tolist() == [5, 6, 7]
    assert stream.position == "1970-01-01T00:00:08Z"
    assert values(sink.replay("lab/x", start=stream.position, speed=INF)) == [8, 9]


WINDOWS = [
    ({}, {"reference": "oldest", "duration": INF}),
    ({"start": 3}, {"start": 3, "duration": INF}),
    ({"duration": 2}, {"reference": "oldest", "duration": 2}),
    *[
        (window, window)
        for window in (
            {"start": 2, "end": 4.5},
            {"start": 1, "duration": 3},
            {"end": 2},
            {"last": 2},
            {"last": 2, "reference": "aligned"},
            {"start": 500, "end": 600},
        )
    ],
]


def test_every_window_gives_what_a_request_does_over_many_calls(server, sink, small_steps):
    chance = random.Random(7)
    with rbnb.Source("a", server) as a, rbnb.Source("b", server) as b:
        a.register("never")
        a.flush({"mic": np.arange(500)}, rate=100, time=0)
        a.flush({"late": np.arange(200)}, rate=50, time=30)
        for name in ("x", "y"):  # more samples of one time than a chunk holds
            times = sorted(chance.choices([1, 2.5, 4, 4.01, 6], k=400))
            b.flush({name: np.arange(400)}, times=times)
        b.flush({"note": ["up", "down"]}, times=[-9, 2.5])
    for window, same in WINDOWS:
        stream = sink.replay("**", speed=INF, **window)
        assert gathered(stream) == requested(sink, "**", **same), window


def test_what_is_flushed_after_the_call_is_left_out(source, sink, small_steps):
    source.flush({"x": np.arange(500)}, rate=10, time=0)
    source.sync()
    stream = sink.replay("lab/*", speed=INF)
    source.flush({"x": np.arange(500), "y": np.arange(500)}, rate=10, time=50)
    source.sync()
    assert gathered(stream.batches()) == requested(sink, "lab/x", end=50)


def test_a_paused_replay_holds_nothing_and_outlasts_a_restart(
    server, sink, small_steps, monkeypatch
):
    with rbnb.Source("lab", server) as source:
        source.flush({"x": np.arange(3 << 20, dtype="int32")}, rate=10**8, time=0)
    monkeypatch.setattr(request, "MAX_SHARE", 1 << 20)
    held, hold, free = [], ReplyQuota.hold, ReplyQuota.free
    monkeypatch.setattr(
        ReplyQuota, "hold", lambda pace, size: (held.append(size), hold(pace, size))
    )
    monkeypatch.setattr(
        ReplyQuota, "free", lambda pace, size: (held.append(-size), free(pace, size))
    )
    stream = sink.replay("lab/x", speed=INF)
    frames = [next(stream)]
    until(lambda: stream._fetcher._awaits_room and sum(held) == 0)
    assert max(held) >= 1 << 20
    assert stream._fetcher.inbox._nbytes < 2 << 20
    server.stop()
    while (frame := stream.get(timeout=0)) is not None:
        frames.append(frame)
    until(lambda: not stream.connected)
    server.start()
    whole = np.concatenate([frame["lab/x"].values for frame in [*frames, *stream]])
    np.testing.assert_array_equal(whole, np.arange(3 << 20))


@pytest.mark.parametrize("fate", ["overtaken", "cleared", "deleted", "replaced"])
def test_a_ring_that_moves_on_is_an_error_after_what_was_read(server, sink, small_steps, fate):
    write(server, range(500), archive=500)
    stream, frames = sink.replay("lab/x", speed=INF), []
    until(lambda: stream._fetcher._awaits_room)
    if fate != "overtaken":
        (clear_ring if fate == "cleared" else delete_ring)(server, "lab")
    if fate in ("overtaken", "replaced"):
        write(server, range(500, 900) if fate == "overtaken" else range(500))
    with pytest.raises(rbnb.Overrun):
        frames.extend(stream)
    assert 0 < len(frames) < 400
    assert values(frames) == list(range(len(frames)))
    assert list(stream) == []


def test_drops_that_it_does_not_need_are_no_error(server, sink, small_steps):
    write(server, range(300), "old", archive=300)
    write(server, range(1_000, 1_020), "full", archive=5)
    stream = sink.replay("**", speed=INF)
    frames = [next(stream) for _ in range(50)]
    write(server, range(300, 310), "old")
    found = gathered([*frames, *stream])
    assert [len(found["old/x"]), len(found["full/x"])] == [300, 5]


def test_an_expired_start_warns(server, sink):
    write(server, range(10), archive=3)
    with pytest.warns(rbnb.DataWarning, match="expired.*'lab/x'") as caught:
        frames = list(sink.replay("lab/x", start=2, speed=INF))
    assert caught[0].filename == __file__
    assert values(frames) == [7, 8, 9]
    assert frames[0]["lab/x"].truncated
    with pytest.warns(rbnb.DataWarning, match="expired"):
        assert list(sink.replay("lab/x", start=2, end=4)) == []
    assert next(sink.replay("lab/x", last=9))["lab/x"].truncated
    assert not next(sink.replay("lab/x"))["lab/x"].truncated


@pytest.mark.parametrize(
    "options",
    [
        *({"speed": speed} for speed in (0, -1, math.nan, -INF, "fast", None, True)),
        {"duration": 0},
        {"start": 1, "last": 1},
        {"start": 1, "reference": "next"},
    ],
)
def test_nonsense_is_refused_before_connecting(options):
    with rbnb.Sink() as sink, pytest.raises(ValueError, match=r"speed|longer|last|reference"):
        sink.replay("lab/x", **options)


def test_names_and_servers_that_are_not_there(server, sink, nowhere):
    write(server, [1])
    with pytest.raises(rbnb.NotFound, match="no source 'labs'; did you mean 'lab'"):
        sink.replay(["lab", "labs"])
    assert values(sink.replay("lab")) == [1]
    assert list(sink.replay("other/*")) == []
    with rbnb.Sink(nowhere) as lost, pytest.raises(rbnb.Unavailable):
        lost.replay("lab/x")


@pytest.mark.parametrize("closed", ["stream", "sink"])
def test_closing_ends_a_wait_for_a_distant_sample(server, sink, closed):
    write(server, [0, 10**6])
    stream, first = sink.replay("lab/x"), threading.Event()
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(lambda: [first.set() for _ in stream])
        assert first.wait(30)
        (stream if closed == "stream" else sink).close()
        assert len(reader.result(timeout=30)) == 1


def test_a_dropped_replay_ends(server, sink, small_steps):
    write(server, range(500))
    fetcher = sink.replay("lab/x")._fetcher
    gc.collect()
    until(lambda: fetcher.closed)


def test_hidden_samples_are_played_only_if_asked_for(server, sink, small_steps):
    write(server, range(300))
    with rbnb.Admin(server) as admin:
        for start in (0, 100, 290):
            admin.hide("lab/x", start, start + 10)
    for window, same in WINDOWS:
        for hidden in (False, True):
            stream = sink.replay("lab", speed=INF, hidden=hidden, **window)
            assert gathered(stream) == requested(sink, "lab", hidden=hidden, **same), window


@pytest.mark.parametrize("change", ["late", "hide", "replace"])
def test_a_change_to_what_was_read_neither_doubles_nor_skips(server, sink, small_steps, change):
    write(server, range(0, 1_000, 2))
    stream = sink.replay("lab/x", speed=INF)
    until(lambda: stream._fetcher._awaits_room)
    reached = stream._fetcher._chunk_source._resume_at // 10**9
    assert 0 < reached < 900
    if change == "hide":
        with rbnb.Admin(server) as admin:
            admin.hide("lab/x", 0, reached + 1)
    elif change == "replace":
        with rbnb.Source("lab", server, late="replace") as source:
            source.flush({"x": [-1, -1]}, times=[0, reached])
    write(server, [1, reached - 1, 901], backfill=True)
    assert values(stream) == sorted([*range(0, 1_000, 2), 901])


def test_a_loss_is_an_error_even_if_older_samples_have_arrived_since(server, sink, small_steps):
    write(server, range(100, 600), archive=500)
    stream = sink.replay("lab/x", start=100, speed=INF)
    until(lambda: stream._fetcher._awaits_room)
    write(server, np.arange(450) / 10, backfill=True)
    with pytest.raises(rbnb.Overrun, match="dropped samples of 'lab/x'"):
        list(stream)


def test_a_channel_that_is_renamed_meanwhile_is_an_error(server, sink, small_steps):
    write(server, range(500))
    stream = sink.replay("lab", speed=INF)
    until(lambda: stream._fetcher._awaits_room)
    with rbnb.Admin(server) as admin:
        admin.rename("lab/x", "lab/y")
    with pytest.raises(rbnb.Overrun, match="renamed"):
        list(stream)
