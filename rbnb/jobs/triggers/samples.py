"""The trigger that adds a job for each sample that crosses a threshold, or for every sample.

It reads each ring with a cursor, as a sink does, so no writer waits for it. After a restart it
resumes from the saved cursor. Reading frames again is harmless unless they have already made a job.
So a cursor is saved with each job, and otherwise only every few seconds.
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

_STEP_BYTES = 1 << 20  # the most to read from a ring at once
_LIGHT_BYTES = 256 << 10  # a larger block is searched in a thread
_GATHER_SECONDS = 0.05  # the pause between reads, in which small frames gather
_SAVE_SECONDS = 5.0
_JOBS_AT_ONCE = 100  # after adding this many, wait until they are saved


@dataclass(slots=True)
class _Cursor:
    """How far the trigger has read one ring."""

    ring_id: str
    frame: int  # the next frame to read
    arrival: int  # in milliseconds; no frame from `frame` on arrived before this
    passed: int = 0  # how many of the events from `frame` on are handled already
    beyond: frozenset[str] = frozenset()  # the channels that were beyond a level before `frame`
    last_event: int | None = None  # the time of the last event that made a job
    saved: float = -math.inf  # when it was last saved, on the monotonic clock


class _Read(NamedTuple):
    """The result of one read from a ring."""

    block: Block
    missed: bool  # whether the ring has dropped watched samples before this block
    arrival: int  # of the block's last frame


class _BacklogWatcher(RingWatcher):
    """Sets `urgent` when a ring must be read at once, before it drops unread frames.

    Otherwise the trigger waits a moment, so that it can read small frames together.
    """

    def __init__(self, selection: Selection, cursors: Mapping[str, _Cursor]) -> None:
        super().__init__(selection)
        self.urgent = asyncio.Event()
        self._cursors = cursors

    def notice(self, source: str, ring: Ring | None) -> None:
        cursor = self._cursors.get(source)
        if not (ring and cursor) or is_large_backlog(ring.end - cursor.frame, ring):
            self.urgent.set()
        self.revisit(source)


class _LostRings:
    """The rings that were lately deleted or replaced, which an event's window may still cover.

    Each is kept for `lifetime` by the server's clock, since the data's times may lag far behind.
    """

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
        """Return the id of the source's former ring, if it may have had samples after `start`."""
        if source not in self._rings or self._is_old(source):
            return ""
        ring_id, gone = self._rings[source]
        return ring_id if start < gone else ""

    def _is_old(self, source: str) -> bool:
        _, gone = self._rings[source]
        return time.time_ns() >= gone + self._lifetime


