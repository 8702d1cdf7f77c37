"""The date of a moment, for a gateway that counts time by the steady clock."""

import time

import rbnb
from rbnb.model.times import SECOND, to_time
from rbnb.system.clocks import steady_ns


class WallClock:
    """By the clock of a source, as far as that knows the time."""

    def __init__(self, source: rbnb.Source) -> None:
        self._source = source
        self._offset = 0
        self._stale_at = steady_ns()

    def date_of(self, steady: int) -> int:
        if (now := steady_ns()) >= self._stale_at:
            try:
                date = to_time(self._source.now())
            except rbnb.Unavailable:  # it is to stamp by a server that it has yet to reach
                date = time.time_ns()
            self._offset, self._stale_at = date - steady_ns(), now + SECOND // 10
        return steady + self._offset
