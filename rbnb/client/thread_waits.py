"""Ways for the client's threads to wait that are safe with Ctrl-C, on Windows too."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

# Waits are cut into slices, since on Windows Ctrl-C does not interrupt a wait for a lock. Only the
# main thread gets Ctrl-C, so only its slices are short. Hundreds of other threads that woke as
# often would keep a core busy.
_MAIN_SLICE, _OTHER_SLICE = 0.2, 60.0


def wait_until(condition: threading.Condition, ready: Callable[[], object], seconds: float) -> bool:
    """Wait until `ready()` is true, for up to `seconds`, and return whether it is.

    This is `Condition.wait_for`, except that `seconds` may be infinite and Ctrl-C interrupts it.
    """
    deadline = time.monotonic() + seconds
    while not ready():
        left = deadline - time.monotonic()
        if left <= 0:
            return False
        wait_once(condition, left)
    return True


def wait_once(condition: threading.Condition, seconds: float) -> None:
    """Wait on the condition for up to `seconds`. This may return early without a notification."""
    main = threading.current_thread() is threading.main_thread()
    condition.wait(min(seconds, _MAIN_SLICE if main else _OTHER_SLICE))


class Wakeup:
    """Wakes one sleeping thread.

    Unlike an `Event`, it has no lock that Ctrl-C or a signal handler could leave held.
    """

    def __init__(self) -> None:
        self._signals = queue.SimpleQueue[None]()

    def wake(self) -> None:
        if self._signals.empty():
            self._signals.put(None)

    def wait(self, seconds: float) -> None:
        """Sleep for up to `seconds`, or until `wake` is called. An earlier `wake` counts too."""
        with suppress(queue.Empty):
            self._signals.get(timeout=seconds)
