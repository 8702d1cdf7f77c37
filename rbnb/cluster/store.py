"""A store whose rings are copies of the cluster's. The server's own sources stay its own.

Its changes are called on the event loop, where it also talks to NATS.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from rbnb.cluster import entries
from rbnb.cluster.directory import Directory
from rbnb.cluster.jetstream import ANSWER_SECONDS, NO_STREAM, JetStream, JetStreamError
from rbnb.cluster.replica import Replica, RingDeleted
from rbnb.config.links import ClusterConfig
from rbnb.model.block import Block
from rbnb.model.channel import SHARED_UNFIT, Channel
from rbnb.model.errors import Damaged, Error, InvalidArgument, StorageFull, Unavailable, Unreachable
from rbnb.model.limits import UNLIMITED, Limits, LimitsRequest
from rbnb.model.names import is_servers_own
from rbnb.server.leases import Claim
from rbnb.store.archive.disk_space import WrappingRing
from rbnb.store.archive.folder_id import CLUSTER_ID_PREFIX, read_id, write_id
from rbnb.store.changes import bytes_on_disk, existing, wrapping_of
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.view import RingView
from rbnb.store.store import Store
from rbnb.system.clocks import read_clocks
from rbnb.system.coroutines import until_all
from rbnb.system.thread_pool import ThreadPool

T = TypeVar("T")

_AT_ONCE = 16  # rings that one call refreshes
_SPARE_BYTES = 256 << 10


class ClusterStore(Store):
    """It is of no use until it has joined."""

    def __init__(
        self, folder: Path, memory: int, max_disk: int, log: logging.Logger, config: ClusterConfig
    ) -> None:
        super().__init__(folder, memory, max_disk, log)
        self.nats = JetStream(config, log)
        self.directory = Directory(self.nats)
        self.replicas: dict[str, Replica] = {}
        # Called when a session has opened a ring at another server, and told if it took it over.
        self.on_opened: Callable[[str, str, bool], object] = lambda name, session, takeover: None
        # Called with a ring's name, id and end, before its copy is dropped.
        self.on_deleted: Callable[[str, str, int], object] = lambda name, ring_id, end: None
        self._folder = folder
        self._tasks: set[asyncio.Task[Any]] = set()
        self._attendants: set[Callable[[str], None]] = set()
        self._dropping: dict[str, asyncio.Future[Any]] = {}  # the copies of deleted rings
        self._looker = ThreadPool("rbnb-reader", 1)
        self._unapplied: dict[str, int] = {}  # the bytes that are on their way to each ring

    async def join(self) -> None:
        replicas = [name for name in self.rings if not is_servers_own(name)]
        if replicas and not self.id.startswith(CLUSTER_ID_PREFIX):
            raise self._foreign(replicas, "of its own")
        await self.nats.connect()
        await self.directory.open()
        if self.id != self.directory.cluster_id:
            if replicas:
                raise self._foreign(replicas, "of another cluster, or of one that NATS has lost")
            self.id = self.directory.cluster_id
            write_id(self._folder, self.id)
        gone = [name for name in replicas if self.rings[name].id != self.directory.ids.get(name)]
        if lost := [name for name in gone if self.rings[name].id not in self.directory.deleted]:
            raise self._foreign(lost, "that NATS has lost")
        for name in gone:
            self._log.info("ring %r was deleted at another server", name)
            await asyncio.wrap_future(super().delete(name))
        self.directory.on_change = self._on_change
        self.spawn(self.directory.follow())

    async def leave(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
        await self.nats.close()

    def close(self) -> None:
        self._looker.close()
        super().close()

    async def look(self, name: str, work: Callable[[RingView], T]) -> T:
        def run() -> T:
            with self.snapshot() as snapshot:
                return work(snapshot.view(existing(snapshot.rings, name).name))

        return await asyncio.wrap_future(self._looker.submit(run))

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """A task that ends at the latest with the store. Its failure is for those who await it."""

        def ended(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            failure = None if task.cancelled() else task.exception()
            if failure and not isinstance(failure, Error):
                self._log.error("the cluster's store failed", exc_info=failure)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    async def refresh(self, reaches: Callable[[str], bool]) -> None:
        """Copy all that has been acknowledged so far, of the rings that a call reaches."""

        async def work() -> None:
            for name in names:
                await self._refresh(name)

        await self.directory.refresh()
        names = iter(reached := [*filter(reaches, self.directory.ids)])
        await until_all(*(work() for _ in reached[:_AT_ONCE]))
        if gone := [each for name, each in self._dropping.items() if reaches(name)]:
            await asyncio.wait(gone)

    @contextmanager
    def following(self, reaches: Callable[[str], bool]) -> Iterator[None]:
        """Keep copying these rings, also those that are created meanwhile."""
        followed: dict[str, ExitStack] = {}

        def attend(name: str) -> None:
            if name in followed:
                followed.pop(name).close()
            if name in self.directory.ids and reaches(name):
                followed.setdefault(name, ExitStack()).enter_context(self._replica(name).followed())

        self._attendants.add(attend)
        try:
            for name in [*self.directory.ids]:
                attend(name)
            yield
        finally:
            self._attendants.remove(attend)
            for stack in followed.values():
                stack.close()

    def open(
        self, name: str, wish: LimitsRequest, writer: Callable[[bytes], bytes]
    ) -> Future[Ring | None]:
        if is_servers_own(name):
            return super().open(name, wish, writer)
        assert isinstance(writer, Claim)

        async def work() -> Ring:
            if name not in self.directory.ids:
                self.budget.check_count(name, len(self.directory.ids))
            ring = self.rings.get(name)
            limits = ring.limits.grown(wish)[0] if ring else Limits.new(wish)
            if limits.archive and not (ring and ring.archived):
                self._check_disk(ring.cache.footprint if ring else 0)
            await self.directory.create(name)
            entry = entries.opening(wish, writer, self.space.default_max_bytes())
            write = partial(self._write_entry, name, entry, ANSWER_SECONDS)
            return await self.nats.retrying(write)

        return self._promise(work())

    def append(
        self,
        name: str,
        block: Block | None,
        channels: Sequence[tuple[str, Channel]],
        *,
        expected: bytes,
        writer: bytes,
    ) -> Future[Ring | None]:
        if is_servers_own(name):
            return super().append(name, block, channels, expected=expected, writer=writer)
        entry = entries.appending(block, channels, expected, writer, read_clocks())

        async def work() -> Ring:
            size = bytes_on_disk(block, len(channels))
            try:
                if size and (ring := self.rings.get(name)):
                    added = {*dict(channels), *(block.places if block else ())}
                    added = added.difference(ring.catalog.channels, [SHARED_UNFIT])
                    self.budget.check_channels(len(added), self.rings)
                    self._check_room(
                        ring, size, wrapping=wrapping_of(ring, block) if block else None
                    )
                with self._on_its_way(name, size):
                    return await self._write_entry(name, entry)
            except StorageFull as refusal:
                self.refused = {**self.refused, name: str(refusal)}
                raise

        return self._promise(work())

    def append_now(self, name: str, block: Block, expected: bytes, writer: bytes) -> bool:
        return False

    def resize(self, name: str, wish: LimitsRequest) -> Future[Ring | None]:
        if is_servers_own(name):
            return super().resize(name, wish)

        async def work() -> Ring:
            ring = existing(self.rings, name)
            limits = ring.limits.resized(wish)
            self.changes.check_memory(ring, limits, self.rings, 2)
            if limits.archive and not ring.archived:
                self._check_disk(ring.cache.footprint)
            return await self._write_entry(name, entries.resizing(wish, read_clocks()))

        return self._promise(work())

    def clear(self, name: str) -> Future[Ring | None]:
        if is_servers_own(name):
            return super().clear(name)
        return self._promise(self._write_entry(name, entries.clearing(read_clocks())))

    def delete(self, name: str, end: int = 0) -> Future[Ring | None]:
        """`end` is the ring's, so that a server whose copy lags can tell its sinks their loss."""
        if is_servers_own(name):
            return super().delete(name)

        async def work() -> None:
            if ring_id := self.directory.ids.get(name):
                await self.directory.delete(name, ring_id, end)
            if dropping := self._dropping.get(name):
                await asyncio.wait([dropping])

        return self._promise(work())

    def _identify(self, folder: Path) -> str:
        return read_id(folder)

    def _age(self, name: str) -> None:
        """Only the log may change a copy."""
        if is_servers_own(name):
            super()._age(name)

    def _foreign(self, names: list[str], whose: str) -> InvalidArgument:
        return InvalidArgument(
            f"{self._folder} holds rings {whose}, such as {names[0]!r}: give the cluster's server"
            " an empty folder, serve this one without --cluster, and copy with `rbnb mirror`"
        )

    def _promise(self, work: Coroutine[Any, Any, Ring | None]) -> Future[Ring | None]:
        done: Future[Ring | None] = Future()
        done.set_running_or_notify_cancel()

        def ended(task: asyncio.Task[Ring | None]) -> None:
            if task.cancelled():
                done.set_exception(Unavailable("the server is stopping"))
            elif failure := task.exception():
                done.set_exception(failure)
            else:
                done.set_result(task.result())

        self.spawn(work).add_done_callback(ended)
        return done

    async def _write_entry(self, name: str, entry: entries.Entry, seconds: float = 0) -> Ring:
        if name not in self.directory.ids:
            raise RingDeleted(f"ring {name!r} was deleted")
        return await self._replica(name).write(entry, seconds)

    def _replica(self, name: str) -> Replica:
        if name not in self.replicas:
            self.replicas[name] = Replica(self, name, self.directory.ids[name])
        return self.replicas[name]

    async def _refresh(self, name: str) -> None:
        while name in self.directory.ids:
            replica = self._replica(name)
            try:
                return await replica.refresh()
            except (RingDeleted, Unreachable) as error:
                if isinstance(error, JetStreamError) and error.code == NO_STREAM:
                    await self.directory.refresh()
                    if self.replicas.get(name) is replica:
                        raise Damaged(f"JetStream has lost the log of ring {name!r}") from None
                elif self.replicas.get(name) is replica:
                    raise

    def _on_change(self, name: str) -> None:
        if name not in self.directory.ids:
            if replica := self.replicas.pop(name, None):
                replica.drop()
                self.on_deleted(name, replica.id, self.directory.deleted[replica.id])
            self.on_opened(name, "", True)  # no lease outlives its ring
            # The store takes changes in order, so this comes before any of a new ring's.
            dropping = asyncio.wrap_future(self.apply(name, lambda rings, commit: None, frees=True))
            self._dropping[name] = dropping
            dropping.add_done_callback(lambda _: self._dropping.pop(name, None))
        for attend in self._attendants:
            attend(name)

    @contextmanager
    def _on_its_way(self, name: str, nbytes: int) -> Iterator[None]:
        self._unapplied[name] = self._unapplied.get(name, 0) + nbytes
        try:
            yield
        finally:
            if left := self._unapplied.pop(name, 0) - nbytes:
                self._unapplied[name] = left

    def _check_room(self, ring: Ring, nbytes: int, *, wrapping: WrappingRing | None) -> None:
        """Before the log has it: a copy that cannot take an entry cannot take those after it."""
        try:
            if ring.archived:
                self._check_disk(nbytes, wrapping)
            else:
                footprint = ring.footprint + self._unapplied.get(ring.name, 0) + nbytes * 3 // 2
                self.budget.check_memory(ring.name, footprint + 4096, self.rings)
        except StorageFull:
            if ring.limits.max_age != UNLIMITED:
                self.spawn(self._write_entry(ring.name, entries.aging(read_clocks())))
            raise

    def _check_disk(self, nbytes: int, wrapping: WrappingRing | None = None) -> None:
        usage = self.space.usage()
        needed = 2 * (nbytes + sum(self._unapplied.values())) + _SPARE_BYTES
        if usage.room < needed and not self.space.lets_wrap(wrapping, usage):
            raise StorageFull(f"the archive takes no more frames, since {usage.limit}")
