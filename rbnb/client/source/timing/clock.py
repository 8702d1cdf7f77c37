"""The clock that stamps a source's samples.

- It follows this machine's wall clock or the server's, by the rule in `rbnb.model.clocks`.
- The server's time is kept as an offset from the steady (monotonic) clock. So a step of the wall
  clock is noticed at once, even while the server is away.
- It is settled when the source first opens its ring, and so learns which clock to trust. Until then
  a stamp is the wall time at the start, plus the time since by the steady clock. Those stamps are
  provisional, and are shifted when the clock is settled.
- If the trusted clock steps back by under a minute, this clock slews: it runs a little slow until
  the two meet, so that stamps keep their order and nearly their spacing.
"""

from collections.abc import Callable
from time import time_ns
from typing import Literal, TypeAlias

from rbnb.model.clocks import (
    RELEASED,
    SLEW,
    TOLERANCE,
    ClockDisagreement,
    ServerClock,
    rough_duration,
    unset_warning,
)
from rbnb.model.times import MAX_TIME, SECOND
from rbnb.system.clocks import is_synchronised, steady_ns

ClockChoice: TypeAlias = Literal["auto", "local", "server"]

# For this long after `_compare` has read all the clocks, `now` reads only the wall clock.
_VALID_FOR = SECOND // 20
# Clocks that disagree must come this much inside the tolerance to agree again.
_HYSTERESIS = SECOND
# A stamp that is off by less than this is not worth a warning.
NOTABLE = SECOND // 10
_READING_ERROR = SECOND // 1000  # a smaller change in the offset between two clocks is noise


def wall_offset() -> int:
    """Return the wall clock minus the steady clock.

    A thread switch can only add to a reading, so this takes the least of three.
    """
    return min(-steady_ns() + time_ns() for _ in range(3))


