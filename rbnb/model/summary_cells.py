"""Reducing samples to cells: a minimum, a maximum, a sum and a count for each interval of time.

The store's summaries and a user's overviews are both made of cells. NaN samples are left out. A
complex number is reduced by its magnitude, and text and blobs are only counted.
"""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbnb.model.channel import SampleType
from rbnb.model.column import Column, Strings
from rbnb.model.times import Int64s
from rbnb.model.timing import Timing

MIN, MAX, SUM, COUNT = range(4)
_COMBINED_BY = (np.fmin, np.fmax, np.add, np.add)

# Summing converts to float64 first. Working on this many numbers at a time keeps that temporary
# array in the CPU's cache.
_NUMBERS_PER_STEP = 1 << 16
# A lane is one position within a sample, such as a pixel of an image. A step takes at most this
# many lanes, so that it still spans many samples.
_MAX_LANES = 1 << 10


class Cells(NamedTuple):
    """The statistics of some channels in the intervals that hold a sample.

    `keys` has the number of each such interval. The axes of `stats` are the channel, the statistic
    (`MIN`, `MAX`, `SUM`, `COUNT`), the cell, and the position within a sample.
    """

    keys: Int64s
    stats: NDArray[np.float64]

    @classmethod
    def join(cls, parts: Sequence["Cells"]) -> "Cells":
        """Concatenate cells of the same channels, given in order of key, combining equal keys."""
        keys, stats = parts[0]
        if len(parts) > 1:
            keys = np.concatenate([part.keys for part in parts])
            stats = np.concatenate([part.stats for part in parts], axis=2)
        starts = np.flatnonzero(np.concatenate([[True], keys[1:] != keys[:-1]]))
        if len(starts) == len(keys):
            return cls(keys, stats)
        joined = np.empty((*stats.shape[:2], len(starts), stats.shape[3]))
        with np.errstate(all="ignore"):  # infinities of both signs make NaN, as in numpy's mean
            for stat, combine in enumerate(_COMBINED_BY):
                combine.reduceat(stats[:, stat], starts, axis=1, out=joined[:, stat])
        return cls(keys[starts], joined)

    @classmethod
    def merge(cls, parts: Sequence["Cells"]) -> "Cells":
        """Like `join`, but the parts may overlap, and come in any order."""
        keys = np.concatenate([part.keys for part in parts])
        if (keys[1:] >= keys[:-1]).all():
            return cls.join(parts)
        order = keys.argsort(kind="stable")
        stats = np.concatenate([part.stats for part in parts], axis=2)
        return cls.join([cls(keys[order], stats.take(order, axis=2))])

    def slice(self, start: int, stop: int) -> "Cells":
        return Cells(self.keys[start:stop], self.stats[:, :, start:stop])


def numbers_in(kind: SampleType) -> int:
    """Return how many numbers one sample of this type has."""
    return math.prod(kind.shape)


def spaced(start: int, step: int, count: int) -> Int64s:
    """Return `count` evenly spaced times. Only the results need to fit in int64."""
    steps = np.arange(count, dtype=np.uint64) * np.uint64(step % 2**64)
    return (steps + np.uint64(start % 2**64)).view(np.int64)


def to_cells(timing: Timing, column: Column, origin: int, width: int) -> Cells:
    """Reduce a column to cells, where cell `k` starts at the time `origin + k * width`.

    The work grows with the number of cells that the samples span, even if most are empty.
    """
    first, last = (timing.first - origin) // width, (timing.last - origin) // width
    edges = spaced(origin + (first + 1) * width, width, last - first)
    bounds = np.concatenate([[0], timing.counts_before(edges), [timing.count]])
    filled = np.flatnonzero(bounds[1:] > bounds[:-1])
    keys, starts = filled.astype(np.int64) + first, bounds[filled]
    if isinstance(column, Strings):
        stats = np.full((1, 4, len(keys), 1), np.nan)
        stats[0, COUNT, :, 0] = bounds[filled + 1] - starts
        return Cells(keys, stats)
    values = column.array.reshape(len(column.names), timing.count, -1)
    step = _NUMBERS_PER_STEP // min(values.shape[2], _MAX_LANES)
    bounds, cuts = np.append(starts, timing.count), np.arange(0, timing.count, step)
    if (bounds[1:] - starts).max() <= step:  # no cell exceeds a step, so cut only between cells
        return Cells(keys, _stats_between(values, bounds, bounds.searchsorted(cuts, "right") - 1))
    # Cut inside the large cells too, and join the pieces of each cell afterwards.
    bounds = np.union1d(bounds, cuts)
    stats = _stats_between(values, bounds, bounds.searchsorted(cuts))
    return Cells.join([Cells(keys[starts.searchsorted(bounds[:-1], "right") - 1], stats)])


def _stats_between(values: NDArray[Any], bounds: Int64s, cuts: Int64s) -> NDArray[np.float64]:
    """Return the statistics of the samples between each two neighbouring `bounds`.

    The work is done in cache-sized steps. `cuts` has the index in `bounds` at which each starts.
    """
    channels, _, numbers = values.shape
    stats = np.empty((channels, 4, len(bounds) - 1, numbers))
    stats[:, COUNT] = (bounds[1:] - bounds[:-1])[:, np.newaxis]
    with np.errstate(all="ignore"):
        for low, high in pairwise([*cuts.tolist(), len(bounds) - 1]):
            part, starts = values[:, bounds[low] : bounds[high]], bounds[low:high] - bounds[low]
            rows = max(_NUMBERS_PER_STEP // (part.shape[1] * min(numbers, _MAX_LANES)), 1)
            for row, lane in product(range(0, channels, rows), range(0, numbers, _MAX_LANES)):
                some, lanes = slice(row, row + rows), slice(lane, lane + _MAX_LANES)
                _write_stats(part[some, :, lanes], starts, stats[some, :, low:high, lanes])
    return stats


def _write_stats(part: NDArray[Any], starts: Int64s, out: NDArray[np.float64]) -> None:
    """Write into `out` the statistics of the groups of samples that begin at `starts`."""
    places = starts.astype(np.intp, copy=False)  # on 32 bits, `reduceat` refuses int64
    if part.dtype.kind == "c":
        part = np.where(np.isnan(part), np.nan, np.abs(part))
    out[:, MIN] = np.minimum.reduceat(part, places, axis=1)
    if part.dtype.kind == "f" and np.isnan(out[:, MIN]).any():
        # Replace each NaN with a quiet one, since `fmin` may not skip a signalling NaN.
        part = np.where(missing := np.isnan(part), np.nan, part)
        out[:, MIN] = np.fmin.reduceat(part, places, axis=1)
        out[:, MAX] = np.fmax.reduceat(part, places, axis=1)
        out[:, COUNT] -= np.add.reduceat(missing, places, axis=1, dtype=np.int64)
        part[missing] = 0
    else:
        out[:, MAX] = np.maximum.reduceat(part, places, axis=1)
    out[:, SUM] = np.add.reduceat(part.astype(np.float64, copy=False), places, axis=1)