class SampleTrigger(EventTrigger):
    """Handles `on = "threshold"` and `on = "sample"`."""

    watcher: _BacklogWatcher

    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        super().__init__(config, context)
        self._cursors: dict[str, _Cursor] = {}
        self._lost = _LostRings(config.before + config.patience)
        self.watcher = _BacklogWatcher(self.selection, self._cursors)
        self._levels = None
        if config.kind == "threshold":
            below = -math.inf if config.below is None else config.below
            self._levels = Levels(below, math.inf if config.above is None else config.above)

    async def begin(self) -> None:
        await super().begin()
        for source, kept in self.checkpoints.items():
            self._cursors[source] = _Cursor(**{**kept, "beyond": frozenset(kept["beyond"])})

    async def work(self) -> NoReturn:
        for source in {*self._cursors, *(ring.name for ring in self.reached_rings())}:
            self.watcher.revisit(source)
        while True:
            await self.watcher.changed.wait()
            self.watcher.urgent.clear()
            sources = list(iter(self.watcher.next_changed, None))
            is_behind = [await self._step(source) for source in sources]
            with suppress(TimeoutError):
                async with asyncio.timeout(0 if any(is_behind) else _GATHER_SECONDS):
                    await self.watcher.urgent.wait()
            await asyncio.sleep(0)

    def close(self) -> None:
        super().close()
        for source in self._cursors:
            self._save(source)

    def usable(self, ring: Ring, names: Collection[str]) -> Collection[str]:
        channels = ring.catalog.channels
        return [n for n in names if not (self._levels and channels[n].dtype in STRING_DTYPES)]

    async def _step(self, source: str) -> bool:
        """Read and handle the next block of one source. Return whether more is waiting."""
        ring = self.hub.rings.get(source)
        if ring is None:
            if old := self._cursors.pop(source, None):
                self._lost.add(source, old.ring_id)
            self.drop_checkpoint(source)
            return False
        cursor, names = await self._cursor_in(ring), await self.watched(ring)
        if cursor is None or cursor.frame >= ring.end:
            return False
        try:
            read = await self.hub.read_ring(ring, cursor.frame, partial(_read, ring, cursor, names))
        except DamagedFrames as damage:
            self.report_loss(f"it may have missed events: {damage}")
            cursor.frame, cursor.passed = max(damage.end, cursor.frame + 1), 0
        else:
            if read:
                await self._handle_block(ring, cursor, read)
        if more := cursor.frame < ring.end:
            self.watcher.revisit(source)
        return more

    async def _handle_block(self, ring: Ring, cursor: _Cursor, read: _Read) -> None:
        """Add the jobs for the events in a block, and move the cursor past it."""
        source, (block, missed, arrival) = ring.name, read
        search = partial(find_events, block, self._levels, cursor.beyond)
        # Search a large block in a thread, or it would delay the writer's next append.
        found = await self.hub.run_in_thread(search) if block.nbytes > _LIGHT_BYTES else search()
        if missed:
            self.report_loss(
                f"it may have missed events in {block.first - cursor.frame:,} frames of {source!r},"
                " which the ring dropped before they were read"
            )
            cursor.frame, cursor.passed = block.first, 0
        made = 0
        while (index := self._next_event(found, cursor)) < len(found.times):
            if not self.has_room or (made := made + 1) % _JOBS_AT_ONCE == 0:
                await self.repository.until_saved()
                await self.wait_for_room()
            moment, name = found.times.item(index), f"{source}/{found.name(index)}"
            value = found.value(index)
            metadata = {"channel": name} | ({} if value is None else {"value": value})
            is_sparse = not (self._levels or found.has_rate(index))
            lost = self._lost.reaching(source, moment - self.config.before)
            self.fire_event(source, moment, metadata, sparse=name * is_sparse, ring_id=lost)
            cursor.passed, cursor.last_event = index + 1, moment
            self._save(source)
        cursor.passed, cursor.beyond = max(cursor.passed - len(found.times), 0), found.beyond
        cursor.frame, cursor.arrival = block.end, arrival
        if made or missed or (ring.archived and time.monotonic() > cursor.saved + _SAVE_SECONDS):
            self._save(source)

    def _next_event(self, found: SampleEvents, cursor: _Cursor) -> int:
        config = self.config
        return found.next_allowed(cursor.passed, cursor.last_event, config.holdoff, config.before)

    async def _cursor_in(self, ring: Ring) -> _Cursor | None:
        """Return the cursor for a ring, and make one if the ring is new to the trigger.

        A new cursor skips the frames that had arrived when the trigger last read this source or, if
        it never did, when it began to watch. So it skips nothing in a ring that was just created,
        and it skips the frames that were already handled in a ring restored from a backup.
        """
        old = self._cursors.get(ring.name)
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
        cursor = self._cursors[ring.name] = _Cursor(ring.id, min(frame, ring.end), since - 1)
        if old and frame:
            cursor.beyond, cursor.last_event = old.beyond, old.last_event
        elif old:
            self._lost.add(ring.name, old.ring_id)
        self._save(ring.name)
        return cursor

    def _save(self, source: str) -> None:
        cursor = self._cursors[source]
        cursor.saved = time.monotonic()
        kept = ("ring_id", "frame", "arrival", "passed", "last_event")
        values = {name: getattr(cursor, name) for name in kept}
        self.save_checkpoint(source, **values, beyond=sorted(cursor.beyond))


def _read(ring: Ring, cursor: _Cursor, names: frozenset[str], view: RingView) -> _Read:
    """Read the next block of the watched channels. It has no tracks if they have nothing new."""
    first = max(cursor.frame, view.ring.first)
    missed = first > cursor.frame and any(
        view.channel(name).has_dropped_from(cursor.frame) for name in names
    )
    extents = ring.catalog.extents
    if first >= ring.end:
        return _Read(Block(ring.end, 0, ()), missed, cursor.arrival)
    if not any(name in extents and extents[name].last_frame >= first for name in names):
        return _Read(Block(first, ring.end - first, ()), missed, ring.clock.arrival)
    block = view.read(first, ring.end, _STEP_BYTES, names)
    return _Read(block, missed, view.arrival(block.end - 1))


def _first_since(arrival: int, view: RingView) -> int:
    """Return the first frame that arrived at or after `arrival`.

    If even the oldest frame did, return 0, since the ring may have dropped others that did too.
    """
    frames = range(view.ring.first, view.ring.end)
    with suppress(Damaged):  # return 0; reading from there will report the damage
        if older := bisect_left(frames, arrival, key=view.arrival):
            return frames.start + older
    return 0
