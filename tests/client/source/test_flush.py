"""The forms of `flush`, and the types and times that they store."""

import math
import time
from datetime import datetime
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest

import rbnb
from rbnb.model.channel import NUMBER_DTYPES
from rbnb.model.series import cut
from tests.oracle import contents, nanoseconds

S = 10**9


@pytest.fixture
def stored(source, sink):
    def read():
        source.sync()
        return sink.request("lab/**", last=math.inf)

    return read


@pytest.mark.parametrize("dtype", NUMBER_DTYPES)
def test_every_number_type_comes_back_from_the_archive(server, source, sink, small_blocks, dtype):
    values = np.random.default_rng(1).integers(0, 256, 24 * np.dtype(dtype).itemsize, np.uint8)
    values = (values > 127 if dtype == "bool" else values.view(dtype)).reshape(4, 2, 3)
    values = np.nan_to_num(values)
    for sample in values:
        source.flush({"one": sample[0, 0], "array": sample})
    source.flush({"run": values.astype(values.dtype.newbyteorder(">"))}, rate=10)
    source.close()
    server.restart()

    window = sink.request("lab/*", last=math.inf)
    for name, expected in [("one", values[:, 0, 0]), ("array", values), ("run", values)]:
        np.testing.assert_array_equal(window[f"lab/{name}"].values, expected, strict=True)


@pytest.mark.parametrize(
    ("dtype", "values", "stored_as", "expected"),
    [
        (None, [20, 20.5, 21, np.int8(3)], "float64", [20, 20.5, 21, 3]),
        (None, [True, False, np.True_], "bool", [True, False, True]),
        (None, [1j, 2j, 2, 2.5], "complex128", [1j, 2j, 2, 2.5]),
        (None, [[1, 2], (3, 4.5), np.array([5, 6])], "float64", [[1, 2], [3, 4.5], [5, 6]]),
        (None, ["a", "", "é\0", np.str_("b")], "text", ["a", "", "é\0", "b"]),
        (
            None,
            [np.bytes_(b"\0"), b"", bytearray(b"a"), memoryview(b"b")],
            "blob",
            [b"\0", b"", b"a", b"b"],
        ),
        ("int16", [1, -32768, 2.0, 3.0, np.uint64(4)], "int16", [1, -32768, 2, 3, 4]),
        ("uint64", [2**64 - 1, 2**64 - 3], "uint64", [2**64 - 1, 2**64 - 3]),
        ("float32", [0.1, 0.1, math.inf], "float32", [np.float32(0.1)] * 2 + [math.inf]),
    ],
)
def test_python_values(source, stored, dtype, values, stored_as, expected):
    source.register("x", dtype=dtype)
    for value in values * 2:  # the second round takes the fast path
        source.flush({"x": value})
    series = stored()["lab/x"]
    assert (series.dtype, series.values.tolist()) == (stored_as, expected * 2)


