"""All the rings of a server, and the one thread that changes them.

The thread takes every change that is waiting, applies them in order, and makes one synced commit.
Only then does it publish the new rings and resolve the futures. So whatever a reader can see has
been acknowledged, or is about to be. While it is idle, `append_now` may stand in for it.
"""

import logging
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from time import thread_time
from typing import NamedTuple, TypeAlias

import lmdb

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged, Error, InvalidArgument, Overrun, StorageFull
from rbnb.model.limits import UNLIMITED, LimitsRequest
from rbnb.store.archive import FORMAT_VERSION, doubled, keys
from rbnb.store.archive.block_reader import ArchiveBlocks, ArchiveKeyValues, scan
from rbnb.store.archive.commit import Commit
from rbnb.store.archive.disk_space import DiskSpace
from rbnb.store.archive.environment import Archive
from rbnb.store.archive.folder_id import (
    CLUSTER_ID_PREFIX,
    ID_FILE,
    new_server_id,
    read_id,
    write_id,
)
from rbnb.store.archive.loader import load_rings
from rbnb.store.budget import MemoryBudget
from rbnb.store.changes import Changes, existing
from rbnb.store.damage import ChecksumError, DamagedFrames
from rbnb.store.ring.ring import Ring, new_ring_id
from rbnb.store.ring.stored_block import BlockHeader
from rbnb.store.ring.table import RingTable
from rbnb.store.ring.view import ChannelView, RingView
from rbnb.system.clocks import read_clocks

Change: TypeAlias = Callable[[RingTable, Commit], Ring | None]  # None removes the ring
Listener: TypeAlias = Callable[[RingTable, set[str]], None]

# How much of the reserve on disk a change may use up. Opening a source needs a little, since a
# writer that cannot reconnect would never learn that there is room again.
_FOR_FRAMES, _FOR_WRAPPING, _FOR_BOOKKEEPING, _FOR_DELETING = 0.0, 0.4, 0.5, 1.0
_QUICK_BYTES = 16 << 10


class _Waiting(NamedTuple):
    name: str
    apply: Change
    done: Future[Ring | None]
    reserve: float


class Snapshot:
    """Every ring at one moment. Its views are good only until the snapshot ends."""

    def __init__(self, rings: RingTable, transaction: lmdb.Transaction) -> None:
        self.rings = rings
        self._transaction = transaction

    def view(self, name: str) -> RingView:
        ring = self.rings[name]
        return RingView(
            ring, ArchiveBlocks(self._transaction, ring), ArchiveKeyValues(self._transaction)
        )

    def headers(self, name: str) -> Iterator[BlockHeader]:
        """Of all blocks of a ring, oldest first. A damaged one gets a stand-in."""
        ring = self.rings[name]
        blocks, first = ArchiveBlocks(self._transaction, ring), ring.floor
        while first < ring.cache.first:
            try:
                header = blocks.header(first)
            except DamagedFrames as damage:
                start = max(first, ring.first)
                rest = ring._replace(floor=first, first=start) if start > ring.first else ring
                header = ArchiveBlocks(self._transaction, rest).estimated_header(damage.end)
            yield header
            first = header.end
        yield from (stored.header for stored in ring.cache)

    def reopen_channel(self, source: str, ring_id: str, name: str) -> ChannelView:
        """A channel that was being read in an earlier snapshot."""
        ring = self.rings.get(source)
        if ring is None or ring.id != ring_id:
            raise Overrun(f"ring {source!r} was deleted while '{source}/{name}' was read")
        return self.view(source).channel(name)

    def kept(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes | None]]:
        """The records of `Store.keep`, from the key `start` on. One that is damaged is None."""
        for key, value in scan(self._transaction, prefix, start):
            try:
                yield bytes(key), doubled.payload_of(key, value)
            except ChecksumError:
                yield bytes(key), None


