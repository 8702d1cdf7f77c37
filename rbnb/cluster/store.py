"""`ClusterStore`: a store that writes each change to the ring's log before it takes effect."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from rbnb.cluster import ID_PREFIX
from rbnb.cluster.appender import Appender
from rbnb.cluster.batch import MoveReplica, RingGone, kept_names
from rbnb.cluster.capacity import CapacityCheck
from rbnb.cluster.directory import Directory
from rbnb.cluster.entries import LogEntry, NoteRename
from rbnb.cluster.fence import Premise
from rbnb.cluster.jetstream import ANSWER_SECONDS, NO_STREAM, JetStream, JetStreamError
from rbnb.cluster.log import StreamLog, new_tag
from rbnb.cluster.log_trimmer import LogTrimmer
from rbnb.cluster.replica import Replica
from rbnb.config.links import ClusterConfig
from rbnb.model.errors import Damaged, Error, InvalidArgument, StorageFull, Unavailable, Unreachable
from rbnb.model.limits import Limits
from rbnb.model.names import is_servers_own
from rbnb.store import (
    Append,
    Change,
    CommitListener,
    Delete,
    LocalStore,
    Open,
    Purpose,
    RenameRing,
    Ring,
    RingTable,
    Snapshot,
    Store,
    StoreStatus,
)
from rbnb.system.coroutines import cancel_and_wait, until_all
from rbnb.system.thread_pool import ThreadPool

T = TypeVar("T")

_REFRESHED_AT_ONCE = 16  # how many rings one call of `refresh` works on at a time


class ClusterStore(Store):
    """Wraps a `LocalStore`, which holds this server's replicas and serves all reads.

    The server's own sources, such as `_log`, are not shared, so their changes go straight to the
    local store. Call `join` first. Any thread may read, but all else must run on the event loop.
    """

    def __init__(self, local: LocalStore, config: ClusterConfig, log: logging.Logger) -> None:
        self.local = local
        self.nats = JetStream(config, log)
        self.directory = Directory(self.nats)
        self.replicas: dict[str, Replica] = {}
        # Called with a ring's name and a session, when that session has opened the ring at another
        # server. The third argument says whether it was a takeover.
        self.on_opened: Callable[[str, str, bool], object] = lambda name, session, takeover: None
        self.on_renamed: Callable[[str], object] = lambda name: None  # given a ring's old name
        # Called with a ring's name, id and end, before its replica is dropped or renamed.
        self.on_gone: Callable[[str, str, int], object] = lambda name, ring_id, end: None
        self._appenders: dict[str, Appender] = {}  # by ring id, one for each replica
        self._log = log
        self._capacity = CapacityCheck(local)
        # For each ring whose frames were refused for lack of room: its end at that time, and why.
        self._refused: dict[str, tuple[int, str]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._directory_listeners: set[Callable[[str], None]] = set()
        # By name, the last local change that drops or moves a replica, until it has finished.
        self._unsettled: dict[str, asyncio.Future[Any]] = {}
        self._readers = ThreadPool("rbnb-reader", 2)  # for late frames and for checkpoints

    async def join(self) -> None:
        """Connect to NATS, and check that the folder's rings are replicas of this cluster's."""
        rings = self.rings
        shared = [name for name in rings if not is_servers_own(name)]
        if shared and not self.id.startswith(ID_PREFIX):
            raise self._foreign_rings_error(shared, "of its own")
        await self.nats.connect()
        await self.directory.open()
        if self.id != self.directory.cluster_id:
            if shared:
                whose = "of another cluster, or of one that NATS has lost"
                raise self._foreign_rings_error(shared, whose)
            self.local.set_id(self.directory.cluster_id)
        listed = set(self.directory.ids.values())
        gone = [name for name in shared if rings[name].id not in listed]
        if lost := [name for name in gone if rings[name].id not in self.directory.deleted]:
            raise self._foreign_rings_error(lost, "that NATS has lost")
        for name in gone:
            self._log.info("ring %r was deleted at another server", name)
            await asyncio.wrap_future(self.local.submit(Delete(name)))
        await self._take_new_names()
        self.directory.on_change = self._on_directory_change
        self.directory.on_renamed = self._on_renamed
        self.spawn(self.directory.follow())

    async def leave(self) -> None:
        """Cancel the store's tasks, and disconnect from NATS."""
        while self._tasks:
            await cancel_and_wait(*self._tasks)
        await self.nats.close()

    def close(self) -> None:
        """Stop the reader threads.

        Call this after `leave`, and before the local store is closed.
        """
        self._readers.close()

    @property
    def id(self) -> str:
        return self.local.id

    @property
    def rings(self) -> RingTable:
        return self.local.rings

    @property
    def writer_seconds(self) -> float:
        return self.local.writer_seconds

    def snapshot(self) -> AbstractContextManager[Snapshot]:
        return self.local.snapshot()

    def set_listener(self, listener: CommitListener) -> None:
        self.local.set_listener(listener)

    def status(self) -> StoreStatus:
        status, rings = self.local.status(), self.rings
        # A ring that has grown since, through whichever server, is no longer being refused.
        refused = {
            name: why
            for name, (end, why) in self._refused.items()
            if name in rings and rings[name].end == end
        }
        return status._replace(refused={**status.refused, **refused})

    def submit(self, change: Change) -> Future[Ring | None]:
        if is_servers_own(change.name):
            return self.local.submit(change)
        # These three change the directory. All else needs only the ring's log.
        if isinstance(change, Open):
            return self._as_future(self._open(change))
        if isinstance(change, Delete):
            return self._as_future(self.delete(change.name))
        if isinstance(change, RenameRing):
            return self._as_future(self.rename(change.name, change.new_name))
        return self._as_future(self._check_and_write(change))

    async def delete(self, name: str, end: int = 0) -> None:
        """Delete a ring from the cluster.

        `end` is the ring's end, if known. A server whose replica lags uses it to tell its sinks how
        many frames they lost.
        """
        if ring_id := self.directory.ids.get(name):
            await self.directory.delete(name, ring_id, end)
        await self._settled(name.__eq__)

    async def rename(self, name: str, new_name: str, end: int = 0) -> Ring | None:
        """Rename a ring, and return this server's replica, if any. `end` is as for `delete`."""
        ring_id, renames = await self.directory.rename(name, new_name, end)
        # Another server may not have heard yet, and still take its writer's frames for this ring.
        note = LogEntry.of(NoteRename(new_name), Premise(renames)).encode()
        log = StreamLog(self.nats, ring_id)
        await self.nats.retrying(lambda: log.append(new_tag(), note, seconds=ANSWER_SECONDS))
        await self._settled(new_name.__eq__)
        return self.rings.get(new_name)

    async def refresh(self, matches: Callable[[str], bool]) -> None:
        """Apply every change to the matching rings that any server has acknowledged so far."""

        async def work() -> None:
            for name in names:
                await self._refresh(name)

        await self.directory.refresh()
        names = iter(matching := [*filter(matches, self.directory.ids)])
        await until_all(*(work() for _ in matching[:_REFRESHED_AT_ONCE]))
        await self._settled(matches)

    @contextmanager
    def following(self, matches: Callable[[str], bool]) -> Iterator[None]:
        """Keep applying the logs of the matching rings, also of those that are created later."""
        followed: dict[str, ExitStack] = {}

        def update(name: str) -> None:
            if name in followed:
                followed.pop(name).close()
            if name in self.directory.ids and matches(name):
                followed.setdefault(name, ExitStack()).enter_context(self._replica(name).followed())

        self._directory_listeners.add(update)
        try:
            for name in [*self.directory.ids]:
                update(name)
            yield
        finally:
            self._directory_listeners.remove(update)
            for stack in followed.values():
                stack.close()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Start a task that `leave` will cancel. Only unexpected exceptions are logged."""

        def ended(task: asyncio.Task[T]) -> None:
            self._tasks.discard(task)
            failure = None if task.cancelled() else task.exception()
            if failure and not isinstance(failure, Error):
                self._log.error("the cluster's store failed", exc_info=failure)

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task

    def _as_future(self, work: Coroutine[Any, Any, Ring | None]) -> Future[Ring | None]:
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

    async def _open(self, change: Open) -> Ring:
        if change.name not in self.directory.ids:
            self.local.budget.check_count(change.name, len(self.directory.ids))
        self._capacity.check(change)
        # The default size depends on the disk, so this server chooses it for all.
        change = replace(change, unsized=Limits.unsized(self.local.status().default_max_bytes))
        await self.directory.create(change.name)
        return await self.nats.retrying(partial(self._write_opening, change))

    async def _write_opening(self, change: Open) -> Ring:
        name = change.name
        while name not in self.directory.ids:  # it has been renamed or deleted meanwhile
            await self.directory.create(name)
        replica, ring = self._replica(name), self.rings.get(name)
        if change.claim and not (ring and ring.id == replica.id):
            # Any session that the claim means to displace has left with an earlier ring.
            change = replace(change, claim=replace(change.claim, after=""))
        return await replica.write(change, Premise(), ANSWER_SECONDS)

    async def _check_and_write(self, change: Change) -> Ring:
        name, ring = change.name, self.rings.get(change.name)
        has_frames = change.purpose is Purpose.FRAMES
        try:
            self._check_capacity(change, ring)
            with self._capacity.pending(change):
                changed = await self._write(change)
        except StorageFull as refusal:
            if has_frames and name in self.rings:
                self._refused[name] = self.rings[name].end, str(refusal)
            raise
        if has_frames:
            self._refused.pop(name, None)
        return changed

    def _check_capacity(self, change: Change, ring: Ring | None) -> None:
        try:
            self._capacity.check(change)
        except StorageFull:
            if ring and (remedy := change.when_full(ring)):
                self.spawn(self._write(remedy))
            raise

    async def _write(self, change: Change) -> Ring:
        if change.name not in self.directory.ids:
            raise RingGone(f"ring {change.name!r} was deleted or renamed")
        replica = self._replica(change.name)
        if isinstance(change, Append):
            return await self._appenders[replica.id].append(change)
        return await replica.write(change, Premise())

    def _replica(self, name: str) -> Replica:
        if name not in self.replicas:
            ring_id = self.directory.ids[name]
            log = StreamLog(self.nats, ring_id, f"ring {name!r}")
            self.replicas[name] = replica = Replica(
                name,
                ring_id,
                self.directory.former_names.get(ring_id, ()),
                log,
                LogTrimmer(name, ring_id, log, self.local, self._readers, self.spawn),
                self.local,
                self.spawn,
                lambda name, session, takeover: self.on_opened(name, session, takeover),
            )
            self._appenders[ring_id] = Appender(replica, self.local, self._readers)
        return self.replicas[name]

    async def _refresh(self, name: str) -> None:
        """Bring a replica up to date. If its ring is replaced meanwhile, turn to the new one."""
        while name in self.directory.ids:
            replica = self._replica(name)
            try:
                await replica.refresh()
                if replica.name == name:
                    return
            except (RingGone, Unreachable) as error:
                if isinstance(error, JetStreamError) and error.code == NO_STREAM:
                    await self.directory.refresh()
                    if self.replicas.get(name) is replica:
                        raise Damaged(f"JetStream has lost the log of ring {name!r}") from None
                elif self.replicas.get(name) is replica:
                    raise

    def _on_directory_change(self, name: str) -> None:
        """Drop a ring's replica if the ring was deleted, and tell the listeners in any case."""
        if name not in self.directory.ids:
            if replica := self.replicas.pop(name, None):
                replica.drop()
                del self._appenders[replica.id]
                self.on_gone(name, replica.id, self.directory.deleted[replica.id])
            self.on_opened(name, "", True)  # acts as a takeover, which ends the ring's lease
            self._refused.pop(name, None)
            self._settle(Delete(name, missing_ok=True), name)
        for listener in self._directory_listeners:
            listener(name)

    def _on_renamed(self, name: str, new_name: str, end: int) -> None:
        """Move a ring's replica to its new name. Writes that are under way learn their outcomes."""
        ring_id = self.directory.ids[new_name]
        former_names = self.directory.former_names[ring_id]
        if replica := self.replicas.pop(name, None):
            self.replicas[new_name] = replica
            replica.rename(new_name, former_names)
            self.on_gone(name, ring_id, end)
        self.on_renamed(name)
        self._refused.pop(name, None)
        self._settle(MoveReplica(name, ring_id, new_name, kept_names(former_names)), name, new_name)
        for listener in self._directory_listeners:
            listener(new_name)
            listener(name)

    def _settle(self, change: Change, *names: str) -> None:
        """Drop or move a replica, which concerns these names.

        The local store applies changes in order, so this comes before any later entry of a ring
        that has one of the names now.
        """

        def ended(_: object) -> None:
            self._unsettled = {n: each for n, each in self._unsettled.items() if each is not done}
            if failure := done.exception():
                self._log.error("the copy of ring %r stays as it was: %s", change.name, failure)

        done = asyncio.wrap_future(self.local.submit(change))
        self._unsettled.update(dict.fromkeys(names, done))
        done.add_done_callback(ended)

    async def _settled(self, matches: Callable[[str], bool]) -> None:
        if changes := [each for name, each in self._unsettled.items() if matches(name)]:
            await asyncio.wait(changes)

    async def _take_new_names(self) -> None:
        """Rename the replicas whose rings were renamed while this server was away."""
        names = {ring_id: name for name, ring_id in self.directory.ids.items()}
        aside, moves = list[MoveReplica](), list[MoveReplica]()
        for ring in self.rings.values():
            former_names = kept_names(self.directory.former_names.get(ring.id, ()))
            if former_names and (ring.name, ring.former_names) != (names[ring.id], former_names):
                # Rings may have swapped names, so each first gets one that no source can have.
                spare = f"{ring.id}?"
                aside.append(MoveReplica(ring.name, ring.id, spare, former_names))
                moves.append(MoveReplica(spare, ring.id, names[ring.id], former_names))
        for move in (*aside, *moves):
            await asyncio.wrap_future(self.local.submit(move))

    def _foreign_rings_error(self, names: list[str], whose: str) -> InvalidArgument:
        return InvalidArgument(
            f"{self.local.folder} holds rings {whose}, such as {names[0]!r}: give the cluster's"
            " server an empty folder, serve this one without --cluster, and copy with `rbnb mirror`"
        )
