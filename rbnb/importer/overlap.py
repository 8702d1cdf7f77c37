"""Compares a file with a ring, to find which of the file's samples the ring already has.

Samples may have equal times, so each is identified by its time and its *rank*: 0 for the first
sample with that time, 1 for the second, and so on.
"""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

import rbnb
from rbnb.importer.survey import RecordingView
from rbnb.model.series import Series
from rbnb.model.times import Int64s, as_datetime64


@dataclass(slots=True)
class RowCount:
    """Counts some of the file's rows, and keeps the time of the first, for a message."""

    count: int = 0
    first_time: int = 0

    def add(self, samples: list[Int64s]) -> None:
        """Count the rows of these samples, given as an array of (time, rank) for each channel."""
        if filled := [each for each in samples if len(each)]:
            rows = np.unique(np.concatenate(filled), axis=0)
            self.first_time = self.first_time if self.count else int(rows[0, 0])
            self.count += len(rows)


@dataclass(slots=True)
class Overlap:
    """How the file's samples, up to the ring's newest time, compare with those in the ring."""

    # For each channel, how many of the file's first samples are not to be stored.
    old: Counter[str] = field(default_factory=Counter)
    stored: int = 0  # samples that the ring has, with equal values
    # Rows that are older than all that a trimmed ring still holds.
    expired: RowCount = field(default_factory=RowCount)
    # Rows in the ring's past that it lacks, and those for which it has other values.
    absent: RowCount = field(default_factory=RowCount)
    different: RowCount = field(default_factory=RowCount)
    # Rows with other values at the ring's newest time, where they can still be appended.
    different_at_end: RowCount = field(default_factory=RowCount)


class _Ranks:
    """Gives the rank of each of a channel's samples, taking their times in order."""

    def __init__(self) -> None:
        self._last: int | None = None
        self._count = 0

    def of(self, times: Int64s) -> Int64s:
        index = np.arange(len(times))
        starts = np.append(True, times[1:] != times[:-1])
        ranks = index - np.maximum.accumulate(np.where(starts, index, 0))
        if times[0] == self._last:
            ranks[times == times[0]] += self._count
        self._last, self._count = int(times[-1]), int(ranks[-1]) + 1
        return np.asarray(ranks)


class _Comparison:
    """Compares one channel's samples in one frame of the file, up to the ring's newest time.

    `in_ring` marks the samples for which the ring has one of the same time and rank. `stored` marks
    those for which the ring's value is equal too.
    """

    def __init__(self, series: Series, newest: int, ranks: _Ranks) -> None:
        times = series.times.view(np.int64)
        count = times.searchsorted(newest, "right")
        self.times, self._values = times[:count], series.values[:count]
        self.ranks = ranks.of(self.times)
        self._ring_ranks = _Ranks()
        self.in_ring = np.zeros(count, bool)
        self.stored = np.zeros(count, bool)

    def compare_with(self, held: Series) -> None:
        """Mark the samples that match the next series from the ring."""
        times = held.times.view(np.int64)
        first = np.minimum(self.times.searchsorted(times), len(self.times) - 1)
        places = first + self._ring_ranks.of(times) - self.ranks[first]
        # An earlier import may have stored a value from a half-written line, and a later one the
        # whole value after it. So the ring's next sample is tried too.
        for later in (0, 1):
            at = places - later
            inside = np.flatnonzero((at >= 0) & (at < len(self.times)))
            inside = inside[self.times[at[inside]] == times[inside]]
            self.in_ring[at[inside]] = True
            self.stored[at[inside]] |= _equal(self._values[at[inside]], held.values[inside])

    def where(self, chosen: np.ndarray) -> Int64s:
        """Return the time and rank of each chosen sample."""
        return np.column_stack([self.times[chosen], self.ranks[chosen]])


def find_overlap(
    view: RecordingView, sink: rbnb.Sink, source: str, held: Mapping[str, tuple[int, int]]
) -> Overlap:
    """Compare a recording with the ring, a frame at a time.

    `held` gives two times for each of the ring's channels: the time up to which its samples may
    have expired, and the time of its newest sample.
    """
    overlap, ranks = Overlap(), {name: _Ranks() for name in held}
    for frame in view.frames():
        parts = {
            name: _Comparison(series, held[name][1], ranks[name])
            for name, series in frame.items()
            if name in held and len(series) and series.times[0] <= as_datetime64(held[name][1])
        }
        if parts:
            _compare(parts, sink, source)
        expired, absent, different, different_at_end = [], [], [], []
        for name, part in parts.items():
            expired_until, newest = held[name]
            early = (part.times < newest) & ~part.stored
            gone = early & (part.times <= expired_until) & ~part.in_ring
            expired.append(part.where(gone))
            absent.append(part.where(early & ~part.in_ring & ~gone))
            different.append(part.where(early & part.in_ring))
            different_at_end.append(part.where(~early & ~part.stored & part.in_ring))
            overlap.stored += int(part.stored.sum())
            overlap.old[name] += int(np.append(early | part.stored, False).argmin())
        overlap.expired.add(expired)
        overlap.absent.add(absent)
        overlap.different.add(different)
        overlap.different_at_end.add(different_at_end)
    return overlap


def _compare(parts: Mapping[str, _Comparison], sink: rbnb.Sink, source: str) -> None:
    """Fetch the ring's samples for the time of one frame, and compare each channel with them."""
    start = as_datetime64(min(int(each.times[0]) for each in parts.values()))
    end = as_datetime64(max(int(each.times[-1]) for each in parts.values()) + 1)
    with warnings.catch_warnings(action="ignore", category=rbnb.DataWarning):  # of expired rows
        for chunk in sink.request_chunks(
            [f"{source}/{name}" for name in parts], start=start, end=end
        ):
            for name, series in chunk.items():
                if len(series):
                    parts[name.partition("/")[2]].compare_with(series)


def _equal(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Compare two arrays sample by sample, with NaN equal to NaN."""
    same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
    return np.asarray(same.all(axis=tuple(range(1, same.ndim))))
