"""`FramedSamples`: a channel's samples with their frames, and how they are sorted and merged."""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from rbnb.model.block import Block
from rbnb.model.column import Column, join_columns
from rbnb.model.times import Int64s
from rbnb.model.timing import Run, Timing

Key: TypeAlias = tuple[int, int]  # a sample's time and its frame
# Returns the frames of the samples from one index up to another.
FrameLookup: TypeAlias = Callable[[int, int], Int64s]

# Work that needs the time or the frame of each sample takes at most this many at once.
MAX_AT_ONCE = 1 << 18
# Sorted parts are spliced instead of sorted, if that takes a cut for at most every so many samples.
_SAMPLES_PER_CUT, _FREE_CUTS = 256, 8
_SAMPLES_PER_STRAY = 2048


class FramedSamples:
    """At least one sample of one channel. Their frames are looked up only when they are needed.

    All but `take`, `keep`, `join` and `sorted` need the samples to be in order of their keys.
    """

    __slots__ = ("_lookup", "_offset", "_sorted", "column", "timing")

    def __init__(
        self, timing: Timing, column: Column, lookup: FrameLookup, offset: int = 0
    ) -> None:
        self.timing = timing
        self.column = column
        self._lookup = lookup
        self._offset = offset
        self._sorted: FramedSamples | None = None

    @classmethod
    def of(cls, block: Block) -> "FramedSamples | None":
        """Return the samples of a block that has one channel, or None if it has none."""
        if not block.tracks:
            return None
        layout, timing, (column,) = block.tracks[0]
        first = block.first
        return cls(timing, column, lambda start, stop: layout.sample_frames(start, stop) + first)

    @classmethod
    def join(cls, parts: Sequence["FramedSamples"]) -> "FramedSamples":
        if len(parts) == 1:
            return parts[0]
        # These do not keep the parts' values in memory.
        lookups = [(part._lookup, part._offset) for part in parts]
        bounds = [0, *accumulate(map(len, parts))]

        def frames(start: int, stop: int) -> Int64s:
            found = []
            for place in range(bisect_right(bounds, start) - 1, bisect_left(bounds, stop)):
                (lookup, offset), low, high = lookups[place], bounds[place], bounds[place + 1]
                shift = offset - low
                found.append(lookup(max(start, low) + shift, min(stop, high) + shift))
            return np.concatenate(found)

        timing = Timing.join(part.timing for part in parts)
        return cls(timing, join_columns([part.column for part in parts]), frames)

    def __len__(self) -> int:
        return self.timing.count

    @property
    def nbytes(self) -> int:
        return self.timing.nbytes + self.column.nbytes

    def frames(self, start: int = 0, stop: int | None = None) -> Int64s:
        """Return the frame of each sample, or of those from `start` up to `stop`."""
        stop = len(self) if stop is None else stop
        return self._lookup(self._offset + start, self._offset + stop)

    def frame_limits(self) -> tuple[int, int]:
        """Return the lowest and the highest frame."""
        steps = range(0, len(self), MAX_AT_ONCE)
        parts = (self.frames(start, min(start + MAX_AT_ONCE, len(self))) for start in steps)
        lows, highs = zip(*((part.min(), part.max()) for part in parts), strict=True)
        return int(min(lows)), int(max(highs))

    def key(self, index: int) -> Key:
        return self.timing.at(index), int(self.frames(index, index + 1)[0])

    def count_before(self, key: Key) -> int:
        """Return how many samples have a lower key."""
        time, frame = key
        start = self.timing.count_before(time)
        if not frame or (stop := self.timing.count_before(time + 1)) == start:
            return start
        return start + int(self.frames(start, stop).searchsorted(frame))

    def slice(self, start: int, stop: int) -> "FramedSamples":
        if stop - start == len(self):
            return self
        timing, column = self.timing.slice(start, stop), self.column.slice(start, stop)
        return FramedSamples(timing, column, self._lookup, self._offset + start)

    def split(self) -> Iterator["FramedSamples"]:
        """Yield parts of about `MAX_AT_ONCE` samples, cut only between different keys."""
        start = 0
        while len(self) - start > MAX_AT_ONCE:
            time, frame = self.key(start + MAX_AT_ONCE - 1)
            stop = self.count_before((time, frame + 1))
            yield self.slice(start, stop)
            start = stop
        if start < len(self):
            yield self.slice(start, len(self))

    def take(self, indices: Int64s) -> "FramedSamples":
        frames = cache(partial(self._lookup, self._offset, self._offset + len(self)))
        return FramedSamples(
            self.timing.take(indices),
            self.column.take(indices),
            lambda start, stop: frames()[indices[start:stop]],
        )

    def keep(self, kept: NDArray[np.bool_]) -> "FramedSamples | None":
        """Return the samples for which `kept` is true."""
        if kept.all():
            return self
        return self.take(np.flatnonzero(kept)) if kept.any() else None

    def order(self) -> Int64s:
        """Return the indices that sort the samples by their keys."""
        times = self.timing.times
        # The quick sort is several times as fast on jumbled times, and the stable one on few parts.
        is_jumbled = np.count_nonzero(times[1:] < times[:-1]) * _SAMPLES_PER_CUT > len(times)
        order = times.argsort(kind="quicksort" if is_jumbled else "stable")
        ordered = times[order]
        if (ordered[1:] == ordered[:-1]).any():
            return np.lexsort((self.frames(), times))
        return order

    def sorted(self) -> "FramedSamples":
        """Return the samples in order of their keys. Equal times must be in order already."""
        if self.timing.is_sorted:
            return self
        if self._sorted is None:
            cuts = self.timing.steps_back()
            if len(cuts) <= _FREE_CUTS + len(self) // _SAMPLES_PER_CUT:
                bounds = pairwise([0, *map(int, cuts), len(self)])
                self._sorted = _spliced([self.slice(start, stop) for start, stop in bounds])
            self._sorted = self._sorted or self.take(self.order())
        return self._sorted


