"""Buffers a server's log until it is written to `_log`, and passes it on to standard `logging`."""

import logging
import time
from collections import deque
from typing import NamedTuple

_STANDARD = logging.getLogger("rbnb.server")

MAX_WAITING = 1000  # entries that are not yet stored
_MAX_MESSAGE = 4000  # characters
# A message is not repeated within this time. A refused client tries again every second, and would
# otherwise drown everything else.
_REPEAT_SECONDS = 60
_MAX_REMEMBERED = 1000  # messages that are checked for repeats


class BufferedRecord(NamedTuple):
    time: int
    level: str
    message: str


class LogBuffer(logging.Handler):
    """A logging handler that keeps entries until they are stored, and drops repeats.

    `log` is a logger for this server alone, since several servers may share a process.
    """

    def __init__(self) -> None:
        super().__init__()
        self.log = logging.Logger(_STANDARD.name, logging.INFO)
        self.log.addHandler(self)
        self._waiting: deque[BufferedRecord] = deque()
        self._dropped = 0
        self._recent: dict[str, float] = {}  # by message, when it may be logged again

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)[:_MAX_MESSAGE]
        if not hasattr(record, "is_audit") and self._is_repeat(message):  # see `Hub.audit`
            return
        if len(self._waiting) < MAX_WAITING:
            self._waiting.append(BufferedRecord(time.time_ns(), record.levelname.lower(), message))
        else:
            self._dropped += 1
        if _STANDARD.isEnabledFor(record.levelno):
            _STANDARD.handle(record)

    def waiting(self) -> list[BufferedRecord]:
        with self.lock:  # type: ignore[union-attr]
            return list(self._waiting)

    def stored(self, count: int) -> None:
        """Remove the oldest `count` entries, which have been stored. Report any that overflowed."""
        with self.lock:  # type: ignore[union-attr]
            for _ in range(count):
                self._waiting.popleft()
            if self._dropped:
                text = f"{self._dropped:,} lines found no room in this log"
                self._waiting.append(BufferedRecord(time.time_ns(), "warning", text))
                self._dropped = 0

    def _is_repeat(self, message: str) -> bool:
        now = time.monotonic()
        if now < self._recent.get(message, 0):
            return True
        self._recent.pop(message, None)
        self._recent[message] = now + _REPEAT_SECONDS
        if len(self._recent) > _MAX_REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return False
