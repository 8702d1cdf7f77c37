"""Moments inside the server at which it kills itself. Only the run's own rings set them off."""

import os
import random
import signal
import threading
import time
from typing import Any

from rbnb.store.archive.commit import Commit
from rbnb.store.ring.ring import Ring
from tools.crash import journal
from tools.crash.hooks import Hook, around
from tools.crash.journal import Resizing, Trapped
from tools.crash.plan import Moment
from tools.crash.rings import RINGS, TIMELESS


class Traps:
    """The hooks all run in the store's one writer thread."""

    def __init__(self) -> None:
        self._armed: Moment | None = None
        self._spared = 0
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

    def arm(self, moment: str, spared: str, /) -> None:
        """Die at this moment, once it has come `spared` times."""
        self._spared, self._armed = int(spared), Moment(moment)
        if self._armed is Moment.IN_COMMIT:
            threading.Thread(target=self._ambush, args=(int(spared),), daemon=True).start()

    def _reach(self, moment: Moment) -> None:
        if moment is self._armed:
            self._spared -= 1
            if self._spared < 0:
                journal.write(Trapped(moment))
                os.kill(os.getpid(), signal.SIGKILL)

    def _ambush(self, seed: int) -> None:
        """No hook can reach into LMDB, but other threads run while it writes."""
        dice = random.Random(seed)
        while True:
            time.sleep(dice.uniform(0, 0.002))
            if self._committing:
                self._reach(Moment.IN_COMMIT)

    def _merged(self, method: Hook, ring: Ring, keep: int, *args: Any, **kwargs: Any) -> Any:
        self._merging = ring.name in RINGS and len(ring.cache.tail) - keep > 1
        try:
            return method(ring, keep, *args, **kwargs)
        finally:
            self._merging = False

    def _put_block(self, method: Hook, commit: Commit, ring: Ring, *args: Any, **kw: Any) -> None:
        if self._merging:  # the old blocks are deleted, and the merged one is not there yet
            self._reach(Moment.MERGE)
        method(commit, ring, *args, **kw)
        if self._merging:
            self._reach(Moment.MERGE)
        if ring.name in RINGS:
            self._written.add(ring.name)

    def _without(self, method: Hook, ring: Ring, *args: Any, **kwargs: Any) -> Any:
        trimmed = method(ring, *args, **kwargs)
        if ring.name in RINGS:
            self._reach(Moment.TRIM)
        return trimmed

    def _resize(self, method: Hook, ring: Ring, *args: Any, **kwargs: Any) -> Any:
        resized = method(ring, *args, **kwargs)
        old, new = ring.limits.archive, resized.limits.archive
        if ring.name in RINGS and old != new:  # opening a ring comes this way too
            journal.write(Resizing(old, new, ring.end))
            self._resized = True
            self._reach(Moment.RESIZE)
        return resized

    def _finish(self, method: Hook, *args: Any, **kwargs: Any) -> None:
        written, resized = self._take()
        if written:
            self._reach(Moment.BEFORE_COMMIT)
        self._committing = bool(written)
        try:
            method(*args, **kwargs)
        finally:
            self._committing = False
        if TIMELESS in written:  # the ring in which the resend that follows could do most harm
            self._reach(Moment.AFTER_COMMIT)
        if resized:
            self._reach(Moment.AFTER_RESIZE)

    def _abort(self, method: Hook, *args: Any, **kwargs: Any) -> None:
        self._take()
        method(*args, **kwargs)

    def _take(self) -> tuple[set[str], bool]:
        taken = self._written, self._resized
        self._written, self._resized = set(), False
        return taken
