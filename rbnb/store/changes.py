"""What each kind of change does to a ring. The functions made here run in the writer's thread."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TypeAlias

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import SourceBusy
from rbnb.model.limits import Limits, LimitsRequest
from rbnb.model.names import not_found
from rbnb.store.archive.commit import Commit, PreparedBlock
from rbnb.store.archive.disk_space import DiskSpace, WrappingRing
from rbnb.store.budget import MemoryBudget
from rbnb.store.ring.ring import SEAL_BYTES, Ring
from rbnb.store.ring.table import RingTable
from rbnb.system.clocks import ClockReading
from rbnb.system.thread_pool import ThreadPool

Apply: TypeAlias = Callable[[RingTable, Commit], Ring]

# At most what the archive adds to a frame, and takes for a channel's description.
_FRAME_OVERHEAD, _CHANNEL_OVERHEAD = 12, 1 << 10


class Changes:
    """`taken` are the numbers of the rings on disk that cannot be opened."""

    def __init__(self, space: DiskSpace, budget: MemoryBudget, taken: Collection[int]) -> None:
        self._space = space
        self._budget = budget
        self._taken = taken
        self._preparer = ThreadPool("rbnb-preparer", 1)

    def close(self) -> None:
        self._preparer.close()

    def opening(
        self,
        name: str,
        request: LimitsRequest,
        writer: Callable[[bytes], bytes],
        new_id: str,
        unsized: Limits | None = None,
    ) -> Apply:
        """A new ring gets the id `new_id`. If it is given no size, it gets the limits `unsized`,
        or else those that suit this server's disk.
        """

        def apply(rings: RingTable, commit: Commit) -> Ring:
            if ring := rings.get(name):
                ring = self._resized(ring, ring.limits.grown(request)[0], rings, commit)
            else:
                defaults = unsized or Limits.unsized(self._space.default_max_bytes())
                ring = Ring(name, self.free_number(rings), Limits.new(request, defaults), new_id)
                if ring.archived:
                    self._space.claim(0)
            return ring._replace(writer=writer(ring.writer))

        return apply

    def appending(
        self,
        name: str,
        block: Block | None,
        channels: Sequence[tuple[str, Channel]],
        states: tuple[bytes, bytes],
        now: ClockReading,
        like: Ring | None,
    ) -> Apply:
        """`states` are the writer's before and after. `like` is the ring as it was lately."""
        (expected, writer), prepared = states, None
        # The writer spends half its time waiting for the disk, and this can be done meanwhile.
        if block and block.nbytes >= SEAL_BYTES and like and like.archived:
            prepared = self._preparer.submit(partial(PreparedBlock.of, block))

        def apply(rings: RingTable, commit: Commit) -> Ring:
            ring = existing(rings, name)
            if ring.writer != expected:
                raise SourceBusy(f"source {name!r} was taken over by another writer")
            if ring.archived and (block or channels):
                wrapping = wrapping_of(ring, block) if block else None
                self._space.claim(bytes_on_disk(block, len(channels)), wrapping)
            if block and prepared:
                commit.expect(block, prepared)
            return ring.appended(block, channels, writer, now, commit)

        return apply

    def resizing(self, name: str, request: LimitsRequest) -> Apply:
        def apply(rings: RingTable, commit: Commit) -> Ring:
            ring = existing(rings, name)
            return self._resized(ring, ring.limits.resized(request), rings, commit)

        return apply

    def clearing(self, name: str) -> Apply:
        return lambda rings, commit: existing(rings, name).cleared(commit)

    def aging(self, name: str, now: ClockReading) -> Apply:
        return lambda rings, commit: existing(rings, name).aged(now, commit)

    def free_number(self, rings: RingTable) -> int:
        return max([rings.highest_number, *self._taken]) + 1

    def check_memory(self, ring: Ring, limits: Limits, rings: RingTable, share: float) -> None:
        """Before a ring leaves the archive: refuse unless this share of it would fit in memory."""
        if ring.archived and not limits.archive:
            held = ring.end - ring.first
            kept = min(held, limits.cache) * ring.sample_bytes // max(held, 1)
            self._budget.check_memory(ring.name, int(min(kept, limits.max_bytes) * share), rings)

    def _resized(self, ring: Ring, limits: Limits, rings: RingTable, commit: Commit) -> Ring:
        self.check_memory(ring, limits, rings, 0.5)  # before it is all loaded
        if limits.archive and not ring.archived:
            self._space.claim(ring.cache.footprint)
        return ring.resized(limits, commit)


def bytes_on_disk(block: Block | None, channel_count: int) -> int:
    size = block.nbytes + _FRAME_OVERHEAD * block.count if block else 0
    return size + size // 16 + _CHANNEL_OVERHEAD * channel_count  # a sixteenth for its summaries


def wrapping_of(ring: Ring, block: Block) -> WrappingRing | None:
    """None unless the ring is at a limit with this block."""
    if not ring.wraps(block):
        return None
    size = ring.sample_bytes + ring.sealed_time_bytes
    frame = min(bytes_on_disk(block, 0) // block.count, size)
    return WrappingRing(ring.id, size, frame + min(ring.seal_bytes, size))


def existing(rings: RingTable, name: str) -> Ring:
    if name not in rings:
        raise not_found("source", name, ())  # which others exist is not for every caller to know
    return rings[name]
