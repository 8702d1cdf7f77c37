"""The trigger that adds a job at each time of a cron line.

Each job's window starts where the previous one ended. When the clock is set, the trigger continues
from the new time, and adds no jobs for time that never passed.

A span here is the time that the trigger has covered between two steps of the clock, or reboots. It
remembers its last spans, so that it can resume where it left off if the clock is set back again.
"""

import asyncio
from typing import Any, NoReturn

from rbnb.jobs.queue.readiness import merge_ring_ids
from rbnb.jobs.triggers.trigger import Trigger
from rbnb.model.clocks import RELEASED, TOLERANCE
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND, format_time
from rbnb.store import MAX_UNCONFIRMED
from rbnb.system.clocks import ClockReading, read_clocks

# The most jobs to add for a downtime. The last one's window covers all the remaining time.
MAX_CAUGHT_UP = 1000
_LOOK_SECONDS = 1.0  # the longest sleep, since the clock may be set meanwhile
_MAX_SPANS = 8
_KEY = ""  # of the trigger's only checkpoint


class CronTrigger(Trigger):
    """Adds jobs on a schedule, and catches up after a downtime.

    It has one checkpoint, with these fields. Any but the first two may be missing.

    - `last`: where the next window starts.
    - `ring_ids`: the ids of the rings that have had samples in that window.
    - `clock`: the `ClockReading` at which the current span began.
    - `spans`: for each earlier span, its first time and the end of its last window.
    - `skip_at`: after a step forward, when the next job is due by the steady clock. That job's
      window covers all the time that the clock has skipped.
    """

    @property
    def _checkpoint(self) -> dict[str, Any]:
        return self.checkpoints[_KEY]

    async def begin(self) -> None:
        assert self.config.cron is not None
        self._cron, self._channels = self.config.cron, self.config.channels or ()
        self._selection = Selection(self._channels) if self._channels else None
        if _KEY not in self.checkpoints:
            now = read_clocks()
            self.save_checkpoint(_KEY, last=self._cron.last_until(now.wall), ring_ids={}, clock=now)

    async def work(self) -> NoReturn:
        in_a_row = 0
        while True:
            self._note_rings()
            await self.wait_for_room()
            now = self._follow_clock(read_clocks())
            last, skip_at = self._checkpoint["last"], self._checkpoint.get("skip_at")
            moment = next(self._cron.after(last))
            if (wait := max(moment - now.wall, (skip_at or 0) - now.steady)) > 0:
                in_a_row = 0
                await asyncio.sleep(min(wait / SECOND, _LOOK_SECONDS))
                continue
            if (in_a_row := in_a_row + 1) >= MAX_CAUGHT_UP or skip_at is not None:
                moment = max(self._cron.last_until(now.wall), moment)
            earlier = self._checkpoint["ring_ids"]
            self.fire(moment, (last, moment), self._channels, {}, due=moment, ring_ids=earlier)
            self._update(last=moment, ring_ids={}, skip_at=None)
            await asyncio.sleep(0)

    def close(self) -> None:
        self._note_rings()
        super().close()

    def _follow_clock(self, now: ClockReading) -> ClockReading:
        """Begin a new span if the clock has been set, or may have been during a reboot.

        Returns the clock reading by which to decide whether a job is due.
        """
        checkpoint = self._checkpoint
        last = checkpoint["last"]
        began = ClockReading(*checkpoint.get("clock", ClockReading.of_wall(0)))
        moment, skip_at = next(self._cron.after(last)), checkpoint.get("skip_at")
        if began.boot == now.boot:
            if abs(step := now.step_since(began)) <= TOLERANCE:
                return now
            if step > 0 and moment <= now.wall - step and skip_at is None:
                return now._replace(wall=now.wall - step)  # first add the jobs from before the step
        else:
            # A long downtime counts as a clock step, unless a time service confirms the clock.
            is_long = now.wall - moment > MAX_UNCONFIRMED
            is_confirmed = now.synchronised and last >= RELEASED
            step = now.wall - last if is_long and not is_confirmed else 0
        spans = [*checkpoint.get("spans", []), [min(began.wall, last), last]][-_MAX_SPANS:]
        was_set = step or last > now.wall + TOLERANCE
        start = self._start_after_step(spans, now.wall) if was_set else last
        if start != last:
            self.hub.log.warning(
                "the clock has been set, so %s goes on from %s", self, format_time(start)
            )
        # After a step forward to a new time, the next job is due when it would have been without
        # the step.
        is_skipping = start == last and step > 0
        skip_at = now.steady + moment - (now.wall - step) if is_skipping else None
        self._update(last=start, clock=now, spans=spans, skip_at=skip_at)
        return now

    def _start_after_step(self, spans: list[list[int]], now: int) -> int:
        """Return where the next window starts after the clock was set.

        That is the end of the last span before `now`. If `now` lies within a span, or before all of
        them, the schedule starts afresh, and so repeats that time.
        """
        ends = [end for _, end in spans if end <= now]
        if not ends or any(first <= now < end for first, end in spans):
            return self._cron.last_until(now)
        return max(ends)

    def _update(self, **fields: Any) -> None:
        self.save_checkpoint(_KEY, **self._checkpoint | fields)

    def _note_rings(self) -> None:
        """Record which rings have samples in the next window, in case one is replaced."""
        if self._selection is None:
            return
        known, last, found = self._checkpoint["ring_ids"], self._checkpoint["last"], {}
        for name, ring in self.hub.rings.items():
            if name not in known and self._selection.reaches(name):
                fresh = [each for each, time in ring.catalog.last_times().items() if time >= last]
                if self._selection.ranks(name, fresh):
                    found[name] = ring.id
        if (ring_ids := merge_ring_ids(known, found)) != known:
            self._update(ring_ids=ring_ids)
