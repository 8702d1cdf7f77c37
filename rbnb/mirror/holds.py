"""The sources that the destination has refused. Each waits for a while, and the others go on."""

import logging
import math
from collections.abc import Collection
from time import monotonic
from typing import NamedTuple

from rbnb.mirror.log import MirrorLog
from rbnb.model.errors import Error, InvalidArgument, SourceBusy, cause_of

FIRST_SECONDS = 1.0
_MAX_SECONDS = 120.0
_STANDBY_SECONDS = 10.0


class _Hold(NamedTuple):
    reason: str
    seconds: float
    until: float
    stands_by: bool


class Holds:
    def __init__(self, log: MirrorLog) -> None:
        self._log = log
        self._holds: dict[str, _Hold] = {}
        self.displaced: set[str] = set()  # by another mirror, for which this one now stands by

    @property
    def reasons(self) -> dict[str, bool]:
        """For each, whether it is only that another mirror does the work."""
        return {hold.reason: hold.stands_by for hold in self._holds.values()}

    def next_try(self, sources: Collection[str]) -> float:
        """On the monotonic clock."""
        return min((self._holds[source].until for source in sources), default=math.inf)

    def is_waiting(self, source: str) -> bool:
        return source in self._holds and monotonic() < self._holds[source].until

    def add(self, source: str, error: Error, *, had_opened: bool) -> None:
        reason, before = f"{source!r} is not copied: {error}", self._holds.get(source)
        if isinstance(error, SourceBusy):
            reason = f"{source!r} is not copied: {cause_of(error)}"  # its advice is for Python
            if had_opened:
                self.displaced.add(source)
        elif had_opened and isinstance(error, InvalidArgument):  # its types or times do not fit
            reason += "; choose another prefix, or clear or delete the copy"
        if stands_by := isinstance(error, SourceBusy) and source in self.displaced:
            reason = f"the copy of {source!r} has another writer, so this mirror stands by"
        if not before or before.reason != reason:
            self._log.log(logging.WARNING if stands_by else logging.ERROR, "%s", reason)
        seconds = min(2 * before.seconds, _MAX_SECONDS) if before else FIRST_SECONDS
        seconds = min(seconds, _STANDBY_SECONDS) if stands_by else seconds
        self._holds[source] = _Hold(reason, seconds, monotonic() + seconds, stands_by)

    def lift(self, source: str) -> None:
        self._holds.pop(source, None)

    def keep_only(self, sources: Collection[str]) -> None:
        self._holds = {name: hold for name, hold in self._holds.items() if name in sources}
