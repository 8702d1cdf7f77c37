"""Input on its way to a program: cuts of a series, and the portions of bytes that they become."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import rbnb
from rbnb.model.series import timing_of
from rbnb.model.times import Int64s
from rbnb.model.timing import Run, Timing, cut_segment


class SeriesSlice(NamedTuple):
    """The samples of a series that are to be fed. Frame `i` has those from `bounds[i]` on."""

    series: rbnb.Series
    numbers: Int64s  # of the frames, or 0 where the order of the cuts is all that counts
    bounds: Int64s

    @classmethod
    def all_of(cls, frames: rbnb.ChannelMap, *, batch: bool) -> Iterator["SeriesSlice"]:
        for name in frames:
            series = frames[name]
            if batch:
                yield cls(series, *frames.frames_of(name))
            else:
                yield cls(series, np.zeros(1, np.int64), np.array([0, len(series)]))

    @property
    def timing(self) -> Timing:
        """Of the whole series. Unlike its `times`, this costs nothing for each sample of a run."""
        return timing_of(self.series)

    def of_samples(self, start: int, stop: int) -> "SeriesSlice":
        low, high = self.bounds.searchsorted([start + 1, stop]).tolist()
        bounds = np.concatenate([[start], self.bounds[low:high], [stop]])
        return SeriesSlice(self.series, self.numbers[low - 1 : high], bounds)

    def of_frames(self, start: int, stop: int) -> "SeriesSlice | None":
        low, high = self.numbers.searchsorted([start, stop]).tolist()
        part = SeriesSlice(self.series, self.numbers[low:high], self.bounds[low : high + 1])
        return part if low < high else None


class StdinChunk(NamedTuple):
    """Whole items. `marks` is their run or has one element for each, unless no one asks."""

    data: bytes | memoryview
    ends: Sequence[int]  # of each item, counted from `start`
    marks: Run | Int64s | list[Any] | None = None
    start: int = 0

    def split(self, nbytes: int) -> tuple["StdinChunk", "StdinChunk | None"]:
        """After the item that holds the last of so many bytes."""
        count = bisect_left(self.ends, self.start + nbytes) + 1
        if count >= len(self.ends):
            return self, None
        data, end, marks = memoryview(self.data), self.ends[count - 1], self.marks
        head = StdinChunk(
            data[: end - self.start], self.ends[:count], _part(marks, 0, count), self.start
        )
        rest = _part(marks, count, len(self.ends))
        return head, StdinChunk(data[end - self.start :], self.ends[count:], rest, end)

    def ends_from(self, offset: int) -> list[int]:
        shift = offset - self.start
        return [end + shift for end in self.ends]


def _part(marks: Any, start: int, stop: int) -> Any:
    return None if marks is None else cut_segment(marks, start, stop)
