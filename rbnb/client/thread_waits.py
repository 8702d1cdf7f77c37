"""Wakes one sleeping thread."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

# Waits are cut into slices, since on Windows Ctrl-C does not interrupt a wait for a lock. Only the
# main thread gets Ctrl-C, and hundreds of others that woke as often would keep a core busy.
_MAIN_SLICE, _OTHER_SLICE = 0.2, 60.0


def wait_until(condition: threading.Condition, ready: Callable[[], object], seconds: float) -> bool:
    """`Condition.wait_for`, for any number of seconds up to infinity."""
    deadline = time.monotonic() + seconds
    while not ready():
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        wait_once(condition, left)
    return True


def wait_once(condition: threading.Condition, seconds: float) -> None:
    """It may return early."""
    main = threading.current_thread() is threading.main_thread()
    condition.wait(min(seconds, _MAIN_SLICE if main else _OTHER_SLICE))


class Wakeup:
    """Unlike an `Event`, it has no lock that Ctrl-C or a signal handler could leave held."""

    def __init__(self) -> None:
        self._signals = queue.SimpleQueue[None]()

    def wake(self) -> None:
        if self._signals.empty():
            self._signals.put(None)

    def wait(self, seconds: float) -> None:
        """Until it rings, or has rung since the last wait."""
        with suppress(queue.Empty):
            self._signals.get(timeout=seconds)
