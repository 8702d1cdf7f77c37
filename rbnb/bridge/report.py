"""What a module's bridge tells its user, and the exit status that comes of it."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeAlias

Say: TypeAlias = Callable[[str], object]

_TOLD_OF_A_KIND = 3


class Report:
    def __init__(self, name: str, say: Say) -> None:
        self.name = name
        self.status = 0
        self._say = say
        self._lock = threading.Lock()
        self._faults = Counter[str]()
        self._warned: set[str] = set()

    def relay(self, line: str) -> None:
        self._tell(f"{self.name}: {line}")

    def tell(self, text: str, quoted: Sequence[str] = ()) -> None:
        self._tell(f"rbnb: {self.name}: {text}", *(f"    {line}" for line in quoted))

    def warn(self, kind: str, text: str) -> None:
        """Once for each kind."""
        if kind not in self._warned:
            self._warned.add(kind)
            self.tell(text)

    def fault(self, kind: str, text: str) -> None:
        """Data was lost or is not as promised, and the module goes on. `kind` is a plural."""
        with self._lock:
            self.status = self.status or 1
            self._faults[kind] += 1
            if self._faults[kind] <= _TOLD_OF_A_KIND:
                self.tell(text)

    def fail(self, text: str, status: int = 1) -> None:
        with self._lock:
            self.status = status or 1
        self.tell(text)

    def sum_up(self) -> None:
        for kind, count in self._faults.items():
            if count > _TOLD_OF_A_KIND:
                self.tell(f"there were {count:,} {kind} in all")

    def _tell(self, *lines: str) -> None:
        with suppress(OSError):  # a recording goes on when its terminal has gone
            for line in lines:
                self._say(line)