@pytest.mark.parametrize(
    ("good", "bad", "cause"),
    [
        (1.5, "open", "has dtype float64, got text 'open'"),
        ("open", 1.5, "has dtype text, got float64 1.5"),
        ("open", b"open", "has dtype text, got blob"),
        ("open", "\ud800", "not valid Unicode"),
        (1.5, True, "has dtype float64, got bool"),
        (True, 1, "has dtype bool, got float64"),
        (1.5, 1j, "has dtype float64, got complex128"),
        (1.5, None, "None is not a number"),
        (1.5, {"a": 1}, "is not a number"),
        (1.5, np.datetime64("2025"), "datetime64.* cannot be stored"),
        (1.5, np.ma.masked, "masked"),
        (1, 2**53 + 1, "float64 cannot hold 9007199254740993"),
        (1, 10**400, "cannot hold an integer"),
        (1.5, np.int64(2**63 - 1), "float64 cannot hold 9223372036854775807"),
        (np.int16(1), 1.5, "int16 cannot hold 1.5"),
        (np.int16(1), 40000, "int16 cannot hold 40000"),
        (np.int16(1), math.nan, "int16 cannot hold nan"),
        (np.uint8(1), np.int8(-1), "uint8 cannot hold -1"),
        (np.int64(1), 2.0**63, "int64 cannot hold"),
        (np.float32(1), 1e300, r"float32 cannot hold 1e\+300"),
        (np.zeros(2), np.zeros(3), r"shape \(2,\), got \(3,\)"),
        (np.zeros(2), 1.5, r"shape \(2,\), got \(\)"),
        ([1, 2], [1, "a"], "'a' is not a number"),
        ([[1], [2]], [[1], [2, 3]], "differ in shape"),
        (b"", bytes((64 << 20) + 1), "67,108,8.. bytes is over the limit of 64 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) and " " in value else "",
)
@pytest.mark.parametrize("server", ["alone"], indirect=True)  # the client refuses it
def test_a_refused_value_changes_nothing(source, stored, good, bad, cause):
    for second in (1, 2):
        source.flush({"other": 0.0, "x": good}, time=second)
    for frame in ({"other": 0.0, "x": bad}, {"new": 0.0, "x": bad}):
        with pytest.raises(rbnb.InvalidFrame, match=cause):
            source.flush(frame, time=9)
    source.flush({"other": 0.0, "x": good}, time=3)
    assert {name: nanoseconds(each) for name, each in stored().items()} == {
        "lab/other": [S, 2 * S, 3 * S],
        "lab/x": [S, 2 * S, 3 * S],
    }


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ({"x": 1.0}, {"time": 4}, "'x': time goes back, from 1970-01-01T00:00:05Z to .*04Z"),
        ({"x": [1.0]}, {"time": 4, "rate": 1}, "time goes back"),
        ({"x": [1, 2]}, {"times": [7, 6]}, "time goes back, from .*07Z to .*06Z"),
        ({"x": [1, 2]}, {"times": np.array([7 * S, "NaT"], "M8[ns]")}, "NaT .* index 1"),
        ({"x": 1.0}, {"time": np.datetime64("NaT", "s")}, "NaT"),
        ({"x": [1, 2]}, {"times": [7]}, "2 samples, but 1 times"),
        ({"x": []}, {"times": [7]}, "no samples, but 1 times"),
        ({"x": 1.0}, {"rate": 10}, "give a sequence, not 1.0"),
        ({"x": [1]}, {"rate": 0}, "rate 0"),
        ({"x": [1]}, {"rate": 1, "times": [7]}, "cannot be combined"),
        ({"x": [1] * 10**4}, {"rate": 1e-6, "time": 7}, "outside the years"),
        ({"x": 1.0}, {"gap": True}, "goes with rate"),
        ({"x": 1.0}, {"time": "2025-01-01 00:00"}, "no zone"),
        ({"x": 1.0}, {"time": 4e9}, "over an hour ahead .* allow_future"),
        ({"x": [1, 2]}, {"times": [7, 4e9]}, "over an hour ahead"),
        ({"x": [1] * 4000}, {"time": 7, "rate": 1e-6}, "over an hour ahead"),
        ({"x": [1, 2]}, {"times": np.ma.array([7, 8], mask=[0, 1])}, "masked"),
        ({"y": [np.ma.array([1, 2], mask=[0, 1])]}, {"rate": 1}, "masked"),
        ({"y": pd.Series([2**53 + 1, None], dtype="Int64")}, {"rate": 1}, "cannot hold"),
        ({"x": 1.0}, {"time": datetime.min}, "outside the years"),
        (np.zeros((4, 2)), {"rate": 1, "channels": {"a", "b"}}, "a set has none"),
        (np.zeros((4, 2)), {"rate": 1, "channels": 2}, "not iterable"),
        ([np.zeros(2), np.zeros(3)], {"rate": 1, "channels": ["a", "b"]}, "differ in shape"),
        (pd.Series([1, 2], pd.to_datetime([6, 99], unit="s"), name="x"), {"rate": 1}, "leaves"),
        ({"x": []}, {"time": 4e9, "rate": 1}, "over an hour ahead"),
        ({"x": []}, {"time": 4, "rate": 1}, "time goes back"),
        (pd.DataFrame({"y": [1]}, pd.to_datetime([6], unit="s")), {"time": 6}, "goes with rate"),
        ({"x*": 1.0}, {}, r"'x\*' may not hold"),
        ({"é": 1.0, "e\u0301": 1.0}, {}, "given twice"),
        ({"y": np.zeros(0)}, {}, r"cannot have shape \(0,\)"),
        (np.zeros((4, 2)), {"rate": 1}, "channels="),
        (np.zeros((2, 4)), {"rate": 1, "channels": ["a", "b"]}, "2 names, but .* 4 channels"),
        (np.zeros((4, 2)), {"channels": ["a", "b"]}, "needs rate= or times="),
        (pd.DataFrame({"x": [1.0]}), {}, "needs a DatetimeIndex"),
    ],
)
@pytest.mark.parametrize("server", ["alone"], indirect=True)  # the client refuses it
def test_a_refused_frame_changes_nothing(source, stored, data, options, cause):
    source.flush({"x": 0.0}, time=5)
    with pytest.raises(rbnb.InvalidFrame, match=cause):
        source.flush(data, **options)
    source.flush({"x": 1.0}, time=5)
    assert contents(stored()) == {"x": [(5 * S, 0.0), (5 * S, 1.0)]}


@pytest.mark.slow
def test_the_largest_frame_goes_through(source, stored):
    samples = np.arange(8 << 20)
    source.flush({"x": samples}, rate=10**6)
    np.testing.assert_array_equal(stored()["lab/x"].values, samples)


