"""Reports a gateway's problems to its user without flooding the terminal, and counts them."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

_REPORTS_PER_KIND = 5
_MAX_QUOTED = 60


class Tally:
    """Counts problems by kind. It prints the first few of each kind, and after that only totals."""

    def __init__(self, say: Callable[[str], object]) -> None:
        self.counts = Counter[str]()
        self._say = say
        self._lock = threading.Lock()
        self._reported: set[str] = set()

    def report(self, text: str) -> None:
        with suppress(OSError):  # keep recording even if the terminal has gone
            self._say(f"rbnb: {text}")

    def report_once(self, kind: str, text: str) -> None:
        """Print a message only the first time that this kind occurs."""
        if kind not in self._reported:
            self._reported.add(kind)
            self.report(text)

    def count(self, kind: str, text: str) -> None:
        """Count a problem. `kind` is a plural noun, such as "lines skipped".

        The first few are printed, and then the 100th, the 1,000th and so on. A problem that lasts
        for months is thus still reported now and then.
        """
        with self._lock:
            self.counts[kind] = count = self.counts[kind] + 1
        if count <= _REPORTS_PER_KIND:
            self.report(text + "; more of these are only counted" * (count == _REPORTS_PER_KIND))
        elif count >= 100 and str(count).rstrip("0") == "1":
            self.report(f"{count:,} {kind} so far; the latest: {text}")

    def report_totals(self, stored: str) -> None:
        """Print the final summary: what was stored, and the count of each kind of problem."""
        self.report("; ".join([stored, *(f"{kind}: {n:,}" for kind, n in self.counts.items())]))


def quoted(text: str | bytes) -> str:
    """Quote the start of a device's text for a message."""
    return repr(text[:_MAX_QUOTED]).removeprefix("b") + "…" * (len(text) > _MAX_QUOTED)
