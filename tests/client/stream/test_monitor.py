"""Monitor, without depending on the clock. benchmarks/ has it in real time."""

import math

import numpy as np
import pytest

import rbnb
from rbnb.client.stream import inbox
from tests.processes import until


def make_stale(stream, end):
    """Wait until the frames before `end` are at the sink, and age them past any lag."""
    fetcher = stream._fetcher
    until(lambda: fetcher.inbox._deliveries and fetcher.inbox._deliveries[-1].end == end)
    with fetcher.changed:
        for delivery in fetcher.inbox._deliveries:
            delivery.stale_at = -math.inf


def shown(frame):
    values = {name: series.values.tolist() for name, series in frame.items()}
    return frame.frames[0], frame.skipped, values


def test_it_starts_with_the_newest_frame_of_each_channel(server, source, sink, small_blocks):
    source.flush({"rare": "a", "fast": 0})
    for number in range(1, 2000):
        source.flush({"fast": number})
    source.close()
    server.restart()
    stream = sink.monitor("lab/*", max_lag=0)
    assert shown(stream.get()) == (0, 0, {"lab/rare": ["a"]})
    assert shown(stream.get()) == (1999, 0, {"lab/fast": [1999]})
    assert stream.get(timeout=0.05) is None


def test_a_sink_that_keeps_up_loses_nothing(source, sink):
    stream = sink.monitor("lab/x", max_lag="1h")
    for number in range(3000):
        source.flush({"x": number})
        source.flush({"other": 0})
    frames = [stream.get(timeout=30) for _ in range(3000)]
    assert [frame["lab/x"].values[0] for frame in frames] == list(range(3000))
    assert stream.skipped == 0


def test_stale_frames_are_skipped_except_for_a_channels_newest(source, sink):
    stream = sink.monitor("lab/*", max_lag="1h")
    for number in range(100):
        source.flush({"fast": number} | ({"rare": number} if number in (10, 20) else {}))
    make_stale(stream, 100)
    assert shown(stream.get()) == (20, 20, {"lab/rare": [20]})
    assert shown(stream.get()) == (99, 78, {"lab/fast": [99]})
    assert stream.skipped == 98


def test_fresh_frames_replace_even_the_last_stale_one(source, sink):
    stream = sink.monitor("lab/x", max_lag="1h")
    source.flush({"x": 0})
    make_stale(stream, 1)
    source.flush({"x": 1})
    source.flush({"x": 2})
    until(lambda: stream._fetcher.inbox._deliveries[-1].end == 3)
    assert shown(next(stream.batches())) == (1, 1, {"lab/x": [1, 2]})


def test_every_frame_is_either_handed_on_or_counted(source, sink):
    stream = sink.monitor("lab/x", max_lag=0)
    handed = skipped = 0
    for number in range(2000):
        source.flush({"x": number})
        if number % 100 == 0:
            source.sync()
    for frame in stream:
        handed, skipped = handed + 1, skipped + frame.skipped
        assert frame["lab/x"].values[0] == frame.frames[0] == handed + skipped - 1
        if frame.frames[0] == 1999:
            break
    assert skipped > 1800


def test_an_unread_monitor_stays_small_and_current(source, sink):
    stream = sink.monitor("lab/*", max_lag=0)
    source.flush({"rare": 7})
    for number in range(300):
        source.flush({"x": np.full(1 << 15, number)})
        if number % 4 == 3:
            source.sync()
            assert stream._fetcher.inbox._nbytes < 2 * inbox.AHEAD_BYTES
    until(lambda: stream._fetcher.inbox._deliveries[-1].end == 301)
    assert shown(stream.get()) == (0, 0, {"lab/rare": [7]})
    last = stream.get()
    assert (last.frames[0], last.skipped, last["lab/x"].values[0, 0]) == (300, 299, 299)


def test_what_came_during_an_outage_is_skipped_at_the_server(source, relay):
    source.flush({"x": 0})
    source.sync()
    with rbnb.Sink(relay) as sink:
        stream = sink.monitor("lab/*", max_lag="1h")
        assert shown(stream.get()) == (0, 0, {"lab/x": [0]})
        relay.cut(refuse=True)
        until(lambda: not stream.connected)
        for number in range(1, 50):
            source.flush({"rare" if number == 5 else "x": number})
        source.sync()
        relay.cut()
        assert shown(stream.get()) == (5, 4, {"lab/rare": [5]})
        assert shown(stream.get()) == (49, 43, {"lab/x": [49]})


def test_frames_of_other_channels_are_no_skip(source, sink):
    stream = sink.monitor("lab/rare", max_lag=0)
    for _ in range(20):
        source.flush({"fast": 0})
        source.sync()
    until(lambda: stream._fetcher.inbox.position["lab"].frame == 20)
    source.flush({"rare": 1})
    assert shown(stream.get()) == (20, 0, {"lab/rare": [1]})


@pytest.mark.parametrize("server", ["alone"], indirect=True)  # a cluster does not lose it
def test_it_follows_a_ring_that_is_replaced(server, sink):
    stream = sink.monitor("*/x")
    for number in range(2):
        with rbnb.Source("lab", server, archive=0) as source:
            source.flush({"x": number})
        assert shown(stream.get(timeout=30)) == (0, 0, {"lab/x": [number]})
        server.restart()
