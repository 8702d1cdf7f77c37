"""Views for reading a ring. They join its archive and its cache, and hide expired frames."""

from collections.abc import Iterator
from functools import cached_property

from rbnb.model.block import Block, Track, merge
from rbnb.model.column import Column
from rbnb.model.errors import Damaged
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Timing
from rbnb.store.damage import DamagedFrames
from rbnb.store.ring.cache import BlockSource
from rbnb.store.ring.catalog import DroppedSamples
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import TrackExtent, track_extents
from rbnb.store.summary.tree import KeyValues, SummaryTree

# A block counts as at least this many bytes of a read, since even a tiny one takes time to visit.
_MIN_BLOCK_BYTES = 4 << 10


class RingView:
    """Reads a ring by frame number. Without `archive`, it can reach only the cached frames."""

    def __init__(
        self, ring: Ring, archive: BlockSource | None = None, records: KeyValues | None = None
    ) -> None:
        self.ring = ring
        self.has_archive = archive is not None
        self._records = records if records and ring.archived else ring.summaries
        on_disk = archive is not None and ring.floor < ring.cache.first
        self._sources: list[BlockSource] = (
            [archive, ring.cache] if archive and on_disk else [ring.cache]
        )

    def read(self, first: int, end: int, max_bytes: int, names: frozenset[str]) -> Block:
        """Return these channels of the frames from `first`, stopping at `end` or about `max_bytes`.

        The ring must hold `first`. The read stops before damaged frames, and raises only if `first`
        itself is damaged.
        """
        blocks: list[Block] = []
        size, whole = 0, len(names) == len(self.ring.catalog.channels)
        tail = self.ring.cache.tail
        if (
            whole
            and tail
            and (tail[-1].first, tail[-1].end) == (first, end)
            and tail[-1].nbytes < max_bytes
        ):
            return tail[-1].block  # the usual case for a sink that keeps up
        try:
            for block in self._blocks(first, names):
                block = block.slice(first, end)
                if blocks and size + block.nbytes > max_bytes:
                    break
                part = _leading_frames(block, 3 * max_bytes)
                blocks.append(part if whole else part.select(names))
                size += max(block.nbytes, _MIN_BLOCK_BYTES)
                if size >= max_bytes // 2 or block.end >= end:
                    break
        except DamagedFrames:
            if not blocks:
                raise
        return merge(blocks)

    def arrival(self, frame: int) -> int:
        """Return when a frame that the ring holds arrived, in milliseconds."""
        return self._sources[-1 if frame >= self.ring.cache.first else 0].arrival(frame)

    def channel(self, name: str) -> "ChannelView":
        tree = SummaryTree(self._records, self.ring.number)
        return ChannelView(self.ring, self._sources, tree, name)

    def _blocks(self, first: int, names: frozenset[str]) -> Iterator[Block]:
        for source in self._sources[-1:] if first >= self.ring.cache.first else self._sources:
            yield from source.blocks(first, names)


