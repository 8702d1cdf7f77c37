"""Series side by side: which sample goes in which row, and what the columns are called."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from rbnb.model.column import bounds_of
from rbnb.model.series import Series
from rbnb.model.times import Int64s


def outer_join(series: Sequence[Series]) -> tuple[Int64s, list[Int64s]]:
    """The time of each row, and for each series the row of each sample.

    Samples of one channel with equal times get a row each, so that none is lost.
    """
    times = [each.times.view(np.int64) for each in series]
    if not times:
        return np.empty(0, np.int64), []
    if all(np.array_equal(each, times[0]) for each in times[1:]):
        return times[0], [np.arange(len(times[0]))] * len(times)
    moments = np.unique(np.concatenate(times))
    places = [moments.searchsorted(each) for each in times]
    rows_at = np.zeros(len(moments), np.int64)
    for each in places:
        np.maximum(rows_at, np.bincount(each, minlength=len(moments)), out=rows_at)
    first_row = bounds_of(rows_at)
    rows = [first_row[each] + np.arange(len(each)) - each.searchsorted(each) for each in places]
    return np.repeat(moments, rows_at), rows


def in_stretches(
    series: Sequence[Series], cells: int
) -> Iterator[tuple[np.ndarray, list[tuple[Int64s, np.ndarray]]]]:
    """The outer join, about so many cells at a time.

    Each stretch has its rows' times as text and, for each series, the rows and values of samples.
    """
    times, rows = outer_join(series)
    step = max(cells // (1 + sum(math.prod(each.values.shape[1:]) for each in series)), 1)
    for start in range(0, len(times), step):
        parts = []
        for each, found in zip(series, rows, strict=True):
            low, high = found.searchsorted([start, start + step])
            parts.append((found[low:high] - start, each.values[low:high]))
        moments = times[start : start + step].view("M8[ns]")
        yield np.datetime_as_string(moments, timezone="UTC"), parts


def columns_of(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """One column for a channel of single values, or else one for each element, as `mic[0]`."""
    shape = values.shape[1:]
    columns = (values[:, *index] for index in np.ndindex(shape))
    return list(zip(labels_of(name, shape), columns, strict=True))


def labels_of(name: str, shape: tuple[int, ...]) -> list[str]:
    if not shape:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]
