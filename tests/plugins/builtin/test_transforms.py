"""Each built-in plugin is one call of scipy's on every stretch of its window."""

import math
from collections import Counter
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal

import rbnb
from rbnb.model.channel import Channel
from rbnb.model.series import Series, cut
from rbnb.model.timing import Run, Timing
from rbnb.plugins import builtin
from rbnb.plugins.builtin import transform
from rbnb.plugins.builtin.stretches import StretchSplitter
from rbnb.plugins.builtin.transform import ChannelProcessor

WHOLE = {"reference": "oldest", "duration": math.inf}
RATE = 1000
NOISE = np.random.default_rng(1).normal(1013, 50, 30_000)


def filtered(x, rate, lowpass=None, highpass=None, order=4):
    if lowpass and highpass:
        sos = signal.butter(order, [highpass, lowpass], "bandpass", fs=rate, output="sos")
    else:
        kind = "highpass" if highpass else "lowpass"
        sos = signal.butter(order, highpass or lowpass or rate / 10, kind, fs=rate, output="sos")
    return np.arange(len(x)) / rate, signal.sosfilt(sos, x - x[0], axis=0) + x[0] * (not highpass)


def resampled(x, given, rate):
    ratio = Fraction(str(rate)) / given
    y = x
    if ratio != 1:  # divided by what scipy makes of a constant, so that a level stays as it is
        y, gain = (
            signal.resample_poly(each, ratio.numerator, ratio.denominator, padtype="edge")
            for each in (x, np.ones_like(x))
        )
        y /= gain
    return np.arange(len(y)) / rate, y


