"""Gives a replayed window new times: moved, scaled by a speed, and repeated in cycles.

A sample at `time` in cycle `n` gets the time `base + (time - first + n * period) / speed`, where
`first` is the window's first time, `base` is the new time for it, and `period` is the length of a
cycle. Each time is computed afresh, so rounding never adds up.
"""

import math
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from rbnb.client.replay.resumable_request import AHEAD_BYTES, Chunk, ResumableRequest
from rbnb.client.request_answer import size_of
from rbnb.model.errors import InvalidArgument
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND, Int64s
from rbnb.model.timing import Run, Timing, anchor_of, time_in, to_rate

# The lowest and the highest speed. If a speed is in this range, and its denominator is at most
# 10**6, scaling a time needs no more than 63 bits.
SPEEDS = (1e-6, 1e6)
# So that the fastest signal loops without a gap, other channels may reach this far into the next
# cycle.
_OVERLAP = SECOND // 4


class _Extent(NamedTuple):
    """The first time, the last time and the number of one channel's samples in one cycle."""

    first: int
    last: int
    samples: int
    runs: tuple[Run | None, Run | None]  # of its first and its last sample


@dataclass(slots=True)
class _Progress:
    """Where a channel has got to: the new time, the cycle and the run of its last sample."""

    time: int = MIN_TIME
    cycle: int = 0
    run: Run | None = None
    original: Run | None = None  # that run with its old times