def merged(layers: Iterable[Iterator[FramedSamples]]) -> Iterator[FramedSamples]:
    """Merge sequences of samples, each in order of key, into one."""
    heads = [(samples, rest) for rest in layers if (samples := next(rest, None))]
    while len(heads) > 1:
        bound = _next_bound([samples for samples, _ in heads])
        parts, following = [], []
        for samples, rest in heads:
            count = samples.count_before(bound)
            parts += [samples.slice(0, count)] if count else []
            following.append(
                (samples.slice(count, len(samples)) if count < len(samples) else None, rest)
            )
        if len(parts) == 1:
            yield parts[0]
        else:
            yield _spliced(parts) or (joined := FramedSamples.join(parts)).take(joined.order())
        heads = [(head, rest) for left, rest in following if (head := left or next(rest, None))]
    for samples, rest in heads:
        yield samples
        yield from rest


def _next_bound(heads: Sequence[FramedSamples]) -> Key:
    """Return the key before which no layer has samples other than those in its head."""
    time = min(samples.timing.last for samples in heads)
    if sum(each.timing.at(each.timing.count_before(time)) == time for each in heads) == 1:
        return time + 1, 0  # with no tie, no frames need to be looked up
    ending = (samples for samples in heads if samples.timing.last == time)
    return time, min(samples.key(len(samples) - 1)[1] for samples in ending) + 1


def _spliced(parts: Sequence[FramedSamples]) -> FramedSamples | None:
    """Merge sorted parts by cutting them. Return None if they interleave too finely for that.

    This is much quicker than sorting for long runs, whose times it need not compute. Explicit
    times are quick to sort, so they are cut only to let in a few stray samples.
    """
    queue = [(part.timing.first, place, part) for place, part in enumerate(parts)]
    heapq.heapify(queue)
    taken, count = list[FramedSamples](), 0
    has_runs = any(isinstance(part.timing.segments[0], Run) for part in parts)
    sizes = [*map(len, parts)]
    may_cut = has_runs or (sum(sizes) - max(sizes)) * _SAMPLES_PER_STRAY <= max(sizes)
    while len(queue) > 1:
        _, place, part = heapq.heappop(queue)
        cut = part.timing.count_before(queue[0][0])
        if not cut or len(taken) > _FREE_CUTS + count // _SAMPLES_PER_CUT:
            return None
        if cut < len(part) and not may_cut:
            return None
        taken.append(part.slice(0, cut))
        count += cut
        if cut < len(part):
            heapq.heappush(queue, (part.timing.at(cut), place, part.slice(cut, len(part))))
    return FramedSamples.join([*taken, queue[0][2]])
