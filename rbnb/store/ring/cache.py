"""`Cache`: the newest blocks of a ring, in memory."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from operator import attrgetter
from typing import Protocol

from rbnb.model.block import Block
from rbnb.store.layers.fragment import Fragment
from rbnb.store.layers.samples import Key
from rbnb.store.ring.stored_block import StoredBlock

_end = attrgetter("end")


class BlockSource(Protocol):
    """Where a ring's blocks are found, by frame number or by time: the cache or the archive.

    Blocks come whole, including any frames in them that have already expired. All names are those
    of columns, as they are stored.
    """

    def blocks(self, frame: int, names: Collection[str]) -> Iterator[Block]:
        """Yield the block with this frame and all later ones. They have at least these columns."""

    def forward(self, name: str, key: Key) -> Iterator[Fragment]:
        """Do `Layer.forward` for a column that is in order."""

    def backward(self, name: str, time: int) -> Iterator[Fragment]:
        """Do `Layer.backward` for a column that is in order."""

    def late_fragment(self, name: str, frame: int) -> Fragment | None:
        """Return a late column of the block that holds this frame, if that block has it.

        The fragment's `last_time` may be unknown.
        """

    def arrival(self, frame: int) -> int:
        """Return when a frame arrived, in milliseconds. The frame must be here."""


class Cache:
    """A ring's blocks in memory, as an immutable `BlockSource`.

    Its `sealed` blocks are final, and those of its `tail` are yet to be merged. `footprint` is the
    memory that they take. `first` is their first frame or, with no blocks, the ring's `end`.
    """

    __slots__ = ("_last_holding", "first", "footprint", "sealed", "tail")

    def __init__(
        self,
        end: int,
        sealed: tuple[StoredBlock, ...] = (),
        tail: tuple[StoredBlock, ...] = (),
        footprint: int | None = None,
    ) -> None:
        self.sealed = sealed
        self.tail = tail
        self._last_holding: tuple[str, list[StoredBlock]] = ("", [])
        self.first = (sealed or tail)[0].first if sealed or tail else end
        self.footprint = _footprint(self) if footprint is None else footprint

    def __iter__(self) -> Iterator[StoredBlock]:
        return chain(self.sealed, self.tail)

    @classmethod
    def of(cls, end: int, blocks: Iterable[StoredBlock], *, sealed: bool) -> "Cache":
        """Make a cache of blocks that were read from the archive."""
        held: list[StoredBlock] = []
        for each in blocks:
            held.append(StoredBlock(each.block, each.arrivals, held[-1] if held else None))
        return cls(end, tuple(held)) if sealed else cls(end, (), tuple(held))

    def last_before(self, keep: int) -> StoredBlock | None:
        """Return the last block, counting only the first `keep` blocks of the tail."""
        return self.tail[keep - 1] if keep else self.sealed[-1] if self.sealed else None

    def with_tail(self, keep: int, stored: StoredBlock) -> "Cache":
        """Replace all but the first `keep` blocks of the tail with `stored`."""
        footprint = self.footprint - _footprint(self.tail[keep:]) + stored.footprint
        return Cache(self.first, self.sealed, (*self.tail[:keep], stored), footprint)

    def with_sealed(self, stored: StoredBlock) -> "Cache":
        """Replace the whole tail with the sealed block `stored`."""
        footprint = self.footprint - _footprint(self.tail) + stored.footprint
        return Cache(self.first, (*self.sealed, stored), (), footprint)

    def since(self, frame: int, *, keep_tail: bool) -> "Cache":
        """Return the cache without the blocks that end at or before this frame.

        With `keep_tail`, only sealed blocks are dropped.
        """
        gone = self.sealed[: bisect_right(self.sealed, frame, key=_end)]
        lost = () if keep_tail else self.tail[: bisect_right(self.tail, frame, key=_end)]
        if not gone and not lost:
            return self
        footprint = self.footprint - _footprint(gone + lost)
        end = (lost or gone)[-1].end
        return Cache(end, self.sealed[len(gone) :], self.tail[len(lost) :], footprint)

    def stored_from(self, frame: int) -> Iterator[StoredBlock]:
        for part in (self.sealed, self.tail):
            for place in range(bisect_right(part, frame, key=_end), len(part)):
                yield part[place]

    def blocks(self, frame: int, names: Collection[str]) -> Iterator[Block]:
        return (stored.block for stored in self.stored_from(frame))

    def forward(self, name: str, key: Key) -> Iterator[Fragment]:
        blocks = self._holding(name)
        start = bisect_left(blocks, key, key=lambda each: (each.timing(name).last, each.end - 1))
        return (blocks[place].fragment(name) for place in range(start, len(blocks)))

    def backward(self, name: str, time: int) -> Iterator[Fragment]:
        blocks = self._holding(name)
        count = bisect_right(blocks, time, key=lambda stored: stored.timing(name).first)
        return (blocks[place].fragment(name) for place in reversed(range(count)))

    def late_fragment(self, name: str, frame: int) -> Fragment | None:
        stored = next(self.stored_from(frame), None)
        return stored.fragment(name) if stored and name in stored.places.by_name else None

    def tail_fragments(self, name: str) -> list[Fragment]:
        """Return a late column's fragments in the tail, which no late layer has yet."""
        holding = (stored for stored in self.tail if name in stored.places.by_name)
        return [stored.fragment(name, remember=True) for stored in holding]

    def arrival(self, frame: int) -> int:
        stored = next(self.stored_from(frame))
        return int(stored.arrivals[frame - stored.first])

    def _holding(self, name: str) -> list[StoredBlock]:
        """Return the blocks that have a column. The last answer is kept, for repeated seeks."""
        if (last := self._last_holding)[0] != name:
            last = name, [stored for stored in self if name in stored.places.by_name]
            self._last_holding = last
        return last[1]


def _footprint(blocks: Iterable[StoredBlock]) -> int:
    return sum(map(attrgetter("footprint"), blocks))
