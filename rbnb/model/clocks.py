"""Which of two clocks to believe, a source's or its server's, and how to say so."""

from typing import NamedTuple

from rbnb.model.times import DAY, HOUR, MAX_AHEAD, MAX_TIME, SECOND, format_time, to_time

# Clocks that are closer than this agree. A smaller step back is made up for gradually.
TOLERANCE = 60 * SECOND
# To draw near a clock, times are stretched or squeezed by at most one part in this many.
SLEW = 20
# A clock that is earlier than this code was never set. Raise the date with each release.
RELEASED = to_time("2026-12-01T00:00:00Z")


class ArrivalTime(NamedTuple):
    """When samples reached a gateway, by the steady clock, for a flush that comes a little later.

    As `time` or `times`, it stands for no given time: the source stamps the samples as if they
    had been flushed at that moment.
    """

    steady: int


class ServerClock(NamedTuple):
    """A reading of the server's clock, with the evidence for and against it."""

    time: int
    latest_arrival: int = 0  # the latest time that its clock has shown, leaving out `stepped`
    unsynchronised: bool = False  # by its system's word
    stepped: int = 0  # how far it has been set forward, other than by a new time service

    @property
    def is_unset(self) -> bool:
        """Whether it is evidently wrong, with no other clock to compare."""
        return not all(self._evidence(self.time))

    @property
    def horizon(self) -> int:
        """The latest time that a sample may have, if this clock is the best that there is."""
        return max(self.time, self.latest_arrival) + MAX_AHEAD if self.time > RELEASED else MAX_TIME

    def is_worse_than(self, time: int, synchronised: bool | None) -> bool:
        """Whether the evidence is for another clock, which shows `time` and disagrees with it."""
        # The two agreed until this one was set, and no time service speaks for it alone.
        left = abs(self.time - self.stepped - time) < TOLERANCE <= abs(self.stepped)
        outranked = (self.unsynchronised and bool(synchronised)) or (
            left and (self.unsynchronised or synchronised is not False)
        )
        return (*self._evidence(time), outranked) > (*self._evidence(self.time), False)

    def _evidence(self, time: int) -> tuple[bool, bool]:
        """The weightier piece comes first."""
        return time >= RELEASED, time >= self.latest_arrival - TOLERANCE


class ClockDisagreement(NamedTuple):
    """A source's clock is not within the tolerance of its server's."""

    ahead: int  # the source's clock less the server's
    server_unset: bool
    stamps_by_server: bool

    def describe(self, source: str) -> str:
        side = "ahead of" if self.ahead > 0 else "behind"
        unset = ", which seems to be unset" * self.server_unset
        whose = "server" if self.stamps_by_server else "source"
        return (
            f"the clock of source {source!r} is {rough_duration(abs(self.ahead))} {side} the"
            f" server's{unset}; its samples are stamped by the {whose}'s clock"
        )


def unset_warning(stamp: int) -> str:
    return f"no clock is set, so samples are stamped {format_time(stamp // SECOND * SECOND)} and on"


def rough_duration(length: int) -> str:
    for unit, size in (("days", DAY), ("h", HOUR), ("min", 60 * SECOND)):
        if length >= 2 * size:
            return f"{length / size:,.0f} {unit}"
    return f"{length / SECOND:.1f} s"
