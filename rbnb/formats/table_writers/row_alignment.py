"""Joins series by time into a table's rows, in batches of bounded size, and names the columns."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rbnb.model.column import bounds_of
from rbnb.model.series import Series, cut, timing_of
from rbnb.model.times import Int64s

_CHUNK_BYTES = 16 << 20
_MIN_BYTES_PER_CHANNEL = 16 << 10
# Memory that joining takes for each sample: its time, its row, and temporary arrays.
_JOINING_BYTES = 48


class AlignedSamples(NamedTuple):
    """One series' samples within a batch of rows, and the row that each belongs in."""

    rows: Int64s
    values: np.ndarray


def outer_join(series: Sequence[Series]) -> tuple[Int64s, list[Int64s]]:
    """Return the time of each row, and for each series the row of each of its samples.

    Samples of one channel with equal times get a row each, so that none is lost.
    """
    times = [each.times.view(np.int64) for each in series]
    if not times:
        return np.empty(0, np.int64), []
    if all(np.array_equal(each, times[0]) for each in times[1:]):
        return times[0], [np.arange(len(times[0]))] * len(times)
    moments = np.sort(np.concatenate(times), kind="stable")  # quick, since each part is sorted
    moments = moments[np.append(True, moments[1:] != moments[:-1])]
    places = [moments.searchsorted(each) for each in times]
    repeats = [np.arange(len(each)) - each.searchsorted(each) for each in places]
    rows_at = np.ones(len(moments), np.intp)  # on 32 bits, `repeat` refuses counts in int64
    for place, repeat in zip(places, repeats, strict=True):
        np.maximum.at(rows_at, place[repeat > 0], repeat[repeat > 0] + 1)
    first_row = bounds_of(rows_at)
    rows = [first_row[place] + repeat for place, repeat in zip(places, repeats, strict=True)]
    return np.repeat(moments, rows_at), rows


def row_batches(
    series: Sequence[Series], cells: int, *, nested: bool = False
) -> Iterator[tuple[Int64s, list[AlignedSamples]]]:
    """Yield the outer join about `cells` cells at a time, as row times and each series' samples.

    A channel of arrays counts as one cell per element, in every row. If `nested`, it counts as that
    many only in the rows where it has a sample, and as one cell in the others.
    """
    times, rows = outer_join(series)
    widths = [math.prod(each.values.shape[1:]) for each in series]
    sizes = np.full(len(times), 1 + (len(series) if nested else sum(widths)))
    for found, width in zip(rows, widths, strict=True):
        if nested and width > 1:
            sizes[found] += width - 1
    bounds, start = bounds_of(sizes), 0
    while start < len(times):
        stop = max(int(bounds.searchsorted(bounds[start] + cells, "right")) - 1, start + 1)
        parts = []
        for each, found in zip(series, rows, strict=True):
            low, high = found.searchsorted((start, stop))
            parts.append(AlignedSamples(found[low:high] - start, each.values[low:high]))
        yield times[start:stop], parts
        start = stop


def spread_rows(values: np.ndarray, rows: Int64s, length: int) -> np.ndarray:
    """Return a column of `length` rows, with these values in `rows` and zeros in the others."""
    if len(rows) == length:
        return values
    column = np.zeros((length, *values.shape[1:]), values.dtype)
    column[rows] = values
    return column


def as_pairs(values: np.ndarray) -> np.ndarray:
    """Turn each complex number into a pair of its real and imaginary parts."""
    return np.stack([values.real, values.imag], axis=-1) if values.dtype.kind == "c" else values


def split_chunks(chunks: Iterable[Mapping[str, Series]]) -> Iterator[Mapping[str, Series]]:
    """Split large chunks by time, so that each can be joined in bounded memory.

    Samples with equal times stay together.
    """
    for chunk in map(dict, chunks):
        bytes_per_channel = max(_CHUNK_BYTES // max(len(chunk), 1), _MIN_BYTES_PER_CHANNEL)
        timed = all(timing_of(each).count == len(each) for each in chunk.values())
        cut_times = sorted(
            time for each in chunk.values() if timed for time in _cut_times(each, bytes_per_channel)
        )
        starts = dict.fromkeys(chunk, 0)
        # Each cut time stands for `bytes_per_channel` of one channel. So with N channels, cutting
        # at every Nth time gives parts of about `_CHUNK_BYTES`.
        for time in cut_times[len(chunk) - 1 :: len(chunk) or 1]:
            stops = {name: timing_of(each).count_before(time) for name, each in chunk.items()}
            if stops != starts:
                yield {name: cut(each, starts[name], stops[name]) for name, each in chunk.items()}
            starts = stops
        if any(starts.values()):
            chunk = {name: cut(each, starts[name], len(each)) for name, each in chunk.items()}
        yield chunk


def _cut_times(series: Series, step_bytes: int) -> Iterator[int]:
    """Yield a time after every `step_bytes` bytes that the series takes in a table."""
    values = series.values
    if values.dtype.kind == "O":
        ends = np.fromiter(map(len, values), np.int64, len(values))
        ends = (ends + _JOINING_BYTES).cumsum()
        places = ends.searchsorted(np.arange(step_bytes, ends[-1] if len(ends) else 0, step_bytes))
    else:
        size = values[:1].nbytes + _JOINING_BYTES
        places = np.arange(step_bytes, size * len(values), step_bytes) // size
    return map(timing_of(series).at, places.tolist())


def columns_of(name: str, values: np.ndarray) -> list[tuple[str, np.ndarray]]:
    """Return a channel's columns with their labels.

    A channel of arrays has a column for each element, labelled like `mic[0]`.
    """
    shape = values.shape[1:]
    columns = (values[:, *index] for index in np.ndindex(shape))
    return list(zip(labels_of(name, shape), columns, strict=True))


def labels_of(name: str, shape: tuple[int, ...]) -> list[str]:
    if not shape:
        return [name]
    return [f"{name}[{','.join(map(str, index))}]" for index in np.ndindex(shape)]
