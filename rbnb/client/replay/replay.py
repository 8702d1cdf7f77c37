"""Cuts chunks of the past into small frames, and releases each frame when it falls due.

The first sample is due when the program first reads. Each other sample is due after that moment by
its own time since the first sample, divided by the speed. So delays never add up. A frame is due
when its last sample is, so no sample comes early.
"""

import heapq
import math
import numbers
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from time import monotonic
from typing import Protocol

from rbnb.client.channel_map import ChannelMap, received
from rbnb.client.connection import Connection
from rbnb.client.replay import resumable_request
from rbnb.client.replay.resumable_request import Chunk
from rbnb.client.request_answer import size_of
from rbnb.client.stream.fetcher import Fetcher
from rbnb.client.thread_waits import wait_until
from rbnb.model.errors import Closed, InvalidArgument
from rbnb.model.names import source_of
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.model.times import MAX_TIME, SECOND, format_time

# Dense samples are released in frames that span this many nanoseconds, or fewer in slow motion.
SLICE = SECOND // 100
# If the inbox stays full for this long, the gRPC call is ended, to free the server's memory.
HOLD_SECONDS = 1.0


def to_speed(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not float(value) > 0:
        raise InvalidArgument(f"speed {value!r} is not a number above 0, such as 0.5, 10 or inf")
    return float(value)


class ChunkSource(Protocol):
    """Where a replay gets its chunks: a `ResumableRequest` or a `Retimer`."""

    connection: Connection
    patterns: list[str]

    def chunks(self) -> Generator[Chunk, None, None]:
        """Yield the remaining chunks. Calling this again resumes after the last one yielded."""


class _ChannelCursor:
    """One channel of a chunk, of which the first `place` samples have been released."""

    __slots__ = ("place", "series", "source", "timing")

    def __init__(self, series: Series) -> None:
        self.series = series
        self.source = source_of(series.name)
        self.timing = timing_of(series)
        self.place = 0

    def take(self, stop: int) -> Series:
        """Return the next samples, up to the index `stop`, and move past them."""
        series, start, self.place = self.series, self.place, stop
        values = series.values[start:stop].copy()  # or it would keep the chunk alive
        channel = channel_of(series)
        return Series(series.name, channel, self.timing, values, series.truncated, (start, stop))


class _Slicer:
    """Cuts one chunk into frames, in time order.

    A frame holds one instant of one source or, where samples are dense, `width` nanoseconds of all
    sources. The cost of a frame grows with the frame's channels, and not with the chunk's.
    """

    def __init__(self, chunk: Chunk, width: int) -> None:
        self._width = width
        self._cursors = [_ChannelCursor(series) for series in chunk.values()]
        # For each cursor that is not in `plan`: the time of its next sample, its source, and its
        # index in `_cursors`.
        self._heap: list[tuple[int, str, int]] = []
        # `plan` describes the next frame: it maps a cursor's index to the sample before which the
        # frame stops. `first` and `last` are the frame's first and last time.
        self.plan: dict[int, int] = {}
        self.first = self.last = 0
        self._plan_next(range(len(self._cursors)))

    def frame(self) -> ChannelMap:
        """Return the frame that is planned, and plan the next."""
        plan, cursors = self.plan, self._cursors
        series = {cursors[at].series.name: cursors[at].take(plan[at]) for at in sorted(plan)}
        sources = {cursors[at].source for at in plan}
        self._plan_next(plan)
        return received(series, sources.pop() if len(sources) == 1 else None)

    def widen(self, end: int) -> None:
        """Put all samples before this time into the next frame."""
        while self._heap and self._heap[0][0] < end:
            self.plan[heapq.heappop(self._heap)[2]] = 0
        self.plan = {at: self._cursors[at].timing.count_before(end) for at in self.plan}
        self.last = max(self._cursors[at].timing.at(stop - 1) for at, stop in self.plan.items())

    def _plan_next(self, used: Iterable[int]) -> None:
        """Plan the next frame. `used` has the indices of the cursors to put back in the heap."""
        heap, cursors, self.plan = self._heap, self._cursors, {}
        for at in used:
            if (cursor := cursors[at]).place < cursor.timing.count:
                heapq.heappush(heap, (cursor.timing.at(cursor.place), cursor.source, at))
        if not heap:
            return
        self.first = self.last = heap[0][0]
        instant, end, dense = heap[0][:2], self.first + self._width, False
        while heap and heap[0][:2] == instant:
            at = heapq.heappop(heap)[2]
            timing, stop = cursors[at].timing, cursors[at].place + 1
            self.plan[at] = stop
            dense = dense or (stop < timing.count and timing.at(stop) < end)
        if dense:
            self.widen(end)


class PacedInbox:
    """The inbox of a replay, which gives out a frame only when it is due.

    Like any inbox, it has no lock and no thread of its own.
    """

    def __init__(self, speed: float) -> None:
        self.skipped = 0
        self.ready: Iterator[ChannelMap] = iter(())
        self.reached: int | None = None  # the time of the last sample that was read
        self.slicer: _Slicer | None = None  # cuts the chunk that is being played
        self._speed = speed
        self._width = max(int(SLICE * min(speed, 1)), 1)
        self._chunks = deque[tuple[Chunk, int]]()  # the later chunks, with their sizes
        self._nbytes = 0  # the total size of `_chunks`
        # The monotonic clock at the first read, and the first sample's time.
        self._origin: tuple[float, int] | None = None

    @property
    def drained_enough(self) -> bool:
        return self._nbytes < resumable_request.AHEAD_BYTES // 2

    def has_room(self) -> bool:
        return self._nbytes < resumable_request.AHEAD_BYTES

    def put(self, chunk: Chunk) -> None:
        if chunk:
            self._chunks.append((chunk, size := size_of(chunk.values())))
            self._nbytes += size
            self._advance()

    def until_due(self) -> float:
        """Return the seconds until the next frame is due. The first call starts the clock."""
        if self.slicer is None:
            return math.inf
        self._origin = began, first = self._origin or (monotonic(), self.slicer.first)
        return max((self.slicer.last - first) / SECOND / self._speed - (monotonic() - began), 0)

    def frame(self) -> ChannelMap | None:
        if self.slicer is None or self.until_due():
            return None
        self.reached, frame = self.slicer.last, self.slicer.frame()
        self._advance()
        return frame

    def batch(self) -> ChannelMap | None:
        """Take all samples that are due, up to the end of the current chunk, as one map."""
        if self.slicer and not self.until_due():
            assert self._origin
            began, first = self._origin
            played = min(2 * MAX_TIME, (monotonic() - began) * SECOND * self._speed)
            self.slicer.widen(max(first + int(played), self.slicer.last) + 1)
        return self.frame()

    def _advance(self) -> None:
        """Move on to the next chunk, if the current one has no frame left."""
        if not (self.slicer and self.slicer.plan):
            self.slicer = None
            if self._chunks:
                chunk, size = self._chunks.popleft()
                self.slicer, self._nbytes = _Slicer(chunk, self._width), self._nbytes - size


class ReplayFetcher(Fetcher):
    """Fills a `PacedInbox` from a `ChunkSource`, and ends its call while the reader is slow."""

    inbox: PacedInbox

    def __init__(self, chunk_source: ChunkSource, speed: float) -> None:
        super().__init__(chunk_source.patterns, chunk_source.connection)
        self.inbox = PacedInbox(speed)
        self._chunk_source = chunk_source
        self._fetched_all = False

    @property
    def position(self) -> str:
        """The time that the replay has reached. No sample before it is still to come."""
        slicer, reached = self.inbox.slicer, self.inbox.reached
        if slicer:
            return format_time(slicer.first)
        return format_time((reached or 0) + self._fetched_all)

    def _until_due(self) -> float:
        return self.inbox.until_due()

    def _raise_at_end(self) -> None:
        """Close the stream and raise, once it has ended or failed and all its frames are read."""
        if self.inbox.slicer is None and (self._failure or self._fetched_all):
            failure = self._failure or Closed(f"the stream {self.title} has ended")
            self.close()
            raise failure.with_traceback(None)

    def _fetch(self) -> None:
        while not self._fill():
            with self.changed:
                wait_until(self.changed, self._has_room, math.inf)
        with self.changed:
            self._started = self._fetched_all = True
            self._wake()

    def _fill(self) -> bool:
        """Fetch chunks over one call. Returns False if it stopped early, for a slow reader."""
        with closing(self._chunk_source.chunks()) as chunks:
            for chunk in chunks:
                with self.changed:
                    if self.closed:
                        break
                    self._started = self.connected = True
                    self.inbox.put(chunk)
                    self._wake()
                    if not wait_until(self.changed, self._has_room, HOLD_SECONDS):
                        return False
        return True
