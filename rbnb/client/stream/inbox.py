"""What a stream has fetched ahead, and how much of it the caller has been handed.

An inbox has no lock and no thread: its stream guards it.
"""

import logging
from collections import deque
from collections.abc import Callable, Iterator
from time import monotonic

from rbnb.client.channel_map import ChannelMap, received
from rbnb.client.stream.delivery import Frames, Parcel
from rbnb.client.stream.position import Place, Places
from rbnb.model.block import Block, merge
from rbnb.model.errors import Damaged, Overrun

log = logging.getLogger("rbnb.client")

# A stream stops fetching at this size, and the frames wait in the ring instead.
AHEAD_BYTES = 8 << 20


class Inbox:
    """Hands on every frame."""

    expires = False

    def __init__(self, *, raise_overrun: bool) -> None:
        self._raise_overrun = raise_overrun
        self._parcels: deque[Parcel] = deque()
        self._nbytes = 0
        # For each source, frames that were lost since the last one that was handed on.
        self._unreported: dict[str, int | None] = {}
        self._handed: Places = {}
        self.skipped = 0
        # The next frames, as far as handing them on needs no other work.
        self.ready: Iterator[ChannelMap] = iter(())

    @property
    def position(self) -> Places:
        places = dict(self._handed)
        if self._parcels and (head := self._parcels[0]).handed:
            frame = head.block.first + head.frames[head.handed - 1] + 1
            places[head.source] = Place(head.ring_id, frame)
        return places

    @property
    def backlog(self) -> Places:
        """For each ring of which frames are waiting here, the first of them."""
        firsts = {parcel.source: parcel for parcel in reversed(self._parcels) if parcel.frames}
        return {
            source: Place(parcel.ring_id, parcel.block.first + parcel.frames[parcel.handed])
            for source, parcel in firsts.items()
        }

    @property
    def drained_enough(self) -> bool:
        """It is worth waking the stream's thread to fetch more."""
        return self._nbytes < AHEAD_BYTES // 2

    def owes_a_loss(self, source: str) -> bool:
        """Then its position stands still, until a frame can carry the count."""
        return source in self._unreported

    def begin(self, places: Places) -> None:
        self._handed = dict(places)

    def has_room(self) -> bool:
        return self._nbytes < AHEAD_BYTES

    def put(self, parcel: Parcel) -> None:
        if parcel.damage and not self._raise_overrun:
            log.warning("%s; the stream skips them", parcel.damage)
        if not parcel.frames and parcel.lost == 0:
            # Progress through other channels' frames must not fill the inbox of a slow reader.
            earlier = (each for each in reversed(self._parcels) if each.source == parcel.source)
            last = next(earlier, None)
            if last is None:
                self._pass(parcel)
                return
            if last.ring_id == parcel.ring_id:
                last.end = parcel.end
                return
        self._parcels.append(parcel)
        self._nbytes += parcel.nbytes

    def frame(self) -> ChannelMap | None:
        if (frame := next(self.ready, None)) is not None:
            return frame
        parcel = self._head()
        if parcel is None:
            return None
        frame = next(parcel.maps(parcel.handed + 1))
        frame.skipped = self._unreported.pop(parcel.source, 0)
        if parcel.handed == len(parcel.frames):
            self._finish_head()
        elif not self.expires:
            self.ready = parcel.maps(len(parcel.frames) - 1)
        return frame

    def batch(self) -> ChannelMap | None:
        """All that has arrived from one source, up to its next loss."""
        head, self.ready = self._head(), iter(())
        if head is None:
            return None
        taken, others, open_ended = [head], deque[Parcel](), True
        self._parcels.popleft()
        for parcel in self._parcels:
            if parcel.source == head.source:
                open_ended = open_ended and self._joins(head, parcel)
            (taken if parcel.source == head.source and open_ended else others).append(parcel)
        self._parcels = others
        self._nbytes -= sum(parcel.nbytes for parcel in taken)
        skipped = self._unreported.pop(head.source, 0)
        self._pass(taken[-1])
        block = merge(blocks := [parcel.rest for parcel in taken if parcel.frames])
        whole = taken[-1].with_block(block)
        numbers = range(block.first, block.first + whole.frames[-1] + 1)
        frames = Frames(whole, 0, block.count, own=len(blocks) > 1)  # merging has copied
        return received(frames, head.source, numbers, skipped)

    def _joins(self, head: Parcel, parcel: Parcel) -> bool:
        return parcel.lost == 0 and parcel.ring_id == head.ring_id

    def _head(self) -> Parcel | None:
        """The first parcel with a frame to hand on, once the losses before it are dealt with."""
        while self._parcels:
            parcel = self._parcels[0]
            if parcel.lost != 0:
                self._report(parcel)
            if parcel.frames:
                return parcel
            self._finish_head()
        return None

    def _report(self, parcel: Parcel) -> None:
        source, lost = parcel.source, parcel.lost
        parcel.lost = 0
        self.skipped += lost or 0
        if not self._raise_overrun:
            before = self._unreported.get(source, 0)
            self._unreported[source] = None if lost is None or before is None else before + lost
            return
        self._move(parcel, parcel.block.first)
        if parcel.damage:
            raise Damaged(f"{parcel.damage}; the stream can go on after them")
        what = "was replaced; an unknown number of" if lost is None else f"overtook it; {lost:,}"
        raise Overrun(f"a subscriber's ring {source!r} {what} frames were lost", lost, source)

    def _finish_head(self) -> None:
        parcel = self._parcels.popleft()
        self._nbytes -= parcel.nbytes
        self._pass(parcel)

    def _pass(self, parcel: Parcel) -> None:
        # The position stays before a loss until the caller has been told of it.
        if parcel.source not in self._unreported:
            self._move(parcel, parcel.end)

    def _move(self, parcel: Parcel, frame: int) -> None:
        if parcel.ring_id:
            self._handed[parcel.source] = Place(parcel.ring_id, frame, parcel.not_before)
        else:
            self._handed.pop(parcel.source, None)


