"""`Hub`: the event loop's access to the store. Commits become events, and reads go to threads."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from rbnb.model.patterns import Selection
from rbnb.server.clock_watch import ClockWatch
from rbnb.server.deliveries import EncodingCache
from rbnb.store import Ring, RingTable, RingView, Snapshot, Store
from rbnb.system.thread_pool import ThreadPool
from rbnb.wire.batching import StreamBatching

T = TypeVar("T")

# Reads of more channels than this have a thread of their own, so that they delay no small read.
_NARROW = 100
# Matching that takes up to this many `Selection.steps`, about a millisecond, runs on the event
# loop.
_LIGHT_STEPS = 250_000


class RingWatcher:
    """Collects the names of the rings that have changed, among those that a selection matches."""

    def __init__(self, selection: Selection) -> None:
        self.selection = selection
        self._reaches: dict[str, bool] = {}
        self._pending: dict[str, None] = {}  # in order, so that no source starves another
        self.changed = asyncio.Event()

    def reaches(self, source: str) -> bool:
        """Whether the selection could match a channel of this source. The answer is cached."""
        if source not in self._reaches:
            self._reaches[source] = self.selection.reaches(source)
        return self._reaches[source]

    def forget(self, source: str) -> None:
        del self._reaches[source]

    def notice(self, source: str, ring: Ring | None) -> None:
        """Note a commit that has changed a matching ring. `ring` is None if it was deleted."""
        self.revisit(source)

    def revisit(self, source: str) -> None:
        """Queue a ring for `next_changed`."""
        self._pending[source] = None
        self.changed.set()

    def next_changed(self) -> str | None:
        """Take the next queued ring's name. If there is none, clear `changed` and return None."""
        source = next(iter(self._pending), None)
        if source is None:
            self.changed.clear()
        else:
            del self._pending[source]
        return source


class Hub:
    """What all calls share: the store, the newest rings, the reader threads and the watchers.

    It is used on the event loop. `rings` is up to date before a writer gets its ack.
    """

    def __init__(self, store: Store, log: logging.Logger) -> None:
        self.store = store
        self.log = log
        self.rings = store.rings
        self.clock = ClockWatch(store, log)
        self.shared = EncodingCache()
        # How long Write calls (`sources`) and sinks' streams (`sinks`) pause when the server is
        # busy.
        self.sources = StreamBatching(self._cpu_seconds)
        self.sinks = StreamBatching(self._cpu_seconds)
        self.watchers: set[RingWatcher] = set()
        # Each kind of work has threads of its own, so that a backlog of one delays no other.
        self._narrow, self._wide = ThreadPool("rbnb-reader", 2), ThreadPool("rbnb-reader", 1)
        self._streaming, self._decoding = ThreadPool("rbnb-reader", 2), ThreadPool("rbnb-reader", 1)
        self._loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        # Callbacks that other threads have left for the event loop. The queue is bounded, since
        # whoever submits a change waits until the loop has run its callback.
        self._callbacks: deque[Callable[[], None]] = deque()
        self._woken = False  # whether the loop has been asked to run them
        store.set_listener(self._committed)

    def close(self) -> None:
        """Stop the reader threads. This blocks until no snapshot is open."""
        for readers in (self._narrow, self._wide, self._streaming, self._decoding):
            readers.close()

    @contextmanager
    def watching(self, watcher: RingWatcher) -> Iterator[None]:
        self.watchers.add(watcher)
        try:
            yield
        finally:
            self.watchers.remove(watcher)

    async def read(self, work: Callable[[Snapshot], T], width: int) -> T:
        """Run `work` on a snapshot, in a thread. `width` is how many channels it may touch."""
        return await self._read(self._narrow if width <= _NARROW else self._wide, work)

    def refusal_of(self, change: Future[Any]) -> asyncio.Future[BaseException | None]:
        """Return a future with a submitted change's error, or with None once it is stored.

        Unlike `asyncio.wrap_future`, it keeps no ring alive, and wakes the loop once for a whole
        commit.
        """
        refusal = self._loop.create_future()

        def settle(error: BaseException | None) -> None:
            if not refusal.cancelled():
                refusal.set_result(error)

        change.add_done_callback(lambda done: self._soon(partial(settle, done.exception())))
        return refusal

    async def run_in_thread(self, work: Callable[[], T]) -> T:
        """Run heavy work that needs no snapshot, such as parsing a large message."""
        return await asyncio.wrap_future(self._decoding.submit(work))

    def audit(self, text: str) -> None:
        """Log an administrator's change.

        Unlike other messages it is kept if it repeats, or the log could end on an outdated change.
        """
        self.log.info("%s", text, extra={"is_audit": True})

    def check_cost(self, selection: Selection) -> None:
        """Refuse patterns that would take too long to match against this server's channels."""
        if selection.has_wildcards:
            selection.check_cost({name: ring.catalog.channels for name, ring in self.rings.items()})

    def width(self, selection: Selection) -> int:
        """Return an upper bound on how many channels a selection matches."""
        if not selection.has_wildcards:
            return len(selection.patterns)
        reached = (ring for name, ring in self.rings.items() if selection.reaches(name))
        return sum(len(ring.catalog.channels) for ring in reached)

    async def matching(
        self, selection: Selection, source: str, names: Collection[str]
    ) -> Collection[str]:
        """Return those of a source's channel names that match, in a thread if there are many."""
        if len(names) <= _NARROW and selection.steps(source, names) <= _LIGHT_STEPS:
            await asyncio.sleep(0)  # there may be thousands of sources to come
            return selection.ranks(source, names)
        return await asyncio.wrap_future(self._wide.submit(lambda: selection.ranks(source, names)))

    async def read_ring(self, ring: Ring, frame: int, work: Callable[[RingView], T]) -> T | None:
        """Run `work` on a view of a ring's frames from `frame` on. It may be newer than `ring`.

        Cached frames are read at once, and others in a thread. Returns None if the ring was
        deleted.
        """
        if max(frame, ring.first) >= ring.cache.first:
            return work(RingView(ring))

        def on_disk(snapshot: Snapshot) -> T | None:
            current = snapshot.rings.get(ring.name)
            return work(snapshot.view(ring.name)) if current and current.id == ring.id else None

        return await self._read(self._streaming, on_disk)

    async def _read(self, readers: ThreadPool, work: Callable[[Snapshot], T]) -> T:
        def run() -> T:
            with self.store.snapshot() as snapshot:
                return work(snapshot)

        return await asyncio.wrap_future(readers.submit(run))

    def _cpu_seconds(self) -> float:
        """Return the CPU time that the event loop and the writer have used so far."""
        return time.thread_time() + self.store.writer_seconds

    def _committed(self, rings: RingTable, names: set[str]) -> None:
        self._soon(partial(self._publish, rings, names))

    def _soon(self, callback: Callable[[], None]) -> None:
        """Run a callback on the loop, after those that other threads have left for it."""
        self._callbacks.append(callback)
        if threading.get_ident() == self._thread:
            self._run_callbacks()
        elif not self._woken:
            self._woken = True
            self._loop.call_soon_threadsafe(self._run_callbacks)

    def _run_callbacks(self) -> None:
        self._woken = False
        while self._callbacks:
            self._callbacks.popleft()()

    def _publish(self, rings: RingTable, names: set[str]) -> None:
        """Make a commit's rings current, and notify the watchers of the changed `names`."""
        self.rings = rings
        self.shared.clear()
        for watcher in self.watchers:
            for name in names:
                if watcher.reaches(name):
                    watcher.notice(name, rings.get(name))
                if name not in rings:
                    watcher.forget(name)