def test_flush_copies(source, stored):
    buffer, times = np.zeros(2), np.zeros(2, "M8[ns]")
    for number in range(3):
        buffer[:], times[:] = number, number
        source.flush({"one": buffer})
        source.flush({"many": buffer}, times=times)
    window = stored()
    assert window["lab/one"].values.tolist() == [[0, 0], [1, 1], [2, 2]]
    assert contents(window)["many"] == [(n, n) for n in (0, 0, 1, 1, 2, 2)]


def test_a_sample_is_stamped_now_and_a_new_run_ends_now(source, stored):
    before = time.time_ns()
    source.flush({"one": 1.0})
    source.flush({"run": np.zeros(100)}, rate=10)
    after = time.time_ns()
    assert [before <= nanoseconds(each)[-1] <= after for each in stored().values()] == [True] * 2


def test_runs_continue_until_a_gap_another_rate_or_a_time(source, stored):
    for options in [{"time": 0}, {}, {"time": 100}, {}, {"gap": True}]:
        source.flush({"x": [0, 0]}, rate=3, **options)
    series = stored()["lab/x"]
    assert [(run.first, run.count, run.rate) for run in series.runs] == [(0, 4, 3)] * 2 + [
        (0, 2, 3)
    ]
    assert series.runs[1].anchor == np.datetime64(100, "s")
    assert nanoseconds(series)[:5] == [0, 333_333_333, 666_666_666, S, 100 * S]
    assert (series.rate, series.gaps) == (3, [4, 8])

    source.flush({"x": [0]}, rate=0.1)
    series = stored()["lab/x"]
    assert (series.rate, series.runs[-1].rate) == (None, Fraction(1, 10))


def test_an_empty_read_is_no_frame_and_no_gap(source, sink, stored):
    source.flush({"x": []}, rate=1, time=0)
    source.flush({"x": [1]}, rate=1)
    source.flush({"x": np.zeros(0)}, rate=1)
    source.flush({})
    source.flush({"x": [2]}, rate=1)
    assert contents(stored()) == {"x": [(0, 1), (S, 2)]}
    assert sink.sources()[0].frames == range(2)


def test_allow_future(server, source, stored):
    source.flush({"x": 1.0}, time=4e9, allow_future=True)
    assert contents(stored()) == {"x": [(4 * 10**18, 1.0)]}
    with rbnb.Source("forecast", server, allow_future=True) as forecast:
        forecast.flush({"x": 1.0}, time=4e9)
    assert forecast.pending == 0


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (np.array([[1, 3], [2, 4]]), {"channels": ["a", "b"], "rate": 1, "time": 5}),
        ([[1, 2], [3, 4]], {"channels": ["a", "b"], "axis": 1, "times": [5, 6]}),
        (pd.DataFrame({"a": [1, 2], "b": [3, 4]}, pd.to_datetime([5, 6], unit="s", utc=True)), {}),
        (pd.DataFrame({"a": [1, 2], "b": [3, 4]}, pd.to_datetime([5, 6], unit="s")), {"rate": 1}),
        (pd.DataFrame({"a": [1, 2], "b": [3, 4]}), {"rate": 1, "time": 5}),
        (dict(pd.DataFrame({"a": [1, 2], "b": [3, 4]}, pd.to_datetime([5, 6], unit="s"))), {}),
    ],
)
@pytest.mark.parametrize("server", ["alone"], indirect=True)  # the client converts them
def test_blocks_and_tables(source, stored, data, options):
    source.flush(data, **options)
    assert contents(stored()) == {"a": [(5 * S, 1), (6 * S, 2)], "b": [(5 * S, 3), (6 * S, 4)]}


