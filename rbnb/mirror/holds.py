"""Keeps the sources that the destination has refused on hold, while the others are copied."""

import logging
import math
from collections.abc import Collection
from time import monotonic
from typing import NamedTuple

from rbnb.mirror.log import MirrorLog
from rbnb.model.errors import Error, InvalidArgument, SourceBusy, cause_of
from rbnb.system.backoff import Backoff

FIRST_SECONDS = 1.0  # the length of a source's first hold
_MAX_SECONDS = 120.0
# The longest hold of a mirror on standby, so that it takes over soon after the other one stops.
_STANDBY_SECONDS = 10.0


class _Hold(NamedTuple):
    """Why one source is not being copied, and until when."""

    reason: str
    backoff: Backoff
    until: float  # on the monotonic clock
    stands_by: bool


class Holds:
    """The sources that are on hold, each with its reason and the time of its next try.

    A hold grows longer with each refusal in a row. A mirror is on standby for a source if another
    mirror has displaced it there, which is no fault.
    """

    def __init__(self, log: MirrorLog) -> None:
        self._log = log
        self._holds: dict[str, _Hold] = {}
        self.displaced: set[str] = set()  # the sources that another mirror has taken over

    @property
    def reasons(self) -> dict[str, bool]:
        """Each hold's reason, and whether it is only that this mirror is on standby."""
        return {hold.reason: hold.stands_by for hold in self._holds.values()}

    def next_try(self, sources: Collection[str]) -> float:
        """Return when the first of these sources may be tried again, on the monotonic clock."""
        return min((self._holds[source].until for source in sources), default=math.inf)

    def is_waiting(self, source: str) -> bool:
        """Whether the source is on hold, and not yet due for another try."""
        return source in self._holds and monotonic() < self._holds[source].until

    def add(self, source: str, error: Error, *, had_opened: bool) -> None:
        """Put a source on hold, and log the reason if it is new.

        `had_opened` is true if the destination opened the ring, and refused only later.
        """
        reason, before = f"{source!r} is not copied: {error}", self._holds.get(source)
        if isinstance(error, SourceBusy):
            reason = f"{source!r} is not copied: {cause_of(error)}"  # the hint suits only `Source`
            if had_opened:
                self.displaced.add(source)
        elif had_opened and isinstance(error, InvalidArgument):  # a type does not fit
            reason += "; choose another prefix, or rename or drop that channel of the copy"
        if stands_by := isinstance(error, SourceBusy) and source in self.displaced:
            reason = f"the copy of {source!r} has another writer, so this mirror stands by"
        if not before or before.reason != reason:
            self._log.log(logging.WARNING if stands_by else logging.ERROR, "%s", reason)
        backoff = before.backoff if before else Backoff(FIRST_SECONDS, _MAX_SECONDS)
        if (seconds := backoff.next_delay()) > _STANDBY_SECONDS and stands_by:
            seconds, backoff = _STANDBY_SECONDS, Backoff(2 * _STANDBY_SECONDS, _MAX_SECONDS)
        self._holds[source] = _Hold(reason, backoff, monotonic() + seconds, stands_by)

    def lift(self, source: str) -> None:
        self._holds.pop(source, None)

    def keep_only(self, sources: Collection[str]) -> None:
        self._holds = {name: hold for name, hold in self._holds.items() if name in sources}
