"""The server's time by this machine's monotonic clock, for `clock="server"`.

Until the server has told its time, stamps lie in the year 1680, where no real time does. They are
moved once it has, so a device that starts offline needs no clock of its own either.
"""

from time import monotonic_ns

import numpy as np

from rbnb.client.tracking import SLEW
from rbnb.model.times import SECOND
from rbnb.model.timing import Run, Segment, Timing, anchor_of

_YEAR = 365 * 86400 * SECOND
_PROVISIONAL_START = -290 * _YEAR
PROVISIONAL_END = -270 * _YEAR
# A reply is late by its way here, so of those in this long, the least late one counts.
_MEMORY = 15 * SECOND


class ServerClock:
    """It never goes back. One thread calls `hear`, and any may call `now`."""

    def __init__(self) -> None:
        start = monotonic_ns()
        # The offset at a moment, and by how much it is to fall from then on. Replaced as one.
        self._course = start, _PROVISIONAL_START - start, 0
        self._heard: list[tuple[int, int]] = []  # later ones have lesser offsets
        self.shift: int | None = None  # from provisional stamps to the server's time

    def now(self) -> int:
        moment = monotonic_ns()
        return moment + self._offset(moment)

    def hear(self, server_time: int) -> None:
        moment = monotonic_ns()
        current, offset = self._offset(moment), server_time - moment
        if self.shift is None:
            self.shift = offset - current
        recent = [each for each in self._heard if each[0] > moment - _MEMORY and each[1] > offset]
        self._heard = [*recent[:8], (moment, offset)]
        best = self._heard[0][1]
        self._course = moment, max(best, current), max(current - best, 0)

    def _offset(self, moment: int) -> int:
        since, offset, fall = self._course
        return offset - min(fall, max(moment - since, 0) // SLEW)


def settled(time: int, shift: int | None) -> int:
    return time + shift if shift and time < PROVISIONAL_END else time


def settled_run(run: Run, shift: int) -> Run:
    return Run(settled(anchor_of(run), shift), run.rate, run.first, run.count)


def settled_timing(timing: Timing, shift: int) -> Timing:
    def moved(segment: Segment) -> Segment:
        if isinstance(segment, Run):
            return settled_run(segment, shift)
        # The shift is over 2**63, and the sum is not.
        half = shift // 2
        return np.where(segment < PROVISIONAL_END, segment + half + (shift - half), segment)

    return Timing(map(moved, timing.segments))
