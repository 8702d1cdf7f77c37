"""When a ring's frames arrived, and how old that makes them, whatever the wall clock does.

- An arrival is a number of milliseconds, and never falls. It is the wall clock's time until that
  steps back. From then on, arrivals keep their true spacing and so have a lead on the wall clock.
- Where the wall clock steps forward, the arrivals follow it, and the ring notes the jump. No frame
  ages by a jump.
- A step is what the steady clock does not confirm. Across a reboot there is no steady clock to ask,
  and then the wall clock is believed only if a time service keeps it, or if little is at stake.
"""

from typing import Any, NamedTuple

from rbnb.model.times import DAY, MILLISECOND
from rbnb.system.clocks import ClockReading

# A downtime that nothing confirms is believed up to this part of `max_age`, and up to a week.
_UNCONFIRMED_PARTS, MAX_UNCONFIRMED = 10, 7 * DAY
_MAX_JUMPS = 32


class Jump(NamedTuple):
    """So many milliseconds just before this arrival never passed."""

    arrival: int
    length: int


class ArrivalClock(NamedTuple):
    """A value: what a ring knows of the clocks, as of its newest frame."""

    last: ClockReading = ClockReading.of_wall(0)
    arrival: int = 0  # of the newest frame
    lead: int = 0  # of the arrivals on the wall clock, in nanoseconds
    jumps: tuple[Jump, ...] = ()  # oldest first

    def advanced(self, now: ClockReading, max_age: int) -> "ArrivalClock":
        """With a frame that arrives now."""
        last, lead, jumps = self.last, self.lead, self.jumps
        if not now.boot:  # the wall clock alone is known, and it counts only as it goes forward
            now = ClockReading.of_wall(max(now.wall, last.wall))
        passed = now.wall - last.wall
        if not self.arrival:
            step = 0
        elif now.boot == last.boot:
            step = now.step_since(last)
        else:
            doubtful = passed > min(max_age // _UNCONFIRMED_PARTS, MAX_UNCONFIRMED)
            confirmed = now.synchronised and last.synchronised
            step = passed if passed < 0 or (doubtful and not confirmed) else 0
        if step and (lead := lead - step) < 0:
            earliest = self.arrival_before(max_age)
            in_force = (jump for jump in jumps if jump.arrival >= earliest)
            jumps = _fewer((*in_force, Jump(now.wall // MILLISECOND, -lead // MILLISECOND)))
            lead = 0
        return ArrivalClock(now, max(self.arrival, (now.wall + lead) // MILLISECOND), lead, jumps)

    def arrival_before(self, age: int) -> int:
        """The earliest arrival that is at most this many nanoseconds older than the newest."""
        earliest = self.arrival - age // MILLISECOND
        for arrival, length in reversed(self.jumps):
            if arrival >= earliest:
                earliest -= length
        return earliest

    def age_of(self, arrival: int) -> int:
        """How many nanoseconds before the newest frame another one arrived."""
        jumped = sum(jump.length for jump in self.jumps if jump.arrival > arrival)
        return max(self.arrival - arrival - jumped, 0) * MILLISECOND

    def arrival_at(self, wall: int) -> int:
        """The arrival for a time by the wall clock, as that was set at the newest frame."""
        return (wall + self.lead) // MILLISECOND

    def to_record(self) -> dict[str, Any]:
        """Its fields in a ring's head."""
        return {"arrival": self.arrival, "clock": [self.last, self.lead, self.jumps]}

    @classmethod
    def from_record(cls, head: dict[str, Any]) -> "ArrivalClock":
        arrival = head["arrival"]
        last, lead, jumps = head.get("clock", [ClockReading.of_wall(arrival * MILLISECOND), 0, []])
        return cls(ClockReading(*last), arrival, lead, tuple(Jump(*each) for each in jumps))


def _fewer(jumps: tuple[Jump, ...]) -> tuple[Jump, ...]:
    """Past the limit, the shortest joins the next. The frames between them then stay longer."""
    if len(jumps) <= _MAX_JUMPS:
        return jumps
    at = min(range(len(jumps) - 1), key=lambda place: jumps[place].length)
    joined = Jump(jumps[at + 1].arrival, jumps[at].length + jumps[at + 1].length)
    return (*jumps[:at], joined, *jumps[at + 2 :])
