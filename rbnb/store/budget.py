"""Limits on all rings together: memory, sources and channels. The server's own rings are exempt."""

import heapq

from rbnb.model.channel import SHARED_UNFIT
from rbnb.model.errors import InvalidArgument, InvalidFrame, StorageFull
from rbnb.model.limits import format_size
from rbnb.model.names import is_servers_own
from rbnb.store.ring.ring import ArchiveWriter, Ring
from rbnb.store.ring.table import RingTable

MAX_SOURCES = 10_000
MAX_CHANNELS_IN_ALL = 200_000

# Eviction has to look at every ring, so it frees 1/32 of the budget more than it must.
_EVICTED_PARTS = 32
_COPY_PARTS = 4  # sorted copies in memory may take a quarter as much as the budget


class MemoryBudget:
    """Enforces the limits on sources and channels, and keeps all caches within `memory` bytes."""

    def __init__(self, memory: int) -> None:
        self.memory = memory

    def check(self, ring: Ring, rings: RingTable) -> None:
        """Refuse a changed ring that takes the server over any of these limits."""
        if is_servers_own(ring.name):
            return
        before = rings.get(ring.name)
        if before is None:
            self.check_count(ring.name, rings.source_count)
        had = _limited_channels(before) if before else 0
        self.check_channels(_limited_channels(ring) - had, rings)
        if not ring.archived and ring.footprint > _pinned(before):
            self.check_memory(ring.name, ring.footprint, rings)

    def check_count(self, name: str, others: int) -> None:
        """Refuse a new source if the server already has too many `others`."""
        if others >= MAX_SOURCES:
            raise InvalidArgument(
                f"a server can have {MAX_SOURCES:,} sources: delete one to add {name!r}"
            )

    def check_channels(self, added: int, rings: RingTable) -> None:
        if added > 0 and (held := rings.channel_count) + added > MAX_CHANNELS_IN_ALL:
            raise InvalidFrame(
                f"a server can have {MAX_CHANNELS_IN_ALL:,} channels in all, and has {held:,}"
            )

    def check_memory(self, name: str, footprint: int, rings: RingTable) -> None:
        """Refuse to let a ring with no archive grow to this footprint, unless it fits."""
        if footprint + rings.pinned_bytes - _pinned(rings.get(name)) > self.memory:
            raise StorageFull(
                f"ring {name!r} has archive=0, and would pass the server's memory budget of"
                f" {format_size(self.memory)}: give it an archive or a smaller cache"
            )

    def check_copies(self, added: int, rings: RingTable) -> None:
        """Refuse more sorted copies for rings with no archive, if they have had their share.

        Their share comes on top of the budget. They cannot be evicted, so within it they could keep
        out frames that would have fitted.
        """
        held = sum(ring.copies_in_memory for ring in rings.values())
        if held + added > self.memory // _COPY_PARTS:
            raise StorageFull("the sorted copies in memory have taken their share")

    def evict(self, rings: RingTable, disk: ArchiveWriter) -> set[str]:
        """Shrink the largest caches of archived rings until all fit. Return those rings' names."""
        evicted: set[str] = set()
        if rings.cached_bytes <= self.memory:
            return evicted
        goal = self.memory - self.memory // _EVICTED_PARTS
        archived = (ring for ring in rings.values() if ring.archived and _is_counted(ring))
        largest = [(-ring.footprint, ring.name) for ring in archived]
        heapq.heapify(largest)
        while rings.cached_bytes > goal and largest:
            _, name = heapq.heappop(largest)
            rings.put(name, ring := rings[name].evicted(disk))
            evicted.add(name)
            if ring.footprint:
                heapq.heappush(largest, (-ring.footprint, name))
        return evicted


def _is_counted(ring: Ring) -> bool:
    return ring.footprint > 0 and not is_servers_own(ring.name)


def _limited_channels(ring: Ring) -> int:
    return len(ring.catalog.channels) - (SHARED_UNFIT in ring.catalog.channels)


def _pinned(ring: Ring | None) -> int:
    """Return the memory that a ring cannot give back, because it has no archive."""
    return ring.footprint if ring and not ring.archived and _is_counted(ring) else 0
