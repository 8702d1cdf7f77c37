"""Reading a ring's blocks from the archive, within one transaction."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import lmdb
import numpy as np

from rbnb.model.block import Block, Track
from rbnb.model.column import Buffer
from rbnb.model.errors import Damaged
from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.model.timing import Timing
from rbnb.store.archive import block_record, keys
from rbnb.store.archive.record_parts import RecordReader
from rbnb.store.archive.time_index import IndexEntry, TimeIndex
from rbnb.store.damage import ChecksumError, DamagedFrames
from rbnb.store.layers.fragment import Fragment
from rbnb.store.layers.samples import FramedSamples, Key
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import BlockHeader, StoredBlock
from rbnb.store.ring.stored_form import stored_columns

# If a ring has at least this many times as many channels as are wanted, reading the wanted ones
# through the index is quicker than reading whole blocks.
_MIN_CHANNEL_RATIO = 32


class ArchiveBlocks:
    """The `BlockSource` for the blocks of a ring that are on disk and not in its cache."""

    def __init__(self, transaction: lmdb.Transaction, ring: Ring) -> None:
        self._transaction = transaction
        self._ring = ring

    def blocks(self, frame: int, names: Collection[str]) -> Iterator[Block]:
        first = self.start_of(frame)
        use_index = len(names) * _MIN_CHANNEL_RATIO <= len(self._ring.catalog.channels)
        while first < self._ring.cache.first:
            indexed = use_index and self._read_by_index(first, names)
            block = indexed or next(self.stored(first, first + 1, names)).block
            if block.end > frame:
                yield block
            first = block.end

    def forward(self, name: str, key: Key) -> Iterator[Fragment]:
        for entry in self.index(name).entries(*key):
            if entry.end > self._ring.cache.first:
                return
            yield self._fragment(entry)

    def backward(self, name: str, time: int) -> Iterator[Fragment]:
        entries = self.index(name).entries_back(time)
        return (self._fragment(each) for each in entries if each.end <= self._ring.cache.first)

    def late_fragment(self, name: str, frame: int) -> Fragment | None:
        entry = self.index(name).entry_at(0, frame)
        return self._fragment(entry)._replace(last_time=MAX_TIME) if entry else None

    def arrival(self, frame: int) -> int:
        header = self.header(self.start_of(frame))
        return int(header.arrivals[min(frame, header.end - 1) - header.first])

    def index(self, name: str) -> TimeIndex:
        return TimeIndex(self._transaction, self._ring, name)

    def read_channel(self, entry: IndexEntry) -> Block:
        """Read the one column of one block that an index entry points to."""
        catalog = self._ring.catalog
        kind = catalog.channels[catalog.name_of(entry.extent.names[0])].type
        try:
            return block_record.unpack_channel(self._record(entry.first), entry, kind)
        except ChecksumError:
            raise self._damage_at(entry) from None

    def read_timing(self, entry: IndexEntry) -> Timing:
        try:
            return block_record.unpack_times(self._record(entry.first), entry)[1]
        except ChecksumError:
            raise self._damage_at(entry) from None

    def fingerprint(self, first: int) -> bytes:
        return block_record.fingerprint(self._record(first))

    def oldest_entries(self, end: int) -> list[IndexEntry]:
        """Return the intact index entries of the blocks before the frame `end`."""
        entries, catalog = list[IndexEntry](), self._ring.catalog
        for column in stored_columns(catalog.extents, catalog):
            with suppress(Damaged):
                for entry in self.index(column).entries(MIN_TIME, 0):
                    if entry.end > end:
                        break
                    entries += [entry] if entry.end > self._ring.floor else []
        return entries

    def stored(
        self, first: int, end: int, names: Collection[str] | None = None
    ) -> Iterator[StoredBlock]:
        """Yield whole blocks, from the one that starts at `first` up to the frame `end`.

        With `names`, they may lack the other columns.
        """
        while first < end:
            with self._checking(first):
                stored = block_record.unpack_stored(self._record(first), first, names)
            yield stored
            first = stored.end

    def header(self, first: int) -> BlockHeader:
        with self._checking(first):
            return block_record.unpack_header(self._record(first), first)

    def estimated_header(self, end: int) -> BlockHeader:
        """Estimate a damaged oldest block's header from the index, so that the ring can drop it.

        The block ends at the frame `end`. Its frames count as equal in size and as just arrived, so
        that none is dropped early by age.
        """
        ring, entries = self._ring, self.oldest_entries(end)
        total = sum(entry.sample_bytes(ring) for entry in entries)
        each, rest = divmod(max(total - ring.expired_bytes, 0), end - ring.first)
        sizes = np.full(end - ring.floor, each, np.int64)
        sizes[-1] += rest
        arrivals = np.full_like(sizes, ring.clock.arrival)
        # A late column's entry does not have its last time.
        tracks = [
            each._replace(last_time=each.first_time) if each.is_late else each
            for _, _, each, *_ in entries
        ]
        return BlockHeader(ring.floor, arrivals, sizes, tracks, saved_bytes=0)

    def start_of(self, frame: int) -> int:
        """Return the first frame of the block that holds `frame`.

        If that block's key is lost, return the first frame of an earlier block.
        """
        ring, cursor = self._ring, self._transaction.cursor()
        if cursor.set_range(keys.block(ring.number, frame + 1)) and cursor.prev():
            first = keys.first_frame(key := bytes(cursor.key()))
            if ring.floor <= first <= frame and key.startswith(keys.block(ring.number, first)):
                return first
        return ring.floor

    def _read_by_index(self, first: int, names: Collection[str]) -> Block | None:
        """Read a few columns of a block through the index. Return None if the index is damaged."""
        with self._checking(first):
            header, flags = block_record.unpack_flagged_header(self._record(first), first)
        tracks = list[Track]()
        for extent in header.tracks:
            for name in filter(names.__contains__, extent.names):
                try:
                    entry = self.index(name).entry_at(extent.last_time, first)
                except Damaged:
                    return None
                if entry is None:
                    return None
                tracks += self.read_channel(entry).tracks
        return Block(first, header.end - first, tracks, flags=flags)

    def _fragment(self, entry: IndexEntry) -> Fragment:
        _, _, first_time, last_time, last_frame = entry.extent
        return Fragment(
            *(first_time, last_time, entry.first, last_frame),
            lambda first, end: FramedSamples.of(self.read_channel(entry).slice(first, end)),
            lambda: self.read_timing(entry),
        )

    def _damage_at(self, entry: IndexEntry) -> DamagedFrames:
        times = None if entry.extent.is_late else (entry.extent.first_time, entry.extent.last_time)
        return DamagedFrames(self._ring.name, entry.first, entry.end, times)

    def _record(self, first: int) -> RecordReader:
        return RecordReader(self._transaction, self._ring.number, first)

    @contextmanager
    def _checking(self, first: int) -> Iterator[None]:
        """Turn a `ChecksumError` into the `DamagedFrames` of the block at `first`."""
        try:
            yield
        except ChecksumError:
            raise self._damage(first) from None

    def _damage(self, first: int) -> DamagedFrames:
        """Return the error for the damaged block at `first`, with its end and times if readable."""
        ring = self._ring
        with suppress(ChecksumError):
            header = block_record.unpack_header(self._record(first), first)
            return DamagedFrames(ring.name, first, header.end, header.times)
        later = scan(self._transaction, keys.blocks(ring.number), keys.block(ring.number, first))
        starts = (keys.first_frame(key) for key, _ in later)
        end = next((start for start in starts if first < start <= ring.end), ring.end)
        return DamagedFrames(ring.name, first, end)


class ArchiveKeyValues:
    """An LMDB transaction as `KeyValues`."""

    def __init__(self, transaction: lmdb.Transaction) -> None:
        self._transaction = transaction

    def key_from(self, key: bytes) -> bytes:
        cursor = self._transaction.cursor()
        return bytes(cursor.key()) if cursor.set_range(key) else b""

    def key_before(self, key: bytes) -> bytes:
        cursor = self._transaction.cursor()
        found = cursor.prev() if cursor.set_range(key) else cursor.last()
        return bytes(cursor.key()) if found else b""

    def get(self, key: bytes) -> Buffer:
        return self._transaction.get(key) or b""


def scan(
    transaction: lmdb.Transaction, prefix: bytes, start: bytes | None = None
) -> Iterator[tuple[Buffer, Buffer]]:
    """Yield the keys and values under a prefix, from the key `start` on."""
    cursor = transaction.cursor()
    if cursor.set_range(start or prefix):
        for key, value in cursor:
            if key[: len(prefix)] != prefix:
                return
            yield key, value
