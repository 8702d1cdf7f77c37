"""`Snapshot`: a consistent view of all rings, for as long as one transaction is open."""

from collections.abc import Iterator

import lmdb

from rbnb.model.errors import Overrun
from rbnb.store.archive import doubled
from rbnb.store.archive.block_reader import ArchiveBlocks, ArchiveKeyValues, scan
from rbnb.store.damage import ChecksumError, DamagedFrames
from rbnb.store.ring.stored_block import BlockHeader
from rbnb.store.ring.table import RingTable
from rbnb.store.ring.view import ChannelView, RingView


class Snapshot:
    """Every ring at one moment. Its views can be used only until the snapshot ends."""

    def __init__(self, rings: RingTable, transaction: lmdb.Transaction) -> None:
        self.rings = rings
        self._transaction = transaction

    def view(self, name: str) -> RingView:
        ring, transaction = self.rings[name], self._transaction
        return RingView(ring, ArchiveBlocks(transaction, ring), ArchiveKeyValues(transaction))

    def headers(self, name: str) -> Iterator[BlockHeader]:
        """Yield the headers of all blocks of a ring, oldest first. A damaged one is estimated."""
        ring = self.rings[name]
        blocks, first = ArchiveBlocks(self._transaction, ring), ring.floor
        while first < ring.cache.first:
            try:
                header = blocks.header(first)
            except DamagedFrames as damage:
                start = max(first, ring.first)
                rest = ring._replace(floor=first, first=start) if start > ring.first else ring
                header = ArchiveBlocks(self._transaction, rest).estimated_header(damage.end)
            yield header
            first = header.end
        yield from (stored.header for stored in ring.cache)

    def reopen_channel(self, source: str, ring_id: str, name: str) -> ChannelView:
        """Return a channel that was being read in an earlier snapshot, unless its ring is gone."""
        ring = self.rings.get(source)
        if ring is None or ring.id != ring_id:
            raise Overrun(f"ring {source!r} was deleted while '{source}/{name}' was read")
        return self.view(source).channel(name)

    def records(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes | None]]:
        """Yield what `SaveRecords` wrote under a prefix, from the key `start`.

        The value of a damaged record is None.
        """
        for key, value in scan(self._transaction, prefix, start):
            try:
                yield bytes(key), doubled.payload_of(key, value)
            except ChecksumError:
                yield bytes(key), None