def _leading_frames(block: Block, max_bytes: int) -> Block:
    """Return the start of a block, halved until it fits `max_bytes` or has one frame."""
    while block.count > 1 and block.nbytes > max_bytes:
        block = block.slice(block.first, block.first + block.count // 2)
    return block


class ChannelView:
    """Reads one channel of a ring by time. It is the `ChannelHistory` that the window rules use."""

    def __init__(
        self, ring: Ring, sources: list[BlockSource], tree: SummaryTree, name: str
    ) -> None:
        self.ring = ring
        self.tree = tree
        self.name = name
        self.channel = ring.catalog.channels[name]
        self.extent = ring.catalog.extents.get(name)
        self._sources = sources

    @property
    def holds_samples(self) -> bool:
        return self.extent is not None and self.extent.last_frame >= self.ring.first

    @property
    def samples(self) -> int:
        """How many samples of the channel the ring holds, not counting expired ones."""
        if self.extent is None:
            return 0
        return self.extent.samples - (self._expired.samples if self._expired else 0)

    @property
    def newest(self) -> int | None:
        """The time of its newest sample, even if that has been dropped."""
        last = self.extent or self.ring.catalog.dropped.get(self.name)
        return None if last is None else last.last_time

    @property
    def oldest_stored(self) -> int | None:
        """The time of its first sample in the ring's blocks, which may have expired."""
        times = (source.first_time(self.name) for source in self._sources)
        return next((time for time in times if time is not None), None)

    @property
    def dropped_time_range(self) -> tuple[int, int] | None:
        """The first and the last time of its dropped samples, or None if that range is empty."""
        dropped = self.dropped_samples
        return dropped[:2] if dropped and dropped.first_time <= dropped.last_time else None

    @cached_property
    def dropped_samples(self) -> DroppedSamples | None:
        """The channel's dropped samples, including the expired ones in the ring's oldest block."""
        before = self.ring.catalog.dropped.get(self.name)
        if self._expired is None:
            return before
        _, _, since, last_time, last_frame = self._expired
        first_time = min(before.first_time, since) if before else since
        return DroppedSamples(first_time, last_time, last_frame)

    def has_dropped_from(self, frame: int) -> bool:
        """Return whether the ring has dropped any of its samples in this frame or a later one."""
        return (
            self.ring.first > frame
            and self.dropped_samples is not None
            and self.dropped_samples.last_frame >= frame
        )

    def channel_blocks(self, time: int, frame: int = 0, until: int = MAX_TIME) -> Iterator[Block]:
        """Yield the channel's frames from `frame` on, starting in the block that reaches `time`."""
        frame = max(frame, self.ring.first)
        for block in self._blocks_with_expired(time, frame, until):
            block = block.slice(frame)
            if block.tracks:
                yield block

    def first_from(self, time: int) -> int | None:
        for block in self.channel_blocks(time):
            timing = block.tracks[0].timing
            return timing.at(timing.count_before(time))
        return None

    def last_until(self, time: int) -> int | None:
        if self.extent and self.holds_samples and self.extent.last_time <= time:
            return self.extent.last_time
        found = self.sample_until(time)
        return None if found is None else found[0].timing.at(found[1])

    def sample_until(self, time: int = MAX_TIME) -> tuple[Track, int] | None:
        """Return the last sample at or before this time, as a track and an index into it."""
        for block in self.channel_blocks(time + 1, until=time):
            if count := block.tracks[0].timing.count_before(time + 1):
                return block.tracks[0], count - 1
            break
        for source in reversed(self._sources):
            if earlier := source.channel_block_until(self.name, time):
                tracks = earlier.slice(self.ring.first).tracks
                return (tracks[0], tracks[0].timing.count - 1) if tracks else None
        return None

    def sample_within(self, low: int, high: int) -> tuple[Timing, Column] | None:
        """Return the last sample whose time is from `low` to `high`."""
        found = self.sample_until(high)
        if found is None or found[0].timing.at(found[1]) < low:
            return None
        (_, timing, (column,)), index = found
        return timing.slice(index, index + 1), column.slice(index, index + 1)

    def _blocks_with_expired(self, time: int, frame: int, until: int) -> Iterator[Block]:
        for source in self._sources:
            yield from source.channel_blocks(self.name, time, frame, until)

    @cached_property
    def _expired(self) -> TrackExtent | None:
        """The channel's samples that have expired, but are still in the ring's oldest block."""
        ring = self.ring
        if ring.floor == ring.first:
            return None
        try:
            block = next(self._blocks_with_expired(MIN_TIME, 0, MAX_TIME), None)
        except Damaged as damage:  # a read that needs those frames will say so
            known = damage if isinstance(damage, DamagedFrames) else None
            if known and known.first >= ring.first:
                return None
            time = known.times[0] if known and known.times else MIN_TIME
            return TrackExtent((self.name,), 0, time, time, ring.first - 1)
        return next(iter(track_extents(block.slice(0, ring.first))), None) if block else None
