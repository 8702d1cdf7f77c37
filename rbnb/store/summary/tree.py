"""A ring's summaries as a tree: one for each sealed block, and a coarser one for each four.

- A summary's tier is its height in the tree. Keys sort by first frame and then by tier, highest
  first. So one seek finds the largest summary that starts at a frame, and the next key is its first
  child.
- A summary is deleted with its first block, so none outlives the samples that it was made from.
- Any summary may be missing or damaged. That only costs time, since an overview then reads samples.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rbnb.model.block import Block
from rbnb.store.damage import ChecksumError
from rbnb.store.key_values import KeyValues, WritableKeyValues
from rbnb.store.summary import summary
from rbnb.store.summary.summary import ChannelCells, Summary

FAN_OUT = 4
TIERS = 256  # a tier is stored in one byte
# A summary that takes over an eighth of its samples' bytes is deleted once it has a parent.
_MIN_RATIO = 8
_KEY_END = struct.Struct(">QBQ")  # the first frame, the tier counted from the top, and the end


def summary_prefix(ring: int) -> bytes:
    """Return what the keys of all summaries of the ring with this number start with."""
    return b"S" + ring.to_bytes(4, "big")


def _key(ring: int, first: int, tier: int, end: int) -> bytes:
    return summary_prefix(ring) + _KEY_END.pack(first, TIERS - 1 - tier, end)


class SummaryNode(NamedTuple):
    """The key and the tier of the summary of the frames `first` up to `end`."""

    key: bytes
    first: int
    tier: int
    end: int

    @classmethod
    def of_key(cls, ring: int, key: bytes) -> "SummaryNode | None":
        """Parse the key of one of the ring's summaries. Any other or damaged key gives None."""
        prefix = summary_prefix(ring)
        if len(key) != len(prefix) + _KEY_END.size or not key.startswith(prefix):
            return None
        first, depth, end = _KEY_END.unpack_from(key, len(prefix))
        return cls(key, first, TIERS - 1 - depth, end) if first < end and depth else None


class SummaryTree:
    """Finds and reads the summaries of the ring with the number `ring`."""

    def __init__(self, records: KeyValues, ring: int) -> None:
        self._records = records
        self._ring = ring

    def node_from(self, frame: int, below: int = TIERS) -> SummaryNode | None:
        """Return the largest summary that starts at `frame` and has a tier under `below`.

        If there is none, return the next summary that starts later, if any.
        """
        if not below:
            return self.node_from(frame + 1)
        sought = _key(self._ring, frame, below - 1, 0)
        key = self._records.key_from(sought)
        return SummaryNode.of_key(self._ring, key) if key >= sought else None

    def roots(self) -> Iterator[SummaryNode]:
        """Yield the summaries that have no parent, oldest first."""
        frame = 0
        while node := self.node_from(frame):
            yield node
            frame = node.end

    def read(self, node: SummaryNode) -> Summary:
        return Summary(node.key, self._records.get(node.key))


class SummaryTreeWriter(SummaryTree):
    """Adds and deletes summaries as a ring seals and drops its blocks."""

    _records: WritableKeyValues

    def __init__(self, records: WritableKeyValues, ring: int) -> None:
        super().__init__(records, ring)

    def add(self, block: Block, groups: list[ChannelCells]) -> None:
        """Add the summary of the newest sealed block, and then any parents that it completes."""
        roots: list[SummaryNode] = []
        for node in self.roots():
            roots = [*roots, node] if roots and roots[-1].end == node.first else [node]
        if roots and roots[-1].end != block.first:
            roots = []
        roots.append(self._put(block.first, 0, block.end, block.sample_bytes, groups))
        while children := _due_for_parent(roots, groups):
            if not (intact := self._read_intact(children)):
                return
            tier = children[-1].tier + 1
            groups = summary.combine((child for _, child in intact), tier)
            sample_bytes = sum(each.sample_bytes for each, _ in intact)
            ratios = [each.sample_bytes / each.nbytes for each, _ in intact]
            # The children point into LMDB's memory, which any write invalidates. So all that is
            # needed of them is computed above.
            parent = self._put(children[0].first, tier, block.end, sample_bytes, groups)
            roots[-len(children) :] = [parent]
            for child, ratio in zip(children, ratios, strict=True):
                if ratio < _MIN_RATIO:
                    self._records.delete(child.key)

    def drop_finest(self, first: int, end: int) -> None:
        """If the block with these frames is its parent's last, delete that parent's children."""
        children, key = list[SummaryNode](), _key(self._ring, first, 0, end + 1)
        while node := SummaryNode.of_key(self._ring, key := self._records.key_before(key)):
            if node.tier or len(children) == FAN_OUT:
                break
            children.append(node)
        # A huge block has a parent of its own, which is much coarser.
        if node and node.tier == 1 and node.end == end and node.first < first:
            for child in children:
                self._records.delete(child.key)

    def drop_before(self, frame: int) -> None:
        deleted = None  # deleting a damaged key may fail, and must not be tried forever
        while (node := self.node_from(0)) and node.first < frame and node != deleted:
            self._records.delete(node.key)
            deleted = node

    def _put(
        self, first: int, tier: int, end: int, sample_bytes: int, groups: Iterable[ChannelCells]
    ) -> SummaryNode:
        key = _key(self._ring, first, tier, end)
        self._records.put(key, summary.pack_summary(key, sample_bytes, groups))
        return SummaryNode(key, first, tier, end)

    def _read_intact(self, nodes: list[SummaryNode]) -> list[tuple[Summary, list[ChannelCells]]]:
        """Read these summaries. If one is damaged, delete it and return [].

        The tree then has a gap there, and later summaries get their parents as usual.
        """
        found = []
        for node in nodes:
            try:
                found.append((read := self.read(node), list(read.groups())))
            except ChecksumError:
                self._records.delete(node.key)
                return []
        return found


def start_of_family(tiers: Sequence[int]) -> int:
    """Given the tiers of consecutive summaries, return how many of the last should share a parent.

    The result is negative, to slice with, or 0. They should once `FAN_OUT` of them have the last
    one's tier, with only lower ones between.
    """
    peers = 0
    for count, tier in enumerate(reversed(tiers), 1):
        if tier > tiers[-1]:
            break
        peers += tier == tiers[-1]
        if peers == FAN_OUT:
            return -count
    return 0


def _due_for_parent(roots: list[SummaryNode], newest: list[ChannelCells]) -> list[SummaryNode]:
    """Return the last roots if they should get a parent now, or else [].

    `newest` is the cells of the last root.
    """
    if start := start_of_family([each.tier for each in roots]):
        return roots[start:]
    # A huge block gets parents of its own, or each overview of it would read all its cells.
    huge = any(len(group.cells.keys) > 2 * summary.FULL_CELLS for group in newest)
    return roots[-1:] if huge else []
