"""`RingView`: reads a ring by frame number, from its archive and its cache."""

from bisect import bisect_left
from collections.abc import Collection, Iterator
from contextlib import suppress

from rbnb.model.block import Block, merge
from rbnb.model.errors import Damaged
from rbnb.store.damage import DamagedFrames
from rbnb.store.key_values import KeyValues
from rbnb.store.ring.cache import BlockSource
from rbnb.store.ring.channel_view import ChannelView
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_form import from_stored, stored_columns

# A block counts as at least this many bytes of a read, since even a tiny one takes time to visit.
_MIN_BLOCK_BYTES = 4 << 10


class RingView:
    """Reads a ring by frame number. Without `archive`, it can reach only the cached frames."""

    def __init__(
        self, ring: Ring, archive: BlockSource | None = None, records: KeyValues | None = None
    ) -> None:
        self.ring = ring
        self.has_archive = archive is not None
        self._records = records if records and ring.archived else ring.records
        on_disk = archive is not None and ring.floor < ring.cache.first
        self._sources: list[BlockSource] = (
            [archive, ring.cache] if archive and on_disk else [ring.cache]
        )

    def read(self, first: int, end: int, max_bytes: int, names: frozenset[str]) -> Block:
        """Return these channels of the frames from `first`, stopping at `end` or about `max_bytes`.

        The ring must hold `first`. The read stops before damaged frames, and raises only if `first`
        itself is damaged.
        """
        blocks, catalog = list[Block](), self.ring.catalog
        size, whole = 0, len(names) == len(catalog.channels)
        tail = self.ring.cache.tail
        if (
            whole
            and tail
            and (tail[-1].first, tail[-1].end) == (first, end)
            and tail[-1].nbytes < max_bytes
        ):
            return from_stored(tail[-1].block, catalog)  # the usual case for a sink that keeps up
        columns = stored_columns(names, catalog)
        try:
            for block in self._blocks(first, columns):
                block = block.slice(first, end)
                if blocks and size + block.nbytes > max_bytes:
                    break
                part = _leading_frames(block, 3 * max_bytes)
                blocks.append(part if whole else part.select(columns))
                size += max(block.nbytes, _MIN_BLOCK_BYTES)
                if size >= max_bytes // 2 or block.end >= end:
                    break
        except DamagedFrames:
            if not blocks:
                raise
        return from_stored(merge(blocks), catalog)

    def arrival(self, frame: int) -> int:
        """Return when a frame that the ring holds arrived, in milliseconds."""
        return self._sources[-1 if frame >= self.ring.cache.first else 0].arrival(frame)

    def first_since(self, arrival: int) -> int:
        """Return the first frame that arrived at or after `arrival`.

        If even the oldest frame did, return 0, since the ring may have dropped others that did too.
        """
        frames = range(self.ring.first, self.ring.end)
        with suppress(Damaged):  # return 0; reading from there will report the damage
            if older := bisect_left(frames, arrival, key=self.arrival):
                return frames.start + older
        return 0

    def channel(self, name: str) -> ChannelView:
        return ChannelView(self.ring, self._sources, self._records, name)

    def _blocks(self, first: int, names: Collection[str]) -> Iterator[Block]:
        for source in self._sources[-1:] if first >= self.ring.cache.first else self._sources:
            yield from source.blocks(first, names)


def _leading_frames(block: Block, max_bytes: int) -> Block:
    """Return the start of a block, halved until it fits `max_bytes` or has one frame."""
    while block.count > 1 and block.nbytes > max_bytes:
        block = block.slice(block.first, block.first + block.count // 2)
    return block
