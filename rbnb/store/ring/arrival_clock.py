"""`ArrivalClock`: how old a ring's frames are, even if the wall clock has been set meanwhile.

- A frame's arrival time is in milliseconds, and is never less than the previous frame's. It is the
  wall clock's time until that steps back. From then on, arrivals keep their true spacing, and so
  stay ahead of the wall clock.
- When the wall clock steps forward, arrivals follow it, and the ring notes the jump. A jump is left
  out of every frame's age.
- A step is a change of the wall clock that the steady clock does not confirm. Across a reboot there
  is no steady clock to ask. The wall clock is then believed only if a time service keeps it, or if
  the downtime is short.
"""

from typing import Any, NamedTuple

from rbnb.model.times import DAY, MILLISECOND
from rbnb.system.clocks import ClockReading

# With no time service, a downtime is believed only up to a tenth of `max_age`, and up to a week.
_UNCONFIRMED_PARTS, MAX_UNCONFIRMED = 10, 7 * DAY
_MAX_JUMPS = 32


class Jump(NamedTuple):
    """A forward step of the wall clock: the `length` milliseconds before `arrival` never passed."""

    arrival: int
    length: int


class ArrivalClock(NamedTuple):
    """An immutable record of what a ring knows of the clocks, as of its newest frame."""

    last: ClockReading = ClockReading.of_wall(0)  # the clocks when the newest frame arrived
    arrival: int = 0  # of the newest frame
    lead: int = 0  # how far arrivals are ahead of the wall clock, in nanoseconds
    jumps: tuple[Jump, ...] = ()  # oldest first

    def advanced(self, now: ClockReading, max_age: int) -> "ArrivalClock":
        """Return the clock after a frame has arrived at `now`."""
        last, lead, jumps = self.last, self.lead, self.jumps
        if not now.boot:  # only the wall clock is known, so ignore any step back
            now = ClockReading.of_wall(max(now.wall, last.wall))
        passed = now.wall - last.wall
        if not self.arrival:
            step = 0
        elif now.boot == last.boot:
            step = now.step_since(last)
        else:
            is_long = passed > min(max_age // _UNCONFIRMED_PARTS, MAX_UNCONFIRMED)
            confirmed = now.synchronised and last.synchronised
            step = passed if passed < 0 or (is_long and not confirmed) else 0
        # A step back adds to the lead. A step forward uses the lead up, and the rest is a jump.
        if step and (lead := lead - step) < 0:
            earliest = self.arrival_before(max_age)
            in_force = (jump for jump in jumps if jump.arrival >= earliest)
            jumps = _limit_jumps((*in_force, Jump(now.wall // MILLISECOND, -lead // MILLISECOND)))
            lead = 0
        return ArrivalClock(now, max(self.arrival, (now.wall + lead) // MILLISECOND), lead, jumps)

    def arrival_before(self, age: int) -> int:
        """Return the earliest arrival that is at most `age` nanoseconds older than the newest."""
        earliest = self.arrival - age // MILLISECOND
        for arrival, length in reversed(self.jumps):
            if arrival >= earliest:
                earliest -= length
        return earliest

    def age_of(self, arrival: int) -> int:
        """Return how many nanoseconds before the newest frame another one arrived."""
        jumped = sum(jump.length for jump in self.jumps if jump.arrival > arrival)
        return max(self.arrival - arrival - jumped, 0) * MILLISECOND

    def arrival_at(self, wall: int) -> int:
        """Convert a time of the wall clock, as that was set at the newest frame, to an arrival."""
        return (wall + self.lead) // MILLISECOND

    def to_record(self) -> dict[str, Any]:
        """Return its fields for a ring's head record."""
        return {"arrival": self.arrival, "clock": [self.last, self.lead, self.jumps]}

    @classmethod
    def from_record(cls, head: dict[str, Any]) -> "ArrivalClock":
        arrival = head["arrival"]
        last, lead, jumps = head.get("clock", [ClockReading.of_wall(arrival * MILLISECOND), 0, []])
        return cls(ClockReading(*last), arrival, lead, tuple(Jump(*each) for each in jumps))


def _limit_jumps(jumps: tuple[Jump, ...]) -> tuple[Jump, ...]:
    """Keep the number of jumps bounded, by merging the shortest into the next.

    The frames between those two then seem younger, so the ring keeps more, and never less.
    """
    if len(jumps) <= _MAX_JUMPS:
        return jumps
    at = min(range(len(jumps) - 1), key=lambda place: jumps[place].length)
    joined = Jump(jumps[at + 1].arrival, jumps[at].length + jumps[at + 1].length)
    return (*jumps[:at], joined, *jumps[at + 2 :])
