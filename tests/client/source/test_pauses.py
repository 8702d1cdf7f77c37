"""A run that falls behind the clock has paused, which leaves a gap, or stalled, which does not."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rbnb
from tests.clocks import MINUTE, MS, T0, S
from tests.oracle import nanoseconds
from tests.processes import until

RATE, COUNT = 2000, 200
LENGTH = COUNT * S // RATE

pytestmark = pytest.mark.filterwarnings("ignore:.*behind the clock:rbnb.DataWarning")


@pytest.fixture
def server(clocks, alone_server):
    return alone_server


class Card:
    """Delivers samples whose values are their true times, in milliseconds from the start."""

    def __init__(self, source, clocks, form="dict"):
        self._source, self._clocks, self._form = source, clocks, form
        self._end = clocks.now

    def read(self, count=1, *, takes=LENGTH):
        """From its buffer, if that has samples, each read `takes` this long."""
        for _ in range(count):
            values = (self._end - T0 + np.arange(1, COUNT + 1) * (S // RATE)) / MS
            self._end += LENGTH
            self._clocks.now = max(self._clocks.now + takes, self._end)
            if self._form == "table":
                self._source.flush(np.stack([values] * 2, 1), channels=["x", "y"], rate=RATE)
            elif self._form == "apart":
                self._source.flush({"x": values}, rate=RATE)
                self._source.flush({"y": values}, rate=RATE)
                self._source.flush({"temp": 20.0})
            else:
                self._source.flush({"x": values, "y": values}, rate=RATE)

    def pause(self, length):
        self._end = self._clocks.tick(length)


def gaps(sink):
    """Also checks that each sample has its true time."""
    x, y = sink.request(["lab/x", "lab/y"], last=math.inf).values()
    assert nanoseconds(x) == nanoseconds(y) == (T0 + (x.values * MS).astype(int)).tolist()
    assert x.gaps == y.gaps
    return [each / COUNT for each in x.gaps], len(x) / COUNT


@pytest.mark.parametrize("form", ["dict", "table", "apart"])
@pytest.mark.parametrize("track_clock", [False, True])
@pytest.mark.parametrize("pause", [1200 * MS, 30 * S, 86_400 * S])
def test_a_pause_leaves_a_gap_before_the_first_flush_after_it(
    server, sink, clocks, pause, track_clock, form
):
    with rbnb.Source("lab", server, track_clock=track_clock) as lab:
        card = Card(lab, clocks, form)
        card.read(50)
        card.pause(pause)
        card.read(100)
    assert gaps(sink) == ([50], 150)


@pytest.mark.parametrize("track_clock", [False, True])
@pytest.mark.parametrize("takes", [0, LENGTH // 2, LENGTH * 9 // 10])
def test_a_stall_moves_nothing(server, sink, clocks, takes, track_clock):
    with rbnb.Source("lab", server, track_clock=track_clock) as lab:
        card = Card(lab, clocks)
        card.read(50)
        clocks.tick(5 * S)
        card.read(600, takes=takes)
    assert gaps(sink) == ([], 650)


def test_a_stall_that_overflows_the_buffer_leaves_a_gap_of_what_was_lost(server, sink, clocks):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        card.read(10)
        card.pause(8 * S)
        clocks.tick(2 * S)
        card.read(100, takes=0)
    assert gaps(sink) == ([10], 110)


def test_pauses_in_quick_succession_each_leave_their_gap(server, sink, clocks):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        for count in (3, 1, 2, 1):
            card.read(count)
            card.pause(10 * S)
    assert gaps(sink) == ([3, 4, 6], 7)


@pytest.mark.parametrize("stall", [1500 * MS, 5 * S])
def test_two_stalls_in_a_row_move_nothing(server, sink, clocks, stall):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        card.read(5)
        clocks.tick(stall)
        card.read(1, takes=0)
        clocks.tick(1500 * MS)
        card.read(200, takes=LENGTH // 2)
    assert gaps(sink) == ([], 206)


@pytest.mark.parametrize("pieces", [1, 2, 5])
def test_bursts_that_are_flushed_in_pieces_each_get_their_time(server, sink, clocks, pieces):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        card.read(1)
        for _ in range(8):
            card.pause(1500 * MS)
            clocks.tick(pieces * LENGTH)
            card.read(pieces, takes=0)
        until(lambda: lab.pending <= 6 * pieces)
    assert gaps(sink) == ([*range(1, 8 * pieces + 1, pieces)], 8 * pieces + 1)


@pytest.mark.parametrize("verdict", ["sync", "time"])
def test_a_pause_just_after_a_verdict_is_noticed_too(server, sink, clocks, verdict):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        card.read(1)
        for pause in (30 * S, 20 * S, 10 * S):
            card.pause(pause)
            card.read(1)
            if verdict == "sync":
                lab.sync()
            else:
                card.pause(3 * S)
                with lab._outbox.lock:
                    lab._uplink.wake()  # it sleeps by the real clock
                until(lambda: not lab.pending)
    assert gaps(sink) == ([1, 2, 3], 4)


def away_for(length, server, clocks, lab, call):
    """The call waits in the source, until the server is back after so long."""

    def come_back():
        until(lambda: len(lab._outbox.changed._waiters))
        clocks.tick(length)
        server.start()

    server.stop()
    with ThreadPoolExecutor() as pool:
        back = pool.submit(come_back)
        call()
        back.result()


@pytest.mark.parametrize("queue_bytes", [20_000, 200_000])
def test_a_wait_for_room_is_no_pause(server, sink, clocks, queue_bytes):
    with rbnb.Source("lab", server, queue_bytes=queue_bytes) as lab:
        card = Card(lab, clocks)
        away_for(17 * S, server, clocks, lab, lambda: card.read(500, takes=LENGTH // 5))
    assert gaps(sink) == ([], 500)


@pytest.mark.parametrize("is_buffered", [True, False])
def test_a_wait_in_sync_is_no_pause_if_the_run_then_catches_up(server, sink, clocks, is_buffered):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        card.read(5)
        away_for(5 * S, server, clocks, lab, lambda: (card.read(1), lab.sync()))
        if not is_buffered:
            card.pause(0)
        for _ in range(100):
            card.read(1, takes=LENGTH // 5)
            lab.sync()
    if is_buffered:
        assert gaps(sink) == ([], 106)
    else:  # each sync needs its frame at once, so the gap is late by the grace of an excuse
        series = sink.request("lab/x", last=math.inf)["lab/x"]
        assert (series.gaps, nanoseconds(series)[-1]) == ([9 * COUNT], clocks.now)


def test_a_run_that_a_sync_has_moved_too_far_draws_near_again(server, sink, clocks):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        card.read(5)
        clocks.tick(2 * S)
        card.read(1, takes=0)
        lab.sync()
        with pytest.warns(rbnb.DataWarning, match="1.9 s ahead of the clock"):
            card.read(600, takes=0)
    series = sink.request("lab/x", last=math.inf)["lab/x"]
    assert len(series.gaps) == 1 and abs(nanoseconds(series)[-1] - clocks.now) < 20 * MS


def test_a_slow_sensor_that_misses_a_reading_has_a_gap_soon(server, sink, clocks):
    with rbnb.Source("lab", server) as lab:
        for name, period in (("second", S), ("minute", 60 * S)):
            for step in (period, period, 2 * period - MS):
                clocks.tick(step)
                lab.flush({name: [0.0]}, rate=S / period)
            clocks.tick(2500 * MS)
            until(lambda: not lab.pending)
    assert [each.gaps for each in sink.request("lab/*", last=math.inf).values()] == [[2], [2]]


def test_short_pauses_that_add_up_are_logged(server, clocks, caplog):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        for _ in range(20):
            card.read(1)
            card.pause(800 * MS)
    assert caplog.text.count("has slipped 5.6 s behind the clock") == caplog.text.count("slip") == 1


def test_a_sync_brings_the_verdict(server, sink, clocks):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        card.read(5)
        card.pause(30 * S)
        card.read(1)
        lab.sync()
        assert gaps(sink) == ([5], 6)
        card.read(5)
    assert gaps(sink) == ([5], 11)


def test_frames_wait_for_the_verdict_only_until_it_is_due(server, sink, clocks):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        card.read(5)
        card.pause(30 * S)
        card.read(2)
        until(lambda: lab.pending == 2)
        assert gaps(sink) == ([], 5)
        clocks.tick(3 * S)
        until(lambda: not lab.pending)
        assert gaps(sink) == ([5], 7)


def test_a_pause_before_the_first_connection(server, sink, clocks):
    server.stop()
    clocks.source_error = -T0
    with pytest.warns(rbnb.DataWarning), rbnb.Source("lab", server, wait=False) as lab:
        card = Card(lab, clocks)
        card.read(5)
        card.pause(30 * S)
        card.read(50)
        card.pause(30 * S)
        card.read(1)
        server.start()
        until(lambda: lab.connected)
        card.read(5)
    assert gaps(sink) == ([5, 55], 61)


@pytest.mark.parametrize("is_pause", [False, True])
def test_the_first_connection_forces_no_verdict(server, sink, clocks, is_pause):
    server.stop()
    clocks.source_error = -T0
    with pytest.warns(rbnb.DataWarning), rbnb.Source("lab", server, wait=False) as lab:
        card = Card(lab, clocks)
        card.read(5)
        (card.pause if is_pause else clocks.tick)(5 * S)
        card.read(1, takes=0)
        server.start()
        until(lambda: lab.connected)
        card.read(100, takes=0)
    assert gaps(sink) == ([5] * is_pause, 106)


def test_another_threads_wait_excuses_no_pause(server, sink, clocks):
    with rbnb.Source("lab", server) as lab:
        card = Card(lab, clocks)
        card.read(5)
        with ThreadPoolExecutor() as pool:
            other = pool.submit(
                away_for, 30 * S, server, clocks, lab, lambda: (lab.flush({"z": 0}), lab.sync())
            )
            other.result()
        card.pause(0)
        card.read(1)
    assert gaps(sink) == ([5], 6)


@pytest.mark.parametrize("has_flushed", [False, True])
def test_a_wait_in_a_pool_on_behalf_of_the_run_is_no_pause(server, sink, clocks, has_flushed):
    with rbnb.Source("lab", server) as lab, ThreadPoolExecutor(1) as pool:
        card = Card(lab, clocks)
        if has_flushed:
            pool.submit(card.read, 5).result()
        else:
            card.read(5)
        away_for(5 * S, server, clocks, lab, lambda: (card.read(1), pool.submit(lab.sync).result()))
        for _ in range(100):
            card.read(1, takes=LENGTH // 5)
            pool.submit(lab.sync).result()
    assert gaps(sink) == ([], 106)


@pytest.mark.parametrize("error", [-10 * MINUTE, 10 * MINUTE])
def test_a_wait_for_room_before_the_first_connection_delays_no_later_verdict(
    server, sink, clocks, error
):
    server.stop()
    clocks.source_error = error
    with (
        pytest.warns(rbnb.DataWarning),
        rbnb.Source("lab", server, wait=False, queue_bytes=200_000) as lab,
    ):
        card = Card(lab, clocks)
        with pytest.raises(rbnb.Timeout):
            for _ in range(1000):
                lab.flush({"z": np.zeros(1000)}, timeout=0)
        server.start()
        lab.sync()
        card.read(5)
        card.pause(30 * S)
        card.read(2)
        clocks.tick(3 * S)
        until(lambda: not lab.pending)
    assert gaps(sink) == ([5], 7)


def test_a_queue_that_fills_up_before_the_verdict_loses_nothing(server, sink, clocks):
    with rbnb.Source("lab", server, queue_bytes=20_000) as lab:
        card = Card(lab, clocks)
        card.read(5)
        card.pause(30 * S)
        card.read(50)
    assert gaps(sink) == ([5], 55)


@pytest.mark.parametrize("track_clock", [False, True])
def test_a_run_that_was_given_its_time_is_never_moved(server, sink, clocks, track_clock):
    with rbnb.Source("lab", server, track_clock=track_clock) as lab:
        lab.flush({"x": [0] * 10}, rate=10, time=np.datetime64(T0, "ns"))
        for pause in (S, 30 * S, *[S] * 60):
            clocks.tick(pause)
            lab.flush({"x": [0] * 10}, rate=10)
    (run,) = sink.request("lab/x", last=math.inf)["lab/x"].runs
    assert (run.anchor, run.count) == (np.datetime64(T0, "ns"), 630)


@pytest.mark.parametrize("rate", [1, 3, 2000, 44_100, 48_000, 10**6])
def test_one_missing_sample_is_a_gap(source, sink, tmp_path, rate):
    for first in (0, 101):
        time = np.datetime64(first * S // rate, "ns")
        source.flush({"x": np.zeros(100, np.int16)}, rate=rate, time=time)
    source.sync()
    window = sink.request("lab/x", last=math.inf)
    assert window["lab/x"].gaps == [100]
    with pytest.raises(rbnb.Error, match="gap"):
        window.save(tmp_path / "x.wav", gaps="refuse")
