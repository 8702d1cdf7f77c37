"""`track_clock`, against simulated clocks."""

import random
import warnings
from fractions import Fraction

import numpy as np
import pytest

import rbnb
from rbnb.client.source.timing.drift import Drift, correct_drift
from rbnb.model.timing import Run, Timing, anchor_of, time_in
from tests.client.stored import stored
from tests.clocks import MS, T0, S
from tests.oracle import nanoseconds


@pytest.fixture
def server(alone_server):
    """The client decides all this."""
    return alone_server


def tracked(rate, count, moments, held_up=lambda now: 0):
    """The timing of flushes at these moments, and the lag of each."""
    runs = [Run(moments[0] - int((count - 1) * S / rate), Fraction(rate), 0, count)]
    drift, lags = Drift(moments[0]), []
    for now in moments[1:]:
        last = runs[-1]
        run = Run(anchor_of(last), last.rate, last.first + last.count, count)
        more, drift, _ = correct_drift(run, drift, now, held_up(now))
        runs += more
        lags.append(now - time_in(runs[-1], runs[-1].count - 1))
    timing = Timing.join([Timing(runs)])
    timing.check("x")
    assert timing.count == count * len(moments)
    return timing, np.array(lags)


@pytest.mark.parametrize("ppm", [-100, 100])
def test_a_device_that_drifts_stays_near_the_clock_for_a_day(server, sink, clocks, ppm):
    truth = T0 + (np.arange(86_400 * 5) * (S / 5) * (1 + ppm / 1e6)).astype(np.int64)
    with rbnb.Source("lab", server, track_clock=True) as lab:
        for block in truth.reshape(-1, 300):
            clocks.now = int(block[-1])
            lab.flush({"x": np.zeros(300, np.int8), "y": np.ones(300)}, rate=5)
    series = stored(sink, "lab/x")
    times = series.times.view(np.int64)
    assert np.abs(times - truth).max() < 20 * MS
    assert np.diff(times).min() > 0
    assert (series.gaps, series.rate) == ([], 5)
    assert np.array_equal(stored(sink, "lab/y").times, series.times)


@pytest.mark.parametrize("sign", [-1, 1])
@pytest.mark.parametrize(
    ("rate", "count", "flushes", "ppm"),
    [
        (48_000, 1024, 12_000, 100),
        (48_000, 48_000, 400, 100),
        (1_000_000, 1_000_000, 40, 100),
        (1000, 1000, 100, 1000),
        (1, 1, 2000, 100),
        (Fraction(1, 60), 1, 100, 100),
    ],
)
def test_any_rate_is_followed_through_late_flushes(rate, count, flushes, ppm, sign):
    late = random.Random(1)
    truth = [T0 + int(each * count * S / rate * (1 + sign * ppm / 1e6)) for each in range(flushes)]
    delays = [late.randrange(5 * MS) for _ in truth]
    timing, lags = tracked(rate, count, [a + b for a, b in zip(truth, delays, strict=True)])
    assert np.abs(lags - delays[1:]).max() < 20 * MS
    assert len(timing.segments) > 1 and timing.gaps() == []


def test_a_backlog_moves_nothing():
    """Nothing is flushed for a minute, and then at twice the device's pace until it is even."""
    due = [T0 + each * S // 10 for each in range(3000)]
    moments = due[:100] + [max(each, T0 + 65 * S + (each - T0) // 2) for each in due[100:]]
    timing, lags = tracked(100, 10, moments)
    assert lags.max() > 59 * S
    assert len(timing.segments) == 1


def test_a_lag_from_a_full_queue_moves_nothing():
    slowed = [T0 + each * 102 * MS for each in range(3000)]
    assert len(tracked(100, 10, slowed, held_up=lambda now: now)[0].segments) == 1
    assert len(tracked(100, 10, slowed)[0].segments) > 1


def across_a_step(server, sink, clocks, step, seconds):
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        rbnb.Source("lab", server, track_clock=True) as lab,
    ):
        for each in range(seconds * 4):
            clocks.now = T0 + each * S // 4
            clocks.source_error = clocks.server_error = step if each >= 40 else 0
            lab.flush({"x": np.zeros(25), "y": np.zeros(25)}, rate=100)
    series = stored(sink, "lab/x")
    assert len(series) == seconds * 100 and np.diff(nanoseconds(series)).min() > 0
    [warning] = caught
    assert warning.filename == __file__
    return series, str(warning.message)


def test_a_clock_that_is_set_forward_leaves_one_gap(server, sink, clocks):
    series, warning = across_a_step(server, sink, clocks, 30 * S, 30)
    assert "30.0 s behind the clock" in warning
    assert series.gaps == [1000]
    assert abs(nanoseconds(series)[-1] - clocks.now - 30 * S) < 20 * MS


def test_a_clock_that_is_set_back_is_met_again_with_no_gap(server, sink, clocks):
    series, warning = across_a_step(server, sink, clocks, -5 * S, 150)
    assert "gone back by 5.0 s" in warning
    assert series.gaps == []
    assert abs(nanoseconds(series)[-1] - clocks.now + 5 * S) < 20 * MS
