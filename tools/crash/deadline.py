"""Which of a source's frames must be in its spool by now, however busy the machine is.

The promised second is counted only in the pauses that the source asks for, and not while the spool
is at the disk. A slow disk or a lack of CPU thus makes the second longer, and a spool that sleeps
through it has no excuse.
"""

from collections import deque
from typing import Any

from rbnb.client.source.spool.database import Spool
from tools.crash.hooks import Hook, around

_PROMISED_SECONDS = 1.0


class Deadline:
    def __init__(self) -> None:
        self.due = 0  # the frames before this number have had their second
        self._idled = 0.0
        self._waiting: deque[tuple[float, int]] = deque()
        self._at_disk = False
        for name in ("read", "write", "shrink"):
            around(Spool, name)(self._use_disk)

    def note_pause(self, seconds: float, flushed: int) -> None:
        """The source has just slept for at least so long, with so many frames flushed before."""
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
