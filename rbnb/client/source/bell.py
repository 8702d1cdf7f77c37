"""Wakes one sleeping thread."""

import queue
from contextlib import suppress


class Bell:
    """Unlike an `Event`, it has no lock that Ctrl-C or a signal handler could leave held."""

    def __init__(self) -> None:
        self._rings = queue.SimpleQueue[None]()

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def wait(self, seconds: float) -> None:
        """Until it rings, or has rung since the last wait."""
        with suppress(queue.Empty):
            self._rings.get(timeout=seconds)
