"""Hooks in the server's store, at which the server kills itself on command.

The hooks react only to the rings in `workload.RINGS`, and not to the server's own rings.
"""

import os
import random
import signal
import threading
import time
from typing import Any

from rbnb.store.archive.commit import Commit
from rbnb.store.ring.ring import Ring
from tools.crash import journal
from tools.crash.injection.patches import Hook, around
from tools.crash.journal import Reached, Resizing
from tools.crash.plan import CrashPoint
from tools.crash.workload import RINGS, TIMELESS


class CrashHooks:
    """Installs the hooks, and kills the process when the armed crash point is reached.

    The hooks all run in the store's one writer thread.
    """

    def __init__(self) -> None:
        self._armed: CrashPoint | None = None
        self._skip = 0
        self._merging = False
        self._committing = False
        # What the open commit holds.
        self._written: set[str] = set()
        self._resized = False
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
        if ring.name in RINGS:
            self._written.add(ring.name)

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
            self._resized = True
            self._kill_if_armed(CrashPoint.RESIZE)
        return resized

    def _finish(self, method: Hook, *args: Any, **kwargs: Any) -> None:
        written, resized = self._take_commit_state()
        if written:
            self._kill_if_armed(CrashPoint.BEFORE_COMMIT)
        self._committing = bool(written)
        try:
            method(*args, **kwargs)
        finally:
            self._committing = False
        # The source resends after this kill. Only in this ring would a duplicate not be refused for
        # its time.
        if TIMELESS in written:
            self._kill_if_armed(CrashPoint.AFTER_COMMIT)
        if resized:
            self._kill_if_armed(CrashPoint.AFTER_RESIZE)

    def _abort(self, method: Hook, *args: Any, **kwargs: Any) -> None:
        self._take_commit_state()
        method(*args, **kwargs)

    def _take_commit_state(self) -> tuple[set[str], bool]:
        taken = self._written, self._resized
        self._written, self._resized = set(), False
        return taken
