"""Converts series to a pandas DataFrame, for `ChannelMap.to_pandas`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rbnb.formats.table_writers.row_alignment import columns_of, outer_join
from rbnb.model.errors import InvalidArgument, MissingExtra
from rbnb.model.series import Series
from rbnb.model.times import Int64s

try:
    import pandas
except ImportError:
    raise MissingExtra("to_pandas", "pandas") from None


def to_dataframe(channels: Mapping[str, Series], layout: str, on: Series | None) -> Any:
    """Build a "wide" table, with a column for each channel, or a "long" one, with a row per value.

    With `on`, there is a row for each time of that series, which holds each channel's latest
    sample at that time.
    """
    if layout not in ("wide", "long"):
        raise InvalidArgument(f"layout {layout!r} is not 'wide' or 'long'")
    series = dict(channels)
    times, picks = _joined(series) if on is None else _latest_at(series, on)
    columns = [
        (label, values, pick)
        for (name, each), pick in zip(series.items(), picks, strict=True)
        for label, values in columns_of(name, each.values)
    ]
    if layout == "long":
        return _long(times, columns)
    table = pandas.DataFrame(
        {place: _picked(values, pick) for place, (_, values, pick) in enumerate(columns)}
    )
    return table.set_axis([label for label, _, _ in columns], axis=1).set_axis(_index(times))


def _joined(series: Mapping[str, Series]) -> tuple[Int64s, list[Int64s]]:
    """Return each row's time, and for each series the index of its sample in each row, or -1."""
    times, rows = outer_join(list(series.values()))
    picks = [np.full(len(times), -1) for _ in rows]
    for pick, found in zip(picks, rows, strict=True):
        pick[found] = np.arange(len(found))
    return times, picks


def _latest_at(series: Mapping[str, Series], on: Series) -> tuple[Int64s, list[Int64s]]:
    """Like `_joined`, but for the times of `on`, with each series' latest sample at each."""
    picks = [
        # Channels that were flushed together keep their pairs, even where times repeat.
        np.arange(len(on))
        if np.array_equal(each.times, on.times)
        else each.times.searchsorted(on.times, side="right") - 1
        for each in series.values()
    ]
    return on.times.view(np.int64), picks


def _picked(values: np.ndarray, pick: Int64s) -> Any:
    """Return the values at these indexes, with a missing value where the index is -1."""
    if pick.min(initial=0) >= 0:
        return values[pick]
    if values.dtype.kind in "biu":  # as floats with NaN, large integers would lose digits
        return pandas.array(values).take(pick, allow_fill=True)
    picked = np.full(len(pick), None if values.dtype.kind == "O" else np.nan, values.dtype)
    picked[pick >= 0] = values[pick[pick >= 0]]
    return picked


def _long(times: Int64s, columns: list[tuple[str, np.ndarray, Int64s]]) -> Any:
    """Build the long table, with the columns time, channel and value, in order of time."""
    rows = [np.flatnonzero(pick >= 0) for _, _, pick in columns]
    parts = [values[pick[found]] for (_, values, pick), found in zip(columns, rows, strict=True)]
    dtypes = {part.dtype for part in parts}
    exact = len(dtypes) == 1 or all(
        dtype.kind == "f" or (dtype.kind in "iu" and dtype.itemsize < 8) for dtype in dtypes
    )
    values = np.concatenate(parts or [np.empty(0)], dtype=None if exact else object)
    labels = np.repeat(np.array([label for label, _, _ in columns], object), [*map(len, rows)])
    row = np.concatenate(rows or [np.empty(0, np.int64)])
    order = row.argsort(kind="stable")
    return pandas.DataFrame(
        {"time": _index(times[row[order]]), "channel": labels[order], "value": values[order]}
    )


def _index(times: Int64s) -> Any:
    return pandas.DatetimeIndex(times.view("M8[ns]"), name="time").tz_localize("UTC")
