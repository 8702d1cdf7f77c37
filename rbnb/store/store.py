"""All the rings of a server, and the one thread that changes them.

The thread takes every change that is waiting, applies them in order, and makes one synced commit.
Only then does it publish the new rings and resolve the futures. So whatever a reader can see has
been acknowledged, or is about to be.
"""

import logging
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import time_ns
from typing import NamedTuple, TypeAlias

import lmdb

from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.errors import Damaged, Error, SourceBusy, StorageFull
from rbnb.model.limits import Limits, Wish, format_size
from rbnb.model.names import not_found
from rbnb.store.archive import Archive
from rbnb.store.commit import Commit
from rbnb.store.reader import ArchiveShelf, load_rings
from rbnb.store.ring import Ring
from rbnb.store.view import View

log = logging.getLogger("rbnb.store")

Rings: TypeAlias = Mapping[str, Ring]
Listener: TypeAlias = Callable[[Rings, set[str]], None]


class _Change(NamedTuple):
    name: str
    apply: Callable[[Rings, Commit], Ring | None]  # None removes the ring
    done: Future[Ring | None]


class Snapshot:
    """Every ring at one moment. Its views are good only until the snapshot ends."""

    def __init__(self, rings: Rings, transaction: lmdb.Transaction) -> None:
        self.rings = rings
        self._transaction = transaction

    def view(self, name: str) -> View:
        ring = self.rings[name]
        return View(ring, ArchiveShelf(self._transaction, ring))