class Retimer:
    """A `ChunkSource` that gives the chunks of a request new times, and can loop them.

    `place` is called with the window's first time, and returns the new time for it.
    """

    def __init__(
        self, request: ResumableRequest, place: Callable[[int], int], speed: Fraction, *, loop: bool
    ) -> None:
        self.connection = request.connection
        self.patterns = request.patterns
        self._request = request
        self._place = place
        self._speed = speed
        self._loop = loop
        self._origin: tuple[int, int] | None = None  # `first` and `base` in the formula above
        self._cycle, self._period = 0, Fraction(0)
        self._extents: dict[str, _Extent] = {}
        self._progress: dict[str, _Progress] = {}
        # The chunks of a small window are kept, so that a loop reads them only once, and goes on
        # even if they expire from the ring.
        self._kept: list[Chunk] = []
        # The bytes that are still free for `_kept`, and how many of its chunks this cycle has
        # played.
        self._room, self._played = AHEAD_BYTES * loop, 0

    def chunks(self) -> Generator[Chunk, None, None]:
        while True:
            if self._cycle and self._room > 0:
                while self._played < len(self._kept):
                    self._played += 1
                    yield self._moved(self._kept[self._played - 1])
            else:
                with closing(self._request.chunks()) as chunks:
                    for chunk in chunks:
                        if chunk and not self._cycle:
                            self._measure(chunk)
                        yield self._moved(chunk)
            if not (self._loop and self._extents):
                return
            self._period = self._period or _period(list(self._extents.values()))
            self._cycle, self._played = self._cycle + 1, 0
            self._request.rewind()

    def _measure(self, chunk: Chunk) -> None:
        """Note a chunk of the first cycle, and keep it if the whole window may fit in memory."""
        for name, series in chunk.items():
            timing = timing_of(series)
            ends = timing.segments[0], timing.segments[-1]
            head, tail = (each if isinstance(each, Run) else None for each in ends)
            first, _, count, (head, _) = self._extents.get(name, (timing.first, 0, 0, (head, None)))
            self._extents[name] = _Extent(first, timing.last, count + timing.count, (head, tail))
        if self._origin is None:
            first = min(extent.first for extent in self._extents.values())
            self._origin = first, self._place(first)
        self._room -= size_of(chunk.values())
        self._kept = [*self._kept, chunk] if self._room > 0 else []

    def _moved(self, chunk: Chunk) -> Chunk:
        """Return a chunk with its new times."""
        moved = {}
        for name, series in chunk.items():
            progress, timing = (self._progress.setdefault(name, _Progress()), timing_of(series))
            if self._new_time(timing.last) > MAX_TIME:
                raise InvalidArgument(f"the replay of {name!r} would go past the year 2261")
            segments = [
                self._run(each, progress) if isinstance(each, Run) else self._stamps(each, progress)
                for each in timing.segments
            ]
            new, channel = Timing(segments), channel_of(series)
            if channel.history:  # each change of metadata moves with the first sample after it
                history = [(new.at(timing.count_before(at)), each) for at, each in channel.history]
                channel = replace(channel, history=tuple(history))
            moved[name] = Series(name, channel, new, series.values)
        return moved

    def _new_time(self, time: int) -> int:
        assert self._origin
        first, base = self._origin
        return base + self._cycle * self._period // self._speed + (time - first) // self._speed

    def _stamps(self, times: Int64s, progress: _Progress) -> Int64s:
        """Return the new times for an array of explicit times."""
        assert self._origin
        first, (top, bottom) = self._origin[0], self._speed.as_integer_ratio()
        whole, rest = np.divmod(times - first, top)
        moved = self._new_time(first) + whole * bottom + rest * bottom // top
        moved = np.maximum(moved, progress.time)  # rounding must not take time back
        progress.time, progress.cycle, progress.run = int(moved[-1]), self._cycle, None
        return np.asarray(moved, np.int64)

    def _run(self, run: Run, progress: _Progress) -> Run:
        """Return a run with its new times.

        If it continues the channel's previous run, it keeps that run's new anchor, even after a
        gap. So does the first run of a cycle, if the loop is seamless.
        """
        rate, start = to_rate(run.rate * self._speed), self._new_time(time_in(run, 0))
        # `skip` is the gap in samples after the previous run, or -1 if a new run must start.
        before, original, skip = progress.run, progress.original, -1
        if before and original and before.rate == rate:
            if progress.cycle < self._cycle:
                # The cycles join seamlessly if they meet to within a few nanoseconds of rounding.
                near = abs(time_in(before, before.count) - start) <= 3 + 3 / self._speed
                skip = 0 if near else -1
            elif anchor_of(original) == anchor_of(run):
                skip = run.first - original.first - original.count
        if before and skip >= 0:
            moved = Run(anchor_of(before), rate, before.first + before.count + skip, run.count)
        else:
            first = run.first if self._speed == 1 else 0  # an old anchor, scaled, could overflow
            offset = time_in(Run(0, rate, first, 1), 0)
            moved = Run(max(start, progress.time) - offset, rate, first, run.count)
        progress.time, progress.cycle = time_in(moved, moved.count - 1), self._cycle
        progress.run, progress.original = moved, run
        return moved


def _period(extents: list[_Extent]) -> Fraction:
    """Return the length of a cycle, in nanoseconds.

    If the other channels fit, this is exactly the length of the channel with the highest rate,
    which then loops without a gap. Otherwise it is the whole window plus one interval between
    samples.
    """
    whole = max(each.last for each in extents) - min(each.first for each in extents)
    fastest = max(extents, key=lambda each: each.runs[1].rate if each.runs[1] else 0)
    head, tail = fastest.runs
    if tail is None:
        steps = [(each.last - each.first) // max(each.samples - 1, 1) for each in extents]
        return Fraction(whole + min(filter(None, steps), default=SECOND))
    length = _exact_time(tail, tail.count) - (_exact_time(head, 0) if head else fastest.first)
    longest = max(each.last - each.first for each in extents)
    if length >= max(longest, whole - _OVERLAP):
        return length
    return whole + Fraction(math.ceil(SECOND / tail.rate))


def _exact_time(run: Run, index: int) -> Fraction:
    """Return the time of a run's sample in nanoseconds, without rounding."""
    return anchor_of(run) + (run.first + index) * SECOND / run.rate
