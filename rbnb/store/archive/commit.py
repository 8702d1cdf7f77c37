"""`Commit`: one synced LMDB transaction, which writes the changes of any number of rings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import NamedTuple

import lmdb

from rbnb.model.block import Block
from rbnb.model.column import Buffer
from rbnb.store.archive import doubled, keys, record_parts
from rbnb.store.archive.block_reader import ArchiveBlocks, ArchiveKeyValues
from rbnb.store.archive.block_record import PackedBlock, PackedBody
from rbnb.store.archive.environment import Archive
from rbnb.store.archive.record_parts import cut
from rbnb.store.archive.ring_records import changed_records
from rbnb.store.archive.time_index import IndexEntry
from rbnb.store.damage import DamagedFrames
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import BlockHeader, StoredBlock
from rbnb.store.summary.summary import BlockSummary, summarize
from rbnb.store.summary.tree import SummaryTreeWriter, summary_prefix


class PreparedBlock(NamedTuple):
    """The work of storing a block that needs no transaction, so that another thread can do it."""

    body: PackedBody
    summary: BlockSummary

    @classmethod
    def of(cls, block: Block) -> "PreparedBlock":
        return cls(PackedBody(block), summarize(block))


class Commit:
    """One LMDB write transaction. It is the `ArchiveWriter` that rings write to.

    It opens the transaction on first use, so changes to rings in memory never wait for a sync. With
    `small_parts`, blocks are stored as values of one page, which fit into a fragmented file.
    """

    def __init__(self, archive: Archive, *, small_parts: bool = False) -> None:
        self._archive = archive
        self._part_bytes = record_parts.SMALL_PART_BYTES if small_parts else record_parts.PART_BYTES
        self._open: lmdb.Transaction | None = None
        self._erased: set[str] = set()  # the rings that this commit has erased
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
        # Find this block among the prepared ones by the identity of its `Timing`. Renumbering keeps
        # that object. Merging makes a new one, and a merged block must be packed afresh.
        ready = None
        for given, done in self.prepared:
            if given.tracks[0].timing is block.tracks[0].timing:
                ready = done.result()
        packed = PackedBlock(stored, ready.body if ready else PackedBody(block))
        for key, part in cut(ring.number, stored.first, packed.sections(), self._part_bytes):
            self.put(key, part)
        if sealed:
            self.put_entries(ring, packed.entries())
            self.put_summary(ring, block, ready.summary if ready else summarize(block))

    def put_summary(self, ring: Ring, block: Block, summary: BlockSummary) -> None:
        SummaryTreeWriter(self, ring.number).add(block, summary.numbered(ring.catalog.numbers))

    def erase_summaries(self, ring: Ring) -> None:
        self._delete_prefixes([summary_prefix(ring.number)])

    def put_entries(self, ring: Ring, entries: Iterable[IndexEntry]) -> None:
        for entry in entries:
            self.put(*entry.item(ring))

    def delete_block(self, ring: Ring, first: int) -> None:
        self._delete_prefixes([keys.block(ring.number, first)])

    def delete_index(self, ring: Ring, header: BlockHeader) -> None:
        """Delete the index entries and the summaries of a ring's oldest block."""
        for track in header.tracks:
            for name in track.names:
                number = ring.catalog.numbers[name]
                self.delete(keys.entry(ring.number, number, track.last_time, header.end))
        SummaryTreeWriter(self, ring.number).drop_before(header.end)

    def oldest_header(self, ring: Ring) -> BlockHeader:
        """Read the header of a ring's oldest block. If it is damaged, warn and estimate it."""
        blocks = ArchiveBlocks(self.transaction, ring)
        try:
            return blocks.header(ring.floor)
        except DamagedFrames as damage:
            self.warnings.append(f"{damage}, and next to be dropped")
            return blocks.estimated_header(damage.end)

    def stored_from(self, ring: Ring, first: int) -> Iterator[StoredBlock]:
        return ArchiveBlocks(self.transaction, ring).stored(first, ring.end)

    def erase_frames(self, ring: Ring) -> None:
        self._delete_prefixes(keys.frame_prefixes(ring.number))

    def erase(self, ring: Ring) -> None:
        self._erased.add(ring.name)
        self.erase_number(ring.number)

    def erase_number(self, number: int) -> None:
        self._delete_prefixes(keys.prefixes(number))

    def save(self, ring: Ring, saved: Ring | None) -> None:
        """Write a ring's head, channel and extent records, skipping what `saved` already has.

        `saved` is the ring as it is on disk, or None if it is not there.
        """
        for key, value in changed_records(ring, None if ring.name in self._erased else saved):
            self.put(key, doubled.doubled_json(key, value))

    def save_records(self, records: Mapping[bytes, bytes | None]) -> None:
        """Write records in order. A value of None deletes every key that starts with its key."""
        for key, payload in records.items():
            if payload is None:
                self._delete_prefixes([key])
            else:
                self.put(key, doubled.doubled(key, payload))

    def key_from(self, key: bytes) -> bytes:
        return ArchiveKeyValues(self.transaction).key_from(key)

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

    def _delete_prefixes(self, prefixes: list[bytes]) -> None:
        """Delete every key that starts with one of these."""
        self.writes += 1
        cursor = self.transaction.cursor()
        for prefix in prefixes:
            cursor.set_range(prefix)
            while cursor.key()[: len(prefix)] == prefix:
                cursor.delete()
