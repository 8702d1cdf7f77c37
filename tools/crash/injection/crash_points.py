"""Hooks in the server's store, at which the server kills itself on command.

The hooks react only to the rings of a run, and not to the server's own rings.
"""

import os
import random
import signal
import threading
import time
from typing import Any

from rbnb.model.info import REPLACED
from rbnb.store.archive import keys
from rbnb.store.archive.commit import Commit
from rbnb.store.compaction.compression import Compress
from rbnb.store.compaction.consolidation import Consolidate
from rbnb.store.layers.late_index import LateIndexWriter
from rbnb.store.ring.ring import Ring
from tools.crash import journal
from tools.crash.corrections import CORRECTED
from tools.crash.injection.patches import Hook, around
from tools.crash.journal import Compacted, Reached, Resizing
from tools.crash.plan import CrashPoint
from tools.crash.processes.old_archive import OLD_RINGS
from tools.crash.workload import RINGS, TIMELESS


class CrashHooks:
    """Installs the hooks, and kills the process when the armed crash point is reached.

    The hooks all run in the store's one writer thread.
    """

    def __init__(self) -> None:
        self._armed: CrashPoint | None = None
        self._skip = 0
        self._merging = False
        self._compacting: CrashPoint | None = None  # the point that lies within the present change
        self._committing = False
        # What the open commit holds.
        self._written: set[str] = set()
        self._following: set[CrashPoint] = set()  # the points that lie just after it
        self._compacted: list[Compacted] = []
        around(Compress, "apply")(self._compact)
        around(Consolidate, "apply")(self._compact)
        around(Commit, "put_record")(self._put_compacted)
        around(LateIndexWriter, "add")(self._put_compacted)
        around(Commit, "put")(self._put)
        around(Commit, "save")(self._save)
        around(Ring, "_merged")(self._merged)
        around(Ring, "_without")(self._without)
        around(Ring, "resized")(self._resize)
        around(Commit, "put_block")(self._put_block)
        around(Commit, "finish")(self._finish)
        around(Commit, "abort")(self._abort)

    def arm(self, point: str, skip: str, /) -> None:
        """Make the process die at `point`, after it has passed that `skip` times."""
        self._skip, self._armed = int(skip), CrashPoint(point)
        if self._armed is CrashPoint.IN_COMMIT:
            threading.Thread(
                target=self._kill_during_commit, args=(int(skip),), daemon=True
            ).start()

    def _kill_if_armed(self, point: CrashPoint) -> None:
        if point is self._armed:
            self._skip -= 1
            if self._skip < 0:
                journal.write(Reached(point))
                os.kill(os.getpid(), signal.SIGKILL)

    def _kill_during_commit(self, seed: int) -> None:
        """Poll from another thread for a commit in progress, since no hook can reach into LMDB."""
        rng = random.Random(seed)
        while True:
            time.sleep(rng.uniform(0, 0.002))
            if self._committing:
                self._kill_if_armed(CrashPoint.IN_COMMIT)

    def _merged(self, method: Hook, ring: Ring, keep: int, *args: Any, **kwargs: Any) -> Any:
        self._merging = ring.name in RINGS and len(ring.cache.tail) - keep > 1
        try:
            return method(ring, keep, *args, **kwargs)
        finally:
            self._merging = False

    def _put_block(self, method: Hook, commit: Commit, ring: Ring, *args: Any, **kw: Any) -> None:
        if self._merging:  # the old blocks are deleted, and the merged one is not there yet
            self._kill_if_armed(CrashPoint.MERGE)
        method(commit, ring, *args, **kw)
        if self._merging:
            self._kill_if_armed(CrashPoint.MERGE)
        if ring.name in (*RINGS, CORRECTED):
            self._written.add(ring.name)
        # The source resends after this kill. Only in this ring would a duplicate not count as a
        # repeat.
        if ring.name == TIMELESS:
            self._following.add(CrashPoint.AFTER_COMMIT)

    def _compact(self, method: Hook, change: Compress | Consolidate, *args: Any) -> Any:
        if change.name not in (CORRECTED, *OLD_RINGS):
            return method(change, *args)
        is_compression = isinstance(change, Compress)
        self._compacting = CrashPoint.COMPRESS if is_compression else CrashPoint.CONSOLIDATE
        try:
            ring = method(change, *args)
        finally:
            self._compacting = None
        if ring and (isinstance(change, Compress) or change.added):
            backlog = ring.tail_first - ring.compressed_end
            self._compacted.append(Compacted(ring.name, is_compression, backlog))
            self._written.add(ring.name)
        if change.name in OLD_RINGS:
            self._following.add(CrashPoint.AFTER_COMMIT)
        return ring

    def _put_compacted(self, method: Hook, *args: Any, **kwargs: Any) -> Any:
        if self._compacting:  # the old records are deleted, and the new one is not there yet
            self._kill_if_armed(self._compacting)
        return method(*args, **kwargs)

    def _put(self, method: Hook, commit: Commit, key: bytes, value: Any) -> None:
        if key == keys.VERSION and commit.get(key) == b"1":
            self._written.update(OLD_RINGS)
            self._following.add(CrashPoint.AFTER_COMMIT)
        method(commit, key, value)

    def _save(self, method: Hook, commit: Commit, ring: Ring, saved: Ring | None) -> None:
        if ring.name == CORRECTED and saved and ring.revision > saved.revision:
            new = [each for each in ring.hidden.spans if each.number >= saved.hidden.next_number]
            is_replace = any(each.reason == REPLACED for each in new)
            self._following.add(CrashPoint.AFTER_REPLACE if is_replace else CrashPoint.AFTER_HIDE)
        method(commit, ring, saved)

    def _without(self, method: Hook, ring: Ring, *args: Any, **kwargs: Any) -> Any:
        trimmed = method(ring, *args, **kwargs)
        if ring.name in RINGS:
            self._kill_if_armed(CrashPoint.TRIM)
        return trimmed

    def _resize(self, method: Hook, ring: Ring, *args: Any, **kwargs: Any) -> Any:
        resized = method(ring, *args, **kwargs)
        old, new = ring.limits.archive, resized.limits.archive
        if ring.name in RINGS and old != new:  # opening a ring comes this way too
            journal.write(Resizing(old, new, ring.end))
            self._following.add(CrashPoint.AFTER_RESIZE)
            self._kill_if_armed(CrashPoint.RESIZE)
        return resized

    def _finish(self, method: Hook, *args: Any, **kwargs: Any) -> None:
        written, following, compacted = self._take_commit_state()
        if written:
            self._kill_if_armed(CrashPoint.BEFORE_COMMIT)
        self._committing = bool(written)
        try:
            method(*args, **kwargs)
        finally:
            self._committing = False
        for record in compacted:
            journal.write(record)
        for point in following:
            self._kill_if_armed(point)

    def _abort(self, method: Hook, *args: Any, **kwargs: Any) -> None:
        self._take_commit_state()
        method(*args, **kwargs)

    def _take_commit_state(self) -> tuple[set[str], set[CrashPoint], list[Compacted]]:
        taken = self._written, self._following, self._compacted
        self._written, self._following, self._compacted = set(), set(), []
        return taken
