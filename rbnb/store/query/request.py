"""`RequestQuery`: reads a request's answer in bounded chunks, which go forward in time.

The first snapshot fixes each channel's span. Each later step takes a new snapshot, so that no
transaction stays open while a sink is slow, and checks that the ring has not dropped what is still
to be read.
"""

from collections.abc import Mapping
from time import time_ns
from typing import TypeAlias

from rbnb.model.channel import Channel
from rbnb.model.clocks import TOLERANCE
from rbnb.model.errors import InvalidArgument, NotFound
from rbnb.model.names import not_held
from rbnb.model.patterns import Selection
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Run, time_in
from rbnb.model.window import Span, Window
from rbnb.store.query.span_reader import ENDLESS, ChunkQuota, Piece, SpanReader
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.snapshot import Snapshot

# Each channel's view and its part of the window, by full name.
Spans: TypeAlias = dict[str, tuple[ChannelView, Span]]

MAX_REQUEST_CHANNELS = 20_000

# A chunk's bytes are shared out among its channels, within these bounds for each.
CHUNK_BYTES = 16 << 20
MIN_SHARE = 4 << 10
MAX_SHARE = 2 << 20
# Large samples with the same time stay in one chunk up to this size, so that they make one row.
INSTANT_BYTES = 16 << 20


def select_channels(snapshot: Snapshot, selection: Selection) -> dict[str, ChannelView]:
    """Return the matching channels by full name, ordered by pattern and then by first use."""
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


def check_found(snapshot: Snapshot, selection: Selection, views: Mapping[str, ChannelView]) -> None:
    """Raise `NotFound` if a name with no wildcards has matched no channel."""
    if missing := selection.missing(snapshot.rings, views):
        raise no_channel(snapshot, selection, missing)


def no_channel(snapshot: Snapshot, selection: Selection, missing: str) -> NotFound:
    """Return the error for a missing name, with similar names that the caller may see."""
    rings = [ring for name, ring in snapshot.rings.items() if selection.visible(name)]
    known = (f"{ring.name}/{name}" for ring in rings for name in ring.catalog.channels)
    return not_held(missing, (ring.name for ring in rings), known)


def spans_of(views: Mapping[str, ChannelView], window: Window) -> Spans:
    """Apply the window rules to each channel."""
    if window.hidden:
        views = {name: view.with_hidden() for name, view in views.items()}
    held = (view.last_until(MAX_TIME) for view in views.values() if window.reference == "aligned")
    aligned_to = max((time for time in held if time is not None), default=None)
    horizon = time_ns() + TOLERANCE
    presents = {name: _present(view, horizon) for name, view in views.items()}
    if aligned_to is not None and any(presents.values()):
        # All channels share one window, which reaches back from the latest reading of any.
        latest = (presents[name] or view.newest for name, view in views.items())
        presents = dict.fromkeys(views, max(filter(None, latest), default=None))
    return {
        name: (view, window.span(view, aligned_to, presents[name])) for name, view in views.items()
    }


def _present(view: ChannelView, horizon: int) -> int | None:
    """If a channel's newest time is a stray one beyond `horizon`, return its last before that.

    It is stray if the live writer has come back from there. A forecast stays in the future.
    """
    if not view.extent or view.extent.last_time <= horizon:
        return None
    live = view.ring.catalog.last_live(view.name)
    return view.last_until(horizon) if live and live[0] <= horizon else None


def is_filled(snapshot: Snapshot, selection: Selection, window: Window) -> bool:
    """Return whether every channel exists, and has reached the end of the window."""
    views = select_channels(snapshot, selection)
    if not views or selection.missing(snapshot.rings, views):
        return False
    return all(_reached(view, window.due(view)) for view in views.values())


def whole_until(view: ChannelView) -> int | None:
    """Return the time up to which a channel is complete, or None if it has no samples.

    This is its newest sample's time or, in a run, the time just before the next sample is due.
    """
    if view.extent is None:
        return None
    found = view.sample_until()
    last = found.timing.segments[-1] if found else None
    following = time_in(last, last.count) if isinstance(last, Run) else MIN_TIME
    return min(max(found.timing.last if found else view.extent.last_time, following - 1), MAX_TIME)


def _reached(view: ChannelView, time: int) -> bool:
    if view.extent and view.extent.last_time >= time:
        return True
    return (until := whole_until(view.with_hidden())) is not None and until >= time


class RequestQuery:
    """Reads the spans of several channels side by side, one chunk at a time.

    A `scale` below 1 makes the chunks smaller.
    """

    def __init__(self, spans: Spans, scale: float) -> None:
        quota = _quota(len(spans), scale)
        self.chunk_bytes = 0  # of the last chunk
        self._readers: list[SpanReader] = []
        # Each channel's full name, its metadata, and whether its span is truncated.
        self.channels: list[tuple[str, Channel, bool]] = []
        for name, (view, span) in spans.items():
            self.channels.append((name, view.channel_in(span), span.truncated))
            self._readers.append(SpanReader(view, span, quota))

    @property
    def finished(self) -> bool:
        return all(reader.finished for reader in self._readers)

    @property
    def nbytes(self) -> int:
        """The bytes that it has read ahead."""
        return sum(reader.nbytes for reader in self._readers)

    def next_chunk(self, snapshot: Snapshot, scale: float) -> list[Piece]:
        """Return the next piece of each channel that has samples in the next stretch of time."""
        quota = _quota(len(self.channels), scale)
        for reader in self._readers:
            reader.top_up(snapshot, quota)
        self._readers = [reader for reader in self._readers if not reader.finished]
        # No channel may run ahead of the one whose share ends earliest.
        chunk_end = min((reader.chunk_end(quota) for reader in self._readers), default=ENDLESS)
        pieces, unparked = [], 0
        for reader in self._readers:
            # A parked sample is a large one that is not read until it is due. If there is no room
            # for it, it can wait for the next chunk, since it is never before this chunk's end.
            if unparked < INSTANT_BYTES:
                unparked += reader.unpark(snapshot, chunk_end, quota)
            if piece := reader.take(chunk_end, quota):
                pieces.append(piece)
        self.chunk_bytes = sum(piece.nbytes for piece in pieces)
        return pieces


def scale_for_share(nbytes: int) -> float:
    """Return the `scale` at which one channel gives at most this many bytes to a chunk."""
    return min(nbytes / MAX_SHARE, 1)


def _quota(channels: int, scale: float) -> ChunkQuota:
    allowance = max(int(CHUNK_BYTES * scale) // max(channels, 1), MIN_SHARE)
    return ChunkQuota(min(allowance, int(MAX_SHARE * scale)), allowance)
