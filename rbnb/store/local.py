"""`LocalStore`: the rings of one data folder, and the one thread that changes them.

The writer thread takes all changes that are waiting, applies them in order, and makes one synced
commit. Only then does it publish the new rings and resolve the futures. So whatever a reader can
see has been acknowledged, or is about to be.
"""

import logging
import queue
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from time import thread_time
from typing import NamedTuple

import lmdb

from rbnb.model.block import Block
from rbnb.model.errors import Damaged, Error, StorageFull
from rbnb.store.archive import FORMAT_VERSION, keys
from rbnb.store.archive.commit import Commit, PreparedBlock
from rbnb.store.archive.disk_space import DiskSpace, Purpose
from rbnb.store.archive.environment import Archive, new_server_id, read_id, write_id
from rbnb.store.archive.loader import load_rings
from rbnb.store.budget import MemoryBudget
from rbnb.store.changes.change import Change, ChangeContext
from rbnb.store.compaction.compactor import Compactor
from rbnb.store.interface import CommitListener, Store, StoreStatus
from rbnb.store.late.index_cache import IndexCache
from rbnb.store.late.policy import LatePolicy
from rbnb.store.ring.ring import SEAL_BYTES, Ring
from rbnb.store.ring.table import RingTable
from rbnb.store.snapshot import Snapshot
from rbnb.system.clocks import read_clocks
from rbnb.system.thread_pool import ThreadPool

# `append_now` takes blocks up to this size.
_QUICK_BYTES = 16 << 10
_INDEX_PARTS = 2  # the indexes of jumbled samples may take half as much as the memory budget


class _Queued(NamedTuple):
    """A change that waits for the writer thread."""

    change: Change
    done: Future[Ring | None]
    prepared: list[tuple[Block, Future[PreparedBlock]]]


