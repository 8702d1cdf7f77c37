"""The sources that the destination has refused. Each waits for a while, and the others go on."""

import math
from collections.abc import Collection
from time import monotonic
from typing import NamedTuple

from rbnb.mirror.log import Log
from rbnb.model.errors import Error, InvalidArgument, SourceBusy

FIRST_SECONDS = 1.0
_MAX_SECONDS = 120.0


class _Hold(NamedTuple):
    reason: str
    seconds: float
    until: float


class Holds:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._holds: dict[str, _Hold] = {}
        self.displaced: set[str] = set()  # by another mirror, for which this one now stands by

    @property
    def reasons(self) -> list[str]:
        return [hold.reason for hold in self._holds.values()]

    def next_try(self, sources: Collection[str]) -> float:
        """On the monotonic clock."""
        return min((self._holds[source].until for source in sources), default=math.inf)

    def is_waiting(self, source: str) -> bool:
        return source in self._holds and monotonic() < self._holds[source].until

    def add(self, source: str, error: Error, *, had_opened: bool) -> None:
        reason, before = f"{source!r} is not copied: {error}", self._holds.get(source)
        if isinstance(error, SourceBusy):
            reason = reason.partition(": close")[0]  # its advice is for Python
            if had_opened:
                self.displaced.add(source)
        elif had_opened and isinstance(error, InvalidArgument):  # its types or times do not fit
            reason += "; choose another prefix, or clear or delete the copy"
        if not before or before.reason != reason:
            self._log.error("%s", reason)
        seconds = min(2 * before.seconds, _MAX_SECONDS) if before else FIRST_SECONDS
        self._holds[source] = _Hold(reason, seconds, monotonic() + seconds)

    def lift(self, source: str) -> None:
        self._holds.pop(source, None)

    def keep_only(self, sources: Collection[str]) -> None:
        self._holds = {name: hold for name, hold in self._holds.items() if name in sources}
