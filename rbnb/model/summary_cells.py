"""Samples reduced to a minimum, a maximum, a sum and a count for each stretch of time.

NaN is left out. A complex number counts by its magnitude, and a text or a blob only as one more.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbnb.model.channel import SampleType
from rbnb.model.column import Column, Strings
from rbnb.model.times import Int64s
from rbnb.model.timing import Timing

MIN, MAX, SUM, COUNT = range(4)
_COMBINED_BY = (np.fmin, np.fmax, np.add, np.add)

# Summing converts to float64 first. In stretches of this many numbers, that stays in the CPU cache.
_STRETCH = 1 << 16
# A stretch takes at most so many of a sample's numbers, so that it spans many samples.
_LANES = 1 << 10


class Cells(NamedTuple):
    """Only cells that have a sample. `stats` has the axes channel, statistic, cell and number."""

    keys: Int64s
    stats: NDArray[np.float64]

    @classmethod
    def join(cls, parts: Sequence["Cells"]) -> "Cells":
        """Parts of the same channels, whose keys never fall. Cells of one key become one."""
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

    def slice(self, start: int, stop: int) -> "Cells":
        return Cells(self.keys[start:stop], self.stats[:, :, start:stop])


def numbers_in(kind: SampleType) -> int:
    return math.prod(kind.shape)


def spaced(start: int, step: int, count: int) -> Int64s:
    """Times at even steps. Only the results need to fit in int64."""
    steps = np.arange(count, dtype=np.uint64) * np.uint64(step % 2**64)
    return (steps + np.uint64(start % 2**64)).view(np.int64)


def to_cells(timing: Timing, column: Column, origin: int, width: int) -> Cells:
    """Cell `k` starts at `origin + k * width`. The work grows with the cells that are spanned."""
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
    stretch = _STRETCH // min(values.shape[2], _LANES)
    bounds, cuts = np.append(starts, timing.count), np.arange(0, timing.count, stretch)
    if (bounds[1:] - starts).max() <= stretch:  # so a stretch can start where a cell does
        return Cells(
            keys, _reduced(values, bounds, (bounds.searchsorted(cuts, "right") - 1).tolist())
        )
    bounds = np.union1d(bounds, cuts)
    stats = _reduced(values, bounds, bounds.searchsorted(cuts).tolist())
    return Cells.join([Cells(keys[starts.searchsorted(bounds[:-1], "right") - 1], stats)])


def _reduced(values: NDArray[Any], bounds: Int64s, cuts: list[int]) -> NDArray[np.float64]:
    """For the samples between each two bounds, in a stretch from each of the bounds `cuts`."""
    channels, _, numbers = values.shape
    stats = np.empty((channels, 4, len(bounds) - 1, numbers))
    stats[:, COUNT] = (bounds[1:] - bounds[:-1])[:, np.newaxis]
    with np.errstate(all="ignore"):
        for low, high in zip(cuts, [*cuts[1:], len(bounds) - 1], strict=True):
            part, starts = values[:, bounds[low] : bounds[high]], bounds[low:high] - bounds[low]
            rows = max(_STRETCH // (part.shape[1] * min(numbers, _LANES)), 1)
            for row, lane in product(range(0, channels, rows), range(0, numbers, _LANES)):
                some, lanes = slice(row, row + rows), slice(lane, lane + _LANES)
                _reduce(part[some, :, lanes], starts, stats[some, :, low:high, lanes])
    return stats


def _reduce(part: NDArray[Any], starts: Int64s, out: NDArray[np.float64]) -> None:
    places = starts.astype(np.intp, copy=False)  # on 32 bits, `reduceat` refuses int64
    if part.dtype.kind == "c":
        part = np.where(np.isnan(part), np.nan, np.abs(part))
    out[:, MIN] = np.minimum.reduceat(part, places, axis=1)
    if part.dtype.kind == "f" and np.isnan(out[:, MIN]).any():
        # As plain NaN, since `fmin` may pass on a signalling one.
        part = np.where(missing := np.isnan(part), np.nan, part)
        out[:, MIN] = np.fmin.reduceat(part, places, axis=1)
        out[:, MAX] = np.fmax.reduceat(part, places, axis=1)
        out[:, COUNT] -= np.add.reduceat(missing, places, axis=1, dtype=np.int64)
        part[missing] = 0
    else:
        out[:, MAX] = np.maximum.reduceat(part, places, axis=1)
    out[:, SUM] = np.add.reduceat(part.astype(np.float64, copy=False), places, axis=1)
