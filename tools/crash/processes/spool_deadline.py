"""Tracks which of a source's frames must be in its spool by now, however busy the machine is.

A spool promises to have a frame on disk within a second. That second is counted only during the
source's own sleeps, and not while the spool waits for the disk. So a slow disk or a lack of CPU
does not cause a false alarm, but a spool that is idle for too long is caught.
"""

from collections import deque
from typing import Any

from rbnb.client.source.spool.database import Spool
from tools.crash.injection.patches import Hook, around

_PROMISED_SECONDS = 1.0


class SpoolDeadline:
    """Counts a source's idle time, and advances `due`. It patches `Spool` to see its disk use."""

    def __init__(self) -> None:
        self.due = 0  # the frames before this number must be in the spool
        self._idled = 0.0
        self._waiting: deque[tuple[float, int]] = deque()
        self._at_disk = False
        for name in ("read", "write", "shrink"):
            around(Spool, name)(self._use_disk)

    def note_pause(self, seconds: float, flushed: int) -> None:
        """Note that the source has slept for at least `seconds`, after `flushed` frames."""
        self._waiting.append((self._idled + _PROMISED_SECONDS, flushed))
        if not self._at_disk:
            self._idled += seconds
            while self._waiting and self._waiting[0][0] <= self._idled:
                self.due = self._waiting.popleft()[1]

    def _use_disk(self, method: Hook, *args: Any, **kwargs: Any) -> Any:
        self._at_disk = True
        try:
            return method(*args, **kwargs)
        finally:
            self._at_disk = False
