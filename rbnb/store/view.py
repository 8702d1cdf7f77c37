"""One ring at one moment, read from the archive into the cache without a seam."""

from collections.abc import Iterator
from functools import cached_property

from rbnb.model.block import Block, Track, merge
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.store.cache import Shelf
from rbnb.store.catalog import Dropped
from rbnb.store.ring import Ring


class View:
    """Shows only the frames that the ring holds. With no archive, it reaches only the cache."""

    def __init__(self, ring: Ring, archive: Shelf | None = None) -> None:
        self.ring = ring
        on_disk = archive is not None and ring.floor < ring.cache.first
        self._shelves: list[Shelf] = [archive, ring.cache] if archive and on_disk else [ring.cache]

    def read(self, first: int, end: int, max_bytes: int) -> Block:
        """Frames from `first`, which the ring must hold: whole blocks, while they are small."""
        blocks: list[Block] = []
        size = 0
        for shelf in self._shelves[-1:] if first >= self.ring.cache.first else self._shelves:
            for block in shelf.blocks(first):
                block = block.slice(first, end)
                nbytes = block.nbytes
                if blocks and size + nbytes > 2 * max_bytes:
                    return merge(blocks)
                blocks.append(block)
                size += nbytes
                if size >= max_bytes or block.end >= end:
                    return merge(blocks)
        return merge(blocks)

    def channel(self, name: str) -> "ChannelView":
        return ChannelView(self.ring, self._shelves, name)


class ChannelView:
    """One channel of a view. A `History`, to which the window rules apply."""

    def __init__(self, ring: Ring, shelves: list[Shelf], name: str) -> None:
        self.ring = ring
        self.name = name
        self.channel = ring.catalog.channels[name]
        self.extent = ring.catalog.extents.get(name)
        self._shelves = shelves

    @property
    def holds_samples(self) -> bool:
        return self.extent is not None and self.extent.last_frame >= self.ring.first

    @property
    def samples(self) -> int:
        if self.extent is None:
            return 0
        return self.extent.samples - (self._expired.tracks[0].timing.count if self._expired else 0)

    @property
    def newest(self) -> int | None:
        last = self.extent or self.ring.catalog.dropped.get(self.name)
        return None if last is None else last.last_time

    @property
    def dropped(self) -> tuple[int, int] | None:
        drops = self.drops
        return drops[:2] if drops and drops.first_time <= drops.last_time else None

    @cached_property
    def drops(self) -> Dropped | None:
        before = self.ring.catalog.dropped.get(self.name)
        if self._expired is None:
            return before
        layout, timing, _ = self._expired.tracks[0]
        last_frame = self._expired.first + int(layout.frames[-1])
        since = min(before.first_time, timing.first) if before else timing.first
        return Dropped(since, timing.last, last_frame)

    def has_dropped_from(self, frame: int) -> bool:
        """Whether the ring has dropped any of its samples in this frame or a later one."""
        return self.ring.first > frame and self.drops is not None and self.drops.last_frame >= frame

    def pieces(self, time: int, frame: int = 0) -> Iterator[Block]:
        """The channel's frames from `frame` on, starting in the block that reaches `time`."""
        frame = max(frame, self.ring.first)
        for piece in self._whole_pieces(time, frame):
            piece = piece.slice(frame)
            if piece.tracks:
                yield piece

    def first_from(self, time: int) -> int | None:
        for piece in self.pieces(time):
            timing = piece.tracks[0].timing
            return timing.at(timing.count_before(time))
        return None

    def last_until(self, time: int) -> int | None:
        if self.extent and self.holds_samples and self.extent.last_time <= time:
            return self.extent.last_time
        found = self.sample_until(time)
        return None if found is None else found[0].timing.at(found[1])

    def sample_until(self, time: int = MAX_TIME) -> tuple[Track, int] | None:
        """The last sample at or before this time, as a track and an index into it."""
        for piece in self.pieces(time + 1):
            if count := piece.tracks[0].timing.count_before(time + 1):
                return piece.tracks[0], count - 1
            break
        for shelf in reversed(self._shelves):
            if earlier := shelf.piece_until(self.name, time):
                tracks = earlier.slice(self.ring.first).tracks
                return (tracks[0], tracks[0].timing.count - 1) if tracks else None
        return None

    def _whole_pieces(self, time: int, frame: int) -> Iterator[Block]:
        for shelf in self._shelves:
            yield from shelf.pieces(self.name, time, frame)

    @cached_property
    def _expired(self) -> Block | None:
        """The channel's frames that have expired, but are still in the ring's oldest block."""
        if self.ring.floor < self.ring.first:
            for piece in self._whole_pieces(MIN_TIME, 0):
                expired = piece.slice(0, self.ring.first)
                return expired if expired.tracks else None
        return None
