"""`SpanReader`: reads one channel's part of a request, a bounded amount ahead."""

import sys
from bisect import bisect_right
from typing import NamedTuple

from rbnb.model.column import Column, Numbers, fills_its_memory, join_columns
from rbnb.model.errors import Overrun
from rbnb.model.times import MAX_TIME
from rbnb.model.timing import Timing
from rbnb.model.window import Span
from rbnb.store.layers.samples import FramedSamples, Key
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.snapshot import Snapshot

_STRING_OVERHEAD = 16  # the bytes of a text or blob sample's time and bound


class Piece(NamedTuple):
    """Consecutive samples of one channel, with their times."""

    timing: Timing
    column: Column

    def slice(self, start: int, stop: int) -> "Piece":
        return Piece(self.timing.slice(start, stop), self.column.slice(start, stop))

    def count_within(self, nbytes: int) -> int:
        """Return how many samples fit in about this size, with their times. It is at least one."""
        column = self.column
        if isinstance(column, Numbers):
            count = nbytes // (column.type.nbytes + self.timing.nbytes // self.timing.count)
        else:
            count = min(bisect_right(column.bounds, nbytes) - 1, nbytes // _STRING_OVERHEAD)
        return min(max(count, 1), self.timing.count)

    @property
    def nbytes(self) -> int:
        return self.timing.nbytes + self.column.nbytes


class ChunkQuota(NamedTuple):
    """One channel's limits in bytes: its `share` of a chunk, and its `allowance` for one read."""

    share: int
    allowance: int


class ChunkEnd(NamedTuple):
    """Where a chunk ends: after the first `samples` of the samples whose time is `time`.

    The count keeps the channels in step where several samples have the same time.
    """

    time: int
    samples: int


ENDLESS = ChunkEnd(MAX_TIME, sys.maxsize)


class SpanReader:
    """Holds a buffer of one channel's samples, and the position of the next unread one.

    A sample that is larger than the quota's allowance is parked: only its time is kept, and it is
    read again when its turn comes.
    """

    def __init__(self, view: ChannelView, span: Span, quota: ChunkQuota) -> None:
        self._source, self._name, self._ring_id = view.ring.name, view.name, view.ring.id
        self._full_name = f"{self._source}/{self._name}"
        self._high, self._single = span.high, span.single
        # The position: the next key to read, and how many samples with that key were read already.
        self._key: Key = (span.low, 0)
        self._skip = 0
        # Frames that arrive later, and spans that are hidden later, do not change the answer.
        self._scope, self._number = view.scope, view.number
        self._last_time = min(view.extent.last_time, span.high) if view.extent else span.high
        self._buffer: Piece | None = None
        self._parked: int | None = None  # the time of the parked sample
        self._has_more = view.holds_samples and span.low <= span.high
        if self._has_more:
            self._read(view, quota)
        if self._has_more:
            self._scope = view.narrowed(span).scope

    @property
    def finished(self) -> bool:
        return not self._has_more and self._buffer is None

    @property
    def nbytes(self) -> int:
        return self._buffer.nbytes if self._buffer else 0

    def top_up(self, snapshot: Snapshot, quota: ChunkQuota) -> None:
        """Read more if the buffer is running low."""
        if self._has_more and self._parked is None and self.nbytes < quota.share // 4:
            self._read(self._view(snapshot), quota)

    def chunk_end(self, quota: ChunkQuota) -> ChunkEnd:
        """Return how far this channel can go in the next chunk."""
        if self._buffer is None:
            return ENDLESS if self._parked is None else ChunkEnd(self._parked, 1)
        timing, count = self._buffer.timing, self._buffer.count_within(quota.share)
        if count == timing.count and not self._has_more:
            return ENDLESS
        time = timing.at(count - 1)
        return ChunkEnd(time, count - timing.count_before(time))

    def unpark(self, snapshot: Snapshot, chunk_end: ChunkEnd, quota: ChunkQuota) -> int:
        """Read a parked sample if it belongs in this chunk. Return the bytes that were read."""
        if self._buffer is not None or self._parked is None or self._parked > chunk_end.time:
            return 0
        self._read(self._view(snapshot), quota)
        return self.nbytes

    def take(self, chunk_end: ChunkEnd, quota: ChunkQuota) -> Piece | None:
        """Remove the samples for this chunk from the buffer, and return them."""
        buffer = self._buffer
        if buffer is None:
            return None
        timing, total = buffer.timing, buffer.timing.count
        count = buffer.count_within(quota.share)
        if timing.at(count - 1) >= chunk_end.time:
            before = timing.count_before(chunk_end.time)
            count = min(count, before + chunk_end.samples, timing.count_before(chunk_end.time + 1))
        self._buffer = buffer.slice(count, total) if count < total else None
        return buffer.slice(0, count) if count else None

    def _view(self, snapshot: Snapshot) -> ChannelView:
        """Find the channel in a new snapshot. Raise `Overrun` if unread samples were dropped."""
        view = snapshot.reopen_channel(self._source, self._ring_id, self._name, self._number)
        view = view.scoped(self._scope)
        # If a single sample is wanted, it does not matter that older ones are dropped.
        has_dropped = not self._single and view.has_dropped_from(self._scope.first)
        if has_dropped and view.has_lost(self._key, self._high):
            raise Overrun(
                f"the ring dropped samples of {self._full_name!r} before the request had read them"
            )
        return view

    def _read(self, view: ChannelView, quota: ChunkQuota) -> None:
        """Read the next samples, and add them to the buffer."""
        parts = [self._buffer] if self._buffer else []
        due, self._parked, self._has_more = self._parked is not None, None, False
        if self._single:
            parts += self._read_single(view, quota, due)
        else:
            parts += self._read_range(view, quota, due)
        if parts:
            columns = [part.column.pick(0, self._full_name) for part in parts]
            # Joining copies, so that the buffer keeps no larger block alive.
            alone = len(columns) == 1 and fills_its_memory(columns[0])
            column = columns[0] if alone else join_columns(columns)
            self._buffer = Piece(Timing.join(part.timing for part in parts), column)

    def _read_single(self, view: ChannelView, quota: ChunkQuota, due: bool) -> list[Piece]:
        """Read a span that is a single sample. `due` says that it was parked, and must come now."""
        found = view.sample_within(self._key[0], self._high)
        if found is None:
            if due:
                raise Overrun(f"the ring dropped the sample of {self._full_name!r} meanwhile")
            return []
        piece, time = Piece(found.timing, found.column), found.timing.first
        self._key, self._high = (time, 0), time
        return [piece] if due or not self._park_if_large(piece, quota) else []

    def _read_range(self, view: ChannelView, quota: ChunkQuota, due: bool) -> list[Piece]:
        """Read on from the position, until the quota is reached or a sample is parked."""
        parts: list[Piece] = []
        size, start = 0, self._skip
        for samples in view.samples_from(self._key, self._high):
            timing = samples.timing
            stop = (
                timing.count if timing.last <= self._high else timing.count_before(self._high + 1)
            )
            if start >= stop:
                break
            piece = Piece(timing, samples.column).slice(start, stop)
            piece = piece.slice(0, piece.count_within(quota.allowance))
            is_full = bool(parts) and size >= quota.share // 2 and size + piece.nbytes > quota.share
            if is_full or ((parts or not due) and self._park_if_large(piece, quota)):
                self._stop_at(samples, start)
                break
            parts.append(piece)
            size += piece.nbytes
            # Stop if another piece like this would not fit. At the last time there may be no more,
            # which the next turn finds out at no cost.
            goes_on = size + piece.nbytes > quota.share and timing.last < self._last_time
            if (cut := start + piece.timing.count) < stop or goes_on:
                self._stop_at(samples, cut)
            if self._has_more or stop < timing.count:
                break
            start = 0
        return parts

    def _stop_at(self, samples: FramedSamples, index: int) -> None:
        """Set the position to the sample with this index, which may be just beyond the last."""
        self._has_more = True
        if index < len(samples):
            self._key = samples.key(index)
            self._skip = index - samples.count_before(self._key)
        else:
            time, frame = samples.key(index - 1)
            self._key, self._skip = (time, frame + 1), 0

    def _park_if_large(self, piece: Piece, quota: ChunkQuota) -> bool:
        """Park the piece if it is a single, oversized sample. Return whether a sample is parked."""
        if piece.timing.count == 1 and piece.column.nbytes > quota.allowance:
            self._parked, self._has_more = piece.timing.first, True
        return self._parked is not None
