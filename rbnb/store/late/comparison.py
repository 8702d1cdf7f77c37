"""Comparing samples, which are alike if they have the same time and the same value.

Values are compared by their bits, except that all NaNs are alike.
"""

from hashlib import blake2b
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbnb.model.column import Column, Strings, join_columns
from rbnb.model.times import Int64s

Bools = NDArray[np.bool_]

_ODD = np.int64(0x2545F4914F6CDD1D)  # multiplying by it spreads neighbouring times over all bits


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


def sample_digests(times: Int64s, column: Column) -> Int64s:
    """Return a number for each sample. Two at one time have the same just if they are alike.

    That is certain for values of up to 8 bytes. For larger ones it fails once in 2**64 pairs, which
    is far rarer than damage that passes the archive's checksums.
    """
    if isinstance(values := _comparable(column), list):
        hashes = (blake2b(value, digest_size=8).digest() for value in values)
        values = np.frombuffer(b"".join(hashes), np.int64)
    return np.asarray(times * _ODD + values.astype(np.int64))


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
    """Return an integer for each sample, which is the same just for equal values."""
    if isinstance(values := _comparable(column), np.ndarray):
        return values
    numbers: dict[bytes, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values])


def _comparable(column: Column) -> NDArray[Any] | list[bytes]:
    """Return the values' bits as integers if they fit in one, and otherwise as bytes."""
    if isinstance(column, Strings):
        return [bytes(column.data[a:b]) for a, b in pairwise(column.bounds.tolist())]
    rows = np.ascontiguousarray(column.array[0]).reshape(len(column), -1)
    rows = rows.view(rows.real.dtype) if rows.dtype.kind == "c" else rows
    if rows.dtype.kind == "f":
        rows = np.where(np.isnan(rows), rows.dtype.type("nan"), rows)
    if (size := column.type.nbytes) in (1, 2, 4, 8):
        return rows.view(f"u{size}")[:, 0]
    return [row.tobytes() for row in rows]
