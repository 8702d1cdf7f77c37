"""The trigger that adds a job when channels have had no sample for a while.

A channel causes no second job until it has had another sample.
"""

import asyncio
from typing import NoReturn

from rbnb.config.jobs import TriggerConfig
from rbnb.jobs.triggers.trigger import EventTrigger, TriggerContext
from rbnb.model.times import SECOND
from rbnb.store import Ring

_CHECKS = 10  # the least number of checks within the configured length of silence
_MAX_NAMES = 20  # the most silent channels that a job's metadata names


class SilenceTrigger(EventTrigger):
    """Handles `on = "silence"`.

    It measures silence by counting its own checks, so time during which the server was down, frozen
    or cut off from its cluster does not count.
    """

    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        super().__init__(config, context)
        self._period = min(config.silence // _CHECKS, SECOND)
        self._now = 0  # nanoseconds, counted in checks
        # By ring id and channel: its last frame, and when that was first seen.
        self._heard: dict[str, dict[str, tuple[int, int]]] = {}

    async def work(self) -> NoReturn:
        while True:
            rings = self.reached_rings()
            self._heard = {ring.id: self._heard.get(ring.id, {}) for ring in rings}
            for ring in rings:
                await self._check(ring)
            for source in iter(self.watcher.next_changed, None):
                if source not in self.hub.rings:
                    self.drop_checkpoint(source)
            await asyncio.sleep(self._period / SECOND)
            self._now += self._period * self.service.interceptor.is_healthy()

    async def _check(self, ring: Ring) -> None:
        """Add the jobs for one event if any of the ring's channels have newly fallen silent."""
        heard, checkpoint = self._heard[ring.id], self.checkpoints.get(ring.name, {})
        # For each channel whose silence has a job, the time of its last sample and its frame.
        reported, extents = checkpoint.get("told", {}), ring.catalog.extents
        silent = []
        for name in sorted(await self.watched(ring) & extents.keys()):
            _, time, frame = extents[name]
            if name not in heard or heard[name][0] != frame:
                heard[name] = frame, self._now
            elif self._now - heard[name][1] >= self.config.silence:
                silent += [name] * (reported.get(name) != [time, frame])
        if silent and self.has_room:
            names = "\n".join(f"{ring.name}/{name}" for name in silent[:_MAX_NAMES])
            last = max(extents[name].last_time for name in silent)
            self.fire_event(ring.name, last, {"channel": names}, sparse=ring.name)
            newly = {name: [*extents[name][1:]] for name in silent}
            self.save_checkpoint(ring.name, told=reported | newly)
