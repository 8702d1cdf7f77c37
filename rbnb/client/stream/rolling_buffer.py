"""The newest samples of each channel, in arrays that are cheap to append to and to view.

What has been written to an array never changes, so a view of it is a snapshot.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rbnb.client.request_answer import bytes_in
from rbnb.model.channel import Channel
from rbnb.model.names import source_of
from rbnb.model.series import Series, cut, timing_of, whole_channel_of
from rbnb.model.times import FOREVER, MIN_TIME
from rbnb.model.timing import Run, Segment, Timing, continues

_SEGMENT_BYTES = 256  # Python's own memory for one segment of times


class _SlidingArray:
    """An array that grows at its end and shrinks at its start, with up to half of it spare."""

    def __init__(self, like: NDArray[Any]) -> None:
        self.nbytes = 0
        self._array = np.empty_like(like[:0])
        self._start = self._stop = 0
        self._dropped_bytes = 0

    def __len__(self) -> int:
        return self._stop - self._start

    def view(self) -> NDArray[Any]:
        view = self._array[self._start : self._stop]
        view.flags.writeable = False
        return view

    def extend(self, values: NDArray[Any]) -> None:
        if self._stop + len(values) > len(self._array):
            self._reallocate(len(self) + len(values))
        self._array[self._stop : self._stop + len(values)] = values
        self._stop += len(values)
        self.nbytes += bytes_in(values)

    def drop(self, count: int) -> None:
        size = bytes_in(self._array[self._start : self._start + count])
        self._start += count
        self.nbytes -= size
        self._dropped_bytes += size
        if self._dropped_bytes > self.nbytes // 2:
            self._reallocate(len(self))

    def _reallocate(self, count: int) -> None:
        """Copy the values to a new array, with room for `count` values and a third more."""
        held = self.view()
        self._array = np.empty((count + count // 3, *held.shape[1:]), held.dtype)
        self._array[: len(held)] = held
        self._start, self._stop, self._dropped_bytes = 0, len(held), 0


class ChannelBuffer:
    """One channel of a rolling window. It holds what `request(last=length)` would return."""

    def __init__(self, like: Series, length: int) -> None:
        self.truncated = like.truncated
        self.name, self.channel = like.name, whole_channel_of(like)
        self.last = MIN_TIME  # the time of its last sample
        self._length = length
        self._values = _SlidingArray(like.values)
        self._stamps = _SlidingArray(np.empty(0, np.int64))
        # The samples' times, in order. Each segment is a run, or a count of explicit times, which
        # are kept in `_stamps`.
        self._segments = deque[Run | int]()
        self._timing: Timing | None = None  # cached until the samples change

    def __len__(self) -> int:
        return len(self._values)

    @property
    def nbytes(self) -> int:
        return self._values.nbytes + self._stamps.nbytes + _SEGMENT_BYTES * len(self._segments)

    @property
    def start(self) -> int:
        """The earliest time that belongs in the window."""
        if self._length == FOREVER:
            return MIN_TIME
        return max(self.last - max(self._length - 1, 0), MIN_TIME)

    def describe(self, channel: Channel) -> bool:
        """Take this channel's metadata if it has the same type, and return whether it has."""
        if channel is self.channel or channel.type == self.channel.type:
            self.channel = channel
        return channel is self.channel

    def series(self) -> Series:
        if self._timing is None:
            stamps, segments = self._stamps.view(), []
            for each in self._segments:
                segments.append(each if isinstance(each, Run) else stamps[:each])
                stamps = stamps if isinstance(each, Run) else stamps[each:]
            self._timing = Timing(segments)
        return Series(self.name, self.channel, self._timing, self._values.view(), self.truncated)

    def extend(self, series: Series) -> None:
        """Append samples that follow those held, and drop any that are now too old."""
        if not self.describe(channel := whole_channel_of(series)):
            if len(self):  # another channel has taken the name
                self._drop(len(self))
            self.channel = channel
        if not len(series):
            return
        timing = timing_of(series)
        self.last = timing.last
        if not len(self):  # its first sample may be what fixes a channel's type
            self._values = _SlidingArray(series.values)
        self._values.extend(series.values)
        self._timing = None
        for segment in timing.segments:
            self._add(segment)
        held = len(self)
        if not self._length:
            self._drop(held - 1)
        elif self._length != FOREVER:
            while count := self._front().count_before(self.start):
                self._drop(count)
        # Once a sample has aged out, whatever was missing before it is outside the window too.
        self.truncated = self.truncated and len(self) == held

    def continued_by(self, fresh: "ChannelBuffer", since: int) -> "ChannelBuffer":
        """Return a buffer with the samples of `fresh` in place of those from `since` on.

        If the ring has dropped the start of `fresh`, the samples that are held there stay.
        """
        old, new = self.series(), fresh.series()
        if fresh.truncated and len(fresh):
            since = max(since, timing_of(new).first)
        kept = timing_of(old).count_before(since)
        if not (kept and len(fresh) and self.channel.type == fresh.channel.type):
            return fresh
        buffer = ChannelBuffer(old, self._length)
        buffer.extend(cut(old, 0, kept))
        buffer.extend(new)
        if fresh.truncated and not np.isin(old.times[kept:], new.times).all():
            buffer.truncated = True
        return buffer

    def shorten(self, nbytes: int) -> None:
        """Drop the oldest samples, until the buffer takes at most `nbytes`."""
        while self.nbytes > nbytes:
            self._drop(max(len(self) * (self.nbytes - nbytes) // self.nbytes // 2, 1))
            self.truncated = True

    def clear(self) -> None:
        self._drop(len(self))
        self.truncated = True

    def _add(self, segment: Segment) -> None:
        """Append a segment of times, and merge it with the last one if possible."""
        segments = self._segments
        last = segments[-1] if segments else None
        if not isinstance(segment, Run):
            self._stamps.extend(segment)
            if isinstance(last, int):
                segments[-1] = last + len(segment)
            else:
                segments.append(len(segment))
        elif isinstance(last, Run) and continues(last, segment):
            segments[-1] = replace(last, count=last.count + segment.count)
        else:
            segments.append(segment)

    def _front(self) -> Timing:
        """Return the times of the oldest segment."""
        first = self._segments[0]
        return Timing([first if isinstance(first, Run) else self._stamps.view()[:first]])

    def _drop(self, count: int) -> None:
        """Drop the oldest `count` samples, with their times."""
        self._values.drop(count)
        self._timing = None
        while count:
            first = self._segments.popleft()
            size = first.count if isinstance(first, Run) else first
            gone = min(count, size)
            if not isinstance(first, Run):
                self._stamps.drop(gone)
            if gone < size:
                self._segments.appendleft(
                    replace(first, first=first.first + gone, count=size - gone)
                    if isinstance(first, Run)
                    else size - gone
                )
            count -= gone


@dataclass(slots=True, eq=False)
class WindowBuffers:
    """A buffer for each channel, with one limit on the bytes of all."""

    length: int
    max_bytes: int
    channels: dict[str, ChannelBuffer] = field(default_factory=dict)
    is_cut_short: bool = False  # samples were dropped to stay within `max_bytes`
    _nbytes: int = 0

    def extend(self, series: Series) -> None:
        """Append samples to their channel. Call `keep_limit` after a batch of these."""
        if series.name not in self.channels:
            self.channels[series.name] = ChannelBuffer(series, self.length)
        buffer = self.channels[series.name]
        before = buffer.nbytes
        buffer.extend(series)
        self._nbytes += buffer.nbytes - before

    def replace(self, buffer: ChannelBuffer, since: int) -> None:
        """Put a buffer's samples in the place of those that its channel has from `since` on."""
        if (held := self.channels.get(buffer.name)) is not None:
            self._nbytes -= held.nbytes
            buffer = held.continued_by(buffer, since)
        self.channels[buffer.name] = buffer
        self._nbytes += buffer.nbytes

    def remove(self, name: str) -> None:
        self._nbytes -= self.channels.pop(name).nbytes

    def forget(self, source: str, *, replaced: bool) -> None:
        """Empty the buffers of a source that has lost frames, so that the window has no hole."""
        for name in [name for name in self.channels if source_of(name) == source]:
            self._nbytes -= self.channels[name].nbytes
            self.channels[name].clear()
            if replaced:
                del self.channels[name]

    def keep_limit(self) -> None:
        """Cut the buffers to the limit. Small ones keep all, and the others get equal shares."""
        if self._nbytes <= self.max_bytes:
            return
        self.is_cut_short, room = True, self.max_bytes
        ranked = sorted(self.channels.values(), key=lambda buffer: buffer.nbytes)
        for place, buffer in enumerate(ranked):
            buffer.shorten(room // (len(ranked) - place))
            room -= buffer.nbytes
        self._nbytes = self.max_bytes - room