class Store:
    def __init__(self, folder: Path, memory: int, max_disk: int, log: logging.Logger) -> None:
        self._log = log
        # What is loaded lies scattered, and the kernel would read megabytes around each ring.
        self._archive = Archive(folder, readahead=False)
        self.budget = MemoryBudget(memory)
        self.space = DiskSpace(self._archive, max_disk)
        self.refused: dict[str, str] = {}  # for each ring whose frames find no room, why
        try:
            self._load()
            self.id = self._identify(folder)
            self._archive.read_ahead()
        except BaseException:
            self._archive.close()
            raise
        # Called in the thread that made a commit, with the rings and the names that changed.
        self.listener: Listener = lambda rings, names: None
        self._commit_number = self._archive.last_commit
        self._published = threading.Condition()
        self._changing = threading.Lock()
        self.writer_seconds = 0.0  # of CPU, so far
        # Bounded by its callers: each stream has only a few changes under way.
        self._waiting: queue.SimpleQueue[_Waiting | None] = queue.SimpleQueue()
        self.changes = Changes(self.space, self.budget, self.unopened)
        self._thread = threading.Thread(target=self._write, name="rbnb-writer", daemon=True)
        self._thread.start()

    async def join(self) -> None:
        """On the server's event loop, before it serves. This store needs nobody else."""

    async def leave(self) -> None:
        """Likewise, before `close`."""

    async def refresh(self, reaches: Callable[[str], bool]) -> None:
        """Bring these rings up to date, if other servers write them too."""

    def following(self, reaches: Callable[[str], bool]) -> AbstractContextManager[None]:
        """And keep them so."""
        return nullcontext()

    def close(self) -> None:
        """Finish the changes that are waiting. No snapshot may be open."""
        self._waiting.put(None)
        self._thread.join()
        self.changes.close()
        self._archive.close()

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        while True:
            with self._reading() as transaction:
                number = transaction.id()
                with self._published:
                    # LMDB shows a commit a moment before its rings are published.
                    while self._commit_number < number:
                        self._published.wait()
                    rings, current = self.rings, self._commit_number == number
                if current:
                    yield Snapshot(rings, transaction)
                    return

    def open(
        self, name: str, request: LimitsRequest, writer: Callable[[bytes], bytes]
    ) -> Future[Ring | None]:
        """Create a ring or grow it, and replace its writer state by a function of the old one."""
        apply = self.changes.opening(name, request, writer, new_ring_id())
        return self._submit(name, apply, _FOR_BOOKKEEPING)

    def append(
        self,
        name: str,
        block: Block | None,
        channels: Sequence[tuple[str, Channel]],
        *,
        expected: bytes,
        writer: bytes,
    ) -> Future[Ring | None]:
        """Add frames and set the writer state, but only if that is still the `expected` one.

        This fences a displaced writer, and stops whatever was queued behind a refused append.
        """
        states, like = (expected, writer), self.rings.get(name)
        apply = self.changes.appending(name, block, channels, states, read_clocks(), like)
        return self._submit(name, apply, _FOR_FRAMES if block or channels else _FOR_BOOKKEEPING)

    def append_now(self, name: str, block: Block, expected: bytes, writer: bytes) -> bool:
        """As `append`, in the caller's thread, which saves two switches. Returns whether it did.

        It does only what is quick and needs no disk, and leaves every refusal to `append`.
        """
        if block.nbytes > _QUICK_BYTES or not self._changing.acquire(blocking=False):
            return False
        try:
            before = self.rings.get(name)
            if before is None or before.archived or before.writer != expected:
                return False
            ring = before.appended(
                block, (), writer, read_clocks(), commit := Commit(self._archive)
            )
            rings = self.rings.copy()
            rings.put(name, ring)
            new_channels = ring.catalog.channels is not before.catalog.channels
            if (
                rings.cached_bytes > self.budget.memory
                or new_channels
                or commit.warnings
                or name in self.refused
            ):
                return False
            self._publish(rings, {name}, self._commit_number)
        except Error:
            return False
        finally:
            self._changing.release()
        return True

    def keep(
        self, records: Mapping[bytes, bytes | None], name: str, block: Block | None
    ) -> Future[Ring | None]:
        """Change records that belong to no ring, and in the same commit add to the server's own."""

        def apply(rings: RingTable, commit: Commit) -> Ring | None:
            ring = append(rings, commit) if append else rings.get(name)
            commit.keep(records)
            return ring

        append = block and self.changes.appending(name, block, (), (b"", b""), read_clocks(), None)
        return self._submit(name, apply, _FOR_FRAMES if block else _FOR_BOOKKEEPING)

    def resize(self, name: str, request: LimitsRequest) -> Future[Ring | None]:
        return self._submit(name, self.changes.resizing(name, request), _FOR_DELETING)

    def clear(self, name: str) -> Future[Ring | None]:
        return self._submit(name, self.changes.clearing(name), _FOR_DELETING)

    def rewrite(self, name: str, change: Callable[[Block], Block]) -> Future[Ring | None]:
        """Change every block of one of the server's own rings."""
        return self._submit(
            name, lambda rings, commit: existing(rings, name).rewritten(change, commit), _FOR_FRAMES
        )

    def delete(self, name: str) -> Future[Ring | None]:
        def apply(rings: RingTable, commit: Commit) -> None:
            existing(rings, name)

        return self._submit(name, apply, _FOR_DELETING)

    def apply(self, name: str, apply: Change, *, frees: bool) -> Future[Ring | None]:
        """Any change of one ring. One that `frees` room may use the reserve on disk."""
        return self._submit(name, apply, _FOR_DELETING if frees else _FOR_FRAMES)

    def _age(self, name: str) -> None:
        """Frames expire as newer ones are stored, so a ring that is refused would never shrink."""
        if name in self.rings and self.rings[name].limits.max_age != UNLIMITED:
            self._submit(name, self.changes.aging(name, read_clocks()), _FOR_DELETING)

    def _submit(self, name: str, apply: Change, reserve: float) -> Future[Ring | None]:
        done: Future[Ring | None] = Future()
        done.set_running_or_notify_cancel()  # once queued, it happens, even if its caller leaves
        self._waiting.put(_Waiting(name, apply, done, reserve))
        return done

    def _identify(self, folder: Path) -> str:
        if (found := read_id(folder)).startswith(CLUSTER_ID_PREFIX):
            raise InvalidArgument(  # or it would serve old data, and take frames that fail over
                f"{folder} is a cluster's: give --cluster, or delete {folder / ID_FILE}"
                " to take it out of the cluster for good"
            )
        if found:
            return found
        try:
            write_id(folder, fresh := new_server_id())
        except OSError as error:  # a server must start on a full disk, to be given room
            self._log.warning("mirrors will not know this server after a restart: %s", error)
        return fresh

    def _load(self) -> None:
        while True:
            commit = Commit(self._archive)
            try:
                rings, self.unopened = load_rings(commit, self._log)
                commit.finish()
            except lmdb.Error as error:
                failure = self._archive.explain(error)
                commit.abort()
                if not self._make_room(error, _FOR_DELETING):
                    raise failure from None
            else:
                self.rings = RingTable(rings)
                return
            finally:
                commit.abort()

    @contextmanager
    def _reading(self) -> Iterator[lmdb.Transaction]:
        try:
            with self._archive.reading() as transaction:
                yield transaction
        except lmdb.Error as error:
            raise Damaged(f"cannot read the archive in {self._archive.folder}: {error}") from None

    def _write(self) -> None:
        while True:
            waiting = [self._waiting.get()]
            while not self._waiting.empty():
                waiting.append(self._waiting.get())
            if changes := [change for change in waiting if change]:
                with self._changing:
                    self._run(changes)
                self.writer_seconds = thread_time()
            if None in waiting:
                return
            del waiting, changes  # or an idle server would keep its last blocks

    def _run(self, changes: list[_Waiting], *, small_parts: bool = False) -> None:
        commit = Commit(self._archive, small_parts=small_parts)
        rings = self.rings.copy()
        try:
            outcomes = [self._apply(change, rings, commit) for change in changes]
            names = {change.name for change in changes} | self.budget.evict(rings, commit)
            for name in names:
                ring, saved = rings.get(name), self.rings.get(name)
                if ring is not saved and ring and ring.archived:
                    commit.save(ring, saved if saved and saved.archived else None)
            commit.finish()
        except Exception as error:
            commit.abort()
            wraps = self.space.is_wrapping
            self.space.settle(failed=True)
            self._retry(changes, error, wraps=wraps, small_parts=small_parts)
            return
        self.space.settle(failed=False)
        for warning in commit.warnings:
            self._log.warning("%s", warning)
        self._publish(rings, names, self._archive.last_commit)
        for change, outcome in zip(changes, outcomes, strict=True):
            self._finish(change, outcome)

    def _publish(self, rings: RingTable, names: set[str], number: int) -> None:
        with self._published:
            self.rings, self._commit_number = rings, number
            # Within the lock, so that the listener knows of a commit before any snapshot does.
            self.listener(rings, names)
            self._published.notify_all()

    def _finish(self, change: _Waiting, outcome: Ring | Error | None) -> None:
        name = change.name
        if isinstance(outcome, Error):
            if isinstance(outcome, StorageFull) and change.reserve == _FOR_FRAMES:
                self.refused = {**self.refused, name: str(outcome)}
                self._age(name)
            change.done.set_exception(outcome)
            return
        if name in self.refused and (outcome is None or change.reserve == _FOR_FRAMES):
            self.refused = {other: why for other, why in self.refused.items() if other != name}
        change.done.set_result(outcome)

    def _retry(
        self, changes: list[_Waiting], error: Exception, *, wraps: bool, small_parts: bool
    ) -> None:
        if len(changes) > 1:  # so that a change fails only for a reason of its own
            for change in changes:
                self._run([change])
            return
        failure, (change,) = self._explain(error), changes
        no_room = isinstance(error, lmdb.Error) and isinstance(failure, StorageFull)
        if no_room and wraps and not (small_parts or isinstance(error, lmdb.MapFullError)):
            self._recycle()
            self._run(changes, small_parts=True)  # these fit however scattered the free pages are
        elif no_room and self._make_room(error, _FOR_WRAPPING if wraps else change.reserve):
            self._run(changes, small_parts=small_parts)
        else:
            self._finish(change, (no_room and self.space.unusable_pages()) or failure)

    def _recycle(self) -> None:
        """LMDB uses freed pages again only two commits later, so make two that change nothing."""
        for _ in range(2):
            commit = Commit(self._archive)
            with suppress(lmdb.Error):
                commit.put(keys.VERSION, FORMAT_VERSION)
                commit.finish()
            commit.abort()
            self._publish(self.rings, set(), self._archive.last_commit)

    def _make_room(self, error: Exception, reserve: float) -> bool:
        """After a commit has failed. Returns whether it is worth trying again."""
        if isinstance(error, lmdb.MapFullError):
            return self._archive.grow_map()
        return isinstance(self._explain(error), StorageFull) and self.space.release(reserve)

    def _apply(self, change: _Waiting, rings: RingTable, commit: Commit) -> Ring | Error | None:
        before, writes = rings.get(change.name), commit.writes
        try:
            ring = change.apply(rings, commit)
            if ring:
                self.budget.check(ring, rings)
        except Error as refusal:
            if commit.writes != writes:
                raise
            return refusal
        if before and before.archived and not (ring and ring.archived):
            commit.erase(before)
        rings.put(change.name, ring)
        return ring

    def _explain(self, error: Exception) -> Error:
        if isinstance(error, lmdb.Error):
            return self._archive.explain(error)
        if isinstance(error, Error):
            return error
        self._log.error("a change to the store failed", exc_info=error)
        return Error("the server failed to store the change; see its log")