def test_a_channel_map_mixes_timing_in_one_frame(source, sink, stored):
    frame = rbnb.ChannelMap()
    frame.put("mic", [1, 2], rate=2, time=1)
    frame.put("log", ["a", "b"], times=[3, 3])
    frame.put("temp", 21.5)
    assert frame["temp"].values.tolist() == [21.5]
    source.flush(frame, time=9)
    assert contents(stored()) == {
        "mic": [(S, 1), (S * 3 // 2, 2)],
        "log": [(3 * S, "a"), (3 * S, "b")],
        "temp": [(9 * S, 21.5)],
    }
    assert sink.sources()[0].frames == range(1)


def test_a_received_map_keeps_its_times_and_metadata(server, source, sink):
    source.register("a/mic", unit="Pa", attributes={"gain": 2})
    source.flush({"a/mic": np.arange(9, dtype="i2")}, rate=3, time=0)
    source.flush({"door": "open"}, time=1)
    source.sync()
    window = sink.request("lab/**", start=0.5, duration=2)
    with rbnb.Source("copy", server) as copy:
        copy.flush(window)

    copied = sink.request("copy/**", last=math.inf)
    assert contents(copied) == contents(window)
    mic = copied["copy/a/mic"]
    assert (mic.runs, mic.dtype) == (window["lab/a/mic"].runs, "int16")
    assert (mic.unit, mic.attributes) == ("Pa", {"gain": 2})


def test_metadata_can_change_but_types_cannot(server, source, sink):
    source.register("x", dtype=np.int16, shape=2, unit="V", attributes={"a": 1})
    source.register(
        "x", unit="mV", description="Probe", mime="a/b", attributes={"b": np.array([2])}
    )
    for change, cause in [
        ({"dtype": "float32"}, "dtype int16, not float32"),
        ({"shape": (3,)}, r"shape \(2,\), not \(3,\)"),
        ({"dtype": "M8[ns]"}, "not a number type"),
        ({"unit": 0}, "must be text"),
        ({"attributes": {"c": object()}}, "JSON"),
        ({"description": "x" * 5000}, "limit is 4,096"),
    ]:
        with pytest.raises(rbnb.InvalidFrame, match=cause):
            source.register("x", **change)
    source.close()
    server.restart()

    (info,) = sink.channels()
    assert (info.dtype, info.shape, info.unit, info.mime) == ("int16", (2,), "mV", "a/b")
    assert (info.description, info.attributes, info.samples) == ("Probe", {"a": 1, "b": [2]}, 0)
    assert sink.request("lab/x")["lab/x"].values.shape == (0, 2)


def test_opening_fetches_types_and_last_times(server, source, sink):
    source.flush({"x": np.int16(1)}, time=5)
    source.close()
    with rbnb.Source("lab", server) as again:
        for options, cause in [({"time": 4}, "goes back"), ({"time": 6}, "cannot hold")]:
            with pytest.raises(rbnb.InvalidFrame, match=cause):
                again.flush({"x": 2 if cause == "goes back" else 2.5}, **options)
        again.flush({"x": 2}, time=6)
    assert sink.request("lab/x", last=9)["lab/x"].values.tolist() == [1, 2]


def test_one_channel_that_is_ahead_holds_no_other(source, stored):
    source.flush({"setpoint": 1.0}, time=time.time() + 3000)
    for _ in range(3):
        source.flush({"temp": 20.0, "setpoint": 1.0})
    window = stored()
    assert nanoseconds(window["lab/temp"])[-1] <= time.time_ns()
    assert nanoseconds(window["lab/setpoint"])[:-1] == nanoseconds(window["lab/temp"])


def test_a_list_of_arrays_keeps_their_type(source, stored):
    source.flush([np.zeros(3, "i2"), np.ones(3, "f4")], channels=["a", "b"], axis=1, rate=1)
    source.flush({"c": [np.zeros(2, "i2")] * 2, "d": [np.zeros(2), [3, 4]]}, rate=1)
    assert [each.dtype for each in stored().values()] == ["int16", "float32", "int16", "float64"]


def test_put_copies_and_loses_no_earlier_put(source, stored):
    frame, buffer = rbnb.ChannelMap(), np.zeros(1)
    for second, names in [(0, "ab"), (5, "b")]:
        for name in names:
            buffer += 1
            frame.put(name, buffer)
        with pytest.raises(rbnb.InvalidFrame, match="'b' was put already"):
            frame.put("b", buffer)
        source.flush(frame, rate=1, time=second)
    assert contents(stored()) == {"a": [(0, 1)], "b": [(0, 2), (5 * S, 3)]}


def test_a_refused_map_can_be_corrected(source, stored):
    frame = rbnb.ChannelMap()
    frame.put("a", 1, time=1)
    frame.put("b", None, time=1)
    for options, cause in [({}, "None is not a number"), ({"rate": 9}, "applies to none")]:
        with pytest.raises(rbnb.InvalidFrame, match=cause):
            source.flush(frame, **options)
    frame.put("b", [2])
    source.flush(frame, rate=9, time=2)
    assert contents(stored()) == {"a": [(S, 1)], "b": [(2 * S, 2)]}


def test_a_dict_of_series_may_be_repeated(server, source, stored):
    for second in range(5):
        source.flush({"a": second}, time=second)
    series = stored()["lab/a"]
    for second in range(5):
        source.flush({"b": cut(series, second, second + 1)})
    assert contents(stored())["b"] == contents(stored())["a"]


def test_put_copies_a_series(source, stored):
    source.flush({"a": 1}, time=1)
    frame, series = rbnb.ChannelMap(), stored()["lab/a"]
    frame.put("b", series)
    series.values[:] = 0
    source.flush(frame)
    assert contents(stored())["b"] == [(S, 1)]
