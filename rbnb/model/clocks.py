"""Deciding whether to trust a source's clock or its server's when they disagree.

A machine with no battery-backed clock, such as a Raspberry Pi, can start with a date that is far
off. Either end may be such a machine, so the server reports its time with evidence to judge it by.
"""

from typing import NamedTuple

from rbnb.model.times import DAY, HOUR, MAX_AHEAD, MAX_TIME, SECOND, format_time, to_time

# Two clocks that differ by less than this count as agreeing. If a source's clock steps back by less
# than this, its timestamps do not jump, but are slowed until they match the clock again.
TOLERANCE = 60 * SECOND
# While timestamps are being brought in line with a clock, their intervals change by at most 1/SLEW.
SLEW = 20
# A clock that shows a date before this release was never set. Raise the date with each release.
RELEASED = to_time("2026-12-01T00:00:00Z")


class ArrivalTime(NamedTuple):
    """The moment, by the steady clock, when samples reached a gateway that flushes them later.

    Pass it as `time` or `times`. The source then stamps the samples by its own rules, as if they
    had been flushed at that moment with no time given.
    """

    steady: int


class ServerClock(NamedTuple):
    """The time on the server's clock, with the evidence on whether that clock is right."""

    time: int
    latest_arrival: int = 0  # the latest time that the clock has ever shown, less `stepped`
    unsynchronised: bool = False  # the server's system says that no time service keeps the clock
    stepped: int = 0  # the sum of the clock's steps that may be mistakes; forward is positive

    @property
    def is_unset(self) -> bool:
        """Whether the clock is plainly wrong: it is before the release, or has gone far back."""
        return not all(self._evidence(self.time))

    @property
    def horizon(self) -> int:
        """The latest time that a sample may have. There is no limit if the clock was never set."""
        return max(self.time, self.latest_arrival) + MAX_AHEAD if self.time > RELEASED else MAX_TIME

    def is_worse_than(self, time: int, synchronised: bool | None) -> bool:
        """Whether a source's clock that shows `time` deserves more trust than this one.

        The clock that passes more of the `_evidence` tests wins. In a tie, the source's wins if
        only it is synchronised, or if the disagreement comes from a step of the server's clock.
        """
        # `stepped_away`: the two clocks agreed until the server's was stepped. Such a step counts
        # against the server, unless the server has a time service and the source has none.
        stepped_away = abs(self.time - self.stepped - time) < TOLERANCE <= abs(self.stepped)
        source_wins_tie = (self.unsynchronised and bool(synchronised)) or (
            stepped_away and (self.unsynchronised or synchronised is not False)
        )
        return (*self._evidence(time), source_wins_tie) > (*self._evidence(self.time), False)

    def _evidence(self, time: int) -> tuple[bool, bool]:
        """Test a time: is it after the release, and not far behind the latest one seen?

        The first test outweighs the second when the results are compared.
        """
        return time >= RELEASED, time >= self.latest_arrival - TOLERANCE


class ClockDisagreement(NamedTuple):
    """A report that a source's clock and its server's differ by `TOLERANCE` or more."""

    ahead: int  # the source's clock minus the server's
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


def returns_to_present(last: int, time: int, now: int) -> bool:
    """Return whether a step back from `last` to `time` undoes a stamp that was ahead of the clock.

    What follows such a stamp is late, and yet it is the live data.
    """
    return last > now + TOLERANCE >= time


def unset_warning(stamp: int) -> str:
    """Return the warning for when neither the source's clock nor the server's is set."""
    return f"no clock is set, so samples are stamped {format_time(stamp // SECOND * SECOND)} and on"


def rough_duration(length: int) -> str:
    """Format nanoseconds for a message, rounded to one unit, as in "3 days" or "1.5 s"."""
    for unit, size in (("days", DAY), ("h", HOUR), ("min", 60 * SECOND)):
        if length >= 2 * size:
            return f"{length / size:,.0f} {unit}"
    return f"{length / SECOND:.1f} s"
