"""`IndexWriter`: adds a ring's sealed blocks to its summaries and to its channels' late layers."""

from typing import NamedTuple

from rbnb.store.key_values import WritableKeyValues
from rbnb.store.layers.late_index import LateIndexWriter
from rbnb.store.ring.catalog import Catalog
from rbnb.store.ring.stored_block import LATE_MARK, StoredBlock
from rbnb.store.summary.summary import BlockSummary
from rbnb.store.summary.tree import SummaryTreeWriter


class IndexWriter(NamedTuple):
    """Writes to `records`: the open commit, or the ring's own records if it has no archive."""

    records: WritableKeyValues
    ring_name: str
    ring_number: int
    catalog: Catalog

    def add_block(self, stored: StoredBlock, summary: BlockSummary) -> None:
        """Add a newly sealed block to the summaries, and to the late layers of its channels."""
        groups = summary.numbered(self.catalog.number_of)
        SummaryTreeWriter(self.records, self.ring_number).add(stored.block, groups)
        for column in stored.places.by_name if stored.block.flags is not None else ():
            if column[0] == LATE_MARK and (name := self.catalog.name_of(column)):
                self.late(name).add_block(stored.channel(column))

    def late(self, name: str) -> LateIndexWriter:
        """Return the writer of a channel's late layers."""
        number, full_name = self.catalog.numbers[name], f"{self.ring_name}/{name}"
        return LateIndexWriter(self.records, self.ring_number, number, full_name)
