"""A run that falls behind the clock has paused, which leaves a gap, or stalled, which does not."""

import math

import numpy as np
import pytest

import rbnb
from tests.clocks import MS, T0, S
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
