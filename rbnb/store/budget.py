"""What all rings together may take of the server's memory. The server's own rings come on top."""

from collections.abc import Iterator, Mapping

from rbnb.model.errors import InvalidArgument, InvalidFrame, StorageFull
from rbnb.model.limits import format_size
from rbnb.model.names import is_servers_own
from rbnb.store.ring import Disk, Ring

MAX_SOURCES = 10_000
MAX_CHANNELS_IN_ALL = 200_000


class Budget:
    def __init__(self, memory: int) -> None:
        self.memory = memory

    def check(self, ring: Ring, rings: Mapping[str, Ring]) -> None:
        """Refuse a ring that has grown beyond what the others leave."""
        if is_servers_own(ring.name):
            return
        before = rings.get(ring.name)
        if before is None:
            self.check_count(ring.name, sum(1 for _ in _counted(rings)))
        had = len(before.catalog.channels) if before else 0
        self.check_channels(len(ring.catalog.channels) - had, rings)
        pinned = before.footprint if before and not before.archived else 0
        if not ring.archived and ring.footprint > pinned:
            self.check_memory(ring.name, ring.footprint, rings)

    def check_count(self, name: str, others: int) -> None:
        if others >= MAX_SOURCES:
            raise InvalidArgument(
                f"a server can have {MAX_SOURCES:,} sources: delete one to add {name!r}"
            )

    def check_channels(self, added: int, rings: Mapping[str, Ring]) -> None:
        if added > 0:
            held = sum(len(each.catalog.channels) for each in _counted(rings))
            if held + added > MAX_CHANNELS_IN_ALL:
                raise InvalidFrame(
                    f"a server can have {MAX_CHANNELS_IN_ALL:,} channels in all, and has {held:,}"
                )

    def check_memory(self, name: str, footprint: int, rings: Mapping[str, Ring]) -> None:
        others = (ring for ring in _counted(rings) if not ring.archived and ring.name != name)
        if footprint + sum(ring.footprint for ring in others) > self.memory:
            raise StorageFull(
                f"ring {name!r} has archive=0, and would pass the server's memory budget of"
                f" {format_size(self.memory)}: give it an archive or a smaller cache"
            )

    def evict(self, rings: dict[str, Ring], disk: Disk) -> tuple[set[str], int]:
        """Keep the caches within the budget, at the cost of the largest archived ones.

        Returns which those were, and what all caches now take.
        """
        evicted, cached = set(), cached_bytes(rings)
        while cached > self.memory:
            archived = (ring for ring in _counted(rings) if ring.archived)
            ring = max(archived, key=lambda ring: ring.footprint, default=None)
            if ring is None or not ring.footprint:
                break
            rings[ring.name] = ring.evicted(disk)
            cached -= ring.footprint - rings[ring.name].footprint
            evicted.add(ring.name)
        return evicted, cached


def cached_bytes(rings: Mapping[str, Ring]) -> int:
    return sum([ring.footprint for ring in _counted(rings)])


def _counted(rings: Mapping[str, Ring]) -> Iterator[Ring]:
    return (ring for name, ring in rings.items() if not is_servers_own(name))
