"""An overview is the plain request, reduced by numpy to the buckets that the overview names."""

import itertools
import math
import warnings
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rbnb
from rbnb.model.window import REFERENCES
from rbnb.store.query import overview
from rbnb.store.summary import summary
from tests.buckets import check_overview
from tools.administration import clear_ring, resize_ring

T0 = np.datetime64("2025-03-01T12:00:00", "ns")
NAMES = (f"ring{number}" for number in itertools.count())
KINDS = {
    "f8": ("float64", ()),
    "f4": ("float32", (2, 2)),
    "f2": ("float16", ()),
    "i2": ("int16", (2,)),
    "twin": ("int16", (2,)),
    "u8": ("uint64", ()),
    "bool": ("bool", ()),
    "c8": ("complex64", ()),
    "text": ("text", ()),
    "big": ("int8", (7,)),
}


@pytest.fixture
def small_summaries(small_blocks, monkeypatch):
    """A few hundred samples make a tree of several tiers, and take several steps to read."""
    monkeypatch.setattr(summary, "SHARE", 1)
    monkeypatch.setattr(summary, "FLOOR_BYTES", 100)
    monkeypatch.setattr(summary, "FULL_CELLS", 6)
    monkeypatch.setattr(summary, "MAX_SUMMARIZED_NUMBERS", 6)
    monkeypatch.setattr("rbnb.store.summary.tree._MIN_RATIO", 0.3)
    monkeypatch.setattr("rbnb.model.summary_cells._NUMBERS_PER_STEP", 32)
    monkeypatch.setattr("rbnb.model.summary_cells._MAX_LANES", 3)
    monkeypatch.setattr("rbnb.store.query.bucket_reader._BATCH_BYTES", 300)
    monkeypatch.setattr("rbnb.store.query.bucket_reader._MERGE_BYTES", 300)
    monkeypatch.setattr(overview, "STEP_BYTES", 500_000)


def samples(rng, name, count):
    dtype, shape = KINDS[name]
    if dtype == "text":
        return ["word"] * count
    values = rng.integers(0, 2 if dtype == "bool" else 100, (count, *shape)).astype(dtype)
    if values.dtype.kind in "fc":
        odd = rng.choice([np.nan, np.nan, np.inf, -np.inf, -0.5], values.shape)
        values = np.where(rng.random(values.shape) < rng.choice([0, 0, 0.02, 1]), odd, values)
    return values.astype(dtype)


def write_at_random(source, rng, names, frames, now):
    """Runs, explicit and equal times, gaps and changing sets of channels. Returns the time then."""
    for _ in range(frames):
        count = int(rng.choice([1, 3, 40, 300]))
        frame = {name: samples(rng, name, count) for name in names if rng.random() < 0.8}
        now += int(rng.choice([0, 0, 1, 10**6, 10**9, 10**11], p=[0.3, 0.3, 0.1, 0.2, 0.07, 0.03]))
        if rng.random() < 0.5:
            rate = [Fraction(1000), Fraction(44100), Fraction(3000, 7)][rng.integers(3)]
            source.flush(frame, rate=rate, time=T0 + now)
            now += math.ceil(count * 10**9 / rate)
        else:
            offsets = now + np.cumsum(rng.choice([0, 1, 10**5, 10**6], count), dtype=np.int64)
            source.flush(frame, times=T0 + offsets)
            now = int(offsets[-1])
        if rng.random() < 0.7:
            source.sync()
    source.sync()
    return now


def random_window(rng, times, span):
    """Its edges often lie on a sample, or one nanosecond beside it."""
    start, end = sorted(rng.choice(times, 2) + rng.integers(-1, 2, 2))
    reference = rng.choice([*REFERENCES, "absolute", "absolute"])
    duration = [0, math.inf, math.inf, end - start, end - start][rng.integers(5)]
    if reference in ("newest", "oldest", "aligned"):
        offset = np.timedelta64(int(rng.choice([0, rng.integers(span + 1)])), "ns")
        return {"reference": reference, "offset": offset, "duration": duration}
    return {"reference": reference, "start": start, "duration": duration}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::rbnb.DataWarning")
@settings(max_examples=settings().max_examples // 6)
@given(
    names=st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4, unique=True),
    limits=st.sampled_from(
        [{"cache": 2, "archive": 25}, {"archive": "all"}, {"cache": 30, "archive": 0}]
    ),
    between=st.sampled_from([None, "clear", {"archive": 0, "cache": 20}, {"archive": 50}]),
    seed=st.integers(0, 2**32),
)
def test_it_equals_the_request_reduced(server, sink, small_summaries, names, limits, between, seed):
    rng, name, now = np.random.default_rng(seed), next(NAMES), 0
    with rbnb.Source(name, server, **limits) as source:
        for frames in (rng.integers(1, 50), rng.integers(1, 30)):
            now = write_at_random(source, rng, names, frames, now)
            held = sink.request(f"{name}/*", last=math.inf).values()
            times = np.concatenate([[T0], *(series.times for series in held)])
            for _ in range(8):
                points = int(rng.choice([1, 2, 3, 10, 100, 2000]))
                check_overview(sink, f"{name}/*", points, **random_window(rng, times, now))
            if between == "clear":
                clear_ring(server, name)
            elif between:
                resize_ring(server, name, **between)


