"""A request's answer, read in bounded chunks that go forward in time across its channels.

The bounds are fixed in one snapshot. Each later step takes a new one, so that no transaction stays
open while a sink is slow, and checks that the ring has not dropped what is still to be read.
"""

from bisect import bisect_right
from typing import NamedTuple

from rbnb.model.channel import Channel
from rbnb.model.column import Column, Numbers, join_columns
from rbnb.model.errors import InvalidArgument, Overrun
from rbnb.model.names import not_found
from rbnb.model.patterns import Selection
from rbnb.model.times import MAX_TIME
from rbnb.model.timing import Run, Timing, time_in
from rbnb.model.window import Span, Window
from rbnb.store.store import Snapshot
from rbnb.store.view import ChannelView

MAX_REQUEST_CHANNELS = 20_000

# A chunk's bytes are shared out among its channels, within these bounds for each.
CHUNK_BYTES = 16 << 20
MIN_SHARE = 4 << 10
MAX_SHARE = 1 << 20


class Piece(NamedTuple):
    timing: Timing
    column: Column

    def slice(self, start: int, stop: int) -> "Piece":
        return Piece(self.timing.slice(start, stop), self.column.slice(start, stop))

    def count_within(self, nbytes: int) -> int:
        """How many samples, with their times, fit in about this size. At least one."""
        column = self.column
        if isinstance(column, Numbers):
            count = nbytes // (column.type.nbytes + self.timing.nbytes // self.timing.count)
        else:
            count = min(bisect_right(column.bounds, nbytes) - 1, nbytes // 16)
        return min(max(count, 1), self.timing.count)

    @property
    def nbytes(self) -> int:
        return self.timing.nbytes + self.column.nbytes


def select_channels(snapshot: Snapshot, selection: Selection) -> dict[str, ChannelView]:
    """The matching channels by full name, in the order of the patterns and then of first use."""
    found: list[tuple[int, ChannelView]] = []
    for source in sorted(filter(selection.reaches, snapshot.rings)):
        view = snapshot.view(source)
        ranks = selection.ranks(source, view.ring.catalog.channels)
        found += [(rank, view.channel(name)) for name, rank in ranks.items()]
        if len(found) > MAX_REQUEST_CHANNELS:
            raise InvalidArgument(
                f"a request can have {MAX_REQUEST_CHANNELS:,} channels, and this matches more;"
                " ask for them in parts"
            )
    found.sort(key=lambda ranked: ranked[0])
    return {f"{view.ring.name}/{view.name}": view for _, view in found}


def is_filled(snapshot: Snapshot, selection: Selection, window: Window) -> bool:
    """Whether every channel exists, and has reached the end of the window."""
    views = select_channels(snapshot, selection)
    if not views or _missing(selection, views):
        return False
    return all(_reached(view, window.due(view)) for view in views.values())


def _reached(view: ChannelView, time: int) -> bool:
    if view.extent is None:
        return False
    if view.extent.last_time >= time:
        return True
    found = view.sample_until()
    last = found[0].timing.segments[-1] if found else None
    return isinstance(last, Run) and time_in(last, last.count) > time


def _missing(selection: Selection, views: dict[str, ChannelView]) -> str | None:
    exact = (pattern.text for pattern in selection.patterns if pattern.exact)
    return next((name for name in exact if name not in views), None)


class Query:
    def __init__(self, snapshot: Snapshot, selection: Selection, window: Window) -> None:
        views = select_channels(snapshot, selection)
        if missing := _missing(selection, views):
            rings = snapshot.rings.values()
            known = (f"{ring.name}/{name}" for ring in rings for name in ring.catalog.channels)
            raise not_found("channel", missing, known)
        held = (view.newest for view in views.values() if view.holds_samples)
        aligned_to = max((time for time in held if time is not None), default=None)
        self._share = min(max(CHUNK_BYTES // max(len(views), 1), MIN_SHARE), MAX_SHARE)
        self._readers: list[_Reader] = []
        self.channels: list[tuple[str, Channel, bool]] = []
        for name, view in views.items():
            span = window.span(view, aligned_to)
            self.channels.append((name, view.channel, span.truncated))
            self._readers.append(_Reader(name, view, span, self._share))

    @property
    def finished(self) -> bool:
        return not any(reader.unread or reader.buffer for reader in self._readers)

    def next_chunk(self, snapshot: Snapshot) -> list[Piece]:
        for reader in self._readers:
            reader.top_up(snapshot, self._share)
        self._readers = [reader for reader in self._readers if reader.buffer]
        # No channel may run ahead of the one whose share ends earliest.
        horizon = min((reader.horizon(self._share) for reader in self._readers), default=MAX_TIME)
        pieces = (reader.take(horizon, self._share) for reader in self._readers)
        return [piece for piece in pieces if piece]


class _Reader:
    """One channel's samples: a `buffer`, and while any are `unread`, the frames after it."""

    def __init__(self, name: str, view: ChannelView, span: Span, share: int) -> None:
        self._full_name = name
        self._source, self._name, self._ring_id = view.ring.name, view.name, view.ring.id
        self._low, self._high = span.low, span.high
        self._frame = view.ring.first
        self._end = view.extent.last_frame + 1 if view.extent else 0
        self.buffer: Piece | None = None
        self.unread = view.holds_samples and span.low <= span.high and not span.single
        if self.unread:
            self._read(view, share)
        elif span.single and (found := view.sample_until(span.high)):
            track, index = found
            if track.timing.at(index) >= span.low:
                self._keep([Piece(track.timing, track.columns[0]).slice(index, index + 1)])

    def top_up(self, snapshot: Snapshot, share: int) -> None:
        if not self.unread or (self.buffer and self.buffer.nbytes >= share // 2):
            return
        ring = snapshot.rings.get(self._source)
        if ring is None or ring.id != self._ring_id:
            raise Overrun(f"ring {self._source!r} was deleted while {self._full_name!r} was read")
        view = snapshot.view(self._source).channel(self._name)
        if view.has_dropped_from(self._frame):
            raise Overrun(
                f"the ring dropped samples of {self._full_name!r} before the request had read them"
            )
        self._read(view, share)

    def horizon(self, share: int) -> int:
        assert self.buffer is not None
        count = self.buffer.count_within(share)
        more = self.unread or count < self.buffer.timing.count
        return self.buffer.timing.at(count - 1) if more else MAX_TIME

    def take(self, horizon: int, share: int) -> Piece | None:
        buffer = self.buffer
        assert buffer is not None
        total = buffer.timing.count
        count = min(buffer.count_within(share), buffer.timing.count_before(horizon + 1))
        self.buffer = buffer.slice(count, total) if count < total else None
        return buffer.slice(0, count) if count else None

    def _read(self, view: ChannelView, share: int) -> None:
        parts = [self.buffer] if self.buffer else []
        size = 0
        self.unread = False
        for block in view.pieces(self._low, self._frame):
            block = block.slice(self._frame, self._end)
            if not block.tracks:
                break
            layout, timing, (column,) = block.tracks[0]
            start, stop = timing.count_before(self._low), timing.count_before(self._high + 1)
            if start == stop:
                break
            piece = Piece(timing, column).slice(start, stop)
            # Stop at the end of a frame, since only frames can be found again.
            frame = layout.frame_of(start + piece.count_within(share) - 1) + 1
            cut = min(int(layout.bounds[layout.place_of(frame)]), stop)
            parts.append(piece.slice(0, cut - start))
            size += parts[-1].nbytes
            self._frame, self._low = block.first + frame, timing.at(cut - 1)
            if cut == stop < timing.count or self._frame >= self._end:
                break
            if cut < stop or size >= share:
                self.unread = True
                break
        self._keep(parts)

    def _keep(self, parts: list[Piece]) -> None:
        """Joining copies, so the buffer does not keep whole blocks alive."""
        if parts:
            column = join_columns([part.column.pick(0, self._full_name) for part in parts])
            self.buffer = Piece(Timing.join(part.timing for part in parts), column)
