"""Finds repeats: samples that have the same time and the same value.

As in the store, values are compared by their bits, except that all NaNs are alike. If the two
differed, an import would leave out samples that the ring lacks, or send ones that it passes over.

Each function takes series that are sorted by time, and have samples.
"""

import numpy as np
from numpy.typing import NDArray

from rbnb.model.series import Series, cut, timing_of
from rbnb.model.times import Int64s
from rbnb.model.timing import time_in

Bools = NDArray[np.bool_]


def times_of(series: Series) -> Int64s:
    return series.times.view(np.int64)


def has_ties(series: Series) -> bool:
    """Whether any two samples have the same time."""
    times = times_of(series)
    return bool((times[1:] == times[:-1]).any())


def between(series: Series, low: int, high: int) -> Series:
    """Return the samples from `low` to `high`, both included."""
    timing = timing_of(series)
    start, stop = timing.count_before(low), timing.count_before(high + 1)
    return series if stop - start == len(series) else cut(series, start, max(start, stop))


def last_instant(series: Series) -> Series:
    """Return the samples that have the series' last time."""
    last = timing_of(series).last
    return between(series, last, last)


def ranks_of(series: Series) -> tuple[Int64s, Int64s]:
    """Return for each sample how many equal ones come before it, and how many there are in all."""
    if not has_ties(series):
        return np.zeros(len(series), np.int64), np.ones(len(series), np.int64)
    kinds = _kinds(times_of(series), series.values)
    order, totals = kinds.argsort(kind="stable"), np.bincount(kinds)
    ranks = np.empty_like(kinds)
    ranks[order] = np.arange(len(kinds)) - (totals.cumsum() - totals)[kinds[order]]
    return ranks, totals[kinds]


def count_repeats(ours: Series, theirs: Series) -> tuple[Int64s, Bools]:
    """Return how often `theirs` has each of our samples, and which of its own we lack."""
    our_times, their_times = times_of(ours), times_of(theirs)
    if has_ties(ours):
        values = np.concatenate([ours.values, theirs.values])
        kinds = _kinds(np.concatenate([our_times, their_times]), values)
        own, others = kinds[: len(ours)], kinds[len(ours) :]
        return np.bincount(others, minlength=len(kinds))[own], ~np.isin(others, own)
    if np.array_equal(our_times, their_times):
        same = _equal(ours.values, theirs.values)
        return same.astype(np.int64), ~same
    places = our_times.searchsorted(their_times).clip(max=len(ours) - 1)
    same = our_times[places] == their_times
    same[same] = _equal(ours.values[places[same]], theirs.values[same])
    return np.bincount(places[same], minlength=len(ours)), ~same


def first_within_run(series: Series, times: Int64s) -> int | None:
    """Return the first of some sorted times that lies within one of the series' runs."""
    for run in series.runs:
        first, last = time_in(run, 0), time_in(run, run.count - 1)
        if (at := times.searchsorted(first)) < len(times) and times[at] <= last:
            return int(times[at])
    return None


def _comparable(values: np.ndarray) -> np.ndarray:
    """Return floats as integers with their bits, and with the same bits for every NaN."""
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    if values.dtype.kind != "f":
        return values
    return np.where(np.isnan(values), values.dtype.type("nan"), values).view(f"u{values.itemsize}")


def _equal(ours: np.ndarray, theirs: np.ndarray) -> Bools:
    same = np.asarray(_comparable(ours) == _comparable(theirs))
    return np.asarray(same.all(axis=tuple(range(1, same.ndim))))


def _kinds(times: Int64s, values: np.ndarray) -> Int64s:
    """Number the samples from 0 on, so that just the repeats get the same number."""
    values = _comparable(values)
    if values.ndim == 1 and values.dtype != object:
        keys = np.unique(values, return_inverse=True)[1]
    else:
        numbers: dict[object, int] = {}
        items = values if values.ndim == 1 else (each.tobytes() for each in values)
        keys = np.array([numbers.setdefault(each, len(numbers)) for each in items])
    instants = np.unique(times, return_inverse=True)[1]
    return np.unique(instants * len(keys) + keys, return_inverse=True)[1]
