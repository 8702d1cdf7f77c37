"""`Commit`: one synced LMDB transaction, which writes the changes of any number of rings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import lmdb

from rbnb.model.block import Block
from rbnb.model.column import Buffer
from rbnb.model.errors import Damaged
from rbnb.model.times import MIN_TIME
from rbnb.model.timing import Timing
from rbnb.store.archive import keys, record_parts
from rbnb.store.archive.block_reader import ArchiveBlocks, ArchiveKeyValues
from rbnb.store.archive.block_record import PackedBlock, PackedBody
from rbnb.store.archive.environment import Archive
from rbnb.store.archive.record_parts import cut
from rbnb.store.archive.ring_records import changed_records
from rbnb.store.archive.time_index import IndexEntry, entry_key
from rbnb.store.damage import DamagedFrames
from rbnb.store.encoding import doubled
from rbnb.store.layers.late_index import late_prefixes
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import LATE_MARK, BlockHeader, StoredBlock, summarize_block
from rbnb.store.ring.view import RingView
from rbnb.store.summary.summary import BlockSummary
from rbnb.store.summary.tree import SummaryTreeWriter


class PreparedBlock(NamedTuple):
    """The work of storing a block that needs no transaction, so that another thread can do it."""

    body: PackedBody
    summary: BlockSummary

    @classmethod
    def of(cls, block: Block) -> "PreparedBlock":
        return cls(PackedBody(block), summarize_block(block))


class Commit:
    """One LMDB write transaction. It is the `ArchiveWriter` that rings write to.

    It opens the transaction on first use, so changes to rings in memory never wait for a sync. With
    `small_parts`, blocks are stored as values of one page, which fit into a fragmented file.
    """

    def __init__(self, archive: Archive, *, small_parts: bool = False) -> None:
        self._archive = archive
        self._part_bytes = record_parts.SMALL_PART_BYTES if small_parts else record_parts.PART_BYTES
        self._open: lmdb.Transaction | None = None
        self._erased: set[int] = set()  # the numbers of the rings that this commit has erased
        self.writes = 0  # counts writes, so that the store can tell if a change has made any
        # The blocks of the current change that another thread is preparing.
        self.prepared: Sequence[tuple[Block, Future[PreparedBlock]]] = ()
        self.warnings: list[str] = []  # for the log, once the commit has happened

    @property
    def transaction(self) -> lmdb.Transaction:
        if self._open is None:
            self._open = self._archive.writing()
        return self._open

    def put_block(self, ring: Ring, stored: StoredBlock, *, sealed: bool) -> None:
        """Write a block and, if it is sealed, its index entries and its summary.

        A block of the tail needs neither, because it is read from memory.
        """
        block = stored.block
        # Find this block among the prepared ones by the identity of its timings. Renumbering keeps
        # those objects. Merging makes new ones, and a merged block must be packed afresh.
        ready = None
        for given, done in self.prepared:
            if _identity(given) == _identity(block):
                ready = done.result()
        packed = PackedBlock(block, stored.header, ready.body if ready else PackedBody(block))
        self.put_record(ring, packed, indexed=sealed)
        if sealed:
            ring.indexes(self).add_block(stored, ready.summary if ready else summarize_block(block))

    def put_record(self, ring: Ring, packed: PackedBlock, *, indexed: bool) -> None:
        for key, part in cut(ring.number, packed.first, packed.sections(), self._part_bytes):
            self.put(key, part)
        if indexed:
            self.put_entries(ring, packed.entries())

    def put_entries(self, ring: Ring, entries: Iterable[IndexEntry]) -> None:
        for entry in entries:
            if key := entry_key(ring, entry.extent.names[0], entry.extent.last_time, entry.end):
                self.put(key, entry.value(key))

    def delete_block(self, ring: Ring, first: int) -> None:
        self.delete_prefixes([keys.block(ring.number, first)])

    def delete_index(self, ring: Ring, header: BlockHeader) -> None:
        """Delete the index entries and the summaries of a ring's oldest block."""
        for track in header.tracks:
            for name in track.names:
                if key := entry_key(ring, name, track.last_time, header.end):
                    self.delete(key)
        SummaryTreeWriter(self, ring.number).drop_before(header.end)

    def oldest_header(self, ring: Ring) -> BlockHeader:
        """Read the header of a ring's oldest block. If it is damaged, warn and estimate it."""
        blocks = ArchiveBlocks(self.transaction, ring)
        try:
            return blocks.header(ring.floor)
        except DamagedFrames as damage:
            self.warnings.append(f"{damage}, and next to be dropped")
            return blocks.estimated_header(damage.end)

    def oldest_timing(self, ring: Ring, column: str) -> Timing:
        """Read the times of a column of a ring's oldest block."""
        blocks = ArchiveBlocks(self.transaction, ring)
        for entry in blocks.index(column).entries(MIN_TIME, 0):
            if entry.first == ring.floor:
                return blocks.read_timing(entry)
        raise Damaged(f"ring {ring.name!r}: its index lacks an entry")

    def saved_bytes(self, ring: Ring, first: int) -> int:
        """Return what compression has saved of a block."""
        try:
            return ArchiveBlocks(self.transaction, ring).header(first).saved_bytes or 0
        except DamagedFrames:
            return 0

    def view(self, ring: Ring) -> RingView:
        """Return a view of a ring as this commit has it. It is valid until the next write."""
        if not ring.archived:
            return RingView(ring)
        return RingView(
            ring, ArchiveBlocks(self.transaction, ring), ArchiveKeyValues(self.transaction)
        )

    def stored_from(self, ring: Ring, first: int) -> Iterator[StoredBlock]:
        return ArchiveBlocks(self.transaction, ring).stored(first, ring.end)

    def fingerprint(self, ring: Ring, first: int) -> bytes:
        return ArchiveBlocks(self.transaction, ring).fingerprint(first)

    def erase_channel(self, ring: Ring, name: str) -> None:
        """Delete a channel's index entries and its late layers."""
        column = ring.catalog.stored_name(name)
        numbers = (ring.catalog.number_of(mark + column) or 0 for mark in ("", LATE_MARK))
        self.delete_prefixes([keys.entries(ring.number, number) for number in numbers])
        self.delete_prefixes(late_prefixes(ring.number, ring.catalog.numbers[name]))

    def erase_frames(self, ring: Ring) -> None:
        self.delete_prefixes(keys.frame_prefixes(ring.number))

    def erase(self, ring: Ring) -> None:
        self._erased.add(ring.number)
        self.erase_number(ring.number)

    def erase_number(self, number: int) -> None:
        self.delete_prefixes(keys.prefixes(number))

    def save(self, ring: Ring, saved: Ring | None) -> None:
        """Write the records that describe a ring, skipping what `saved` already has.

        `saved` is the ring as it is on disk, or None if it is not there.
        """
        for key, value in changed_records(ring, None if ring.number in self._erased else saved):
            if value is None:
                self.delete(key)
            else:
                self.put(key, doubled.doubled_json(key, value))

    def save_records(self, records: Mapping[bytes, bytes | None]) -> None:
        """Write records in order. A value of None deletes every key that starts with its key."""
        for key, payload in records.items():
            if payload is None:
                self.delete_prefixes([key])
            else:
                self.put(key, doubled.doubled(key, payload))

    def key_from(self, key: bytes) -> bytes:
        return ArchiveKeyValues(self.transaction).key_from(key)

    def key_before(self, key: bytes) -> bytes:
        return ArchiveKeyValues(self.transaction).key_before(key)

    def get(self, key: bytes) -> Buffer:
        return ArchiveKeyValues(self.transaction).get(key)

    def put(self, key: bytes, value: Buffer) -> None:
        self.writes += 1
        self.transaction.put(key, value)

    def delete(self, key: bytes) -> None:
        self.writes += 1
        self.transaction.delete(key)

    def finish(self) -> None:
        """Commit, and return when the disk has it."""
        if self._open is not None:
            transaction, self._open = self._open, None
            transaction.commit()
            self._archive.measure()

    def abort(self) -> None:
        if self._open is not None:
            self._open.abort()
            self._open = None

    def delete_prefixes(self, prefixes: list[bytes]) -> None:
        """Delete every key that starts with one of these."""
        self.writes += 1
        cursor = self.transaction.cursor()
        for prefix in prefixes:
            cursor.set_range(prefix)
            while cursor.key()[: len(prefix)] == prefix:
                cursor.delete()


def _identity(block: Block) -> list[tuple[Timing, tuple[str, ...]]]:
    return [(track.timing, track.names) for track in block.tracks]
