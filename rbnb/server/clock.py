"""The server's wall clock: when it is set, and what speaks against it."""

import json
import logging

from rbnb.model.clocks import RELEASED, TOLERANCE, ServerClock, rough_duration
from rbnb.model.times import DAY
from rbnb.store import keys
from rbnb.store.store import Store
from rbnb.system.clocks import ClockReading, read_clocks

# A clock that has run this long behind the latest time seen is taken for a corrected one.
BELIEVED_AFTER = 7 * DAY


class ClockWatch:
    """Lives on the event loop. It notices a step when it is read, which is at least each second."""

    def __init__(self, store: Store, log: logging.Logger) -> None:
        self._log = log
        self._log_ring = store.rings.get("_log")  # as the server found it
        self._last = read_clocks()
        self._stepped = 0  # the sum of the steps since the clock was last known to be right
        self._latest = _latest_time_seen(store)
        self._reached = self._last.steady  # when the clock was last level with that

    def read(self) -> ServerClock:
        before, now = self._last, read_clocks()
        self._last = now
        if step := now.step_since(before):
            way = "forward" if step > 0 else "back"
            self._log.warning("the clock was set %s by %s", way, rough_duration(abs(step)))
            self._stepped = self._stepped + step if now.wall - step >= RELEASED else 0
        if now.wall >= self._latest - TOLERANCE:
            self._reached = now.steady
        is_newly_kept = now.synchronised and before.synchronised is False
        if is_newly_kept or now.steady - self._reached > BELIEVED_AFTER:
            self._stepped, self._latest = 0, now.wall
        # A step forward may be a mistake, and then must not count against the corrected clock.
        self._latest = max(self._latest, now.wall - max(self._stepped, 0))
        return ServerClock(now.wall, self._latest, now.synchronised is False, self._stepped)

    def records(self) -> dict[bytes, bytes]:
        """What the archive is to keep of it for the next start."""
        return {keys.CLOCK: json.dumps({"latest": self._latest, "read": self._last}).encode()}

    def age_of(self, time: int) -> int:
        """How long ago the clock showed a time before the server started, less any steps."""
        if (ring := self._log_ring) is None:
            return max(read_clocks().wall - time, 0)
        return ring.age(ring.clock.arrival_at(time), read_clocks())


def _latest_time_seen(store: Store) -> int:
    """As it was last kept, and then counted on to the archive's last frame."""
    with store.snapshot() as snapshot:
        record = dict(snapshot.kept(keys.CLOCK)).get(keys.CLOCK)
    if not record:
        return 0
    kept = json.loads(record)
    then, frames = ClockReading(*kept["read"]), (ring.clock.last for ring in store.rings.values())
    since = max((each.steady - then.steady for each in frames if each.boot == then.boot), default=0)
    return int(kept["latest"]) + max(since, 0)
