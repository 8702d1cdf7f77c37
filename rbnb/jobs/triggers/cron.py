"""A job at each moment of a cron line. Each window starts where the last one ended."""

import asyncio
import time
from collections.abc import Iterator
from typing import NoReturn

from rbnb.jobs.triggers.trigger import Trigger
from rbnb.jobs.windows import more_ring_ids
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND, format_time

# After a downtime with more moments than this, one job has all the rest in its window.
MAX_CAUGHT_UP = 1000
_LOOK_SECONDS = 1.0  # the clock may be set meanwhile
_CLOCK_SLACK = 60 * SECOND
_PLACE = ""


class CronTrigger(Trigger):
    @property
    def _last(self) -> int:
        return int(self.places[_PLACE]["last"])

    async def begin(self) -> None:
        assert self.config.cron is not None
        self._cron, self._channels = self.config.cron, self.config.channels or ()
        self._selection = Selection(self._channels) if self._channels else None
        if _PLACE not in self.places:
            self.remember(_PLACE, last=self._cron.last_until(time.time_ns()), ring_ids={})

    async def work(self) -> NoReturn:
        in_a_row = 0
        while True:
            self._note_rings()
            await self.room()
            last, now = self._last, time.time_ns()
            moment = next(self._cron.after(last))
            if moment > now:
                in_a_row = 0
                await asyncio.sleep(min((moment - now) / SECOND, _LOOK_SECONDS))
                continue
            if (in_a_row := in_a_row + 1) >= MAX_CAUGHT_UP:
                moment = max(self._cron.last_until(now), moment)
            earlier = self.places[_PLACE]["ring_ids"]
            self.fire(moment, (last, moment), self._channels, {}, due=moment, ring_ids=earlier)
            self.remember(_PLACE, last=moment, ring_ids={})
            await asyncio.sleep(0)

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if self._last > time.time_ns() + _CLOCK_SLACK:
            yield (
                f"the clock has gone back, and its windows reach to {format_time(self._last)}."
                " It waits for that; under a new name it starts anew"
            )

    def close(self) -> None:
        self._note_rings()
        super().close()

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
            self.remember(_PLACE, last=last, ring_ids=ring_ids)