@pytest.mark.parametrize("limits", [{"archive": "all"}, {"archive": 0, "cache": 1000}])
def test_a_spike_of_one_sample_shows_in_its_bucket(server, sink, limits):
    sound = np.zeros((4_000_000, 2), np.int16)
    sound[1_234_567, 0], sound[-1, 1] = 30_000, -7
    with rbnb.Source("lab", server, **limits) as source:
        for part in np.split(sound, [2_000_000, *range(2_100_000, len(sound), 100_000)]):
            source.flush({"mic": part}, rate=48_000)
    mic = sink.overview("lab/mic", last="1h", points=200)["lab/mic"]
    when = sink.request("lab/mic", last="1h")["lab/mic"].times[1_234_567]
    (bucket,) = np.flatnonzero(mic.max[:, 0])
    assert mic.times[bucket] <= when < mic.times[bucket] + mic.width
    assert mic.max[bucket].tolist() == [30_000, 0]
    assert mic.min[-1].tolist() == [0, -7]
    assert mic.count.sum(axis=0).tolist() == [4_000_000] * 2
    assert 160 <= len(mic) <= 200
    check_overview(sink, "lab/mic", 200, start=when, duration=41.3)


def test_a_gap_is_empty_buckets(source, sink):
    source.register("x", unit="V")
    source.flush({"x": [1.0, np.nan, 3.0]}, times=[0, 0.001, 0.002])
    source.flush({"x": 5}, time=100)
    source.sync()
    x = sink.overview("lab/x", start=0, end=200, points=5)["lab/x"]
    assert x.count.tolist() == [2, 0, 0, 1]
    np.testing.assert_equal([x.min, x.mean], [[1, np.nan, np.nan, 5], [2, np.nan, np.nan, 5]])
    assert (x.name, x.unit, x.truncated) == ("lab/x", "V", False)
    assert repr(x).startswith("<Overview 'lab/x': 4 buckets of ")


def test_channels_with_one_window_share_edges_that_stay_put(source, sink):
    source.flush({"a": np.arange(10_000.0)}, rate=100, time=1000)
    source.flush({"b": np.arange(500.0)}, rate=10, time=1020)
    source.sync()
    a, b = sink.overview("lab/*", start=1010, duration=80, points=50).values()
    later = sink.overview("lab/a", start=1013.3, duration=80, points=50)["lab/a"]
    assert np.array_equal(a.times, b.times)
    assert later.times[0] in a.times and later.width == a.width


def test_a_known_channel_with_nothing_in_the_window_has_no_buckets(source, sink):
    source.register("never", shape=3)
    source.flush({"x": 1}, time=100)
    source.sync()
    never, x = sink.overview(["lab/never", "lab/x"], start=0, end=50).values()
    assert (never.min.shape, x.count.shape, x.times.dtype) == ((0, 3), (0,), "M8[ns]")
    assert sink.overview("other/*", last=1) == {}


@pytest.mark.parametrize("points", [1, 2, 7, 2000])
def test_the_first_and_the_last_of_all_times(server, sink, small_summaries, points):
    times = np.array([-(2**63) + 1, -(2**63) + 2, -1, 0, 2**63 - 3, 2**63 - 2]).view("M8[ns]")
    with rbnb.Source("lab", server, allow_future=True) as source:
        source.flush({"x": np.arange(120.0)}, times=times.repeat(20))
        source.flush({"slow": np.arange(400.0)}, rate=Fraction(1, 40_000_001), time=times[1])
    check_overview(sink, "lab/*", points, last=math.inf)
    check_overview(sink, "lab/*", points, start=times[1], end=times[-1])


def test_an_expired_window_warns_and_shows_no_expired_sample(server, sink):
    with rbnb.Source("lab", server, archive=50) as source:
        for number in range(60):
            source.flush({"x": np.full(4000, 99.0 if number == 9 else 1.0)}, rate=4000, time=number)
    with pytest.warns(rbnb.DataWarning, match="expired") as caught:
        x = sink.overview("lab/x", start=0, duration=math.inf, points=10)["lab/x"]
    assert caught[0].filename == __file__
    assert (x.truncated, x.count.sum(), np.nanmax(x.max)) == (True, 200_000, 1)
    with warnings.catch_warnings(action="error"):
        assert sink.overview("lab/x", last=math.inf)["lab/x"].truncated


def test_a_large_answer_comes_in_several_replies(source, sink):
    spectra = np.random.default_rng(1).random((300, 1025), np.float32)
    source.flush({"spectrum": spectra, "x": np.arange(300.0)}, rate=10)
    source.sync()
    check_overview(sink, "lab/*", 200, last=math.inf)


def test_it_can_wait_for_its_window(source, sink):
    source.flush({"x": np.ones(100)}, rate=10, time=0)
    assert sink.overview("lab/x", start=0, duration=10, wait=30)["lab/x"].count.sum() == 100


@pytest.mark.parametrize("points", [0, -1, 100_001, 2.5, "many", True, None])
@pytest.mark.parametrize("server", ["alone"], indirect=True)  # the client refuses them
def test_bad_points_are_refused(sink, points):
    with pytest.raises(rbnb.InvalidArgument, match=r"points .* from 1 to 100,000"):
        sink.overview("lab/x", last=1, points=points)


def test_refusals_name_their_cause(source, sink):
    source.flush({"image": np.zeros((100, 100), np.uint8)})
    source.sync()
    with pytest.raises(rbnb.InvalidArgument, match=r"'lab/image'.*at most 400 points"):
        sink.overview("lab/*", last=1)
    assert sink.overview("lab/*", last=1, points=400)["lab/image"].mean.shape == (1, 100, 100)
    with pytest.raises(rbnb.NotFound, match="'lab/image'"):
        sink.overview("lab/imagee", last=1)


def test_window_edges_within_a_nanosecond_of_a_cells(source, sink):
    source.flush({"x": np.arange(65_536.0)}, rate=10**9, time=0)
    source.sync()
    for beside in (-2, -1, 0, 1, 2):
        start, end = np.array([4096 + beside, 61_440 + beside], "M8[ns]")
        check_overview(sink, "lab/x", 4, start=start, end=end)
