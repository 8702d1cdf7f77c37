"""Tells readings that share a coarse stamp from readings that are sent again.

A device that sends ten readings a second, stamped to the second, gives equal times with equal
values. These *ties* look like repeats, but each is a sample. So a reading counts as a tie if it has
the time of its channels' last reading in this process, and that one was in order.
"""

from collections.abc import Collection, Mapping
from itertools import repeat
from typing import Literal

from rbnb.model.times import MIN_TIME


class TieDetector:
    """Chooses the `late` with which each timed reading is flushed.

    "keep" stores a sample at its channel's newest time even if that repeats one, and is otherwise
    the same as "merge". A change of mode costs a message, so it changes only where it must.
    """

    def __init__(self, newest: Mapping[str, int]) -> None:
        """`newest` has the newest times of the ring's channels, as far as they are known."""
        self.mode: Literal["merge", "keep"] = "merge"  # for the last reading
        self._newest = dict(newest)
        self._in_order: set[str] = set()  # the channels whose last reading was in order

    def add_channels(self, newest: Mapping[str, int]) -> None:
        """Learn the newest times of more of the ring's channels, before the first reading."""
        self._newest |= newest

    def choose_mode(self, names: Collection[str], time: int, *, is_resent: bool = False) -> bool:
        """Set `mode` for a reading of these channels, and return whether it is their newest yet."""
        newest = max(times := [*map(self._newest.get, names, repeat(MIN_TIME))])
        if is_resent:
            self.mode = "merge"
        elif time == newest and not self._in_order.isdisjoint(names):
            self.mode = "keep"
        elif time <= newest:
            self._in_order.difference_update(names)
            if time >= min(times):
                self.mode = "merge"
        return time > newest

    def note_newest(self, names: Collection[str], time: int) -> None:
        """Note that the source has accepted the newest reading of these channels."""
        for name in names:
            self._newest[name] = time
        self._in_order.update(names)
