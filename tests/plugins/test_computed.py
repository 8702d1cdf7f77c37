"""Computed channels are read like any other."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import rbnb
from rbnb.server.computed import plan
from rbnb.server.rpc import quotas
from tests.buckets import check_overview
from tests.plugins.handlers import double, scale
from tests.processes import until

WHOLE = {"reference": "oldest", "duration": math.inf}
WINDOWS = [
    {},
    {"last": 3},
    {"last": 1e9},
    WHOLE,
    {"start": 102, "end": 105},
    {"start": 102.5},
    {"start": 50},
    {"start": 50, "end": 60},
    {"start": 500, "duration": math.inf},
    {"end": 104},
    {"offset": 2, "duration": 2},
    {"offset": 1e12, "duration": 2},
    {"reference": "oldest", "offset": 1, "duration": 2.5},
    {"reference": "aligned", "duration": 45},
    {"reference": "after", "start": 107, "duration": 60},
    {"reference": "modified", "start": 120, "duration": 2},
    {"reference": "next", "start": 103},
    {"reference": "next", "start": 103, "duration": 2},
    {"reference": "previous", "start": 103, "duration": 2},
]


def one(sink, name, **window):
    return sink.request(name, **window)[name]


@pytest.mark.parametrize("handler", [double, scale])
def test_every_window_is_that_of_the_input(lab, serve, sink, small_parts, handler):
    serve("double", handler)
    for window in WINDOWS:
        given, made = sink.request("lab/*", **window), sink.request("double/lab/*", **window)
        assert list(made) == [f"double/{name}" for name in given]
        for series, result in zip(given.values(), made.values(), strict=True):
            np.testing.assert_array_equal(
                result.values, 2 * series.values, str(window), strict=True
            )
            np.testing.assert_array_equal(result.times, series.times)
            assert result.runs == series.runs


def test_an_overview_is_the_request_reduced(doubled, sink, small_parts):
    for window in WINDOWS:
        for points in (1, 2000):
            check_overview(sink, ["double/lab/*", "lab/temp"], points, **window)
    names = ["double/lab/temp", "lab/temp", "double/lab/mic"]
    overviews = sink.overview(names, start=0, end=999, points=50)
    assert list(overviews) == names
    assert len({each.times.tobytes() for each in overviews.values()}) == 1


def test_an_overview_makes_room_for_samples_that_the_input_lacks(serve, sink, small_parts):
    def squares(request):
        for first in range(0, 5000, 500):
            yield np.arange(first, first + 500) ** 2, np.arange(first, first + 500.0)

    serve("made", squares)
    check_overview(sink, "made/up", 30, start=0, end=1e8)
    assert sink.overview("made/up", start=0, end=1e8)["made/up"].count.sum() == 5000


def test_chunks_are_bounded_and_go_forward_across_channels(doubled, serve, sink, small_parts):
    serve("scale", scale)
    names = ["scale/factor=3/lab/mic", "lab/*", "double/lab/*"]
    chunks, reached = list(sink.request_chunks(names, **WHOLE)), np.datetime64(0, "ns")
    assert len(chunks) > 50
    for chunk in chunks:
        assert list(chunk) == [names[0], "lab/temp", "lab/mic", "double/lab/temp", "double/lab/mic"]
        times = np.concatenate([series.times for series in chunk.values()])
        assert times.min() >= reached and len(times) < 10_000
        reached = times.max()
        assert np.array_equal(chunk[names[0]].values, 3 * chunk["lab/mic"].values)
    assert sum(len(chunk["double/lab/mic"]) for chunk in chunks) == 50_000


def test_rows_of_equal_times_stay_whole(source, serve, sink, small_parts):
    source.flush({"x": np.arange(9000.0)}, times=np.arange(9000) // 700)
    source.sync()
    serve("double", double)
    for chunk in sink.request_chunks(["lab/x", "double/lab/x"], **WHOLE):
        assert np.array_equal(chunk["double/lab/x"].values, 2 * chunk["lab/x"].values)


def test_fetch_gives_the_whole_window_or_says_what_to_do(lab, serve, sink, small_parts):
    def total(request):
        series = request.fetch()
        return series.times[:1], [series.values.sum(dtype=float)]

    serve("total", total, max_bytes="500kB")
    assert one(sink, "total/lab/mic", start=100, end=130).values.tolist() == [sum(range(30_000))]
    with pytest.raises(rbnb.InvalidArgument, match=r"has over .* fetch_chunks\(\)"):
        sink.request("total/lab/mic", **WHOLE)


def test_reads_together_hold_no_more_than_one_may(lab, serve, sink, small_parts):
    serve("double", lambda request, copy=0: double(request), max_bytes="1MB")
    with pytest.raises(rbnb.NoResponse, match="reads would hold over") as refusal:
        sink.request(["double/copy=1/lab/mic", "double/copy=2/lab/mic"], **WHOLE)
    assert refusal.value.reason == "busy"
    until(lambda: not sink.services()[0].workers[0].running)
    assert len(one(sink, "double/lab/mic", start=100, end=130)) == 30_000


def test_fetches_that_take_too_much_room_are_refused_and_do_not_deadlock(
    source, serve, sink, monkeypatch
):
    monkeypatch.setattr(quotas, "MAX_WAITING_PER_CLIENT", 4 << 20)
    for second in range(8):
        source.flush({name: np.zeros(3 << 20, "int8") for name in "abc"}, time=second)
    source.sync()
    serve("same", lambda request: request.fetch_chunks())
    with pytest.raises(rbnb.NoResponse, match="ask for fewer computed channels"):
        sink.request("same/lab/*", **WHOLE)
    assert len(one(sink, "lab/a")) == 1


def test_cancelling_many_reads_takes_few_threads(serve, server):
    def endless(request):
        return ((np.full(100_000, each), np.zeros(100_000)) for each in range(10**6))

    def handlers():
        return {each for each in threading.enumerate() if each.name == "rbnb-handler"}

    before, plugin = handlers(), serve("endless", endless)
    with rbnb.Sink(server) as sink:
        next(sink.request_chunks([f"endless/{number}" for number in range(30)], start=0, end=1e6))
    until(lambda: not plugin._session._invocations)
    assert len(handlers() - before) <= 3


def test_a_generator_runs_only_as_far_as_it_is_read(serve, sink):
    made, closed = [], []

    def endless(request):
        try:
            while True:
                made.append(None)
                yield np.full(100_000, len(made)), np.zeros(100_000)
        finally:
            closed.append(request.cancelled)

    serve("endless", endless)
    chunks = sink.request_chunks("endless/x", start=0, end=1e6)
    next(chunks)
    # The one worker is free meanwhile, and the server ends what goes past its window.
    assert len(one(sink, "endless/x", start=0, end=1)) == 0
    del chunks
    assert until(lambda: len(closed) == 2) and closed == [True, True]
    assert len(made) < 100


def test_options_are_the_handlers_parameters(lab, serve, sink):
    serve("scale", scale)
    assert one(sink, "scale/lab/temp").values.tolist() == [18]
    assert one(sink, "scale/factor=0.5/offset=1e1/flip=True/lab/temp").values.tolist() == [-14.5]
    assert one(sink, "scale/factor=3/lab/mic").values.tolist() == [149_997]
    (info,) = sink.services()
    assert info.description == "Multiply a channel."
    assert info.options == {
        "factor": {"type": "number", "default": 2},
        "offset": {"type": "float", "default": 0},
        "flip": {"type": "bool", "default": False},
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("pick/fist=1/lab/temp", "'pick' has no option 'fist'; did you mean 'first'?"),
        ("pick/first=1/_secret=x/lab/temp", "has no option '_secret'; it has first"),
        ("pick/first=1.5/lab/temp", "option 'first' of 'pick' is a whole number, not '1.5'"),
        ("pick/lab/temp", "'pick' needs the option 'first'"),
        ("pick/first=1/first=2/lab/temp", "is given twice"),
        ("pick/first=*/lab/temp", "has a wildcard"),
    ],
)
def test_a_wrong_option_is_named(lab, serve, sink, name, message):
    def pick(request, first: int, _secret="", table=()):
        raise AssertionError

    serve("pick", pick)
    with pytest.raises(rbnb.InvalidArgument) as refusal:
        sink.request(name)
    assert message in str(refusal.value)


def test_plugins_chain_in_any_order_on_one_worker_each(doubled, serve, sink, small_parts):
    serve("scale", scale)
    factors = {
        "double/scale/factor=3/lab/mic": 6,
        "scale/factor=5/double/lab/mic": 10,
        "double/double/double/lab/mic": 8,
        "scale/double/scale/double/lab/mic": 16,
    }

    def factor(name):
        values = one(sink, name, start=100, end=105).values
        return set((values[1:] / np.arange(1, 5000)).tolist())

    with ThreadPoolExecutor(8) as threads:
        found = list(threads.map(factor, [*factors] * 4))
    assert found == [{each} for each in factors.values()] * 4


def test_one_handler_runs_at_a_time_even_in_a_chain(lab, serve, sink):
    inside, most = [], []

    def guarded(request):
        for series in request.fetch_chunks():
            inside.append(request)
            request.wait(0.002)
            most.append(len(inside))
            inside.remove(request)
            yield series

    serve("same", guarded)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: sink.request("same/same/lab/*", last=1), range(8)))
    assert set(most) == {1}


def test_a_loop_is_refused_at_once(lab, serve, sink):
    serve("ping", lambda request: request.fetch(f"pong/{request.input}"))
    serve("pong", lambda request: request.fetch(f"ping/{request.input}"))
    serve("deeper", lambda request: request.fetch(f"{request.channel}/x"))
    loop = "a loop of plugins: 'ping/lab/temp' needs 'pong/lab/temp' needs 'ping/lab/temp'"
    with pytest.raises(rbnb.InvalidArgument, match=loop):
        sink.request("ping/lab/temp")
    with pytest.raises(rbnb.InvalidArgument, match=r"a chain can have 8 .* may be a loop"):
        sink.request("deeper/x")
    with pytest.raises(rbnb.InvalidArgument, match="a chain can have 8 plugins"):
        sink.request("ping/" * 9 + "lab/temp")


def test_a_plugin_and_a_source_cannot_share_a_name(doubled, server, serve, sink):
    with pytest.raises(rbnb.InvalidArgument, match="plugin 'lab' would hide the source"):
        serve("lab", double)
    with pytest.raises(rbnb.SourceBusy, match="source 'double' would hide the plugin"):
        rbnb.Source("double", server, takeover=True)
    assert [info.name for info in sink.sources()] == ["lab"]
    serve("lab", on_call=lambda call: "calls hide nothing")
    assert one(sink, "lab/temp").values.tolist() == [9]
    doubled.close()
    with rbnb.Source("double", server) as source:
        source.flush({"lab/temp": -1})
    assert one(sink, "double/lab/temp").values.tolist() == [-1]


def test_a_missing_plugin_is_no_response_and_not_found(doubled, sink):
    doubled.close()
    for name in ("double/lab/temp", "double/lab/*", "double/x", "never/size=2/lab/temp"):
        with pytest.raises(rbnb.NoResponse, match="no worker computes") as refusal:
            sink.request(name)
        assert isinstance(refusal.value, rbnb.NotFound) and refusal.value.reason == "no worker"


def test_a_slip_in_a_sources_name_is_still_not_found(lab, server, sink):
    with rbnb.Source("rig", server) as source:
        source.flush({"lab/temp": 1, "lab/door": 1})
    for name, maybe_a_plugin in [("rgi/lab/door", False), ("rgi/lab/temp", True)]:
        with pytest.raises(rbnb.NotFound, match=f"did you mean 'rig{name[3:]}'") as refusal:
            sink.request(name)
        assert isinstance(refusal.value, rbnb.NoResponse) == maybe_a_plugin


def test_a_missing_input_offers_near_names(doubled, sink):
    with pytest.raises(rbnb.NotFound, match="no channel 'lab/tmp'; did you mean 'lab/temp'"):
        sink.request("double/lab/tmp")
    with pytest.raises(rbnb.NotFound, match="a plugin needs an input"):
        sink.request("double")
    with pytest.raises(rbnb.NoResponse, match="'gone' is no source"):
        sink.request("double/gone/lab/temp")
    assert len(sink.request("double/lab/x*")) == 0


def test_wildcards_pass_over_what_is_declined(lab, serve, sink):
    def picky(request):
        if request.input != "lab/temp":
            raise rbnb.NoResponse("only temperatures")
        return request.fetch()

    serve("picky", picky)
    assert list(sink.request("picky/lab/*")) == ["picky/lab/temp"]
    assert [info.name for info in sink.channels("picky/**")] == ["picky/lab/temp"]
    for names in ("picky/lab/m*", ["picky/lab/*", "picky/lab/mic"]):
        with pytest.raises(rbnb.NoResponse, match="'picky' declined: only temperatures"):
            sink.request(names)


def test_too_many_channels_are_refused(doubled, sink, monkeypatch):
    monkeypatch.setattr(plan, "MAX_COMPUTED", 1)
    for names in ("double/lab/*", ["double/a", "double/b"]):
        with pytest.raises(rbnb.InvalidArgument, match="can have 1 computed channels"):
            sink.request(names)


def test_a_listing_has_those_that_it_names(doubled, serve, sink):
    serve("slope", lambda request: (request.fetch().times, np.gradient(request.fetch().values)))
    assert [info.name for info in sink.channels()] == ["lab/mic", "lab/temp"]
    mic, temp, stored, slope = sink.channels(["lab/temp", "double/lab/*", "slope/lab/mic"])
    assert (mic.name, mic.dtype, mic.rate, mic.computed) == ("double/lab/mic", "int32", 1000, True)
    assert (temp.oldest, temp.newest, temp.samples) == (stored.oldest, stored.newest, 10)
    assert (stored.computed, slope.computed, slope.dtype) == (False, True, None)
    assert sink.channels("double/lab/nothing") == []


def test_every_form_of_an_answer(lab, serve, sink):
    def forms(request):
        series = request.fetch("lab/temp")
        request.register(description=request.input, attributes={"gain": np.float32(2)})
        frame = rbnb.ChannelMap()
        frame.put("any", np.ones((4, 2), "int8"), rate=2, time=request.start)
        series.values = series.values > 5
        return {
            "series": series,
            "map": frame,
            "text": ([101, "1970-01-01T00:01:42Z"], ["a", "é"]),
            "none": None,
            "pandas": pd.Series([7], pd.to_datetime([103], unit="s", utc=True)),
            "pieces": iter([([101], [1]), None, ([], []), ([102, 999], [2.5, 3])]),
        }[request.input]

    serve("as", forms)
    names = [f"as/{form}" for form in ("series", "map", "text", "none", "pieces")]
    series, frame, text, nothing, pieces = sink.request(names, start=100, end=110).values()
    assert (series.dtype, series.values.sum(), series.unit) == ("bool", 4, "°C")
    assert (series.description, series.attributes) == ("series", {"gain": 2})
    assert (frame.rate, frame.values.shape, frame.dtype) == (2, (4, 2), "int8")
    assert (text.values.tolist(), len(nothing)) == (["a", "é"], 0)
    assert pieces.values.tolist() == [1, 2.5]
    assert one(sink, "as/pandas", start=103, end=104).values.tolist() == [7]


def test_large_samples_and_long_texts_are_cut_into_parts(serve, sink):
    pictures, texts = np.ones((3, 3000, 2000), "uint8"), ["é" * 300_000] * 20
    serve("big", lambda request: ([1] * 3, pictures) if request.input == "a" else ([1] * 20, texts))
    window = sink.request(["big/a", "big/b"], start=0, end=2)
    assert np.array_equal(window["big/a"].values, pictures)
    assert window["big/b"].values.tolist() == texts


def test_a_plugin_with_no_input_is_measured_from_now(serve, sink, source):
    def clock(request):
        return [source.now()], [(request.end - request.start) / np.timedelta64(1, "s")]

    serve("clock", clock)
    assert one(sink, "clock/length", last=5).values.tolist() == [5]
    assert sink.channels("clock/length")[0].newest <= source.now()


def test_what_lies_beyond_the_newest_is_left_out_too(lab, serve, sink):
    def hourly(request):
        hours = request.end + np.arange(-24, 25) * np.timedelta64(1, "h") - np.timedelta64(1, "s")
        return hours, np.arange(-24, 25)

    serve("tide", hourly)
    for name in ("tide/oslo", "tide/lab/temp"):
        assert one(sink, name, last="3h").values.tolist() == [-2, -1, 0]
        assert one(sink, name).values.tolist() == [0]


def test_a_table_that_spans_the_window_may_have_nothing_in_it(serve, sink):
    serve("events", lambda request: ([0, 2e9], ["first", "last"]))
    assert len(one(sink, "events/all", start=1e9, duration=60)) == 0


def test_expiry_shows_through(server, serve, sink):
    with rbnb.Source("short", server, archive=2) as source:
        for second in range(5):
            source.flush({"x": second}, time=second)
    serve("double", double)
    serve("other", lambda request: request.fetch("short/x"))
    for name in ("double/short/x", "other/y"):
        with pytest.warns(rbnb.DataWarning, match=f"has dropped samples of '{name}'"):
            assert len(one(sink, name, start=0, end=9)) == 2
    assert not one(sink, "double/short/x", start=3, end=9).truncated


def test_expiry_after_the_first_samples_is_no_silent_hole(server, serve, sink, small_parts):
    def stepwise(request):
        yield request.fetch(start=0, end=2)
        for second in (4, 6):
            source.flush({"x": np.ones(2000)}, rate=1000, time=second)
        source.sync()
        yield request.fetch(start=2, end=8)

    serve("steps", stepwise)
    with rbnb.Source("short", server, archive=2) as source:
        for second in (0, 2):
            source.flush({"x": np.ones(2000)}, rate=1000, time=second)
        source.sync()
        with pytest.raises(rbnb.Overrun, match="before its plugin read them"):
            sink.request("steps/short/x", start=0, end=8)


def test_wait_lets_the_input_fill(doubled, lab, server, sink):
    with ThreadPoolExecutor(1) as threads:
        answer = threads.submit(one, sink, "double/lab/temp", start=109, end=111.5, wait=30)
        until(lambda: server._server._hub.watchers)
        lab.flush({"temp": [10, 11, 12]}, times=[110, 111, 112])
        assert answer.result().values.tolist() == [18, 20, 22]


@pytest.mark.parametrize("way", ["subscribe", "monitor", "rolling", "replay"])
def test_a_stream_is_refused_and_does_not_wait_for_ever(doubled, sink, way):
    with pytest.raises(rbnb.InvalidArgument, match="'double/lab/mic' is computed"):
        getattr(sink, way)("double/lab/mic")
