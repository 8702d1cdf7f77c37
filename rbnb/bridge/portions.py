"""Input on its way to a program: cuts of a series, and the portions of bytes that they become."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import rbnb
from rbnb.model.timing import Run, anchor_of


class Cut(NamedTuple):
    """The samples of a series that are to be fed. Frame `i` has those from `bounds[i]` on."""

    series: rbnb.Series
    bounds: list[int]
    numbers: list[int]  # of the frames, or 0 where the order of the cuts is all that counts

    @classmethod
    def all_of(cls, frames: rbnb.ChannelMap, *, batch: bool) -> Iterator["Cut"]:
        for name in frames:
            series = frames[name]
            if batch:
                numbers, bounds = frames.frames_of(name)
                yield cls(series, bounds.tolist(), numbers.tolist())
            else:
                yield cls(series, [0, len(series)], [0])

    @property
    def part(self) -> slice:
        return slice(self.bounds[0], self.bounds[-1])

    def within(self, start: int, stop: int) -> "Cut":
        low, high = bisect_right(self.bounds, start), bisect_left(self.bounds, stop)
        return Cut(self.series, [start, *self.bounds[low:high], stop], self.numbers[low - 1 : high])

    def runs(self, bounds: Sequence[int]) -> list[list[Run]] | None:
        """Between each two of these bounds. None unless every sample is in a run."""
        runs = self.series.runs
        if sum(map(len, runs)) < len(self.series):
            return None
        found, at, offset = list[list[Run]](), 0, 0
        for start, stop in pairwise(bounds):
            found.append([])
            while start < stop:
                end = offset + runs[at].count
                if start < end:
                    found[-1].append(_part(runs[at], start - offset, min(stop, end) - offset))
                    start = min(stop, end)
                if start >= end:
                    at, offset = at + 1, end
        return found


class Portion(NamedTuple):
    """Whole items. `marks` is their run or has one element for each, unless no one asks."""

    data: bytes | memoryview
    ends: Sequence[int]  # of each item, counted from `start`
    marks: Run | list[Any] | None = None
    start: int = 0

    def split(self, nbytes: int) -> tuple["Portion", "Portion | None"]:
        """After the item that holds the last of so many bytes."""
        count = bisect_left(self.ends, self.start + nbytes) + 1
        if count >= len(self.ends):
            return self, None
        data, end, marks = memoryview(self.data), self.ends[count - 1], self.marks
        head = Portion(
            data[: end - self.start], self.ends[:count], _part(marks, 0, count), self.start
        )
        rest = _part(marks, count, len(self.ends))
        return head, Portion(data[end - self.start :], self.ends[count:], rest, end)

    def ends_from(self, offset: int) -> list[int]:
        shift = offset - self.start
        return [end + shift for end in self.ends]


def _part(marks: Any, start: int, stop: int) -> Any:
    if isinstance(marks, Run):
        return Run(anchor_of(marks), marks.rate, marks.first + start, stop - start)
    return marks and marks[start:stop]
