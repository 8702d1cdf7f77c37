"""Which new channels a source still has room for."""

import re
from collections.abc import Iterable

from rbnb.devices.readings.fields import Unreadable
from rbnb.model.channel import MAX_CHANNELS, SHARED_UNFIT

_LIMIT = re.compile(r"a (?:source|server) can have [0-9,]+ channels(?: in all)?")


class Room:
    """It counts up to the source's limit. Of the server's limit it learns only by a refusal."""

    def __init__(self, listed: Iterable[str] | None) -> None:
        """`listed` are the ring's channels, if those are known."""
        self.refusals = 0  # for a limit of channels
        self._knows_ring = listed is not None
        self._names = {SHARED_UNFIT, *(listed or ())}
        self._denied: set[str] = set()
        self.limit = f"a source can have {MAX_CHANNELS:,} channels"

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def claim(self, name: str) -> None:
        """Count this channel in, or raise `Unreadable` if it is new and there is no room."""
        if name in self._names:
            return
        # Where the ring could not be listed, a name that is new here may have its channel there.
        is_refused = name in self._denied or (self.refusals and self._knows_ring)
        if is_refused or len(self._names) >= MAX_CHANNELS:
            raise Unreadable(self.limit)
        self._names.add(name)

    def note_refusal(self, why: str) -> bool:
        """Returns whether its cause is a limit of channels."""
        if found := _LIMIT.search(why):
            self.refusals += 1
            self.limit = found[0]
        return bool(found)

    def deny(self, name: str) -> None:
        if name != SHARED_UNFIT:
            if len(self._denied) >= MAX_CHANNELS:  # those are then only tried once more
                self._denied.clear()
            self._denied.add(name)
            self._names.discard(name)
