"""Compressing a ring's sealed blocks, oldest first, each in place.

`Ring.compressed_end` says how far this has got, so a backlog is caught up after a restart too. The
same work removes the samples of channels that have been dropped.
"""

from dataclasses import dataclass
from typing import NamedTuple

from rbnb.model.block import Block
from rbnb.store.archive.block_record import PackedBlock, PackedBody
from rbnb.store.archive.disk_space import Purpose
from rbnb.store.changes.change import Change, ChangeContext
from rbnb.store.damage import DamagedFrames
from rbnb.store.ring.ring import SUMMARY_PARTS, Ring
from rbnb.store.ring.stored_block import BlockHeader
from rbnb.store.snapshot import Snapshot
from rbnb.store.summary.tree import SummaryTreeWriter

STEP_BYTES = 2 << 20
_VISIT_BYTES = 16 << 10  # added to each block's size, so that a step visits few blocks
# A block is rewritten only if it shrinks to this share of its size.
_WORTHWHILE = 0.9
# The finest tier takes half the room of all summaries. If a block shrinks by this factor, its
# finest summary is deleted, and some overviews must then read its samples instead.
_TINY_RATIO = 3
# What a channel's index entry takes, and what a record takes beyond its size: half a page.
_ENTRY_BYTES, _SLACK_BYTES = 200, 2 << 10


class RawBlock(NamedTuple):
    """A block that has been read for compression."""

    fingerprint: bytes
    header: BlockHeader
    block: Block
    must_shrink: bool  # because it had samples of a dropped channel


class NewRecord(NamedTuple):
    """A block that has been compressed."""

    fingerprint: bytes  # of its old record
    packed: PackedBlock
    end: int
    gain: int  # in bytes
    is_tiny: bool  # whether its finest summary has become too large beside it


class RawBlocks(NamedTuple):
    """The blocks of one step, which covers the frames from `first` up to `end`."""

    ring: Ring
    first: int
    end: int
    blocks: list[RawBlock]


def read_backlog(snapshot: Snapshot, ring: Ring, until: int) -> RawBlocks | None:
    """Read the next blocks to compress, before the frame `until`. Return None if there are none."""
    first = end = max(ring.compressed_end, ring.floor)
    archive, blocks, size = snapshot.archive(ring.name), [], 0
    while end < min(until, ring.tail_first) and size < STEP_BYTES:
        try:
            header = archive.header(end)
            columns = [name for track in header.tracks for name in track.names]
            kept = {name for name in columns if ring.catalog.name_of(name)}
            if len(kept) < len(columns) or not header.is_compressed:
                block = next(archive.stored(end, end + 1)).block
                block = block.select(kept) if len(kept) < len(columns) else block
                blocks.append(
                    RawBlock(archive.fingerprint(end), header, block, len(kept) < len(columns))
                )
                size += block.nbytes
            end, size = header.end, size + _VISIT_BYTES
        except DamagedFrames as damage:  # it stays as it is, for whoever can repair it
            end = damage.end
    return RawBlocks(ring, first, end, blocks) if end > first else None


def compressed(backlog: RawBlocks) -> "Compress":
    """Compress the blocks of a step. This needs no snapshot."""
    records = []
    for fingerprint, header, block, must_shrink in backlog.blocks:
        body = PackedBody(block, compressed=True)
        raw = header.bytes_between(header.first, header.end) + header.time_bytes
        if must_shrink or body.nbytes < _WORTHWHILE * raw:
            size = sum(map(len, PackedBlock(block, header, body).sections()))
            saved = raw - size - _SLACK_BYTES - _ENTRY_BYTES * len(block.places)
            if is_tiny := size * _TINY_RATIO < raw:
                saved += raw // SUMMARY_PARTS // 2
            packed = PackedBlock(block, header, body, saved)
            gain = saved - (header.saved_bytes or 0)
            records.append(NewRecord(fingerprint, packed, header.end, gain, is_tiny))
    ring = backlog.ring
    return Compress(
        ring.name, ring.id, ring.compressed_end, ring.next_correction, backlog.end, records
    )


@dataclass(frozen=True)
class Compress(Change):
    """Replace blocks with their compressed records, and move `Ring.compressed_end` to `end`."""

    ring_id: str
    after: int  # the ring's `compressed_end` when the blocks were read
    next_correction: int  # likewise, since a channel that is dropped makes compression start again
    end: int
    records: list[NewRecord]

    @property
    def purpose(self) -> Purpose:
        return Purpose.WRAPPING  # it frees more than it takes

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring | None:
        if not (ring and ring.archived):
            return ring
        if (ring.id, ring.compressed_end, ring.next_correction) != (
            self.ring_id,
            self.after,
            self.next_correction,
        ):
            return ring
        commit, saved = context.commit, ring.saved_bytes
        for fingerprint, packed, end, gain, is_tiny in self.records:
            if commit.fingerprint(ring, packed.first) == fingerprint:
                commit.delete_block(ring, packed.first)
                commit.put_record(ring, packed, indexed=True)
                saved += gain
                if is_tiny:
                    SummaryTreeWriter(commit, ring.number).drop_finest(packed.first, end)
        return ring._replace(
            compressed_end=min(self.end, ring.tail_first), saved_bytes=saved, oldest=None
        )


@dataclass(frozen=True)
class Seal(Change):
    """Seal a ring's tail, so that it can be compressed too."""

    def apply(self, ring: Ring | None, context: ChangeContext) -> Ring | None:
        return ring.sealed(context.commit) if ring and ring.archived else ring
