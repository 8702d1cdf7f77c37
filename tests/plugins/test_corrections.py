"""Plugins over input that is late, replaced, hidden or renamed, or whose unit changes."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import rbnb
from rbnb.plugins import builtin
from rbnb.plugins.builtin import continuous
from tests.processes import until

WHOLE = {"start": 0, "end": 2**32}
NOISE = np.random.default_rng(0).normal(size=3000)


@pytest.fixture
def built_in(serve):
    for name in builtin.NAMES:
        serve(name, builtin.handler_of(name))


def one(sink, name, **window):
    return sink.request(name, **window or WHOLE)[name]


def seconds(series):
    return (series.times.view(np.int64) / 1e9).tolist()


def test_a_computed_channel_sees_its_input_as_a_request_does(doubled, lab, sink, admin):
    lab.flush({"temp": 50.0}, time=100.5, late="merge")
    lab.flush({"temp": 60.0}, time=101, late="replace")
    lab.sync()
    admin.hide("lab/temp", 103, None)
    name = "double/lab/temp"
    assert one(sink, name).values.tolist() == [0, 100, 120, 4]
    assert one(sink, name, last=0).values.tolist() == [4]
    assert one(sink, name, last=0, hidden=True).values.tolist() == [18]
    assert sink.channels(name)[0].newest == np.datetime64(102, "s")
    assert sink.overview(name, **WHOLE)[name].count.sum() == 4
    assert sink.overview(name, hidden=True, **WHOLE)[name].count.sum() == 12
    assert len(one(sink, f"double/{name}", hidden=True, **WHOLE)) == 12


def test_a_handler_can_choose_hidden_samples_itself(lab, serve, sink, admin):
    admin.hide("lab/temp", 103, None)
    serve("other", lambda request: request.fetch(hidden=not request.hidden))
    serve("margin", lambda request: request.fetch(start=0, end=1000))
    lengths = [
        len(one(sink, f"{name}/lab/temp", hidden=hidden, **WHOLE))
        for name in ("other", "margin")
        for hidden in (False, True)
    ]
    assert lengths == [10, 3, 3, 10]


@pytest.mark.parametrize("name", ["filter", "resample/rate=250", "spectrum/size=64"])
def test_a_built_in_gives_the_same_however_its_input_arrived(source, sink, built_in, admin, name):
    source.flush({"plain": NOISE[:1000]}, rate=100, time=0)
    source.flush({"plain": NOISE[1200:]}, rate=100, time=12)
    for second in (20, 0, 10):
        source.flush({"x": np.zeros(1000)}, rate=100, time=second, late="merge")
        source.flush({"x": NOISE[100 * second :][:1000]}, rate=100, time=second, late="replace")
    source.sync()
    admin.hide("lab/x", 10, 12)
    plain, corrected = (one(sink, f"{name}/lab/{each}") for each in ("plain", "x"))
    assert corrected.gaps == plain.gaps != []
    np.testing.assert_array_equal(corrected.times, plain.times)
    np.testing.assert_allclose(corrected.values, plain.values, atol=1e-9)


def test_a_stretch_that_was_written_twice_is_declined(source, sink, built_in):
    source.flush({"x": NOISE}, rate=100, time=0)
    source.flush({"x": NOISE[:100]}, rate=100, time=10, late="merge")
    source.sync()
    with pytest.raises(rbnb.NoResponse, match="not evenly spaced"):
        one(sink, "filter/lab/x")


@pytest.fixture
def two_units(source):
    source.register("x", unit="V")
    source.flush({"x": np.ones(3000)}, rate=100, time=0)
    source.register("x", unit="kN")
    source.flush({"x": np.full(3000, 5.0)}, rate=100)
    source.sync()


@pytest.mark.parametrize("name", ["filter", "resample/rate=250", "filter/filter"])
def test_a_built_in_starts_anew_at_a_change_of_unit(two_units, small_parts, built_in, sink, name):
    name = f"{name}/lab/x"
    both = one(sink, name)
    assert (both.unit, both.units) == (None, ["V", "kN"])
    np.testing.assert_allclose(both.values, np.where(np.array(seconds(both)) <= 29.99, 1, 5))
    assert [one(sink, name, start=at, duration=1).unit for at in (29, 30)] == ["V", "kN"]
    assert [one(sink, name, start=at).unit for at in (29, 30)] == ["V", "kN"]
    assert (sink.overview(name, **WHOLE)[name].unit, sink.channels(name)[0].unit) == (None, "kN")


def test_each_spectrum_has_the_unit_of_its_own_samples(two_units, small_parts, built_in, sink):
    assert one(sink, "spectrum/size=64/lab/x").units == ["dB re V²/Hz", "dB re kN²/Hz"]


def test_a_handler_cannot_give_one_unit_to_input_of_two(two_units, small_parts, serve, sink):
    def labelled(request):
        for series in request.fetch_chunks():
            request.register(unit=series.unit)
            yield series.times, series.values

    def in_two_fetches(request):
        yield request.fetch(start=0, end=30)
        yield request.fetch(start=30, end=60)

    serve("same", lambda request: request.fetch_chunks())
    serve("labelled", labelled)
    serve("twice", in_two_fetches)
    assert one(sink, "same/lab/x").units == ["V", "kN"]
    assert [one(sink, "labelled/lab/x", start=0, end=end).unit for end in (30, 60)] == ["V", None]
    with pytest.raises(rbnb.PluginError, match="its unit is 'V', and then 'kN'"):
        one(sink, "twice/lab/x")


@pytest.fixture
def running(server):
    """Filters lab/x into live/y during a block, and gives the list of what it says."""

    @contextmanager
    def run(start=None):
        said, stop = [], []
        arguments = ("filter", {}, "lab/x", "live/y", server, start, {}, said.append)
        with (
            continuous.ContinuousTransform(*arguments) as transform,
            ThreadPoolExecutor(1) as threads,
        ):
            done = threads.submit(transform.run, lambda: stop)
            try:
                yield said
            finally:
                stop.append(True)
                done.result()

    return run


def stored(sink, count):
    until(lambda: sum(each.samples for each in sink.channels("live/y")) >= count)
    return one(sink, "live/y")


def test_a_continuous_run_passes_over_late_frames(server, source, sink, built_in, running):
    with running() as said, rbnb.Source("lab", server, backfill=True) as card:
        for second in (10, 20, 30):
            part = NOISE[100 * (second - 10) :][:1000]
            source.flush({"x": part, "plain": part}, rate=100, time=second, late="merge")
            source.flush({"x": np.ones(100)}, rate=100, time=second / 10, late="merge")
            source.sync()
            card.flush({"x": np.ones(100)}, rate=100, time=100 + second)
            card.sync()
        live = stored(sink, 3000)
    np.testing.assert_allclose(live.values, one(sink, "filter/lab/plain").values, atol=1e-9)
    assert len(said) == 1 and "'lab/x' got late samples from 1970-01-01T00:00:01Z on" in said[0]


@pytest.mark.parametrize("seconds_in_turn", [(0, 10), (10, 0)])
def test_a_continuous_run_reads_the_past_as_a_window(
    server, source, sink, built_in, running, admin, seconds_in_turn
):
    with rbnb.Source("lab", server, backfill=True) as card:
        for second in seconds_in_turn:
            card.flush({"x": NOISE[100 * second :][:1000]}, rate=100, time=second)
    if is_corrected := seconds_in_turn != (0, 10):
        admin.hide("lab/x", 5, 6)
    with running("oldest") as said:
        source.flush({"x": NOISE[2000:]}, rate=100, time=20)
        live = stored(sink, 3000 - 100 * is_corrected)
    np.testing.assert_allclose(live.values, one(sink, "filter/lab/x").values, atol=1e-9)
    assert said == []


@pytest.mark.parametrize("stop_after", [None, 2, 3])
def test_a_continuous_run_goes_on_after_a_stamp_that_is_ahead(source, sink, running, stop_after):
    now, count = int(time.time()), 0
    starts = [now - 30, now + 3000, now - 20, now - 10]
    for first, stop in [(0, stop_after), (stop_after, None)] if stop_after else [(0, None)]:
        with running():
            for start in starts[first:stop]:
                source.flush({"x": np.ones(100)}, rate=10, time=start, late="merge")
                live = stored(sink, count := count + 100)
    assert seconds(live)[::100] == pytest.approx(sorted(starts), abs=0.01) and len(live) == 400


def test_a_continuous_run_takes_a_frame_that_comes_just_after_its_request_for_the_past(
    source, sink, running, monkeypatch
):
    def write(start):
        source.flush({"x": np.ones(100)}, rate=10, time=start, late="merge")
        source.sync()

    def request_between_writes(self, *patterns, **window):
        write(now - 20)
        chunks = request(self, *patterns, **window)
        write(now - 10)
        return chunks

    now, request = int(time.time()), rbnb.Sink.request_chunks
    write(now + 3000)
    write(now - 30)
    monkeypatch.setattr(rbnb.Sink, "request_chunks", request_between_writes)
    with running("oldest") as said:
        live = stored(sink, 400)
    starts = [now - 30, now - 20, now - 10, now + 3000]
    assert seconds(live)[::100] == pytest.approx(starts, abs=0.01) and len(live) == 400
    assert said == []


def test_a_continuous_run_follows_a_new_unit(two_units, sink, running):
    with running("oldest"):
        assert stored(sink, 6000).units == ["V", "kN"]
    assert [one(sink, "live/y", start=at, duration=1).unit for at in (29, 30)] == ["V", "kN"]


@pytest.mark.parametrize("change", [("rename", "lab/x", "lab/z"), ("drop", "lab/x")])
def test_a_continuous_run_outlasts_its_input(source, sink, running, admin, monkeypatch, change):
    monkeypatch.setattr(continuous, "_CHECK_SECONDS", 0.2)
    with running() as said:
        source.flush({"x": np.ones(100)}, rate=100, time=0)
        stored(sink, 100)
        getattr(admin, change[0])(*change[1:])
        until(lambda: said)
        source.flush({"x": np.ones(100)}, rate=100)
        stored(sink, 200)
    assert said == [
        "'lab/x' was renamed, dropped or deleted: waiting for a new channel of that name"
    ]