class LocalStore(Store):
    """A `Store` whose rings are in memory and in the LMDB archive of one folder.

    `memory` is the budget for all caches, and `max_disk` the most that the archive may hold.
    """

    def __init__(
        self,
        folder: Path,
        memory: int,
        max_disk: int,
        log: logging.Logger,
        *,
        compress: bool = True,
    ) -> None:
        self.folder = folder
        self._log = log
        # Loading reads small, scattered records. With read-ahead, each would cost megabytes.
        self._archive = Archive(folder, readahead=False)
        self.budget = MemoryBudget(memory)
        self.sample_indexes = IndexCache(memory // _INDEX_PARTS)
        self.space = DiskSpace(self._archive, max_disk)
        self.refused: dict[str, str] = {}  # for each ring whose frames find no room, the reason
        try:
            self._load()
            self._id = read_id(folder) or self._new_id()
            self._archive.read_ahead()
        except BaseException:
            self._archive.close()
            raise
        self._listener: CommitListener = lambda rings, names: None
        self._commit_number = self._archive.last_commit  # the commit that `_rings` reflects
        self._published = threading.Condition()
        self._changing = threading.Lock()  # held by the writer thread, or by `append_now`
        self._writer_seconds = 0.0
        # The queue needs no limit, because each caller has only a few changes under way.
        self._queue: queue.SimpleQueue[_Queued | None] = queue.SimpleQueue()
        self._preparer = ThreadPool("rbnb-preparer", 1)
        self._thread = threading.Thread(target=self._write, name="rbnb-writer", daemon=True)
        self.compactor = Compactor(self, self.sample_indexes, log, compress=compress)
        self._thread.start()

    def close(self) -> None:
        """Finish the changes that are waiting, and release the folder. No snapshot may be open."""
        self.compactor.close()
        self._queue.put(None)
        self._thread.join()
        self._preparer.close()
        self._archive.close()

    @property
    def id(self) -> str:
        return self._id

    def set_id(self, text: str) -> None:
        write_id(self.folder, text)
        self._id = text

    @property
    def rings(self) -> RingTable:
        return self._rings

    @property
    def writer_seconds(self) -> float:
        return self._writer_seconds

    def set_listener(self, listener: CommitListener) -> None:
        self._listener = listener

    def status(self) -> StoreStatus:
        usage = self.space.usage()
        default_max_bytes = self.space.default_max_bytes(usage)
        problems = [*self.unopened.values(), *self.space.problems()]
        return StoreStatus(usage, default_max_bytes, self.budget.memory, self.refused, problems)

    @contextmanager
    def snapshot(self) -> Iterator[Snapshot]:
        """Open a reading transaction, and pair it with the rings of the same commit.

        If a later commit has been published in between, try again.
        """
        while True:
            with self._reading() as transaction:
                number = transaction.id()
                with self._published:
                    # LMDB shows a commit a moment before its rings are published.
                    while self._commit_number < number:
                        self._published.wait()
                    rings, current = self._rings, self._commit_number == number
                if current:
                    yield Snapshot(rings, transaction)
                    return

    def submit(self, change: Change) -> Future[Ring | None]:
        done: Future[Ring | None] = Future()
        done.set_running_or_notify_cancel()  # so that it cannot be cancelled
        # The writer spends half its time waiting for the disk. Another thread meanwhile makes the
        # checksums and summaries of large blocks.
        ring = self._rings.get(change.name)
        prepared = [
            (block, self._preparer.submit(partial(PreparedBlock.of, block)))
            for block in change.blocks
            if block.nbytes >= SEAL_BYTES and ring and ring.archived
            if ring.catalog.is_in_order(block)
        ]
        self._queue.put(_Queued(change, done, prepared))
        return done

    def append_now(
        self, name: str, block: Block, expected: bytes, writer: bytes, policy: LatePolicy
    ) -> bool:
        """Append a small block to a ring with no archive, if the writer thread is idle.

        Otherwise return False, as also for any refusal, late frame, new channel or warning. The
        caller then submits the append to the writer thread.
        """
        if block.nbytes > _QUICK_BYTES or not self._changing.acquire(blocking=False):
            return False
        try:
            before = self._rings.get(name)
            if before is None or before.archived or before.writer != expected:
                return False
            if not policy.is_needless(block, before.catalog):
                return False
            commit = Commit(self._archive)
            ring = before.appended(block, writer, read_clocks(), commit)
            rings = self._rings.copy()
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

    def _new_id(self) -> str:
        fresh = new_server_id()
        try:
            write_id(self.folder, fresh)
        except OSError as error:  # a server must start on a full disk, so that it can be given room
            self._log.warning("mirrors will not know this server after a restart: %s", error)
        return fresh

    def _load(self) -> None:
        """Load the rings, and note in `unopened`, by number, why the others cannot be opened.

        Loading writes if it salvages damage, so it may have to make room first.
        """
        while True:
            commit = Commit(self._archive)
            try:
                rings, self.unopened = load_rings(commit, self._log)
                commit.finish()
            except lmdb.Error as error:
                failure = self._archive.explain(error)
                commit.abort()
                if not self._make_room(error, Purpose.DELETING):
                    raise failure from None
            else:
                self._rings = RingTable(rings)
                return
            finally:
                commit.abort()

    @contextmanager
    def _reading(self) -> Iterator[lmdb.Transaction]:
        try:
            with self._archive.reading() as transaction:
                yield transaction
        except lmdb.Error as error:
            raise Damaged(f"cannot read the archive in {self.folder}: {error}") from None

    def _write(self) -> None:
        """Run the writer thread, until `close`."""
        while True:
            taken = [self._queue.get()]
            while not self._queue.empty():
                taken.append(self._queue.get())
            if batch := [queued for queued in taken if queued]:
                with self._changing:
                    self._commit(batch)
                self._writer_seconds = thread_time()
            if None in taken:
                return
            del taken, batch  # or an idle server would keep its last blocks

    def _commit(self, batch: list[_Queued], *, small_parts: bool = False) -> None:
        """Apply changes in one transaction, publish the rings, and resolve the futures."""
        commit = Commit(self._archive, small_parts=small_parts)
        rings = self._rings.copy()
        context = ChangeContext(
            commit, rings, self.space, self.budget, self.sample_indexes, self.unopened
        )
        try:
            outcomes = [self._apply(queued, context) for queued in batch]
            names = {queued.change.name for queued in batch} | self.budget.evict(rings, commit)
            names.update([each.name for each in outcomes if isinstance(each, Ring)])  # if renamed
            on_disk = {
                each.number: each for each in map(self._rings.get, names) if each and each.archived
            }
            for ring in map(rings.get, names):
                if ring and ring.archived and ring is not (saved := on_disk.get(ring.number)):
                    commit.save(ring, saved)
            commit.finish()
        except Exception as error:
            commit.abort()
            self.sample_indexes.clear()
            wraps = self.space.is_wrapping
            self.space.end_commit(failed=True)
            self._retry(batch, error, wraps=wraps, small_parts=small_parts)
            return
        self.space.end_commit(failed=False)
        for warning in commit.warnings:
            self._log.warning("%s", warning)
        self._publish(rings, names, self._archive.last_commit)
        for queued, outcome in zip(batch, outcomes, strict=True):
            self._resolve(queued, outcome)

    def _apply(self, queued: _Queued, context: ChangeContext) -> Ring | Error | None:
        """Apply one change. Return the changed ring, or the error if the change was refused.

        If the change had already written something, raise the error instead, since only aborting
        the commit can undo that write.
        """
        change, commit, rings = queued.change, context.commit, context.rings
        before, writes = rings.get(change.name), commit.writes
        commit.prepared = queued.prepared
        try:
            ring = change.apply(before, context)
            if ring and ring.name == change.name:
                self.budget.check(ring, rings)
        except Error as refusal:
            if commit.writes != writes:
                raise
            return refusal
        if before and before.archived and not (ring and ring.archived):
            commit.erase(before)
        if ring and ring.name != change.name:
            rings.put(change.name, None)
        rings.put(ring.name if ring else change.name, ring)
        return ring

    def _publish(self, rings: RingTable, names: set[str], number: int) -> None:
        with self._published:
            self._rings, self._commit_number = rings, number
            # Within the lock, so that the listener knows of a commit before any snapshot does.
            self._listener(rings, names)
            self._published.notify_all()
        self.compactor.notice(names)

    def _resolve(self, queued: _Queued, outcome: Ring | Error | None) -> None:
        """Give a change's future its outcome, and note whether its ring has room for frames."""
        change = queued.change
        name, has_frames = change.name, change.purpose is Purpose.FRAMES
        if isinstance(outcome, Error):
            if isinstance(outcome, StorageFull) and has_frames:
                self.refused = {**self.refused, name: str(outcome)}
                if name in self._rings and (remedy := change.when_full(self._rings[name])):
                    self.submit(remedy)
            queued.done.set_exception(outcome)
            return
        if name in self.refused and (outcome is None or has_frames):
            self.refused = {other: why for other, why in self.refused.items() if other != name}
        queued.done.set_result(outcome)

    def _retry(
        self, batch: list[_Queued], error: Exception, *, wraps: bool, small_parts: bool
    ) -> None:
        """After a commit has failed, make room and try again, or else refuse the change."""
        if len(batch) > 1:  # try each alone, so that a change fails only for a reason of its own
            for queued in batch:
                self._commit([queued])
            return
        failure, (queued,) = self._explain(error), batch
        no_room = isinstance(error, lmdb.Error) and isinstance(failure, StorageFull)
        purpose = Purpose.WRAPPING if wraps else queued.change.purpose
        if no_room and wraps and not (small_parts or isinstance(error, lmdb.MapFullError)):
            self._recycle_pages()
            self._commit(batch, small_parts=True)  # these fit however scattered the free pages are
        elif no_room and self._make_room(error, purpose):
            self._commit(batch, small_parts=small_parts)
        else:
            self._resolve(queued, (no_room and self.space.unusable_pages()) or failure)

    def _recycle_pages(self) -> None:
        """Make two commits that change nothing: LMDB reuses freed pages only two commits later."""
        for _ in range(2):
            commit = Commit(self._archive)
            with suppress(lmdb.Error):
                commit.put(keys.VERSION, FORMAT_VERSION)
                commit.finish()
            commit.abort()
            self._publish(self._rings, set(), self._archive.last_commit)

    def _make_room(self, error: Exception, purpose: Purpose) -> bool:
        """Grow the map or release some of the reserve. Return whether a retry is worthwhile."""
        if isinstance(error, lmdb.MapFullError):
            return self._archive.grow_map()
        return isinstance(self._explain(error), StorageFull) and self.space.release(purpose)

    def _explain(self, error: Exception) -> Error:
        """Turn the failure of a commit into the error that the client gets."""
        if isinstance(error, lmdb.Error):
            return self._archive.explain(error)
        if isinstance(error, Error):
            return error
        self._log.error("a change to the store failed", exc_info=error)
        return Error("the server failed to store the change; see its log")
