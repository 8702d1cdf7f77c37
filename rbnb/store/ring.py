"""A source's newest frames, and every way in which they change.

- A `Ring` is a value. A change returns a new one and tells the `Disk` what to write, so readers
  need no lock, and a commit that fails leaves nothing to undo.
- Frame numbers only grow: `floor <= first <= end`. The ring holds exactly `first` up to `end`.
  Blocks go only when all their frames have expired, so the oldest one starts at `floor`.
- Every block of an archived ring is on disk. The newest are also in the cache; the tail always is.
"""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple, Protocol

import numpy as np

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.limits import UNLIMITED, Limits, format_size
from rbnb.store.cache import Cache
from rbnb.store.catalog import Catalog
from rbnb.store.stored import MILLISECOND, Outline, Stored, reaches
from rbnb.store.summary import summarize
from rbnb.store.tree import GrowingTree, MemoryRecords

# The tail is merged into one final block at this size. A wide source gets more, since each channel
# of a sealed block costs an index entry.
SEAL_BYTES = 256 << 10
SEAL_BYTES_PER_CHANNEL = 8 << 10
MAX_SEAL_BYTES = 8 << 20
MAX_TAIL_BLOCKS = 32


class Disk(Protocol):
    """The open transaction of the archive."""

    warnings: list[str]

    def put_block(self, ring: "Ring", stored: Stored, *, sealed: bool) -> None: ...
    def delete_block(self, ring: "Ring", first: int) -> None: ...
    def delete_index(self, ring: "Ring", outline: Outline) -> None: ...
    def erase_frames(self, ring: "Ring") -> None: ...
    def oldest_outline(self, ring: "Ring") -> Outline: ...
    def stored_from(self, ring: "Ring", first: int) -> Iterator[Stored]: ...


def new_ring_id() -> str:
    return secrets.token_hex(8)


