"""Reduces samples to the traces that the page draws, and packs them. This is not a public API.

A trace is a row of cells. Each cell has the times of its first and last sample, their count, and
their minimum and maximum. A single sample is a cell with a count of one. An array has a lane for
each of its numbers, and one with many numbers is drawn as a waterfall.

A bool's cell also has the `level` that it ends with. Where several numbers of a waterfall share a
lane, `peak` says which of them has the lane's maximum.
"""

import json
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rbnb.model.channel import Channel
from rbnb.model.overview import Overview, parts_of
from rbnb.model.series import Series, channel_of, cut, timing_of
from rbnb.model.summary_cells import numbers_in
from rbnb.model.times import Int64s

MAX_LINES = 16  # an array of more numbers is a waterfall
MAX_LANES = 512  # of a waterfall; beyond that, neighbours share one
MAX_EVENTS = 200  # texts in one trace
_MAX_TEXT = 1000  # characters in each
MAX_POINTS = 2000  # across a window


class Trace(NamedTuple):
    """One channel's cells, in order of time."""

    name: str
    first: Int64s  # the time at which each cell starts
    last: Int64s  # and that at which it ends
    arrays: dict[str, np.ndarray]  # each with the cells as its first axis
    events: Sequence[tuple[str, str]] = ()  # of a text channel: its newest times and texts
    truncated: bool = False


def is_waterfall(channel: Channel) -> bool:
    return numbers_in(channel.type) > MAX_LINES


def of_overview(overview: Overview) -> Trace:
    """Make a trace with a cell for each bucket that has samples."""
    channel, _, width = parts_of(overview)
    lanes = numbers_in(channel.type)
    low, high, counts = (
        each.reshape(-1, lanes) for each in (overview.min, overview.max, overview.count)
    )
    filled = counts.any(axis=1)
    first = overview.times.view(np.int64)[filled]
    arrays = _arrays(channel, counts.max(axis=1)[filled], low[filled], high[filled])
    if channel.dtype == "bool" and not is_waterfall(channel):
        # A bucket with both values does not say which came last.
        arrays["level"] = np.where(low == high, high, np.nan)[filled]
    return Trace(overview.name, first, first + (width - 1), arrays, truncated=overview.truncated)


def of_series(series: Series, width: int = 0) -> Trace:
    """Make a trace with cells `width` nanoseconds wide. If that is 0, each sample is a cell."""
    if width:  # a frame may reach much further back than any screen
        timing = timing_of(series)
        series = cut(series, timing.count_before(timing.last - MAX_POINTS * width), timing.count)
    channel, times = channel_of(series), series.times.view(np.int64)
    starts, ends = _cells(times, width)
    low = high = numbers = _numbers(series.values).reshape(-1, numbers_in(channel.type))
    if len(starts) < len(times):
        low, high = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    arrays = _arrays(channel, ends - starts, low, high)
    if channel.dtype == "bool" and not is_waterfall(channel):
        arrays["level"] = numbers[ends - 1].astype(np.float64)
    if channel.dtype in ("int64", "uint64") and not (width or is_waterfall(channel)):
        arrays["exact"] = series.values
    if series.runs and sum(map(len, series.runs)) == len(series):  # so its gaps are known
        arrays["gap"] = np.isin(starts, series.gaps).astype(np.float32)
    return Trace(series.name, times[starts], times[ends - 1], arrays, events_of(series))


def joined(parts: Sequence[Trace], width: int) -> Trace:
    """Join consecutive parts of a waterfall, merging their cells into cells of this width."""
    whole = chained(parts)
    first, last, count, high = whole.first, whole.last, whole.arrays["count"], whole.arrays["max"]
    starts, ends = _cells(first, width)
    arrays = {"count": np.add.reduceat(count, starts), "max": np.fmax.reduceat(high, starts)}
    if "peak" in whole.arrays:
        is_highest = high == np.repeat(arrays["max"], ends - starts, axis=0)
        arrays["peak"] = np.maximum.reduceat(whole.arrays["peak"] * is_highest, starts)
    return Trace(parts[0].name, first[starts], last[ends - 1], arrays)


