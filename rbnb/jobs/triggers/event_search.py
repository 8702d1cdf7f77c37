"""Finds the samples of a block that are events, with numpy and no Python loop over samples.

For a threshold trigger, an event is a sample that crosses a level. For a sample trigger, every
sample is one.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbnb.model.block import Block, Track
from rbnb.model.column import Column, Numbers
from rbnb.model.frame_layout import as_array
from rbnb.model.times import Int64s

_MAX_VALUE_CHARACTERS = 1000
_MAX_ELEMENTS = 32  # the value of a larger array is not passed to the job
_STRIDE = 4096  # how many events `next_allowed` compares at once


class Levels(NamedTuple):
    """The thresholds. A sample is beyond a level if it is under `below` or over `above`."""

    below: float
    above: float


class SampleEvents(NamedTuple):
    """The events in one block, as parallel arrays.

    They are sorted by frame, time and channel name, so the order does not depend on how the ring
    was cut into blocks.
    """

    block: Block
    names: list[str]
    channels: Int64s  # indices into `names`
    samples: Int64s  # indices into the channel's column
    times: Int64s
    beyond: frozenset[str]  # the channels that are beyond a level at the block's end

    def next_allowed(self, index: int, last: int | None, holdoff: int, before: int) -> int:
        """Return the index of the first event from `index` on that is not suppressed.

        The last event that made a job, at time `last`, suppresses the events in the `holdoff` after
        it. If no event is left, the result is at least the number of events.
        """
        while last is not None and holdoff and index < len(self.times):
            times = self.times[index : index + _STRIDE]
            # A lagging channel can have events earlier than `last`. Those are suppressed only if
            # the last job's window, which starts `before` earlier, covers them.
            if (free := (times >= last + holdoff) | (times < last - min(holdoff, before))).any():
                return index + int(free.argmax())
            index += len(times)
        return index

    def name(self, index: int) -> str:
        return self.names[self.channels.item(index)]

    def has_rate(self, index: int) -> bool:
        return self.block.places[self.name(index)][0].timing.rate is not None

    def value(self, index: int) -> str | None:
        """Return an event's value as text for the job, or None for a blob or a large array."""
        _, column, row = self.block.places[self.name(index)]
        sample = self.samples.item(index)
        if isinstance(column, Numbers):
            elements = column.array[row, sample].ravel()
            return " ".join(map(str, elements)) if len(elements) <= _MAX_ELEMENTS else None
        if column.type.dtype == "blob":
            return None
        text = str(column.values(row, sample, sample + 1)[0][:_MAX_VALUE_CHARACTERS])
        return text.replace("\0", "\ufffd")


def find_events(block: Block, levels: Levels | None, beyond: frozenset[str]) -> SampleEvents:
    """Find the samples that cross `levels`, or all samples if there are no levels.

    A sample crosses if it is beyond a level and the one before was not. `beyond` has the channels
    that were beyond a level before this block.
    """
    hits: dict[str, tuple[Int64s, Int64s, Int64s]] = {}
    now_beyond = set(beyond)
    for track in block.tracks:
        times = None
        for name, samples in _hits(track, levels, now_beyond):
            times = track.timing.to_array() if times is None else times
            frames, bounds = map(as_array, track.layout)
            hits[name] = frames[bounds.searchsorted(samples, "right") - 1], times[samples], samples
    names, nothing = sorted(hits), np.empty(0, np.int64)
    if not names:
        return SampleEvents(block, names, nothing, nothing, nothing, frozenset(now_beyond))
    frames, times, samples = map(np.concatenate, zip(*map(hits.__getitem__, names), strict=True))
    channels = np.arange(len(names)).repeat([len(hits[name][0]) for name in names])
    order = np.lexsort((times, frames))
    # Use a new Block, or the `places` that it computes would stay in the ring's cache.
    block = Block(block.first, block.count, block.tracks)
    return SampleEvents(
        block, names, channels[order], samples[order], times[order], frozenset(now_beyond)
    )


def _hits(track: Track, levels: Levels | None, beyond: set[str]) -> Iterator[tuple[str, Int64s]]:
    """Yield the name of each channel that has events, with the indices of those samples."""
    for column in track.columns:
        if levels is None:
            yield from ((name, np.arange(len(column))) for name in column.names)
        else:
            yield from _crossings(column, levels, beyond)


def _crossings(column: Column, levels: Levels, beyond: set[str]) -> Iterator[tuple[str, Int64s]]:
    """Yield each channel's crossing samples, and update `beyond` to the column's end."""
    assert isinstance(column, Numbers)
    array: NDArray[Any] = np.abs(column.array) if column.array.dtype.kind == "c" else column.array
    low, high = _as_stored(levels, array.dtype)
    # A shortcut for the usual case that no sample is beyond a level. A NaN disables it.
    none_above = levels.above == np.inf or array.max() <= high
    if none_above and (levels.below == -np.inf or array.min() >= low):
        beyond.difference_update(column.names)
        return
    for name, values in zip(column.names, array.reshape(*array.shape[:2], -1), strict=True):
        outside = ((values > high) | (values < low)).any(axis=1)
        # Skip the samples that are NaN: they neither end an event nor start one.
        known = np.flatnonzero(outside | (values == values).all(axis=1))
        states = np.concatenate([[name in beyond], outside[known]])
        (beyond.add if states[-1] else beyond.discard)(name)
        if len(rising := known[states[1:] & ~states[:-1]]):
            yield name, rising


def _as_stored(levels: Levels, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Round the levels to the samples' type, so that a float32 shown as 0.1 is not above 0.1."""
    if dtype.kind != "f":
        return levels
    with np.errstate(over="ignore"):
        return dtype.type(levels.below), dtype.type(levels.above)