class Ring(NamedTuple):
    name: str
    number: int  # its prefix in the archive's keys
    limits: Limits
    id: str
    floor: int = 0
    first: int = 0
    end: int = 0
    sample_bytes: int = 0
    expired_bytes: int = 0  # of the samples from `floor` up to `first`
    received_bytes: int = 0  # of samples, since the server started
    arrival: int = 0  # of the newest frame, in milliseconds
    writer: bytes = b""  # opaque, and committed with the frames
    catalog: Catalog = Catalog()
    cache: Cache = Cache(0)
    summaries: MemoryRecords = MemoryRecords()  # if it has no archive
    place: int = 0  # in a cluster, that of the last entry of its log that counted
    tag: int = 0  # and that entry's tag, if it is known
    oldest: Outline | None = None  # the last one read from disk, since each append needs it again

    @property
    def archived(self) -> bool:
        return self.limits.archive > 0

    @property
    def footprint(self) -> int:
        return self.cache.footprint + self.summaries.nbytes

    @property
    def tail_first(self) -> int:
        return self.cache.tail[0].first if self.cache.tail else self.end

    def appended(
        self,
        block: Block | None,
        channels: Sequence[tuple[str, Channel]],
        writer: bytes,
        now: int,
        disk: Disk,
    ) -> "Ring":
        """Every refusal comes before the first write to the disk."""
        catalog = self.catalog.described(channels) if channels else self.catalog
        if block is None:
            return self._replace(catalog=catalog, writer=writer)
        block = block.renumbered(self.end)
        size = block.sample_bytes
        ring = self._replace(
            catalog=catalog.typed(block).extended(reaches(block)),
            end=block.end,
            sample_bytes=self.sample_bytes + size,
            received_bytes=self.received_bytes + size,
            arrival=max(self.arrival, now // MILLISECOND),
            writer=writer,
        )
        stored = Stored(block, np.array([ring.arrival], np.int64).repeat(block.count))
        return ring._shelved(stored, disk)._trimmed(disk)

    def aged(self, now: int, disk: Disk) -> "Ring":
        """Without the frames that one arriving now would push out by their age."""
        ring = self._replace(arrival=max(self.arrival, now // MILLISECOND))._trimmed(disk)
        return ring._replace(arrival=self.arrival) if ring.first > self.first else self

    def resized(self, limits: Limits, disk: Disk) -> "Ring":
        if self.archived and not limits.archive:
            # Trim first, so that only what stays is loaded. The store erases the rest.
            ring = self.resized(replace(limits, archive=limits.cache), disk)
            sealed = tuple(disk.stored_from(ring, ring.floor))
            return ring._replace(limits=limits, cache=Cache(ring.end, sealed))._summarized(sealed)
        ring = self._replace(limits=limits)
        if limits.archive and not self.archived:
            for stored in ring.cache:
                disk.put_block(ring, stored, sealed=stored.first < ring.tail_first)
            ring = ring._replace(summaries=MemoryRecords())
        return ring._trimmed(disk)

    def cleared(self, disk: Disk) -> "Ring":
        ring = self
        while ring.floor < ring.end:
            ring = ring._without(ring._oldest_outline(disk), disk)
        if self.archived:  # whatever damage has hidden
            disk.erase_frames(self)
        return ring._replace(first=ring.end, sample_bytes=0, catalog=ring.catalog.restarted())

    def evicted(self, disk: Disk) -> "Ring":
        """Give memory back: the cached blocks or, if there are none, the tail."""
        cache = self.cache
        if cache.tail and not cache.sealed:
            cache = cache.with_sealed(self._rewritten(cache.tail, None, disk, sealed=True))
        return self._replace(cache=cache.since(self.end, keep_tail=True))

    def _shelved(self, stored: Stored, disk: Disk) -> "Ring":
        """Add a block, merging small ones so that slow data ends up packed like bulk data."""
        cache, tail = self.cache, self.cache.tail
        wide = min(SEAL_BYTES_PER_CHANNEL * len(self.catalog.channels), MAX_SEAL_BYTES)
        seal_bytes = max(SEAL_BYTES, wide)
        if tail and stored.nbytes >= seal_bytes:  # not worth copying
            cache, tail = cache.with_sealed(self._rewritten(tail, None, disk, sealed=True)), ()
        if stored.nbytes + sum(map(attrgetter("nbytes"), tail)) >= seal_bytes:
            cache = cache.with_sealed(self._rewritten(tail, stored, disk, sealed=True))
        else:
            keep = len(tail) if len(tail) < MAX_TAIL_BLOCKS else _start_of_merge(tail)
            merged = self._rewritten(tail[keep:], stored, disk, sealed=False)
            cache = cache.with_tail(keep, merged)
        return self._replace(cache=cache)._summarized(cache.sealed[len(self.cache.sealed) :])

    def _summarized(self, sealed: Sequence[Stored]) -> "Ring":
        """The disk summarizes the blocks that it is given, and a ring in memory its own."""
        if self.archived or not sealed:
            return self
        summaries = MemoryRecords(self.summaries)
        for stored in sealed:
            groups = summarize(stored.block).numbered(self.catalog.numbers)
            GrowingTree(summaries, self.number).add(stored.block, groups)
        return self._replace(summaries=summaries)

    def _rewritten(
        self, old: Sequence[Stored], new: Stored | None, disk: Disk, *, sealed: bool
    ) -> Stored:
        merged = Stored.merge([*old, new] if new else old)
        if self.archived:
            for stored in old:
                disk.delete_block(self, stored.first)
            disk.put_block(self, merged, sealed=sealed)
        return merged

    def _trimmed(self, disk: Disk) -> "Ring":
        ring, limits = self, self.limits
        while ring.first < ring.end:
            by_count = ring.end - limits.frames
            excess = ring.sample_bytes - limits.max_bytes
            if by_count <= ring.first and excess <= 0 and limits.max_age == UNLIMITED:
                break
            oldest = ring._oldest_outline(disk)
            by_size = oldest.end_that_frees(ring.first, excess) if excess > 0 else 0
            aged = limits.max_age != UNLIMITED
            by_age = oldest.first_since(ring.arrival - limits.max_age // MILLISECOND) if aged else 0
            first = min(max(ring.first, by_count, by_size, by_age), oldest.end, ring.end - 1)
            if first > ring.first and ring.limits.defaults:
                ring = ring._warned(disk, archive=by_count > ring.first, max_bytes=excess > 0)
            freed = oldest.bytes_between(ring.first, first)
            ring = ring._replace(
                first=first,
                sample_bytes=max(ring.sample_bytes - freed, 0),  # damage can blur the count
                expired_bytes=ring.expired_bytes + freed,
                oldest=oldest if oldest.first < ring.cache.first else None,
            )
            if first < oldest.end:
                break
            ring = ring._without(oldest, disk)
        cache = ring.cache.since(ring.end - limits.cache, keep_tail=True)
        return ring if cache is ring.cache else ring._replace(cache=cache)

    def _oldest_outline(self, disk: Disk) -> Outline:
        if self.floor >= self.cache.first:
            return next(iter(self.cache)).outline
        return self.oldest or disk.oldest_outline(self)

    def _without(self, oldest: Outline, disk: Disk) -> "Ring":
        summaries = self.summaries
        if self.archived:
            disk.delete_block(self, oldest.first)
            if oldest.first < self.tail_first:
                disk.delete_index(self, oldest)
        elif summaries.nbytes:
            summaries = MemoryRecords(summaries)
            GrowingTree(summaries, self.number).drop_before(oldest.end)
        return self._replace(
            summaries=summaries,
            floor=oldest.end,
            first=max(self.first, oldest.end),
            expired_bytes=0,
            catalog=self.catalog.without(oldest.tracks),
            cache=self.cache.since(oldest.end, keep_tail=False),
            oldest=None,
        )

    def _warned(self, disk: Disk, **reached: bool) -> "Ring":
        """Warn of each default limit the first time that it drops frames."""
        limits = self.limits
        for name in filter(reached.get, limits.defaults):
            frames, size = f"{limits.archive:,} frames", format_size(limits.max_bytes)
            disk.warnings.append(
                f"ring {self.name!r} has reached its default limit of"
                f" {frames if name == 'archive' else size}, and now drops its oldest frames;"
                " `rbnb ring resize` raises the limit"
            )
        silent = tuple(name for name in limits.defaults if not reached[name])
        return self._replace(limits=replace(limits, defaults=silent))


def _start_of_merge(tail: Sequence[Stored]) -> int:
    """A block joins only what at least doubles it, so each frame is copied few times."""
    start = len(tail) - max(MAX_TAIL_BLOCKS // 4, 1)
    size = sum(stored.nbytes for stored in tail[start:])
    while start > 0 and tail[start - 1].nbytes <= size:
        start -= 1
        size += tail[start].nbytes
    return start
