"""Reading a ring's blocks from the archive, within one transaction."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import lmdb
import numpy as np

from rbnb.model.block import Block, Track
from rbnb.model.column import Buffer
from rbnb.model.errors import Damaged
from rbnb.model.times import MIN_TIME
from rbnb.store.archive import block_record, keys
from rbnb.store.archive.record_parts import Record
from rbnb.store.archive.time_index import Entry, Index
from rbnb.store.damage import ChecksumError, DamagedFrames
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import Outline, Stored

# Up to one channel in so many, reading each by the index is quicker than reading the whole block.
_FEW = 32


class ArchiveShelf:
    """The blocks of a ring that are on disk and not in its cache. A `Shelf`."""

    def __init__(self, transaction: lmdb.Transaction, ring: Ring) -> None:
        self._transaction = transaction
        self._ring = ring

    def blocks(self, frame: int, names: Collection[str]) -> Iterator[Block]:
        first, few = self.start_of(frame), len(names) * _FEW <= len(self._ring.catalog.channels)
        while first < self._ring.cache.first:
            block = (few and self._some_of(first, names)) or next(
                self.stored(first, first + 1)
            ).block
            if block.end > frame:
                yield block
            first = block.end

    def pieces(self, name: str, time: int, frame: int, until: int) -> Iterator[Block]:
        for entry in self.index(name).entries(time, frame):
            if entry.end > self._ring.cache.first or entry.reach.first_time > until:
                return
            yield self.piece(entry)

    def piece_until(self, name: str, time: int) -> Block | None:
        entry = self.index(name).last_until(time)
        held = entry is not None and entry.reach.last_frame >= self._ring.first
        return self.piece(entry) if entry and held else None

    def first_time(self, name: str) -> int | None:
        entry = next(self.index(name).entries(MIN_TIME, self._ring.floor), None)
        return entry.reach.first_time if entry else None

    def arrival(self, frame: int) -> int:
        outline = self.outline(self.start_of(frame))
        return int(outline.arrivals[min(frame, outline.end - 1) - outline.first])

    def index(self, name: str) -> Index:
        return Index(self._transaction, self._ring, name)

    def piece(self, entry: Entry) -> Block:
        (name,), _, first_time, last_time, _ = entry.reach
        kind = self._ring.catalog.channels[name].type
        try:
            return block_record.unpack_piece(self._record(entry.first), entry, kind)
        except ChecksumError:
            times = first_time, last_time
            raise DamagedFrames(self._ring.name, entry.first, entry.end, times) from None

    def stored(self, first: int, end: int) -> Iterator[Stored]:
        while first < end:
            with self._checking(first):
                stored = block_record.unpack_stored(self._record(first), first)
            yield stored
            first = stored.end

    def outline(self, first: int) -> Outline:
        with self._checking(first):
            return block_record.unpack_outline(self._record(first), first)

    def stand_in(self, end: int) -> Outline:
        """An outline for the oldest block, made from the index, so that the ring can drop it.

        Its frames count as equal in size and as just arrived, so none of them goes early by age.
        """
        ring, entries = self._ring, list[Entry]()
        for name in ring.catalog.extents:
            with suppress(Damaged):
                entry = next(self.index(name).entries(MIN_TIME, ring.floor), None)
                entries += [entry] if entry and entry.end <= end else []
        kinds = ring.catalog.channels
        total = sum(entry.sample_bytes(kinds[entry.reach.names[0]].type) for entry in entries)
        each, rest = divmod(max(total - ring.expired_bytes, 0), end - ring.first)
        sizes = np.full(end - ring.floor, each, np.int64)
        sizes[-1] += rest
        arrivals = np.full_like(sizes, ring.clock.arrival)
        return Outline(ring.floor, arrivals, sizes, [entry.reach for entry in entries])

    def start_of(self, frame: int) -> int:
        """The first frame of the block that holds this one or, if that is lost, an earlier one."""
        ring, cursor = self._ring, self._transaction.cursor()
        if cursor.set_range(keys.block(ring.number, frame + 1)) and cursor.prev():
            first = keys.first_frame(key := bytes(cursor.key()))
            if ring.floor <= first <= frame and key.startswith(keys.block(ring.number, first)):
                return first
        return ring.floor

    def _some_of(self, first: int, names: Collection[str]) -> Block | None:
        """None if the index is damaged, which a subscriber can do without."""
        outline, tracks = self.outline(first), list[Track]()
        for reach in outline.tracks:
            for name in filter(names.__contains__, reach.names):
                try:
                    entry = next(self.index(name).entries(reach.last_time, first), None)
                except Damaged:
                    return None
                if entry is None or entry.first != first:
                    return None
                tracks += self.piece(entry).tracks
        return Block(first, outline.end - first, tracks)

    def _record(self, first: int) -> Record:
        return Record(self._transaction, self._ring.number, first)

    @contextmanager
    def _checking(self, first: int) -> Iterator[None]:
        try:
            yield
        except ChecksumError:
            raise self._damage(first) from None

    def _damage(self, first: int) -> DamagedFrames:
        ring = self._ring
        with suppress(ChecksumError):
            outline = block_record.unpack_outline(self._record(first), first)
            return DamagedFrames(ring.name, first, outline.end, outline.times)
        later = scan(self._transaction, keys.blocks(ring.number), keys.block(ring.number, first))
        starts = (keys.first_frame(key) for key, _ in later)
        end = next((start for start in starts if first < start <= ring.end), ring.end)
        return DamagedFrames(ring.name, first, end)


class ArchiveRecords:
    """The `Records` of a transaction."""

    def __init__(self, transaction: lmdb.Transaction) -> None:
        self._transaction = transaction

    def key_from(self, key: bytes) -> bytes:
        cursor = self._transaction.cursor()
        return bytes(cursor.key()) if cursor.set_range(key) else b""

    def get(self, key: bytes) -> Buffer:
        return self._transaction.get(key) or b""


def scan(
    transaction: lmdb.Transaction, prefix: bytes, start: bytes | None = None
) -> Iterator[tuple[Buffer, Buffer]]:
    cursor = transaction.cursor()
    if cursor.set_range(start or prefix):
        for key, value in cursor:
            if key[: len(prefix)] != prefix:
                return
            yield key, value
