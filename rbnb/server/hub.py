"""The store as the event loop sees it: commits become events, and slow reads go to threads."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rbnb.model.patterns import Selection
from rbnb.server.readers import Readers
from rbnb.store.ring import Ring
from rbnb.store.store import Rings, Snapshot, Store
from rbnb.store.view import View

T = TypeVar("T")


class Watcher:
    """Learns which of the rings that a selection reaches have changed."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._reaches: dict[str, bool] = {}
        self._pending: dict[str, None] = {}  # in order, so that no source starves another
        self.changed = asyncio.Event()

    def reaches(self, source: str) -> bool:
        if source not in self._reaches:
            self._reaches[source] = self.selection.reaches(source)
        return self._reaches[source]

    def notice(self, source: str, ring: Ring | None) -> None:
        self.revisit(source)

    def revisit(self, source: str) -> None:
        self._pending[source] = None
        self.changed.set()

    def next_changed(self) -> str | None:
        source = next(iter(self._pending), None)
        if source is None:
            self.changed.clear()
        else:
            del self._pending[source]
        return source


class Hub:
    """Lives on the event loop. `rings` is up to date before a writer gets its ack."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.rings = store.rings
        self.watchers: set[Watcher] = set()
        self._readers = Readers()
        self._loop = asyncio.get_running_loop()
        store.listener = self._from_writer

    def close(self) -> None:
        """Blocks until no snapshot is open."""
        self._readers.close()

    @contextmanager
    def watching(self, watcher: Watcher) -> Iterator[None]:
        self.watchers.add(watcher)
        try:
            yield
        finally:
            self.watchers.remove(watcher)

    async def read(self, work: Callable[[Snapshot], T]) -> T:
        def run() -> T:
            with self.store.snapshot() as snapshot:
                return work(snapshot)

        return await asyncio.wrap_future(self._readers.submit(run))

    async def read_ring(self, ring: Ring, frame: int, work: Callable[[View], T]) -> T | None:
        """Work on the frames from `frame` on, in a view that may be newer than `ring`.

        Returns None if the ring has been deleted meanwhile.
        """
        if max(frame, ring.first) >= ring.cache.first:
            return work(View(ring))

        def on_disk(snapshot: Snapshot) -> T | None:
            current = snapshot.rings.get(ring.name)
            return work(snapshot.view(ring.name)) if current and current.id == ring.id else None

        return await self.read(on_disk)

    def _from_writer(self, rings: Rings, names: set[str]) -> None:
        self._loop.call_soon_threadsafe(self._publish, rings, names)

    def _publish(self, rings: Rings, names: set[str]) -> None:
        self.rings = rings
        for watcher in self.watchers:
            for name in names:
                if watcher.reaches(name):
                    watcher.notice(name, rings.get(name))
