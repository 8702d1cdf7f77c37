"""`Snapshot`: a consistent view of all rings, for as long as one transaction is open."""

from collections.abc import Iterator

import lmdb

from rbnb.model.errors import Overrun
from rbnb.store.archive.block_reader import ArchiveBlocks, ArchiveKeyValues, scan
from rbnb.store.damage import ChecksumError, DamagedFrames
from rbnb.store.encoding import doubled
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import BlockHeader
from rbnb.store.ring.table import RingTable
from rbnb.store.ring.view import RingView


class Snapshot:
    """Every ring at one moment. Its views can be used only until the snapshot ends."""

    def __init__(self, rings: RingTable, transaction: lmdb.Transaction) -> None:
        self.rings = rings
        self._transaction = transaction

    def view(self, name: str) -> RingView:
        return self.view_of(self.rings[name])

    def view_of(self, ring: Ring) -> RingView:
        """Return a view of one of its rings, whose metadata the caller may have changed."""
        transaction = self._transaction
        return RingView(ring, ArchiveBlocks(transaction, ring), ArchiveKeyValues(transaction))

    def archive(self, name: str) -> ArchiveBlocks:
        return ArchiveBlocks(self._transaction, self.rings[name])

    def headers(self, name: str) -> Iterator[BlockHeader]:
        """Yield the headers of all blocks of a ring, oldest first. A damaged one is estimated."""
        ring = self.rings[name]
        blocks, first = self.archive(name), ring.floor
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

    def reopen_channel(self, source: str, ring_id: str, name: str, number: int) -> ChannelView:
        """Return a channel that was being read in an earlier snapshot, even if it has been renamed.

        `number` is the channel's number in its ring.
        """
        ring = self.rings.get(source)
        if ring is None or ring.id != ring_id:
            ring = next((each for each in self.rings.values() if each.id == ring_id), None)
        if ring is None:
            raise Overrun(f"ring {source!r} was deleted while '{source}/{name}' was read")
        names = ring.catalog.stored_names
        if not (number < len(names) and (present := ring.catalog.name_of(names[number]))):
            raise Overrun(f"channel '{source}/{name}' was dropped while it was read")
        return self.view(ring.name).channel(present)

    def records(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes | None]]:
        """Yield what `SaveRecords` wrote under a prefix, from the key `start`.

        The value of a damaged record is None.
        """
        for key, value in scan(self._transaction, prefix, start):
            try:
                yield bytes(key), doubled.payload_of(key, value)
            except ChecksumError:
                yield bytes(key), None
