"""What a recording tells its user: the first few troubles of each kind, and then totals."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

_REPORTS_PER_KIND = 5
_QUOTED = 60


class Tally:
    def __init__(self, say: Callable[[str], object]) -> None:
        self.counts = Counter[str]()
        self._say = say
        self._lock = threading.Lock()
        self._reported: set[str] = set()

    def report(self, text: str) -> None:
        with suppress(OSError):  # a recording goes on when its terminal has gone
            self._say(f"rbnb: {text}")

    def report_once(self, kind: str, text: str) -> None:
        """Once for each kind."""
        if kind not in self._reported:
            self._reported.add(kind)
            self.report(text)

    def count(self, kind: str, text: str) -> None:
        """`kind` is a plural. A run of months is never long silent: each power of ten is told."""
        with self._lock:
            self.counts[kind] = count = self.counts[kind] + 1
        if count <= _REPORTS_PER_KIND:
            self.report(text + "; more of these are only counted" * (count == _REPORTS_PER_KIND))
        elif count >= 100 and str(count).rstrip("0") == "1":
            self.report(f"{count:,} {kind} so far; the latest: {text}")

    def report_totals(self, stored: str) -> None:
        self.report("; ".join([stored, *(f"{kind}: {n:,}" for kind, n in self.counts.items())]))


def quoted(text: str | bytes) -> str:
    return repr(text[:_QUOTED]).removeprefix("b") + "…" * (len(text) > _QUOTED)
