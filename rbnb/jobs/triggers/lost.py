"""The rings that a trigger has lately seen go, into which an event's window may still reach."""

import time
from itertools import takewhile


class LostRings:
    """Each is kept for a `lifetime` by our clock, since the data's may stay far behind that."""

    def __init__(self, lifetime: int) -> None:
        self._lifetime = lifetime
        # By source, oldest first: a ring's id, and when it was gone.
        self._rings: dict[str, tuple[str, int]] = {}

    def add(self, source: str, ring_id: str) -> None:
        self._rings.pop(source, None)
        for old in list(takewhile(self._is_old, self._rings)):
            del self._rings[old]
        self._rings[source] = ring_id, time.time_ns()

    def reaching(self, source: str, start: int) -> str:
        """The id of the source's earlier ring, if that may have had samples from this time on."""
        if source not in self._rings or self._is_old(source):
            return ""
        ring_id, gone = self._rings[source]
        return ring_id if start < gone else ""

    def _is_old(self, source: str) -> bool:
        _, gone = self._rings[source]
        return time.time_ns() >= gone + self._lifetime
