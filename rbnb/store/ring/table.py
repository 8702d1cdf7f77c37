"""`RingTable`: all rings of a server by name, with running totals."""

from collections.abc import Mapping

from rbnb.model.errors import NotFound
from rbnb.model.names import is_servers_own, not_found
from rbnb.store.ring.ring import Ring


class RingTable(dict[str, Ring]):
    """The rings by name. Change it only with `put`, and never after the store has published it.

    It keeps totals, so that a commit visits only the rings that it changes. The totals leave out
    the server's own rings.
    """

    __slots__ = ("cached_bytes", "channel_count", "highest_number", "pinned_bytes", "source_count")

    def __init__(self, rings: Mapping[str, Ring]) -> None:
        super().__init__()
        self.source_count = self.channel_count = 0
        self.cached_bytes = 0  # in all caches
        self.pinned_bytes = 0  # in the caches of rings with no archive, which cannot be evicted
        self.highest_number = 0  # the highest `Ring.number` that it has held
        for name, ring in rings.items():
            self.put(name, ring)

    def copy(self) -> "RingTable":
        other = RingTable.__new__(RingTable)
        other.update(self)
        other.source_count, other.channel_count = self.source_count, self.channel_count
        other.cached_bytes, other.pinned_bytes = self.cached_bytes, self.pinned_bytes
        other.highest_number = self.highest_number
        return other

    def existing(self, name: str) -> Ring:
        if name not in self:
            raise no_such_source(name)
        return self[name]

    def put(self, name: str, ring: Ring | None) -> None:
        """Add or replace a ring. None removes it."""
        before = self.get(name)
        if ring:
            self[name] = ring
            self.highest_number = max(self.highest_number, ring.number)
        elif before:
            del self[name]
        if not is_servers_own(name):
            if before:
                self._count(before, -1)
            if ring:
                self._count(ring, 1)

    def _count(self, ring: Ring, sign: int) -> None:
        footprint = sign * ring.footprint
        self.source_count += sign
        self.channel_count += sign * len(ring.catalog.channels)
        self.cached_bytes += footprint
        if not ring.archived:
            self.pinned_bytes += footprint


def no_such_source(name: str) -> NotFound:
    """Return the error for a source that does not exist.

    It suggests no similar name, since the caller may have no right to know of the other sources.
    """
    return not_found("source", name, ())