def spectra(x, rate, size=1024, overlap=0.5, window="hann", db=True):
    if len(x) < size:
        return np.zeros(0), np.zeros((0, *x.shape[1:], size // 2 + 1))
    _, times, power = signal.spectrogram(x.T, rate, window, size, int(size * overlap))
    return times, np.moveaxis(10 * np.log10(power) if db else power, -1, 0)


SCIPY = {"filter": filtered, "resample": resampled, "spectrum": spectra}
CASES = [
    ("filter", {}),
    ("filter", {"highpass": 3, "order": 2}),
    ("filter", {"highpass": 20, "lowpass": 80.5}),
    ("resample", {"rate": 100}),
    ("resample", {"rate": 441}),
    ("resample", {"rate": 2500}),
    ("resample", {"rate": 1000}),
    ("resample", {"rate": 0.7}),
    ("spectrum", {}),
    ("spectrum", {"size": 101, "overlap": 0.9, "window": "flattop", "db": False}),
    ("spectrum", {"size": 64, "overlap": 0}),
]


def name_of(plugin, options, channel="lab/x"):
    return "/".join([plugin, *(f"{key}={value}" for key, value in options.items()), channel])


def seconds(series):
    return series.times.view(np.int64) / 1e9


def check(made_times, made_values, plugin, options, stretches, rate=RATE):
    """`stretches` are the times at which they start, and their samples."""
    results = [(at, *SCIPY[plugin](x.astype(float), rate, **options)) for at, x in stretches]
    values = np.concatenate([values for _, _, values in results])
    assert made_values.shape == values.shape
    np.testing.assert_allclose(made_values, values, rtol=1e-9, atol=1e-7)
    times = np.concatenate([at + times for at, times, _ in results])
    np.testing.assert_allclose(made_times, times, rtol=0, atol=3e-9)


@pytest.fixture
def ask(serve, sink, monkeypatch):
    monkeypatch.setattr(
        "rbnb.store.query.request.MAX_SHARE", 10_000
    )  # so the input comes in many pieces
    for name in builtin.NAMES:
        serve(name, builtin.handler_of(name))
    return lambda name, **window: sink.request(name, **window)[name]


def test_they_equal_scipy_across_pieces(source, ask, sink):
    stereo = np.stack([NOISE, -NOISE[::-1]], axis=1).astype("int16")
    for start in range(0, len(NOISE), 3000):
        part = slice(start, start + 3000)
        source.flush({"x": NOISE[part], "y": stereo[part]}, rate=RATE, time=None if start else 10)
    source.sync()
    assert len(list(sink.request_chunks("lab/x", **WHOLE))) > 20
    for plugin, options in CASES:
        made = ask(name_of(plugin, options), **WHOLE)
        check(seconds(made), made.values, plugin, options, [(10, NOISE)])
        assert len(made.runs) == 1
        made = ask(name_of(plugin, options, "lab/y"), start=13, end=33)
        check(seconds(made), made.values, plugin, options, [(13, stereo[3000:23_000])])
    assert len(ask("resample/rate=2500/lab/x", last=1)) == 2500  # also those after its last


def test_gaps_and_missing_numbers_part_the_stretches(source, ask):
    holed = NOISE[9000:20_000].copy()
    holed[[0, 5000, 5001, 5003, -1]] = np.nan, np.nan, np.inf, np.nan, np.nan
    source.flush({"x": NOISE[:9000]}, rate=RATE, time=0)
    source.flush({"x": holed}, rate=RATE, time=20)
    source.flush({"x": NOISE[:3000]}, rate=RATE, time=40)
    source.sync()
    stretches = [(0, NOISE[:9000]), (20.001, holed[1:5000]), (25.002, holed[5002:5003])]
    stretches += [(25.004, holed[5004:-1]), (40, NOISE[:3000])]
    for plugin, options in CASES:
        made = ask(name_of(plugin, options), **WHOLE)
        check(seconds(made), made.values, plugin, options, stretches)
    assert [len(ask(f"{name}/lab/x", **WHOLE).gaps) for name in ("filter", "spectrum")] == [4, 3]


def test_samples_with_their_own_times_get_a_rate_and_gaps(source, ask):
    times = np.concatenate([np.arange(4000), 6000 + np.arange(3000)]) / RATE
    source.flush({"x": NOISE[:7000]}, times=times)
    source.flush({"y": NOISE[:7000]}, times=times + np.resize([0, 1e-4, -1e-4, 5e-5], 7000))
    source.sync()
    for plugin, options in CASES:
        made = ask(name_of(plugin, options), **WHOLE)
        check(
            seconds(made), made.values, plugin, options, [(0, NOISE[:4000]), (6, NOISE[4000:7000])]
        )
        jittered = ask(name_of(plugin, options, "lab/y"), **WHOLE)
        np.testing.assert_allclose(jittered.values, made.values, rtol=1e-9)
        np.testing.assert_allclose(seconds(jittered), seconds(made), rtol=0, atol=1.01e-4)


@settings(max_examples=60)
@given(
    case=st.sampled_from(CASES[:7] + CASES[9:]),
    cuts=st.lists(st.integers(0, 700), max_size=12),
    steps=st.lists(st.tuples(st.integers(1, 699), st.sampled_from([-0.45, 0.45])), max_size=4),
    in_runs=st.booleans(),
)
def test_neither_pieces_nor_a_tracked_clock_change_the_values(case, cuts, steps, in_runs):
    (plugin, options), bounds, shift, runs = case, [0, *sorted(dict(steps)), 700], 0, []
    for start, stop in pairwise(bounds):
        shift += int(dict(steps).get(start, 0) * 10**6)
        runs.append(Run(start * 10**6 + shift, Fraction(RATE), 0, stop - start))
    timing = Timing(runs) if in_runs else Timing([np.arange(700, dtype=np.int64) * 10**6])
    series = Series("lab/x", Channel("float64", ()), timing, NOISE[:700])
    flow, edges = (
        ChannelProcessor(builtin.transform_of(plugin)(**options), "lab/x"),
        [0, *sorted(cuts), 700],
    )
    parts = [cut(series, start, stop) for start, stop in pairwise(edges)]
    made = [each for part in parts for each in flow.feed(part)] + [*flow.finish()]
    times, values = SCIPY[plugin](NOISE[:700], RATE, **options)
    np.testing.assert_allclose(np.concatenate([each.values for each in made]), values, 1e-9, 1e-7)
    made_times = np.concatenate([seconds(each) for each in made])
    assert (np.diff(made_times) >= 0).all()
    # Each lies by the input's clock, at the input's sample that it belongs to.
    places = np.minimum((times * RATE + 1e-6).astype(int), 699)
    assert np.abs(made_times - seconds(series)[places] - 0.5e-3).max() <= 0.5e-3 + 1e-8


def rates_of(times, piece=None):
    """How many samples get each rate, and in how many stretches."""
    timing, splitter = Timing([(times * 1e9).astype(np.int64)]), StretchSplitter("x")
    series, step = Series("x", Channel("float64", ()), timing, NOISE[: len(times)]), piece or 10**6
    parts = [cut(series, at, min(at + step, len(times))) for at in range(0, len(times), step)]
    found = [each for part in parts for each in splitter.feed(part)] + [*splitter.finish()]
    counts = Counter()
    for each in found:
        counts[float(each.rate)] += len(each.values)
    return dict(counts), sum(each.begins for each in found)


@pytest.mark.parametrize(
    ("rate", "jitter"), [(100, 0.3), (100.7, 0.1), (1024, 0.2), (1 / 60, 0.01)]
)
def test_jitter_changes_neither_the_rate_nor_makes_gaps(rate, jitter):
    for seed in range(10):
        places = np.arange(3000) + np.random.default_rng(seed).uniform(-jitter, jitter, 3000)
        counts, stretches = rates_of(places / rate)
        assert (*counts, *counts.values(), stretches) == (pytest.approx(rate, rel=1e-3), 3000, 1)


def test_a_loop_that_sleeps_and_works_keeps_one_pace():
    for seed in range(10):
        counts, stretches = rates_of(np.random.default_rng(seed).uniform(0.1, 0.15, 6000).cumsum())
        assert (*counts, *counts.values(), stretches) == (pytest.approx(8, rel=0.03), 6000, 1)


@pytest.mark.parametrize("later", [2, 70, 96, 104, 150, 200])
def test_a_change_of_pace_is_followed_within_64_samples(later):
    times = np.concatenate([np.arange(500) / 100, 5 + np.arange(1000) / later])
    counts, stretches = rates_of(times)
    assert list(counts) == [100, later] and 500 <= counts[100] <= 564
    assert rates_of(times, 7) == (counts, stretches)


def test_resampling_does_not_alias(source, ask):
    t = np.arange(10_000) / RATE
    source.flush({"x": np.sin(2 * np.pi * 7 * t) + np.sin(2 * np.pi * 93 * t)}, rate=RATE, time=0)
    source.sync()
    made = ask("resample/rate=100/lab/x", **WHOLE)
    assert made.rate == 100
    assert np.abs(made.values - np.sin(2 * np.pi * 7 * seconds(made)))[20:-20].max() < 0.01


def through(plugin, values, **options):
    timing = Timing([Run(0, Fraction(RATE), 0, len(values))])
    flow = ChannelProcessor(builtin.transform_of(plugin)(**options), "x")
    made = [*flow.feed(Series("x", Channel("float64", ()), timing, values)), *flow.finish()]
    return np.concatenate([each.values for each in made])


@pytest.mark.parametrize("rate", [441, 999, 1500, 2500])
def test_resampling_leaves_no_ripple_on_a_level_even_if_that_drifts(rate):
    def pressure(count, rate):
        return 1013.25 - 40 * np.sin(np.arange(count) / rate / 20)

    assert np.abs(through("resample", np.full(999, 1013.25), rate=rate) - 1013.25).max() < 1e-9
    made = through("resample", pressure(30 * RATE, RATE), rate=rate)
    assert np.abs(made - pressure(len(made), rate))[50:-50].max() < 1e-4


@pytest.mark.parametrize(
    ("options", "level"),
    [
        ({"lowpass": 2e-4}, 1013.25),
        ({"highpass": 2e-4}, 0),
        ({"highpass": 2e-4, "lowpass": 1e-3}, 0),
    ],
)
def test_a_filter_with_a_low_cutoff_keeps_or_removes_a_level_exactly(options, level):
    assert np.abs(through("filter", np.full(10**6, 1013.25), **options) - level).max() < 1e-9


def test_a_level_does_not_leak_into_a_spectrum():
    small = NOISE[:5000] * 1e-5
    np.testing.assert_allclose(through("spectrum", small + 1013), through("spectrum", small), 1e-6)


def test_a_chain_is_one_after_the_other(source, ask):
    source.register("x", unit="m/s")
    source.flush({"x": NOISE}, rate=RATE, time=0)
    source.sync()
    made = ask("spectrum/filter/lab/x", **WHOLE)
    check(seconds(made), made.values, "spectrum", {}, [(0, filtered(NOISE, RATE)[1])])
    assert made.unit == "dB re (m/s)²/Hz" and ask("filter/lab/x").unit == "m/s"
    assert made.attributes == {"bin_start": 0, "bin_width": RATE / 1024, "bin_unit": "Hz"}
    assert ask("filter/spectrum/lab/x", **WHOLE).attributes == made.attributes
    assert len(ask("filter/resample/rate=4000/lab/x", **WHOLE)) == 4 * len(NOISE)


def test_the_spectrum_of_complex_samples_has_both_sides(source, ask):
    source.flush({"x": np.exp(-2j * np.pi * 125 * np.arange(64) / RATE)}, rate=RATE, time=0)
    source.sync()
    made = ask("spectrum/size=16/db=no/lab/x", **WHOLE)
    peak = made.attributes["bin_start"] + made.attributes["bin_width"] * made.values.argmax(axis=1)
    assert peak.tolist() == [-125] * 7


@pytest.mark.parametrize("timing", [{"rate": RATE, "time": 0}, {"times": np.arange(9000) / RATE}])
def test_the_newest_sample_is_made_from_enough_of_the_past(source, ask, timing):
    source.flush({"x": NOISE[:9000]}, **timing)
    source.sync()
    np.testing.assert_allclose(ask("filter/lab/x").values, filtered(NOISE[:9000], RATE)[1][-1:])
    newest = ask("spectrum/filter/lab/x")
    assert newest.values.shape == (1, 513) and 8.2 < seconds(newest)[0] < 8.5
    first = round(seconds(newest)[0] * RATE) - 512
    settled = filtered(NOISE[:9000], RATE)[1][first : first + 1024]
    np.testing.assert_allclose(
        10 ** (newest.values / 10), spectra(settled, RATE, db=False)[1], 0, 1e-5
    )
    assert len(ask("spectrum/size=64/resample/rate=441/lab/x")) == 1
    assert len(ask("spectrum/lab/x", reference="next", start=5)) == 0  # and not an earlier one
    assert 8.98 < seconds(ask("resample/rate=100/lab/x"))[0] < 9
    if "rate" in timing:
        np.testing.assert_allclose(ask("spectrum/lab/x").values, spectra(NOISE[7976:9000], RATE)[1])


def test_a_window_that_is_too_short_is_empty_and_has_its_shape(lab, ask):
    for window in ({"last": 0.5}, {"start": 0, "end": 1}, {"start": 0}):
        assert ask("spectrum/lab/mic", **window).values.shape == (0, 513)


def test_a_step_of_scipys_is_bounded(monkeypatch):
    monkeypatch.setattr(transform, "STEP_NUMBERS", 1000)
    series = Series("x", Channel("float64", ()), Timing([Run(0, Fraction(1), 0, 900)]), NOISE[:900])
    sizes = [
        *map(len, ChannelProcessor(builtin.transform_of("resample")(rate=100), "x").feed(series))
    ]
    assert max(sizes) == 1000 and sum(sizes) > 88_000


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("filter/lowpass=500/lab/x", "InvalidArgument", "it must be below 500 Hz"),
        ("filter/lowpass=-1/lab/x", "InvalidArgument", "lowpass -1 Hz does not suit"),
        ("filter/lowpass=5/highpass=9/lab/x", "InvalidArgument", "nothing would pass"),
        ("filter/order=99/lab/x", "InvalidArgument", "order is from 1 to 16"),
        ("resample/rate=0/lab/x", "InvalidArgument", "not a usable number of samples a second"),
        ("resample/rate=1e9/lab/x", "InvalidArgument", "resample twice"),
        ("spectrum/size=1/lab/x", "InvalidArgument", "size is from 2"),
        ("spectrum/overlap=50/lab/x", "InvalidArgument", "a share from 0 to 0.99"),
        ("spectrum/window=door/lab/x", "InvalidArgument", "'door' is not a window"),
        ("spectrum/size=8/lab/x", "InvalidArgument", "changes before 1970-01-01T00:00:09"),
        ("filter/lab/note", "NoResponse", "holds text, and not numbers"),
        ("filter/lab/events", "NoResponse", "are not evenly spaced"),
        ("spectrum/size=8/lab/slower", "InvalidArgument", "the rate of 'lab/slower' changes"),
        ("spectrum/lab/picture", "NoResponse", "would have over 10,000,000 numbers"),
    ],
)
def test_what_cannot_be_done_is_refused(source, ask, name, kind, message):
    source.flush({"x": NOISE[:100]}, rate=RATE, time=0)
    source.flush({"x": NOISE[:100]}, rate=2 * RATE, time=9)
    source.flush({"note": "a"})
    source.flush({"picture": np.zeros((2, 100, 100), "uint8")}, rate=1)
    source.flush({"events": NOISE[:99]}, times=np.random.default_rng(0).exponential(1, 99).cumsum())
    source.flush({"slower": NOISE[:600]}, times=[*range(300), *range(300, 3300, 10)])
    source.sync()
    with pytest.raises(getattr(rbnb, kind), match=message):
        ask(name, **WHOLE)


def test_they_name_their_extra(monkeypatch):
    monkeypatch.setattr(builtin, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"pip install '\.\[scipy\]'"):
        builtin.handler_of("filter")
