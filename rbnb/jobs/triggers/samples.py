"""Jobs for the samples that cross a threshold, or for all of a channel's.

It reads rings behind their writers, like a sink, so none waits for it, and after a restart it goes
on from its place. Any place is right that has no event between it and the last job, so places are
saved with each job, and otherwise only now and then.
"""

import asyncio
import math
import time
from bisect import bisect_left
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import NamedTuple, NoReturn

from rbnb.config.jobs import TriggerConfig
from rbnb.jobs.triggers.event_search import Levels, SampleEvents, find_events
from rbnb.jobs.triggers.trigger import EventTrigger, TriggerContext
from rbnb.model.block import Block
from rbnb.model.channel import STRING_DTYPES
from rbnb.model.errors import Damaged
from rbnb.model.patterns import Selection
from rbnb.server.handlers.follower import is_large_backlog
from rbnb.server.hub import RingWatcher
from rbnb.store import DamagedFrames, Ring, RingView

_STEP_BYTES = 1 << 20
_LIGHT_BYTES = 256 << 10
_GATHER_SECONDS = 0.05
_SAVE_SECONDS = 5.0
_JOBS_AT_ONCE = 100


@dataclass(slots=True)
class _Place:
    ring_id: str
    frame: int
    arrival: int  # no frame from there on has arrived earlier, in milliseconds
    passed: int = 0  # how many of the samples that `find_events` finds from there on are dealt with
    beyond: frozenset[str] = frozenset()  # as it was there
    last_event: int | None = None
    saved: float = -math.inf  # when, on the monotonic clock


class _Read(NamedTuple):
    block: Block
    missed: bool  # whether the ring has dropped watched samples before it
    arrival: int  # of its last frame


class _Pressure(RingWatcher):
    """Small frames are left to gather, unless the ring could drop them meanwhile."""

    def __init__(self, selection: Selection, places: Mapping[str, _Place]) -> None:
        super().__init__(selection)
        self.pressed = asyncio.Event()
        self._places = places

    def notice(self, source: str, ring: Ring | None) -> None:
        place = self._places.get(source)
        if not (ring and place) or is_large_backlog(ring.end - place.frame, ring):
            self.pressed.set()
        self.revisit(source)


