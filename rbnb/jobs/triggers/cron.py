"""A job at each moment of a cron line. Each window starts where the last one ended.

When the clock is set, the trigger goes on by the new time, and owes no job for time that never
passed. It remembers the spans of time that it has worked through, so that it can go on where it
left off if the clock comes back.
"""

import asyncio
from typing import Any, NoReturn

from rbnb.jobs.queue.readiness import more_ring_ids
from rbnb.jobs.triggers.trigger import Trigger
from rbnb.model.clocks import RELEASED, TOLERANCE
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND, format_time
from rbnb.store import MAX_UNCONFIRMED
from rbnb.system.clocks import ClockReading, read_clocks

# After a downtime with more moments than this, one job has all the rest in its window.
MAX_CAUGHT_UP = 1000
_LOOK_SECONDS = 1.0  # the clock may be set meanwhile
_MAX_SPANS = 8
_PLACE = ""


class CronTrigger(Trigger):
    """Its place has these fields, of which an early one has only the first two.

    - `last`: where the next window starts.
    - `ring_ids`: of the rings that have had samples in that window.
    - `clock`: the `ClockReading` at which the present span began.
    - `spans`: for each earlier span, its first time and the end of its last window.
    - `skip_at`: after a step forward, when the next job is due by the steady clock. That job has
      all the time in its window that the clock has passed over.
    """

    @property
    def _last(self) -> int:
        return int(self.places[_PLACE]["last"])

    async def begin(self) -> None:
        assert self.config.cron is not None
        self._cron, self._channels = self.config.cron, self.config.channels or ()
        self._selection = Selection(self._channels) if self._channels else None
        if _PLACE not in self.places:
            now = read_clocks()
            self.remember(_PLACE, last=self._cron.last_until(now.wall), ring_ids={}, clock=now)

    async def work(self) -> NoReturn:
        in_a_row = 0
        while True:
            self._note_rings()
            await self.room()
            now = self._follow_clock(read_clocks())
            last, skip_at = self._last, self.places[_PLACE].get("skip_at")
            moment = next(self._cron.after(last))
            if (wait := max(moment - now.wall, (skip_at or 0) - now.steady)) > 0:
                in_a_row = 0
                await asyncio.sleep(min(wait / SECOND, _LOOK_SECONDS))
                continue
            if (in_a_row := in_a_row + 1) >= MAX_CAUGHT_UP or skip_at is not None:
                moment = max(self._cron.last_until(now.wall), moment)
            earlier = self.places[_PLACE]["ring_ids"]
            self.fire(moment, (last, moment), self._channels, {}, due=moment, ring_ids=earlier)
            self._update(last=moment, ring_ids={}, skip_at=None)
            await asyncio.sleep(0)

    def close(self) -> None:
        self._note_rings()
        super().close()

    def _follow_clock(self, now: ClockReading) -> ClockReading:
        """Begin a new span if the clock has been set, or may have been in a reboot.

        Returns the reading to go by.
        """
        place, last = self.places[_PLACE], self._last
        began = ClockReading(*place.get("clock", ClockReading.of_wall(0)))
        moment, skip_at = next(self._cron.after(last)), place.get("skip_at")
        if began.boot == now.boot:
            if abs(step := now.step_since(began)) <= TOLERANCE:
                return now
            if step > 0 and moment <= now.wall - step and skip_at is None:
                return now._replace(wall=now.wall - step)  # first the jobs that were due before it
        else:
            # A long downtime counts as a step, unless a time service says that it has passed.
            is_long = now.wall - moment > MAX_UNCONFIRMED
            is_confirmed = now.synchronised and last >= RELEASED
            step = now.wall - last if is_long and not is_confirmed else 0
        spans = [*place.get("spans", []), [min(began.wall, last), last]][-_MAX_SPANS:]
        start = (
            self._start_after_step(spans, now.wall) if step or last > now.wall + TOLERANCE else last
        )
        if start != last:
            self.hub.log.warning(
                "the clock has been set, so %s goes on from %s", self, format_time(start)
            )
        # After a step forward to a time that it has not seen, the job comes when it would have.
        is_skipping = start == last and step > 0
        skip_at = now.steady + moment - (now.wall - step) if is_skipping else None
        self._update(last=start, clock=now, spans=spans, skip_at=skip_at)
        return now

    def _start_after_step(self, spans: list[list[int]], now: int) -> int:
        """The end of the last span before now. Time that is within a span is done again."""
        ends = [end for _, end in spans if end <= now]
        if not ends or any(first <= now < end for first, end in spans):
            return self._cron.last_until(now)
        return max(ends)

    def _update(self, **fields: Any) -> None:
        self.remember(_PLACE, **self.places[_PLACE] | fields)

    def _note_rings(self) -> None:
        """Those with samples in the next window, since they may be gone when it ends."""
        if self._selection is None:
            return
        known, last, found = self.places[_PLACE]["ring_ids"], self._last, {}
        for name, ring in self.hub.rings.items():
            if name not in known and self._selection.reaches(name):
                fresh = [each for each, time in ring.catalog.last_times().items() if time >= last]
                if self._selection.ranks(name, fresh):
                    found[name] = ring.id
        if (ring_ids := more_ring_ids(known, found)) != known:
            self._update(ring_ids=ring_ids)