class FreshInbox(Inbox):
    """Hands on a stale frame only for the channels whose newest samples it holds.

    Its stream keeps fetching while the caller is busy, so what is newest here is newest at the
    server too, to within a round trip.
    """

    expires = True

    def __init__(self, clock: Callable[[], float] = monotonic) -> None:
        super().__init__(raise_overrun=False)
        self._clock = clock
        self._newest: dict[tuple[str, str], dict[str, int]] = {}
        self._kept_bytes = 0  # stale, but the newest of its channel: no reason to stop fetching

    def has_room(self) -> bool:
        if self._nbytes - self._kept_bytes >= AHEAD_BYTES:
            self._prune()
        return self._nbytes - self._kept_bytes < AHEAD_BYTES

    def put(self, parcel: Parcel) -> None:
        if not self._parcels:  # it concerns only frames that wait, and rings come and go
            self._newest.clear()
        newest = self._newest.setdefault((parcel.source, parcel.ring_id), {})
        for track in parcel.block.tracks:
            last = parcel.block.first + int(track.layout.frames[-1])
            newest.update(dict.fromkeys(track.names, last))
        parcel.lost = parcel.lost or 0  # a monitor's count is always a number
        super().put(parcel)

    def _joins(self, head: Parcel, parcel: Parcel) -> bool:
        return super()._joins(head, parcel) and parcel.stale_at >= self._clock()

    def _head(self) -> Parcel | None:
        now = self._clock()
        while (parcel := super()._head()) and parcel.stale_at < now:
            kept = self._rescue(self._parcels.popleft())
            self._parcels.extendleft(reversed(kept))
            self._nbytes += sum(each.nbytes for each in kept) - parcel.nbytes
            if kept[0].frames:
                return super()._head()
        return parcel

    def _prune(self) -> None:
        now, parcels = self._clock(), deque[Parcel]()
        skipped: dict[str, Parcel] = {}  # for each source, an empty parcel that carries a count
        for whole in self._parcels:
            for parcel in self._rescue(whole) if whole.stale_at < now else [whole]:
                if before := skipped.pop(parcel.source, None):
                    parcel.lost = (parcel.lost or 0) + (before.lost or 0)
                if parcel.frames:
                    parcels.append(parcel)
                else:
                    skipped[parcel.source] = parcel
        parcels.extend(skipped.values())
        self._parcels = parcels
        self._nbytes = sum(parcel.nbytes for parcel in parcels)
        self._kept_bytes = sum(parcel.nbytes for parcel in parcels if parcel.stale_at < now)

    def _rescue(self, parcel: Parcel) -> list[Parcel]:
        """A stale parcel as the frames that stay, and an empty one. Each counts those before it."""
        block, newest = parcel.rest, self._newest[parcel.source, parcel.ring_id]
        names_by_frame: dict[int, set[str]] = {}
        for name in block.places:
            if newest[name] < block.end:
                names_by_frame.setdefault(newest[name], set()).add(name)
        kept, lost, place = [], parcel.lost or 0, parcel.handed
        for frame in sorted(names_by_frame):
            reached = parcel.frames.index(frame - parcel.block.first)
            only = block.slice(frame, frame + 1).select(names_by_frame[frame])
            kept.append(parcel.with_block(only, lost + reached - place))
            lost, place = 0, reached + 1
        lost += len(parcel.frames) - place
        return [*kept, parcel.with_block(Block(parcel.end, 0, ()), lost)]
