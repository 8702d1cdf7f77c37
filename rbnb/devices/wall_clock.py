"""Converts times of the steady clock to dates.

The gateways note arrivals by the steady clock, which never jumps when the date is set.
"""

import time

import rbnb
from rbnb.model.times import SECOND, to_time
from rbnb.system.clocks import steady_ns


class WallClock:
    """Gives dates by a source's clock, or by this machine's until the source knows the time."""

    def __init__(self, source: rbnb.Source) -> None:
        self._source = source
        self._offset = 0
        self._stale_at = steady_ns()

    def date_of(self, steady: int) -> int:
        """Return the date of a steady time. The offset between the two is refreshed every 0.1 s."""
        if (now := steady_ns()) >= self._stale_at:
            try:
                date = to_time(self._source.now())
            except rbnb.Unavailable:  # it uses the server's clock, and has not reached the server
                date = time.time_ns()
            self._offset, self._stale_at = date - steady_ns(), now + SECOND // 10
        return steady + self._offset