class SourceClock:
    """Gives the timestamps of one source, in nanoseconds.

    It is not thread-safe. `on_disagreement` is called when this machine's clock and the server's
    begin or cease to disagree.
    """

    def __init__(
        self,
        choice: ClockChoice,
        warn: Callable[[str], object],
        on_disagreement: Callable[[ClockDisagreement | None], object] = lambda found: None,
    ) -> None:
        self.choice = choice
        self.settled = False
        self.disagreement: ClockDisagreement | None = None
        self.horizon = MAX_TIME  # the latest time that a sample may have, as of the last reading
        self.provisional_offset = wall_offset()  # a provisional stamp minus the steady clock
        self._warn = warn
        self._on_disagreement = on_disagreement
        self._server: ServerClock | None = None  # the server's last reading of its clock
        self._server_offset = 0  # the server's clock minus the steady clock
        # The last reading of the wall clock, the correction that turns a reading into a stamp, and
        # the wall time until which that correction holds.
        self._wall = self._correction = self._valid_until = 0
        # The stamp and the steady clock when the clocks were last compared.
        self._compared: tuple[int, int] | None = None
        self._slewing = False
        self._steady_offset = self.provisional_offset  # a stamp minus the steady clock, for `at`

    def now(self) -> int:
        """Return the stamp for this moment. Most calls read only the wall clock."""
        wall = time_ns()
        if self._wall <= wall < self._valid_until:
            self._wall = wall
            return wall + self._correction
        return self._compare()

    def at(self, steady: int) -> int:
        """Return the stamp for a recent moment, which is given by the steady clock."""
        self.now()
        return steady + self._steady_offset

    def best_time(self) -> int | None:
        """Return the best estimate of the true time, or None if there is none yet.

        Unlike `now`, this never returns a provisional stamp.
        """
        if self.settled or self.choice == "local":
            return self.now()
        if self._server is None:
            return time_ns() if self.choice == "auto" else None
        return steady_ns() + self.true_offset()

    def true_offset(self) -> int:
        """Return the trusted clock minus the steady clock. The server's time must be known."""
        own, steady = wall_offset(), steady_ns()
        return self._choose_time(own + steady, steady)[0] - steady

    def true_horizon(self) -> int:
        """Return the latest time that a sample may have, even before the clock is settled."""
        return self._choose_time(time_ns(), steady_ns())[1]

    def note_server_time(self, server: ServerClock, asked: int, answered: int) -> None:
        """Learn the server's time, which it read between two moments of our steady clock."""
        least, most = server.time - answered, server.time - asked
        if self._server is None:
            self._server_offset = least
        else:
            # The true offset lies between `least` and `most`, which are far apart if the answer was
            # slow. So the old offset moves only as far as it must to lie between them.
            self._server_offset = min(max(self._server_offset, least), most)
            # Count the server's previous reading towards `latest_arrival`, so that we notice if the
            # server's clock goes back.
            said = self._server.time - max(self._server.stepped, 0)
            seen = max(server.latest_arrival, self._server.latest_arrival, said)
            server = server._replace(latest_arrival=seen)
        self._server = server
        self._valid_until = 0
        self._choose_time(time_ns(), steady_ns())

    def settle(self, shift: int) -> None:
        """Switch from provisional stamps, which were moved by `shift`, to the trusted clock."""
        self._compare()
        assert self._compared
        stamp, steady = self._compared
        self._compared = stamp + shift, steady
        self._correction += shift
        self.settled, self._slewing = True, True
        if (stamp := self._compare()) < RELEASED and not self.disagreement:
            self._warn(unset_warning(stamp))

    def _compare(self) -> int:
        """Read all the clocks, renew the correction that `now` applies, and return a stamp."""
        steady, wall = steady_ns(), time_ns()
        if self.settled:
            stamp, self.horizon = self._choose_time(wall, steady)
        else:
            stamp = wall if self.choice == "local" else steady + self.provisional_offset
        # The lead is how far the earlier stamps, continued a little slowly, are ahead of `stamp`.
        lead = 0
        if self._compared:
            last, then = self._compared
            # Stamps since that comparison have come from the wall clock alone.
            latest = max(last, self._wall + self._correction)
            since = max(steady - then - (latest - last), 0)
            lead = latest + since * (SLEW - 1) // SLEW - stamp
        if slewing := 0 < lead <= TOLERANCE:
            stamp += lead
            if lead > NOTABLE and not self._slewing:
                self._warn(
                    f"the clock has gone back by {rough_duration(lead)};"
                    " stamps keep their spacing, and draw near it"
                )
        self._slewing = slewing and (self._slewing or lead > NOTABLE)
        self._wall, self._correction = wall, stamp - wall
        self._valid_until = 0 if slewing else wall + _VALID_FOR
        self._compared = stamp, steady_ns()
        # Small changes are ignored. Otherwise the offset would jitter with each reading, and `at`
        # could swap the order of two close moments.
        if abs(stamp - steady - self._steady_offset) > _READING_ERROR:
            self._steady_offset = stamp - steady
        return stamp

    def _choose_time(self, wall: int, steady: int) -> tuple[int, int]:
        """Return the time by the trusted clock, and the latest time that a sample may have.

        This also notes whether the two clocks disagree.
        """
        assert self._server
        server = ServerClock(steady + self._server_offset, *self._server[1:])
        ahead, before, found = wall - server.time, self.disagreement, None
        by_server, horizon = self.choice == "server", server.horizon
        if abs(ahead) >= TOLERANCE - (_HYSTERESIS if before else 0):
            unset = server.is_worse_than(wall, is_synchronised())
            if unset or not by_server:  # with clock="server", a wrong local clock is no news
                by_server = by_server or (self.choice == "auto" and not unset)
                found = ClockDisagreement(ahead, unset, by_server)
            if unset:
                horizon = server._replace(time=wall).horizon
        if (found and found[1:]) != (before and before[1:]):
            self.disagreement = found
            self._on_disagreement(found)
        return server.time if by_server else wall, horizon
