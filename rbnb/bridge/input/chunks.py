"""The two forms of input on its way to a program: slices of series, and chunks of bytes."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

import rbnb
from rbnb.model.series import taken, timing_of
from rbnb.model.times import Int64s
from rbnb.model.timing import Run, Timing, cut_segment


class SeriesSlice(NamedTuple):
    """The samples of one series that are to be fed, with the boundaries of their frames.

    Frame `numbers[i]` has the samples from `bounds[i]` up to `bounds[i + 1]`.
    """

    series: rbnb.Series
    # The frames' numbers. A slice of one frame that is not from a batch has just a 0 here.
    numbers: Int64s
    bounds: Int64s

    @classmethod
    def all_of(cls, frames: rbnb.ChannelMap, *, batch: bool) -> Iterator["SeriesSlice"]:
        """Yield a slice for each channel of one frame, or of a `batch` of frames.

        A batch comes sorted by time. Its slices have the frames in their order of arrival again.
        """
        for name in frames:
            series = frames[name]
            if batch:
                part = cls(series, *frames.frames_of(name))
                yield part.take(part.sample_frames.argsort(kind="stable")) if frames.late else part
            else:
                yield cls(series, np.zeros(1, np.int64), np.array([0, len(series)]))

    @property
    def timing(self) -> Timing:
        """The whole series' timing. Unlike `series.times`, it builds no array of every time."""
        return timing_of(self.series)

    @property
    def sample_frames(self) -> Int64s:
        """The number of each sample's frame."""
        return self.numbers.repeat(np.diff(self.bounds))

    def take(self, indices: Int64s) -> "SeriesSlice":
        """Return the samples with these indices, which count from the slice's start."""
        frames = self.sample_frames[indices]
        starts = np.flatnonzero(np.diff(frames, prepend=-1))
        series = taken(self.series, indices + self.bounds[0])
        return SeriesSlice(series, frames[starts], np.append(starts, len(frames)))

    def of_samples(self, start: int, stop: int) -> "SeriesSlice":
        """Return the part with the samples at these indices of the series."""
        low, high = self.bounds.searchsorted([start + 1, stop]).tolist()
        bounds = np.concatenate([[start], self.bounds[low:high], [stop]])
        return SeriesSlice(self.series, self.numbers[low - 1 : high], bounds)

    def of_frames(self, start: int, stop: int) -> "SeriesSlice | None":
        """Return the part in this range of frame numbers, or None if that is empty."""
        low, high = self.numbers.searchsorted([start, stop]).tolist()
        part = SeriesSlice(self.series, self.numbers[low:high], self.bounds[low : high + 1])
        return part if low < high else None


class StdinChunk(NamedTuple):
    """Bytes for a program's stdin that hold whole items: samples, lines, blobs or packets.

    `time_info` is what the encoder needs to log the items' times: one run for all of them, or one
    element for each. It is None if the module has no output to be timed.
    """

    data: bytes | memoryview
    # The offset at which each item ends. Offsets count from the start of the chunk as it was first
    # encoded. After a `split`, `start` is the offset at which `data` begins.
    ends: Sequence[int]
    time_info: Run | Int64s | list[Any] | None = None
    start: int = 0

    def split(self, nbytes: int) -> tuple["StdinChunk", "StdinChunk | None"]:
        """Split after the item that holds byte number `nbytes`. The rest is None if empty."""
        count = bisect_left(self.ends, self.start + nbytes) + 1
        if count >= len(self.ends):
            return self, None
        return self._of_items(0, count), self._of_items(count, len(self.ends))

    def _of_items(self, first: int, stop: int) -> "StdinChunk":
        begin, info = self.ends[first - 1] if first else self.start, cast(Any, self.time_info)
        data = memoryview(self.data)[begin - self.start : self.ends[stop - 1] - self.start]
        info = None if info is None else cut_segment(info, first, stop)
        return StdinChunk(data, self.ends[first:stop], info, begin)

    def ends_from(self, offset: int) -> list[int]:
        """Return where each item ends, if the chunk begins at `offset`."""
        shift = offset - self.start
        return [end + shift for end in self.ends]
