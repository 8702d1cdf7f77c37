"""Series side by side: which sample goes in which row, and what the columns are called."""

from collections.abc import Sequence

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


def columns_of(name: str, series: Series) -> list[tuple[str, np.ndarray]]:
    """One column for a channel of single values, or else one for each element, as `mic[0]`."""
    shape = series.values.shape[1:]
    if not shape:
        return [(name, series.values)]
    return [
        (f"{name}[{','.join(map(str, index))}]", series.values[:, *index])
        for index in np.ndindex(shape)
    ]