def chained(parts: Sequence[Trace]) -> Trace:
    """Concatenate consecutive traces, keeping the arrays that all of them have."""
    names = [name for name in parts[0].arrays if all(name in part.arrays for part in parts)]
    return Trace(
        parts[0].name,
        np.concatenate([part.first for part in parts]),
        np.concatenate([part.last for part in parts]),
        {name: np.concatenate([part.arrays[name] for part in parts]) for name in names},
    )


def with_hidden_marked(trace: Trace, starts: Int64s, ends: Int64s) -> Trace:
    """Mark each cell that follows one of these hidden stretches, which are in order of time.

    A stretch that has visible samples within it has been filled again, and marks nothing.
    """
    first, last = trace.first, trace.last
    if not len(starts) or len(first) < 2:
        return trace
    index = np.maximum(starts.searchsorted(first[1:]) - 1, 0)
    start, end = starts[index], ends[index]
    follows = (first[:-1] < start) & (start < first[1:]) & (last[:-1] < end) & (end <= last[1:])
    marks = np.append(False, follows).astype(np.uint8)
    return trace._replace(arrays=trace.arrays | {"hidden": marks})


def events_of(series: Series) -> list[tuple[str, str]]:
    """Return the newest times and texts of a text channel, with long texts shortened."""
    if series.dtype != "text":
        return []
    times, texts = series.times[-MAX_EVENTS:].view(np.int64), series.values[-MAX_EVENTS:]
    newest = zip(times, texts, strict=True)
    return [(str(at), text[:_MAX_TEXT] + "…" * (len(text) > _MAX_TEXT)) for at, text in newest]


def packed(traces: Sequence[Trace], **more: Any) -> bytes:
    """Encode traces for the page.

    The result has the length of a JSON head, the head, and then the arrays that the head lists.
    Each is padded to a multiple of 8 bytes.
    """
    heads, bodies = [], []
    for trace in traces:
        origin = int(trace.first[0]) if len(trace.first) else 0
        # As floats, these offsets are exact for a hundred days, and then still well within a pixel.
        offsets = {
            name: (times - origin).view(np.uint64).astype(np.float64)
            for name, times in (("first", trace.first), ("last", trace.last))
        }
        arrays = offsets | trace.arrays
        listed = [(name, each.dtype.name, each.size) for name, each in arrays.items()]
        head = {"name": trace.name, "origin": str(origin), "truncated": trace.truncated}
        heads.append(head | {"arrays": listed, "events": trace.events})
        bodies += [each.tobytes() + bytes(-each.nbytes % 8) for each in arrays.values()]
    text = json.dumps({"traces": heads, **more}).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([struct.pack("<Q", len(text)), text, *bodies])


def _cells(times: Int64s, width: int) -> tuple[Int64s, Int64s]:
    """Return the index in `times` at which each cell starts, and that at which it ends."""
    starts = np.arange(len(times))
    if width:
        starts = np.flatnonzero(np.diff(times // width, prepend=times[:1] // width - 1))
    return starts, np.append(starts[1:], len(times))[: len(starts)]


def _numbers(values: np.ndarray) -> np.ndarray:
    """Return values that can be plotted: magnitudes if they are complex, NaN for text or blobs."""
    if values.dtype.kind == "O":
        return np.full(len(values), np.nan)
    return np.abs(values) if values.dtype.kind == "c" else values


def _arrays(
    channel: Channel, counts: Int64s, low: np.ndarray, high: np.ndarray
) -> dict[str, np.ndarray]:
    """Build a trace's arrays. A waterfall has only maxima, in at most `MAX_LANES` lanes."""
    arrays = {"count": counts.astype(np.float64)}
    if not is_waterfall(channel):
        return arrays | {"min": low.astype(np.float64), "max": high.astype(np.float64)}
    dtype = np.float64 if channel.dtype in ("float64", "complex128") else np.float32
    cells, numbers = high.shape
    shared = -(-numbers // MAX_LANES)
    if shared == 1:
        return arrays | {"max": high.astype(dtype)}
    lanes = np.arange(0, numbers, shared)
    padded = np.full((cells, len(lanes) * shared), -np.inf, dtype)
    np.fmax(high, dtype(-np.inf), out=padded[:, :numbers])  # argmax would choose NaN
    peaks = padded.reshape(cells, len(lanes), shared).argmax(axis=2)
    return arrays | {
        "max": np.fmax.reduceat(high, lanes, axis=1).astype(dtype),
        "peak": peaks.astype(np.min_scalar_type(shared)),
    }
