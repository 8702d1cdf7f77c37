"""Reads a window of channels with late or hidden samples, and cuts it into frames again.

Only a request gives such a window in order of time, and its answer does not show the frames. A
Taskbus module needs them as packets, and several channels take turns by them. So samples with one
explicit time make a frame, and a run is cut into frames of the size that its channel usually has.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np

import rbnb
from rbnb.bridge.input.chunks import SeriesSlice
from rbnb.model.clocks import TOLERANCE, returns_to_present
from rbnb.model.series import cut, joined, timing_of
from rbnb.model.times import FOREVER, MAX_TIME, MIN_TIME, Int64s, as_datetime64
from rbnb.model.timing import Run
from rbnb.model.window import Window

_SAMPLED_FRAMES = 9  # how many of a channel's frames show its usual size
_WAIT_SECONDS = 10.0  # for the first of those
_SLICES_AT_ONCE = 2000


class SortedWindow:
    """The answer to one request. `last_times` has the last time of each channel so far."""

    def __init__(
        self, sink: rbnb.Sink, channels: Sequence[rbnb.ChannelInfo], window: Window
    ) -> None:
        """Make the request, which fixes the window."""
        self.last_times: dict[str, int] = {}
        self._now = time.time_ns()
        self._present_times: dict[str, int] = {}  # the last times that are not ahead of the clock
        self.is_lone = len(channels) == 1
        self._sink = sink
        self._sizes: dict[str, int] = {}
        names = [each.name for each in channels]
        if window.start is None:
            last = (
                float("inf")
                if window.duration == FOREVER
                else np.timedelta64(window.duration, "ns")
            )
            chunks = sink.request_chunks(names, last=last)
        else:
            start = as_datetime64(window.start) if window.start > MIN_TIME else None
            end = as_datetime64(MAX_TIME if window.end is None else window.end)
            chunks = sink.request_chunks(names, start=start, end=end)
        self._chunks = chain([next(chunks)], chunks)

    def slices(self, *, interleave: bool) -> Iterator[list[SeriesSlice]]:
        """Yield the window in lists of slices, whose frames are numbered in order of time.

        With `interleave` each slice is one frame, and they come in that order.
        """
        for parts in self._whole_frames():
            firsts = np.concatenate([timing_of(each).times_at(b[:-1]) for each, b in parts])
            numbers = np.empty(len(firsts), np.int64)
            numbers[order := firsts.argsort(kind="stable")] = np.arange(len(firsts))
            starts = np.cumsum([0, *(len(bounds) - 1 for _, bounds in parts)])
            slices = [
                SeriesSlice(series, numbers[start : start + len(bounds) - 1], bounds)
                for (series, bounds), start in zip(parts, starts.tolist(), strict=False)
            ]
            if not interleave:
                yield slices
                continue
            owners = starts.searchsorted(order, "right") - 1
            for at in range(0, len(order), _SLICES_AT_ONCE):
                some = enumerate(owners[at : at + _SLICES_AT_ONCE].tolist(), at)
                yield [part for n, owner in some if (part := slices[owner].of_frames(n, n + 1))]

    def given_until(self, name: str, last: int, first: int) -> int:
        """Return up to when a frame that begins at `first` may have been part of the answer.

        That is `last`, the channel's last time, unless that is a stamp ahead of the clock which the
        frame comes back from.
        """
        is_back = returns_to_present(last, first, self._now)
        return self._present_times.get(name, MIN_TIME) if is_back else last

    def _whole_frames(self) -> Iterator[list[tuple[rbnb.Series, Int64s]]]:
        """Yield each chunk's series with the bounds of their frames.

        A frame that the end of a chunk has cut waits for the next chunk.
        """
        waiting: dict[str, rbnb.Series] = {}
        for chunk in chain(self._chunks, [{}]):
            new = {name: series for name, series in chunk.items() if len(series)}
            parts, before, waiting = [], waiting, {}
            for name in new | before:
                series = joined([each[name] for each in (before, new) if name in each])
                self.last_times[name], bounds = timing_of(series).last, self._bounds(series)
                if present := timing_of(series).count_before(self._now + TOLERANCE + 1):
                    self._present_times[name] = timing_of(series).at(present - 1)
                last = timing_of(series).segments[-1]
                is_cut = isinstance(last, Run) and (last.first + last.count) % self._sizes[name]
                if is_cut and name in new:
                    bounds, waiting[name] = bounds[:-1], cut(series, bounds.item(-2), len(series))
                parts += [(series, bounds)] if len(bounds) > 1 else []
            if parts:
                yield parts

    def _bounds(self, series: rbnb.Series) -> Int64s:
        """Return where each of a series' frames begins, and where the last ends."""
        starts, at = [], 0
        for segment in timing_of(series).segments:
            if isinstance(segment, Run):
                size = self._frame_size(series)
                inner = np.arange(size - segment.first % size, segment.count, size)
            elif series.values.dtype.hasobject:
                inner = np.arange(1, len(segment))
            else:
                inner = np.flatnonzero(np.diff(segment)) + 1
            starts += [[at], inner + at]
            at += len(segment)
        return np.concatenate([*starts, [at]]).astype(np.int64)

    def _frame_size(self, series: rbnb.Series) -> int:
        """Return the commonest size of a channel's first frames from a series' time on."""
        if (name := series.name) not in self._sizes:
            sizes, start = Counter[int](), as_datetime64(timing_of(series).first)
            with self._sink.subscribe(name, start=start, on_overrun="skip") as stream:
                while sizes.total() < _SAMPLED_FRAMES:
                    if (frame := stream.get(0 if sizes else _WAIT_SECONDS)) is None:
                        break
                    sizes[len(frame[name])] += 1
            self._sizes[name] = sizes.most_common(1)[0][0] if sizes else len(series)
        return self._sizes[name]
