"""`Sink.rolling`, and the buffer that holds each of its channels."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rbnb
from rbnb.client.stream.rolling_buffer import ChannelBuffer
from rbnb.client.stream.rolling_updater import WindowUpdater
from rbnb.model.channel import Channel
from rbnb.model.timing import Run, Timing, to_rate
from tests.oracle import contents, samples_of
from tests.processes import until
from tests.tokens import tokens
from tools.administration import clear_ring, delete_ring


def write(server, numbers, name="lab", **limits):
    with rbnb.Source(name, server, **limits) as source:
        for number in numbers:
            source.flush({"x": number}, time=number)


def settled(rolling, sink, last, patterns="lab/**"):
    """The snapshot, once it is what a request gives."""
    expected = contents(sink.request(patterns, last=last))
    until(lambda: contents(rolling.snapshot()) == expected)
    return rolling.snapshot()


@pytest.mark.parametrize("last", [0, "2s", math.inf])
def test_it_starts_filled_and_stays_what_a_request_gives(source, sink, last):
    source.register("later", unit="V")
    source.flush({"door": "open"}, time=-1_000)
    source.flush({"mic": np.zeros((50, 2), "int16")}, rate=10, time=0)
    source.sync()
    rolling = sink.rolling(["lab/**", "lab/absent"], last=last)
    first = rolling.snapshot()
    expected = contents(sink.request("lab/**", last=last))
    assert contents(first) == expected
    for number in range(40):
        source.flush({"mic": np.full((3, 2), number, "int16")}, rate=10)
        source.flush({"later": np.int8(number), "new": b"\0" * number}, time=number / 2)
    source.flush({"mic": np.ones((5, 2), "int16")}, rate=10, time=18)
    source.sync()
    snapshot = settled(rolling, sink, last)
    assert snapshot["lab/mic"].runs == sink.request("lab/mic", last=last)["lab/mic"].runs
    assert (snapshot["lab/later"].unit, snapshot["lab/later"].values.dtype) == ("V", np.int8)
    assert snapshot.skipped == 0 and not any(each.truncated for each in snapshot.values())
    assert contents(first) == expected
    with pytest.raises(ValueError, match="read-only"):
        snapshot["lab/mic"].values[0] = 1


@pytest.mark.parametrize("step", [0, 1])
@pytest.mark.parametrize(("early", "late"), [(0, 2), (2, 0), (3, 3)])
def test_the_seam_has_each_sample_once(source, sink, monkeypatch, step, early, late):
    """Samples arrive between the subscription and the request, and just after the request."""
    numbers = iter(range(100))

    def flush(count):
        for _ in range(count):
            number = next(numbers)
            source.flush({"x": number, "text": str(number)}, time=number * step)
        source.sync()

    def start(updater, start=WindowUpdater.start):
        flush(early)
        with updater.fetcher.lock:  # so that no frame is taken until all are stored
            start(updater)
            assert len(updater.window.channels["lab/x"]) == 4 + early
            flush(late)

    monkeypatch.setattr(WindowUpdater, "start", start)
    flush(4)
    rolling = sink.rolling("lab/*", last=50)
    assert settled(rolling, sink, 50)["lab/x"].values.tolist() == list(range(4 + early + late))
    flush(2)
    settled(rolling, sink, 50)


def test_it_answers_while_the_server_is_away_and_then_catches_up(server, sink, relay):
    write(server, range(5))
    with rbnb.Sink(relay.address) as distant:
        rolling = distant.rolling("lab/x", last=100)
        relay.cut(refuse=True)
        until(lambda: not rolling.connected)
        server.restart()
        write(server, range(5, 9))
        assert len(rolling.snapshot()["lab/x"]) == 5
        assert repr(rolling) == "<Rolling of 'lab/x', reconnecting>"
        relay.cut()
        assert settled(rolling, sink, 100).skipped == 0


@pytest.mark.parametrize(("replaced", "skipped"), [(False, 10), (True, None)])
def test_a_loss_shows(server, sink, relay, replaced, skipped):
    write(server, range(5), archive=5)
    with rbnb.Sink(relay.address) as distant:
        rolling = distant.rolling("lab/x", last=30)
        relay.cut(refuse=True)
        if replaced:
            delete_ring(server, "lab")
        write(server, range(2) if replaced else range(5, 20))
        relay.cut()
        snapshot = settled(rolling, sink, 30)
        assert (snapshot.skipped, rolling.skipped) == (skipped, skipped or 0)
        assert snapshot["lab/x"].truncated != replaced
        write(server, [46])
        until(lambda: rolling.snapshot()["lab/x"].values[-1] == 46)
        assert not rolling.snapshot()["lab/x"].truncated


def test_a_lasting_failure_is_raised(server, sink):
    rolling = sink.rolling("lab/x")
    server.stop()
    config = tokens(someone={"read": ["*"]})
    with rbnb.Server(listen=server.for_sinks.address, config=config), pytest.raises(rbnb.Denied):
        until(lambda: rolling.snapshot() is None)


def test_past_its_size_the_largest_channels_are_cut_short(source, sink, caplog):
    source.flush({"mic": np.arange(50_000.0)}, rate=1_000, time=0)
    source.flush({"temp": np.arange(10.0)}, rate=1, time=0)
    source.sync()
    rolling = sink.rolling("lab/*", last=math.inf, max_bytes="100kB")
    source.flush({"picture": [bytes(9_000)] * 50}, rate=1, time=0)
    until(lambda: "lab/picture" in rolling.snapshot())
    mic, temp, picture = rolling.snapshot().values()
    assert (len(temp), temp.truncated, mic.truncated, picture.truncated) == (10, False, True, True)
    assert 90_000 < mic.values.nbytes + 9_000 * len(picture) <= 100_000
    assert mic.values.tolist() == list(range(50_000 - len(mic), 50_000))
    assert caplog.text.count("needs more than max_bytes") == 1


def test_it_closes_alone_with_its_sink_and_when_dropped(sink):
    with sink.rolling("lab/x") as alone:
        assert len(alone.snapshot()) == 0
    dropped = sink.rolling("lab/x")._fetcher
    until(lambda: dropped.closed)
    other = sink.rolling("lab/x")
    sink.close()
    for rolling in (alone, other):
        with pytest.raises(rbnb.Closed):
            rolling.snapshot()


PIECES = st.tuples(st.sampled_from(["stamps", "run", "more"]), st.integers(0, 9), st.integers(1, 9))


@given(st.lists(PIECES, min_size=1, max_size=25), st.integers(1, 60))
def test_a_channel_is_trimmed_like_a_list_and_old_views_stay(pieces, length):
    buffer, run, samples, views = None, None, [], []
    for kind, pause, count in pieces:
        start = (samples[-1][0] if samples else 0) + pause
        if kind == "stamps":
            run, segment = None, start + np.arange(count, dtype=np.int64) // 2
        elif kind == "more" and run:
            segment = run = Run(run._anchor, run.rate, run.first + run.count, count)
        else:
            segment = run = Run(start, to_rate(4e8), 0, count)
        values = len(samples) + np.arange(count, dtype=np.int64)
        series = rbnb.Series("a/x", Channel("int64", ()), Timing([segment]), values)
        samples += samples_of(series)
        buffer = buffer or ChannelBuffer(series, length)
        buffer.extend(series)
        views.append((buffer.series(), [s for s in samples if s[0] > samples[-1][0] - length]))
        assert len(buffer._values._array) <= 2 * len(buffer)
    for view, expected in views:
        assert samples_of(view) == expected


def test_a_ring_that_is_cleared_and_starts_over_earlier_is_not_mixed_with_its_past(server, sink):
    write(server, range(5, 9))
    with sink.rolling("lab/x", last=math.inf) as rolling:
        clear_ring(server, "lab")
        write(server, range(2))
        until(lambda: rolling.snapshot()["lab/x"].values.tolist() == [0, 1])
