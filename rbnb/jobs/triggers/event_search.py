"""Finds the samples of a block that are events, with numpy and no Python loop over samples.

For a threshold trigger, an event is a sample that crosses a level. For a sample trigger, every
sample is one.

A late sample must not disturb the comparison of the samples around it. So a sample that is in order
is compared with the last one that was in order. A late one is compared with the sample that arrived
just before it, if that is late too and no later in time, as in a backlog. Otherwise it counts as
the first that the trigger sees.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rbnb.model.block import LATE, Block, Track
from rbnb.model.column import Column, Numbers
from rbnb.model.frame_layout import as_array
from rbnb.model.times import MAX_TIME, MIN_TIME, Int64s
from rbnb.model.timing import Timing

_Bools: TypeAlias = NDArray[np.bool_]

_MAX_VALUE_CHARACTERS = 1000
_MAX_ELEMENTS = 32  # the value of a larger array is not passed to the job
_STRIDE = 4096  # how many events `next_allowed` compares at once


class Levels(NamedTuple):
    """The thresholds. A sample is beyond a level if it is under `below` or over `above`."""

    below: float
    above: float


class LevelState(NamedTuple):
    """What a threshold remembers of one channel's samples, to compare the next one with."""

    time: int = MAX_TIME  # of the last sample that was in order
    beyond: bool = False  # whether that was beyond a level
    late_beyond: int | None = None  # the time of the last sample, if it was late and beyond a level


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
    states: Mapping[str, LevelState]  # by channel, at the block's end

    def next_allowed(self, index: int, recent: Sequence[int], holdoff: int, before: int) -> int:
        """Return the index of the first event from `index` on that is not suppressed.

        `recent` has the times of the last events that made jobs. Each suppresses the events in the
        `holdoff` after it. If no event is left, the result is at least the number of events.
        """
        if not (recent and holdoff and index < len(self.times)):
            return index
        # An event that is late, or of a lagging channel, can be earlier than one that made a job.
        # It is suppressed only if that job's window, which starts `before` earlier, covers it.
        ordered = sorted(recent)
        lows = np.array([max(time - min(holdoff, before), MIN_TIME) for time in ordered])
        highs = np.array([min(time + holdoff - 1, MAX_TIME) for time in ordered])
        while index < len(self.times):
            times = self.times[index : index + _STRIDE]
            places = lows.searchsorted(times, "right") - 1
            if (free := (places < 0) | (times > highs[places])).any():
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


def find_events(
    block: Block,
    levels: Levels | None,
    states: Mapping[str, LevelState],
    late_names: Collection[str] = (),
) -> SampleEvents:
    """Find the samples that cross `levels`, or all samples if there are no levels.

    A sample crosses if it is beyond a level and the one before was not. `states` are those from
    before this block. `late_names` are the channels that may have late samples in it.
    """
    hits: dict[str, tuple[Int64s, Int64s, Int64s]] = {}
    states = dict(states)
    for track in block.tracks:
        times = is_late = None
        if late_names and any(name in late_names for name in track.names):
            is_late = block.flagged(LATE)[track.layout.sample_frames()]
        for name, samples in _hits(track, is_late, levels, states):
            times = track.timing.to_array() if times is None else times
            frames, bounds = map(as_array, track.layout)
            hits[name] = frames[bounds.searchsorted(samples, "right") - 1], times[samples], samples
    names, nothing = sorted(hits), np.empty(0, np.int64)
    if not names:
        return SampleEvents(block, names, nothing, nothing, nothing, states)
    frames, times, samples = map(np.concatenate, zip(*map(hits.__getitem__, names), strict=True))
    channels = np.arange(len(names)).repeat([len(hits[name][0]) for name in names])
    order = np.lexsort((times, frames))
    # Use a new Block, or the `places` that it computes would stay in the ring's cache.
    block = Block(block.first, block.count, block.tracks)
    return SampleEvents(block, names, channels[order], samples[order], times[order], states)


def _hits(
    track: Track, is_late: _Bools | None, levels: Levels | None, states: dict[str, LevelState]
) -> Iterator[tuple[str, Int64s]]:
    """Yield the name of each channel that has events, with the indices of those samples."""
    for column in track.columns:
        if levels is None:
            yield from ((name, np.arange(len(column))) for name in column.names)
        else:
            yield from _crossings(column, track.timing, is_late, levels, states)


def _crossings(
    column: Column,
    timing: Timing,
    is_late: _Bools | None,
    levels: Levels,
    states: dict[str, LevelState],
) -> Iterator[tuple[str, Int64s]]:
    """Yield each channel's crossing samples, and update `states` to the column's end.

    `is_late` says for each sample whether its frame is late, and is None if none can be.
    """
    assert isinstance(column, Numbers)
    array: NDArray[Any] = np.abs(column.array) if column.array.dtype.kind == "c" else column.array
    low, high = _as_stored(levels, array.dtype)
    # A shortcut for the usual case that no sample is beyond a level. A NaN disables it.
    none_above = levels.above == np.inf or array.max() <= high
    if is_late is None and none_above and (levels.below == -np.inf or array.min() >= low):
        states.update(dict.fromkeys(column.names, LevelState(timing.last)))
        return
    times = None if is_late is None else timing.to_array()
    for name, values in zip(column.names, array.reshape(*array.shape[:2], -1), strict=True):
        outside = ((values > high) | (values < low)).any(axis=1)
        # Skip the samples that are NaN: they neither end an event nor start one.
        known = np.flatnonzero(outside | (values == values).all(axis=1))
        if not len(known):
            continue
        outside, state = outside[known], states.get(name, LevelState())
        if times is None or is_late is None:
            was_outside = np.append(state.beyond, outside[:-1])
            states[name] = LevelState(timing.at(known.item(-1)), outside.item(-1))
        else:
            was_outside, states[name] = _compared(outside, times[known], is_late[known], state)
        if len(rising := known[outside & ~was_outside]):
            yield name, rising


def _compared(
    outside: _Bools, times: Int64s, is_late: _Bools, state: LevelState
) -> tuple[_Bools, LevelState]:
    """Return for each sample whether the one to compare it with is outside, and the new state."""
    # A frame is also late if another of its channels is, or if a backfill has overtaken it.
    is_late = is_late & (times < np.maximum.accumulate(np.append(state.time, times[:-1])))
    late_outside, last_late = is_late & outside, state.late_beyond
    was_outside = np.append(
        last_late is not None and last_late <= times[0],
        late_outside[:-1] & (times[:-1] <= times[1:]),
    )
    if len(in_order := np.flatnonzero(~is_late)):
        was_outside[in_order] = np.append(state.beyond, outside[in_order[:-1]])
        state = LevelState(times.item(in_order[-1]), outside.item(in_order[-1]))
    return was_outside, state._replace(late_beyond=times.item(-1) if late_outside[-1] else None)


def _as_stored(levels: Levels, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """Round the levels to the samples' type, so that a float32 shown as 0.1 is not above 0.1."""
    if dtype.kind != "f":
        return levels
    with np.errstate(over="ignore"):
        return dtype.type(levels.below), dtype.type(levels.above)
