"""What a recording tells its user: the first few troubles of each kind, and then totals."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

_TOLD_OF_A_KIND = 5
_QUOTED = 60


class Tally:
    def __init__(self, say: Callable[[str], object]) -> None:
        self.counts = Counter[str]()
        self._say = say
        self._lock = threading.Lock()
        self._remarked: set[str] = set()

    def tell(self, text: str) -> None:
        with suppress(OSError):  # a recording goes on when its terminal has gone
            self._say(f"rbnb: {text}")

    def remark(self, kind: str, text: str) -> None:
        """Once for each kind."""
        if kind not in self._remarked:
            self._remarked.add(kind)
            self.tell(text)

    def count(self, kind: str, text: str) -> None:
        """`kind` is a plural. A run of months is never long silent: each power of ten is told."""
        with self._lock:
            self.counts[kind] = count = self.counts[kind] + 1
        if count <= _TOLD_OF_A_KIND:
            self.tell(text + "; more of these are only counted" * (count == _TOLD_OF_A_KIND))
        elif count >= 100 and str(count).rstrip("0") == "1":
            self.tell(f"{count:,} {kind} so far; the latest: {text}")

    def sum_up(self, stored: str) -> None:
        self.tell("; ".join([stored, *(f"{kind}: {n:,}" for kind, n in self.counts.items())]))


def quoted(text: str | bytes) -> str:
    return repr(text[:_QUOTED]).removeprefix("b") + "…" * (len(text) > _QUOTED)
