"""Checks that a change will fit this server, before it is written to a log.

Afterwards it is too late to refuse: a replica that has no room for an entry cannot apply any of
those that follow. So these checks leave a wider margin than the local store's own.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from rbnb.model.channel import SHARED_UNFIT
from rbnb.model.errors import StorageFull
from rbnb.store import Change, LocalStore

_SPARE_DISK_BYTES = 256 << 10
_SPARE_MEMORY_BYTES = 4 << 10


class CapacityCheck:
    """Refuses changes that would not fit, counting those that are logged but not yet applied."""

    def __init__(self, local: LocalStore) -> None:
        self._local = local
        self._pending: dict[str, int] = {}  # the bytes that are on their way to each ring

    def check(self, change: Change) -> None:
        """Raise if a change might exceed this server's limits on channels, memory or disk."""
        name, budget, rings = change.name, self._local.budget, self._local.rings
        ring = rings.get(name)
        if ring and (nbytes := change.disk_bytes):
            named = {*dict(change.channels), *(change.block.places if change.block else ())}
            new = named.difference(ring.catalog.channels, [SHARED_UNFIT])
            budget.check_channels(len(new), rings)
            if not ring.archived:
                footprint = ring.footprint + self._pending.get(name, 0) + nbytes * 3 // 2
                budget.check_memory(name, footprint + _SPARE_MEMORY_BYTES, rings)
        disk_bytes, wrapping, loaded_bytes = change.demand(ring)
        if loaded_bytes is not None:
            budget.check_memory(name, 2 * loaded_bytes, rings)
        if disk_bytes is not None:
            usage = self._local.space.usage()
            needed = 2 * (disk_bytes + sum(self._pending.values())) + _SPARE_DISK_BYTES
            if usage.room < needed and not self._local.space.lets_wrap(wrapping, usage):
                raise StorageFull(f"the archive takes no more frames, since {usage.limit}")

    @contextmanager
    def pending(self, change: Change) -> Iterator[None]:
        """Count a change as on its way while this context is open."""
        name, nbytes = change.name, change.disk_bytes
        self._pending[name] = self._pending.get(name, 0) + nbytes
        try:
            yield
        finally:
            if left := self._pending.pop(name, 0) - nbytes:
                self._pending[name] = left
