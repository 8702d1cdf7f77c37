"""The trigger that adds a job when channels have had no sample for a while.

A channel causes no second job until it has had another sample. A backfill does not count as one.
Channels are kept by their stored names, so that a rename does not repeat an event.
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
            for source in iter(self.watcher.next_changed, None):
                self.follow_rename(source)
                if source not in self.hub.rings:
                    self.drop_checkpoint(source)
            rings = self.reached_rings()
            self._heard = {ring.id: self._heard.get(ring.id, {}) for ring in rings}
            for ring in rings:
                await self._check(ring)
            await asyncio.sleep(self._period / SECOND)
            self._now += self._period * self.service.interceptor.is_healthy()

    async def _check(self, ring: Ring) -> None:
        """Add the jobs for one event if any of the ring's channels have newly fallen silent."""
        before, catalog = self._heard[ring.id], ring.catalog
        # For each channel whose silence has a job, the time of its last sample and its frame.
        reported = self.checkpoints.get(ring.name, {}).get("told", {})
        heard, silent = {}, {}
        for name in sorted(await self.watched(ring)):
            if last := catalog.last_live(name):
                key, frame = catalog.stored_name(name), last[1]
                is_same = key in before and before[key][0] == frame
                heard[key] = before[key] if is_same else (frame, self._now)
                if self._now - heard[key][1] >= self.config.silence and reported.get(key) != [
                    *last
                ]:
                    silent[name] = last
        self._heard[ring.id] = heard
        if silent and self.has_room:
            names = "\n".join(f"{ring.name}/{name}" for name in [*silent][:_MAX_NAMES])
            self.fire_event(
                ring.name, max(silent.values())[0], {"channel": names}, sparse=ring.name
            )
            told = {key: last for key, last in reported.items() if catalog.name_of(key)}
            told |= {catalog.stored_name(name): [*last] for name, last in silent.items()}
            self.save_checkpoint(ring.name, ring_id=ring.id, told=told)
