import sys

import numpy as np
import pandas as pd
import pytest

import rbnb

BIG = 2**62 + 1


def rows(table):
    """Each row as its second and its values, with None for a missing one."""
    table = table.set_index("time") if "time" in table else table
    cells = table.astype(object).where(table.notna(), None).to_numpy().tolist()
    return [(time.timestamp(), *row) for time, row in zip(table.index, cells, strict=True)]


def test_a_request_becomes_a_wide_table_with_a_utc_index(source, sink):
    source.flush({"mic": np.array([[1, 2], [3, 4]], np.int16)}, rate=3, time=0)
    source.sync()
    table = sink.request("lab/mic", last=1).to_pandas()
    assert table.to_dict("list") == {"lab/mic[0]": [1, 3], "lab/mic[1]": [2, 4]}
    assert list(table.dtypes) == [np.int16, np.int16]
    assert list(table.index) == [pd.Timestamp(time, tz="UTC") for time in (0, 333_333_333)]


def test_wide_is_an_outer_join(window):
    table = window(a=([1, 3], [1.5, 3.5]), b=([2, 3], ["x", "y"])).to_pandas()
    assert rows(table) == [(1, 1.5, None), (2, None, "x"), (3, 3.5, "y")]


def test_equal_times_keep_every_sample_in_order(window):
    table = window(a=([1, 1, 1], [3, 1, 2]), b=([1, 1, 2], [4, 5, 6])).to_pandas()
    assert rows(table) == [(1, 3, 4), (1, 1, 5), (1, 2, None), (2, None, 6)]


def test_long_has_a_row_for_each_value_in_order_of_time(window):
    table = window(a=([1, 3], [1.5, 3.5]), b=([2], np.array([[7, 8]]))).to_pandas(layout="long")
    assert list(table.columns) == ["time", "channel", "value"]
    assert rows(table) == [(1, "a", 1.5), (2, "b[0]", 7), (2, "b[1]", 8), (3, "a", 3.5)]


def test_on_gives_the_latest_values_at_one_channels_times(window):
    table = window(a=([1, 3, 9], [1, 3, 9]), b=([2, 3, 3, 4], [20, 30, 31, 40])).to_pandas(on="a")
    assert rows(table) == [(1, 1, None), (3, 3, 31), (9, 9, 40)]


def test_on_keeps_the_pairs_of_channels_with_the_same_times(window):
    table = window(a=([1, 1], [1, 2]), b=([1, 1], [10, 20])).to_pandas(on="a")
    assert rows(table) == [(1, 1, 10), (1, 2, 20)]


@pytest.mark.parametrize(
    "value", [np.int64(BIG), np.uint64(2**64 - 1), np.True_, np.float16(0.5), 1 + 2j, b"\x00"]
)
@pytest.mark.parametrize("options", [{}, {"on": "a"}, {"layout": "long"}], ids=str)
def test_values_stay_exact_beside_missing_ones(window, value, options):
    values = np.array([value]) if isinstance(value, np.generic) else [value]
    table = window(a=([1, 2], [0.5, 0.5]), b=([2], values)).to_pandas(**options)
    last = table.iloc[:, -1].tolist()[-1]
    expected = value.item() if isinstance(value, np.generic) else value
    assert (type(last), last) == (type(expected), expected)


@pytest.mark.parametrize(
    ("layout", "columns"), [("wide", []), ("long", ["time", "channel", "value"])]
)
def test_an_empty_map_gives_an_empty_table(layout, columns):
    table = rbnb.ChannelMap().to_pandas(layout=layout)
    assert (len(table), list(table.columns)) == (0, columns)


def test_channels_with_nothing_in_the_window_keep_their_columns(source, sink):
    source.flush({"a": 1.5}, time=1)
    source.flush({"b": np.int64(2), "c": "text"}, time=5)
    source.sync()
    window = sink.request("lab/*", start=0, end=2)
    assert rows(window.to_pandas()) == [(1, 1.5, None, None)]
    assert rows(window.to_pandas(on="lab/a")) == [(1, 1.5, None, None)]
    assert rows(window.to_pandas(layout="long")) == [(1, "lab/a", 1.5)]
    assert window.to_pandas(on="lab/b").shape == (0, 3)


def test_bad_arguments_are_named(window):
    with pytest.raises(ValueError, match="layout 'tall'"):
        window(temp=([1], [1])).to_pandas(layout="tall")
    with pytest.raises(rbnb.NotFound, match="did you mean 'temp'"):
        window(temp=([1], [1])).to_pandas(on="tmp")


def test_without_pandas_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    monkeypatch.delitem(sys.modules, "rbnb.formats.table_writers.dataframe", raising=False)
    with pytest.raises(ImportError, match="extra 'pandas'"):
        rbnb.ChannelMap().to_pandas()
