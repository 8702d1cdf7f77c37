"""Prints a module's notes, warnings and failures, and keeps the exit status they lead to."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

PrintLine: TypeAlias = Callable[[str], object]

_MAX_PRINTED_PER_KIND = 3


class Report:
    """The messages and the exit status of one module. All its threads share one report."""

    def __init__(self, name: str, print_line: PrintLine) -> None:
        self.name = name
        self.status = 0
        self._print_line = print_line
        self._lock = threading.Lock()
        self._faults = Counter[str]()
        self._warned: set[str] = set()

    def relay_stderr(self, line: str) -> None:
        """Print a line of the program's own stderr, after the module's name."""
        self._print(f"{self.name}: {line}")

    def note(self, text: str, quoted: Sequence[str] = ()) -> None:
        """Print a message from the bridge, with `quoted` lines below it. This sets no status."""
        self._print(f"rbnb: {self.name}: {text}", *(f"    {line}" for line in quoted))

    def warn_once(self, kind: str, text: str) -> None:
        """Print a message, unless a warning of this `kind` has been printed before."""
        if kind not in self._warned:
            self._warned.add(kind)
            self.note(text)

    def fault(self, kind: str, text: str) -> None:
        """Report that data was lost or is wrong. The module goes on, but its status is not 0.

        Only the first few faults of a `kind` are printed, and `summarize` gives the total. So
        `kind` must be a plural, such as "bad packets".
        """
        with self._lock:
            self.status = self.status or 1
            self._faults[kind] += 1
            if self._faults[kind] <= _MAX_PRINTED_PER_KIND:
                self.note(text)

    def fail(self, text: str, status: int = 1) -> None:
        """Print why the module has failed, and set its exit status, which is never 0."""
        with self._lock:
            self.status = status or 1
        self.note(text)

    def summarize(self) -> None:
        """Print the total of each kind of fault of which some were not printed."""
        for kind, count in self._faults.items():
            if count > _MAX_PRINTED_PER_KIND:
                self.note(f"there were {count:,} {kind} in all")

    def _print(self, *lines: str) -> None:
        with suppress(OSError):  # the module must go on storing data when its terminal has gone
            for line in lines:
                self._print_line(line)
