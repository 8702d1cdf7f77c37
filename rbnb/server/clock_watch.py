"""The server's wall clock: when it is set, and what speaks against it.

A step may be a mistake. So after one, and for as long as the clock is behind a time that it has
shown before, it is in doubt. The doubt ends when the clock comes back, when a time service sets it,
or when it has lasted a week. The archive keeps all this across restarts.
"""

import json
import logging
from typing import NamedTuple

from rbnb.model.clocks import RELEASED, TOLERANCE, ServerClock, rough_duration
from rbnb.model.times import DAY
from rbnb.store.archive import keys
from rbnb.store.ring.arrival_clock import MAX_UNCONFIRMED
from rbnb.store.store import Store
from rbnb.system.clocks import ClockReading, read_clocks

TRUSTED_AFTER = 7 * DAY


class _ClockHistory(NamedTuple):
    read: ClockReading
    latest: int = 0  # the latest time that the clock has shown, leaving out steps that are in doubt
    stepped: int = 0  # the sum of those steps
    doubted: int = 0  # for how long the server has run with the clock in doubt

    def advanced(self, now: ClockReading) -> "_ClockHistory":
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
    """Lives on the event loop. It notices a step when it is read, which is at least each second."""

    def __init__(self, store: Store, log: logging.Logger) -> None:
        self._log = log
        self._log_ring = store.rings.get("_log")  # as the server found it
        self._evidence = _stored_history(store) or _ClockHistory(read_clocks())

    @property
    def doubted(self) -> int:
        """For how long the clock has been in doubt, as of the last reading."""
        return self._evidence.doubted

    def read(self) -> ServerClock:
        before, now = self._evidence.read, read_clocks()
        if now.boot == before.boot and (step := now.step_since(before)):
            way = "forward" if step > 0 else "back"
            self._log.warning("the clock was set %s by %s", way, rough_duration(abs(step)))
        self._evidence = evidence = self._evidence.advanced(now)
        return ServerClock(now.wall, evidence.latest, now.synchronised is False, evidence.stepped)

    def records(self) -> dict[bytes, bytes]:
        """What the archive is to keep of it for the next start."""
        return {keys.CLOCK: json.dumps(self._evidence._asdict()).encode()}

    def age_of(self, time: int) -> int:
        """How long ago the clock showed a time before the server started, less any steps."""
        now, ring = read_clocks(), self._log_ring
        if time < RELEASED <= now.wall:  # the clock was unset, so nobody knows
            return 0
        return ring.age(ring.clock.arrival_at(time), now) if ring else max(now.wall - time, 0)


def _stored_history(store: Store) -> _ClockHistory | None:
    """It is kept with the lines of the log, so frames may have arrived since."""
    with store.snapshot() as snapshot:
        record = dict(snapshot.kept(keys.CLOCK)).get(keys.CLOCK)
    if not record:
        return None
    fields = json.loads(record)
    kept = _ClockHistory(ClockReading(*fields.pop("read")), **fields)
    arrivals = (ring.clock.last for ring in store.rings.values())
    readings = [kept.read, *(each for each in arrivals if each.boot == kept.read.boot)]
    return kept.advanced(max(readings, key=lambda reading: reading.steady))