class SampleTrigger(EventTrigger):
    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        super().__init__(config, context)
        self._places: dict[str, _Place] = {}
        self._lost = LostRings(config.before + config.patience)
        self.watcher = pressure = _Pressure(self.selection, self._places)
        self._pressed = pressure.pressed
        self._levels = None
        if config.kind == "threshold":
            below = -math.inf if config.below is None else config.below
            self._levels = Levels(below, math.inf if config.above is None else config.above)

    async def begin(self) -> None:
        await super().begin()
        for source, kept in self.places.items():
            self._places[source] = _Place(**{**kept, "beyond": frozenset(kept["beyond"])})

    async def work(self) -> NoReturn:
        for source in {*self._places, *(ring.name for ring in self.reached_rings())}:
            self.watcher.revisit(source)
        while True:
            await self.watcher.changed.wait()
            self._pressed.clear()
            sources = list(iter(self.watcher.next_changed, None))
            is_behind = [await self._step(source) for source in sources]
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if any(is_behind) else _GATHER_SECONDS):
                    await self._pressed.wait()
            await asyncio.sleep(0)

    def close(self) -> None:
        super().close()
        for source in self._places:
            self._save(source)

    def usable(self, ring: Ring, names: Collection[str]) -> Collection[str]:
        channels = ring.catalog.channels
        return [n for n in names if not (self._levels and channels[n].dtype in STRING_DTYPES)]

    async def _step(self, source: str) -> bool:
        """Returns whether there is more to read at once."""
        ring = self.hub.rings.get(source)
        if ring is None:
            if old := self._places.pop(source, None):
                self._lost.add(source, old.ring_id)
            self.forget(source)
            return False
        place, names = await self._place_in(ring), await self.watched(ring)
        if place is None or place.frame >= ring.end:
            return False
        try:
            read = await self.hub.read_ring(
                ring, place.frame, partial(self._read, ring, place, names)
            )
        except DamagedFrames as damage:
            self.report_loss(f"it may have missed events: {damage}")
            place.frame, place.passed = max(damage.end, place.frame + 1), 0
        else:
            if read:
                await self._take(ring, place, read)
        if more := place.frame < ring.end:
            self.watcher.revisit(source)
        return more

    def _read(self, ring: Ring, place: _Place, names: frozenset[str], view: RingView) -> _Read:
        first = max(place.frame, view.ring.first)
        missed = first > place.frame and any(
            view.channel(name).has_dropped_from(place.frame) for name in names
        )
        extents = ring.catalog.extents
        if first >= ring.end:
            return _Read(Block(ring.end, 0, ()), missed, place.arrival)
        if not any(name in extents and extents[name].last_frame >= first for name in names):
            return _Read(Block(first, ring.end - first, ()), missed, ring.clock.arrival)
        block = view.read(first, ring.end, _STEP_BYTES, names)
        return _Read(block, missed, view.arrival(block.end - 1))

    async def _take(self, ring: Ring, place: _Place, read: _Read) -> None:
        source, (block, missed, arrival) = ring.name, read
        search = partial(find_events, block, self._levels, place.beyond)
        # A pass over much memory would hold up the writer's next append.
        found = await self.hub.run_in_thread(search) if block.nbytes > _LIGHT_BYTES else search()
        if missed:
            self.report_loss(
                f"it may have missed events in {block.first - place.frame:,} frames of {source!r},"
                " which the ring dropped before they were read"
            )
            place.frame, place.passed = block.first, 0
        made = 0
        while (index := self._next_in(found, place)) < len(found.times):
            if not self.has_room or (made := made + 1) % _JOBS_AT_ONCE == 0:
                await self.context.repository.until_saved()
                await self.room()
            moment, name = found.times.item(index), f"{source}/{found.name(index)}"
            value = found.value(index)
            facts = {"channel": name} | ({} if value is None else {"value": value})
            is_sparse = not (self._levels or found.has_rate(index))
            lost = self._lost.reaching(source, moment - self.config.before)
            self.fire_event(source, moment, facts, sparse=name * is_sparse, ring_id=lost)
            place.passed, place.last_event = index + 1, moment
            self._save(source)
        place.passed, place.beyond = max(place.passed - len(found.times), 0), found.beyond
        place.frame, place.arrival = block.end, arrival
        if made or missed or (ring.archived and time.monotonic() > place.saved + _SAVE_SECONDS):
            self._save(source)

    def _next_in(self, found: SampleEvents, place: _Place) -> int:
        config = self.config
        return found.next_free(place.passed, place.last_event, config.holdoff, config.before)

    async def _place_in(self, ring: Ring) -> _Place | None:
        """In a ring that is new to it, it passes over what is older than the trigger's last look.

        That is nothing in a ring that was just made, and all that it knows in a restored one.
        """
        old = self._places.get(ring.name)
        if old and old.ring_id == ring.id and old.frame <= ring.end:
            return old
        since = old.arrival + 1 if old else ring.clock.arrival_at(self.since)
        if since > ring.clock.arrival_at(time.time_ns()) + 1:  # the clock has gone back
            since = 0
        frame: int | None = ring.end
        if ring.clock.arrival >= since:
            frame = await self.hub.read_ring(ring, ring.first, partial(_first_since, since))
        if frame is None:
            return None
        place = self._places[ring.name] = _Place(ring.id, min(frame, ring.end), since - 1)
        if old and frame:
            place.beyond, place.last_event = old.beyond, old.last_event
        elif old:
            self._lost.add(ring.name, old.ring_id)
        self._save(ring.name)
        return place

    def _save(self, source: str) -> None:
        place = self._places[source]
        place.saved = time.monotonic()
        kept = ("ring_id", "frame", "arrival", "passed", "last_event")
        values = {name: getattr(place, name) for name in kept}
        self.remember(source, **values, beyond=sorted(place.beyond))


def _first_since(arrival: int, view: RingView) -> int:
    """0 if even its oldest frame is that new, since those that it has dropped may have been too."""
    frames = range(view.ring.first, view.ring.end)
    with suppress(Damaged):  # reading from the start will come to that, and say so
        if older := bisect_left(frames, arrival, key=view.arrival):
            return frames.start + older
    return 0


class LostRings:
    """Each is kept for a `lifetime` by our clock, since the data's may stay far behind that."""

    def __init__(self, lifetime: int) -> None:
        self._lifetime = lifetime
        # By source, oldest first: a ring's id, and when it was gone.
        self._rings: dict[str, tuple[str, int]] = {}

    def add(self, source: str, ring_id: str) -> None:
        self._rings.pop(source, None)
        for old in list(takewhile(self._is_old, self._rings)):
            del self._rings[old]
        self._rings[source] = ring_id, time.time_ns()

    def reaching(self, source: str, start: int) -> str:
        """The id of the source's earlier ring, if that may have had samples from this time on."""
        if source not in self._rings or self._is_old(source):
            return ""
        ring_id, gone = self._rings[source]
        return ring_id if start < gone else ""

    def _is_old(self, source: str) -> bool:
        _, gone = self._rings[source]
        return time.time_ns() >= gone + self._lifetime
