"""A job when channels have had no sample for a while, and no other until they have had one."""

import asyncio
from typing import NoReturn

from rbnb.config.jobs import TriggerConfig
from rbnb.jobs.triggers.trigger import EventTrigger, TriggerContext
from rbnb.model.times import SECOND
from rbnb.store import Ring

_LOOKS = 10
_NAMES_TOLD = 20


class SilenceTrigger(EventTrigger):
    """Silence is counted in its own looks, so the time for which the server was deaf is none."""

    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        super().__init__(config, context)
        self._period = min(config.silence // _LOOKS, SECOND)
        self._now = 0
        # By ring id and channel: its last frame, and when that was first seen.
        self._heard: dict[str, dict[str, tuple[int, int]]] = {}

    async def work(self) -> NoReturn:
        while True:
            rings = self.reached_rings()
            self._heard = {ring.id: self._heard.get(ring.id, {}) for ring in rings}
            for ring in rings:
                await self._look(ring)
            for source in iter(self.watcher.next_changed, None):
                if source not in self.hub.rings:
                    self.forget(source)
            await asyncio.sleep(self._period / SECOND)
            self._now += self._period * self.context.service.interceptor.is_healthy()

    async def _look(self, ring: Ring) -> None:
        heard, place = self._heard[ring.id], self.places.get(ring.name, {})
        # For each channel whose silence has a job, the time of its last sample and its frame.
        told, extents = place.get("told", {}), ring.catalog.extents
        silent = []
        for name in sorted(await self.watched(ring) & extents.keys()):
            _, time, frame = extents[name]
            if name not in heard or heard[name][0] != frame:
                heard[name] = frame, self._now
            elif self._now - heard[name][1] >= self.config.silence:
                silent += [name] * (told.get(name) != [time, frame])
        if silent and self.has_room:
            names = "\n".join(f"{ring.name}/{name}" for name in silent[:_NAMES_TOLD])
            last = max(extents[name].last_time for name in silent)
            self.fire_event(ring.name, last, {"channel": names}, sparse=ring.name)
            self.remember(ring.name, told=told | {name: [*extents[name][1:]] for name in silent})
