"""Finding repeats: new samples that have the time and the value of a stored one.

Values are compared by their bits, except that all NaNs are alike. Damage stops no writer: a sample
that cannot be compared counts as new.
"""

from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbnb.model.column import Column, Strings, join_columns
from rbnb.model.errors import Damaged
from rbnb.model.times import Int64s
from rbnb.store.late.lookup import fragments_near
from rbnb.store.ring.channel_view import ChannelView

Bools = NDArray[np.bool_]


def stored_already(view: ChannelView, times: Int64s, column: Column) -> Bools:
    """Return for each of some sorted samples whether the view has one like it."""
    found = np.zeros(len(times), bool)
    with suppress(Damaged):
        for fragment, touches in fragments_near(view, times, times):
            if not touches:
                continue
            start = int(times.searchsorted(fragment.first_time))
            wanted = times[start : times.searchsorted(fragment.last_time, "right")]
            with suppress(Damaged):
                # Most late samples have new times, and then no values need to be read.
                timing = fragment.read_timing()
                if (
                    timing.is_sorted
                    and (timing.counts_before(wanted) == timing.counts_before(wanted + 1)).all()
                ):
                    continue
                for stored in view.read(fragment, int(wanted[0]), int(wanted[-1])):
                    low = int(times.searchsorted(stored.timing.first))
                    high = int(times.searchsorted(stored.timing.last, "right"))
                    if low < high:
                        new = times[low:high], column.slice(low, high)
                        found[low:high] |= matches(*new, stored.timing.times, stored.column)[0]
    return found


def matches(
    times: Int64s, column: Column, other_times: Int64s, other_column: Column
) -> tuple[Bools, Bools]:
    """Compare two sorted sets of samples. Return for each sample whether the other set has it."""
    if np.array_equal(times, other_times) and column.to_bytes() == other_column.to_bytes():
        return np.ones(len(times), bool), np.ones(len(times), bool)  # as for a file sent twice
    own, others = _shared(times, other_times), _shared(other_times, times)
    found, other_found = np.zeros(len(times), bool), np.zeros(len(other_times), bool)
    if len(own):
        values = join_columns([column.take(own), other_column.take(others)])
        kinds = _kinds(np.concatenate([times[own], other_times[others]]), values)
        ours, theirs = kinds[: len(own)], kinds[len(own) :]
        found[own], other_found[others] = np.isin(ours, theirs), np.isin(theirs, ours)
    return found, other_found


def in_earlier_frame(times: Int64s, column: Column, frames: Int64s) -> Bools:
    """Return for each of some sorted samples whether an earlier frame has one like it."""
    found, same = np.zeros(len(times), bool), times[1:] == times[:-1]
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        kinds = _kinds(times[tied], column.take(tied))
        _, firsts = np.unique(kinds, return_index=True)
        found[tied] = frames[tied] > frames[tied][firsts][kinds]
    return found


def _shared(times: Int64s, others: Int64s) -> Int64s:
    """Return the indices of the times that are among the others."""
    return np.flatnonzero(others[others.searchsorted(times).clip(max=len(others) - 1)] == times)


def _kinds(times: Int64s, column: Column) -> Int64s:
    """Number the samples from 0 on. Those with equal times and values get the same number."""
    values = _value_keys(column)
    order = np.lexsort((values, times))
    times, values = times[order], values[order]
    kinds = np.empty(len(times), np.int64)
    kinds[order] = np.append(0, ((times[1:] != times[:-1]) | (values[1:] != values[:-1])).cumsum())
    return kinds


def _value_keys(column: Column) -> NDArray[Any]:
    """Return an integer for each sample, which is the same for equal values."""
    if isinstance(column, Strings):
        values = column.values(0, 0, len(column)).tolist()
    else:
        rows = np.ascontiguousarray(column.array[0]).reshape(len(column), -1)
        rows = rows.view(rows.real.dtype) if rows.dtype.kind == "c" else rows
        if rows.dtype.kind == "f":
            rows = np.where(np.isnan(rows), rows.dtype.type("nan"), rows)
        if (size := column.type.nbytes) in (1, 2, 4, 8):
            return rows.view(f"u{size}")[:, 0]
        values = [row.tobytes() for row in rows]
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])
