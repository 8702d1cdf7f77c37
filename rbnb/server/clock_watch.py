"""Watches the server's wall clock for steps, and judges whether the clock can be trusted.

A step is a jump of the clock, as when somebody sets it, and it may be a mistake. So the clock is in
doubt after a step, and for as long as it is behind a time that it has shown before. The doubt ends
when the clock steps back to where it was, when a time service sets it, or after a week. The archive
keeps this state across restarts.
"""

import json
import logging
from typing import NamedTuple

from rbnb.model.clocks import RELEASED, TOLERANCE, ServerClock, rough_duration
from rbnb.model.times import DAY
from rbnb.store import MAX_UNCONFIRMED, Store
from rbnb.system.clocks import ClockReading, read_clocks

TRUSTED_AFTER = 7 * DAY
RECORD_KEY = b"K"  # under which the archive keeps the clock's history


class _ClockHistory(NamedTuple):
    """The clock's last reading, and what is known of its past. It is stored as JSON."""

    read: ClockReading
    latest: int = 0  # the latest time that the clock has shown, less any steps in doubt
    stepped: int = 0  # the sum of the steps that are in doubt
    doubted: int = 0  # for how long the server has run with the clock in doubt

    def advanced(self, now: ClockReading) -> "_ClockHistory":
        """Return the history after a new reading."""
        before, latest, stepped, doubted = self
        if now.boot == before.boot:
            step, doubted = now.step_since(before), doubted + now.steady - before.steady
        else:  # a long downtime that no time service confirms may be a step too
            downtime, stepped = now.wall - before.wall, 0
            step = downtime if downtime > MAX_UNCONFIRMED and not now.synchronised else 0
        # A step away from a clock that was never set is no mistake.
        stepped = stepped + step if now.wall - step >= RELEASED else 0
        if step or (abs(stepped) < TOLERANCE and now.wall >= latest - TOLERANCE):
            doubted = 0
        if (now.synchronised and before.synchronised is False) or doubted > TRUSTED_AFTER:
            return _ClockHistory(now, now.wall)
        return _ClockHistory(now, max(latest, now.wall - max(stepped, 0)), stepped, doubted)


class ClockWatch:
    """Reads the server's clock for the rest of the server, and logs its steps.

    Only the event loop may use it. It notices a step only when it is read, which happens at least
    once a second.
    """

    def __init__(self, store: Store, log: logging.Logger) -> None:
        self._log = log
        self._log_ring = store.rings.get("_log")  # as it was when the server started
        self._history = _stored_history(store) or _ClockHistory(read_clocks())

    @property
    def doubted(self) -> int:
        """For how long the clock has been in doubt, as of the last reading."""
        return self._history.doubted

    def read(self) -> ServerClock:
        """Read the clock, and return its time with the reasons to doubt it."""
        before, now = self._history.read, read_clocks()
        if now.boot == before.boot and (step := now.step_since(before)):
            way = "forward" if step > 0 else "back"
            self._log.warning("the clock was set %s by %s", way, rough_duration(abs(step)))
        self._history = history = self._history.advanced(now)
        return ServerClock(now.wall, history.latest, now.synchronised is False, history.stepped)

    def records(self) -> dict[bytes, bytes]:
        """Return the records that the archive is to keep for the next start."""
        return {RECORD_KEY: json.dumps(self._history._asdict()).encode()}

    def age_of(self, time: int) -> int:
        """Return how long ago the clock showed `time`, not counting steps.

        `time` must be from before the server started.
        """
        now, ring = read_clocks(), self._log_ring
        if time < RELEASED <= now.wall:  # the clock was unset then, so the age is unknown
            return 0
        return ring.age(ring.clock.arrival_at(time), now) if ring else max(now.wall - time, 0)


def _stored_history(store: Store) -> _ClockHistory | None:
    """Load the history from the archive, and bring it up to the arrival of the newest frame.

    The history is stored only along with log entries, so frames may have arrived since.
    """
    with store.snapshot() as snapshot:
        record = dict(snapshot.records(RECORD_KEY)).get(RECORD_KEY)
    if not record:
        return None
    fields = json.loads(record)
    kept = _ClockHistory(ClockReading(*fields.pop("read")), **fields)
    arrivals = (ring.clock.last for ring in store.rings.values())
    readings = [kept.read, *(each for each in arrivals if each.boot == kept.read.boot)]
    return kept.advanced(max(readings, key=lambda reading: reading.steady))