class Store:
    def __init__(self, folder: Path, memory: int) -> None:
        self._memory = memory
        self._archive = Archive(folder)
        try:
            with self._reading() as transaction:
                self.rings: Rings = load_rings(transaction)
        except BaseException:
            self._archive.close()
            raise
        # Called in the writer thread after each commit, with the rings and the names that changed.
        self.listener: Listener = lambda rings, names: None
        self._commit_number = self._archive.last_commit
        self._published = threading.Condition()
        # Bounded by its callers: each stream has only a few changes under way.
        self._changes: queue.SimpleQueue[_Change | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write, name="rbnb-writer", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Finish the changes that are waiting. No snapshot may be open."""
        self._changes.put(None)
        self._thread.join()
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

    def open(self, name: str, wish: Wish, writer: Callable[[bytes], bytes]) -> Future[Ring | None]:
        """Create a ring or grow it, and replace its writer state by a function of the old one."""

        def apply(rings: Rings, commit: Commit) -> Ring:
            if ring := rings.get(name):
                ring = ring.resized(ring.limits.grown(wish)[0], commit)
            else:
                number = 1 + max((other.number for other in rings.values()), default=0)
                ring = Ring(name, number, Limits.new(wish))
            return replace(ring, writer=writer(ring.writer))

        return self._submit(name, apply)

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
        now = time_ns()

        def apply(rings: Rings, commit: Commit) -> Ring:
            ring = _existing(rings, name)
            if ring.writer != expected:
                raise SourceBusy(f"source {name!r} was taken over by another writer")
            return ring.appended(block, channels, writer, now, commit)

        return self._submit(name, apply)

    def resize(self, name: str, wish: Wish) -> Future[Ring | None]:
        def apply(rings: Rings, commit: Commit) -> Ring:
            ring = _existing(rings, name)
            limits = ring.limits.resized(wish)
            if ring.archived and not limits.archive:  # refuse before it is all loaded
                held = ring.end - ring.first
                share = min(held, limits.cache) * ring.sample_bytes // max(held, 1)
                self._check_budget(name, min(share, limits.max_bytes) // 2, rings)
            return ring.resized(limits, commit)

        return self._submit(name, apply)

    def clear(self, name: str) -> Future[Ring | None]:
        return self._submit(name, lambda rings, commit: _existing(rings, name).cleared(commit))

    def delete(self, name: str) -> Future[Ring | None]:
        def apply(rings: Rings, commit: Commit) -> None:
            _existing(rings, name)

        return self._submit(name, apply)

    def _submit(
        self, name: str, apply: Callable[[Rings, Commit], Ring | None]
    ) -> Future[Ring | None]:
        done: Future[Ring | None] = Future()
        done.set_running_or_notify_cancel()  # once queued, it happens, even if its caller leaves
        self._changes.put(_Change(name, apply, done))
        return done

    @contextmanager
    def _reading(self) -> Iterator[lmdb.Transaction]:
        try:
            with self._archive.begin() as transaction:
                yield transaction
        except lmdb.Error as error:
            raise Damaged(f"cannot read the archive in {self._archive.folder}: {error}") from None

    def _write(self) -> None:
        while True:
            waiting = [self._changes.get()]
            while not self._changes.empty():
                waiting.append(self._changes.get())
            self._run([change for change in waiting if change])
            if None in waiting:
                return
            del waiting  # or an idle server would keep its last blocks

    def _run(self, changes: list[_Change]) -> None:
        commit = Commit(self._archive)
        rings = dict(self.rings)
        try:
            outcomes = [self._apply(change, rings, commit) for change in changes]
            names = {change.name for change in changes} | self._evict(rings, commit)
            for name in names:
                ring, saved = rings.get(name), self.rings.get(name)
                if ring is not saved and ring and ring.archived:
                    commit.save(ring, saved if saved and saved.archived else None)
            commit.finish()
        except Exception as error:
            commit.abort()
            if len(changes) == 1:
                changes[0].done.set_exception(self._explain(error))
            else:  # so that a change fails only for a reason of its own
                for change in changes:
                    self._run([change])
            return
        with self._published:
            self.rings, self._commit_number = rings, self._archive.last_commit
            # Within the lock, so that the listener knows of a commit before any snapshot does.
            self.listener(rings, names)
            self._published.notify_all()
        for change, outcome in zip(changes, outcomes, strict=True):
            if isinstance(outcome, Error):
                change.done.set_exception(outcome)
            else:
                change.done.set_result(outcome)

    def _apply(
        self, change: _Change, rings: dict[str, Ring], commit: Commit
    ) -> Ring | Error | None:
        before, writes = rings.get(change.name), commit.writes
        try:
            ring = change.apply(rings, commit)
            pinned = before.cache.footprint if before and not before.archived else 0
            if ring and not ring.archived and ring.cache.footprint > pinned:
                self._check_budget(ring.name, ring.cache.footprint, rings)
        except Error as refusal:
            if commit.writes != writes:
                raise
            return refusal
        if before and before.archived and not (ring and ring.archived):
            commit.erase(before)
        if ring:
            rings[change.name] = ring
        else:
            del rings[change.name]
        return ring

    def _check_budget(self, name: str, footprint: int, rings: Rings) -> None:
        others = (ring for ring in rings.values() if not ring.archived and ring.name != name)
        if footprint + sum(ring.cache.footprint for ring in others) > self._memory:
            raise StorageFull(
                f"ring {name!r} has archive=0, and would pass the server's memory budget of"
                f" {format_size(self._memory)}: give it an archive or a smaller cache"
            )

    def _evict(self, rings: dict[str, Ring], commit: Commit) -> set[str]:
        """Keep the caches within the budget, at the cost of the largest archived ones."""
        evicted = set()
        excess = sum(ring.cache.footprint for ring in rings.values()) - self._memory
        while excess > 0:
            archived = (ring for ring in rings.values() if ring.archived)
            ring = max(archived, key=lambda ring: ring.cache.footprint, default=None)
            if ring is None or not ring.cache.footprint:
                break
            rings[ring.name] = ring.evicted(commit)
            excess -= ring.cache.footprint - rings[ring.name].cache.footprint
            evicted.add(ring.name)
        return evicted

    def _explain(self, error: Exception) -> Error:
        if isinstance(error, lmdb.Error):
            return self._archive.explain(error)
        if isinstance(error, Error):
            return error
        log.error("a change to the store failed", exc_info=error)
        return Error("the server failed to store the change; see its log")


def _existing(rings: Rings, name: str) -> Ring:
    if name not in rings:
        raise not_found("source", name, rings)
    return rings[name]
