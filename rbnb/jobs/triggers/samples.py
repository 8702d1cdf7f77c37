"""The trigger that adds a job for each sample that crosses a threshold, or for every sample.

It reads each ring with a cursor, as a sink does, so no writer waits for it. After a restart it
resumes from the saved cursor. Reading frames again is harmless unless they have already made a job.
So a cursor is saved with each job, and otherwise only every few seconds.

Backfills are taken out of the frames as they are read, so nothing here sees them.
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, NoReturn

from rbnb.config.jobs import TriggerConfig
from rbnb.jobs.triggers.event_search import Levels, LevelState, SampleEvents, find_events
from rbnb.jobs.triggers.trigger import EventTrigger, TriggerContext
from rbnb.model.block import BACKFILL, Block
from rbnb.model.channel import STRING_DTYPES
from rbnb.model.patterns import Selection
from rbnb.model.times import MAX_TIME
from rbnb.server.handlers.follower import is_large_backlog
from rbnb.server.hub import RingWatcher
from rbnb.store import DamagedFrames, Ring, RingView

_STEP_BYTES = 1 << 20  # the most to read from a ring at once
_LIGHT_BYTES = 256 << 10  # a larger block is searched in a thread
_GATHER_SECONDS = 0.05  # the pause between reads, in which small frames gather
_SAVE_SECONDS = 5.0
_JOBS_AT_ONCE = 100  # after adding this many, wait until they are saved
_MAX_RECENT = 16  # how many of the last events go on holding others off
_PLACE = ("ring_id", "frame", "arrival", "passed")


@dataclass(slots=True)
class _Cursor:
    """How far the trigger has read one ring."""

    ring_id: str
    frame: int  # the next frame to read
    arrival: int  # in milliseconds; no frame from `frame` on arrived before this
    passed: int = 0  # how many of the events from `frame` on are handled already
    # Each channel's state before `frame`, by its stored name, which outlasts a rename.
    states: Mapping[str, LevelState] = field(default_factory=dict)
    recent: list[int] = field(default_factory=list)  # the times of the last events that made jobs
    saved: float = -math.inf  # when it was last saved, on the monotonic clock

    @classmethod
    def from_checkpoint(cls, kept: Mapping[str, Any]) -> "_Cursor":
        cursor = cls(*(kept[name] for name in _PLACE))
        if "states" in kept:
            cursor.states = {name: LevelState(*each) for name, each in kept["states"].items()}
            cursor.recent = [*kept["recent"]]
        else:  # it is from an archive of format 1
            cursor.states = dict.fromkeys(kept["beyond"], LevelState(MAX_TIME, True))
            cursor.recent = [kept["last_event"]] * (kept["last_event"] is not None)
        return cursor

    def to_checkpoint(self) -> dict[str, Any]:
        """Return what to save. The channels that are within the levels are left out."""
        states = {name: each for name, each in self.states.items() if each[1:] != (False, None)}
        place = {name: getattr(self, name) for name in _PLACE}
        return {**place, "states": states, "recent": [*self.recent]}

    def note_event(self, moment: int) -> None:
        """Remember an event. The latest in time is kept, however many late ones follow it."""
        recent = self.recent
        recent.append(moment)
        if len(recent) > _MAX_RECENT:
            del recent[recent[0] == max(recent)]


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
        # By ring id: where a ring ended when a rename brought it among the watched ones.
        self.joined_at: dict[str, int] = {}

    def notice(self, source: str, ring: Ring | None) -> None:
        cursor = self._cursors.get(source)
        if not (ring and cursor) or is_large_backlog(ring.end - cursor.frame, ring):
            self.urgent.set()
        is_new = ring and ring.former_names and not (cursor and cursor.ring_id == ring.id)
        if ring and is_new and not self.selection.reaches(ring.former_names[-1]):
            self.joined_at.setdefault(ring.id, ring.end)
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
            self._cursors[source] = _Cursor.from_checkpoint(kept)
        for ring in self.reached_rings():  # these did not join by a rename while it watched
            if ring.former_names and ring.name not in self._cursors:
                self.watcher.joined_at[ring.id] = 0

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

    def move_checkpoint(self, source: str, new_name: str) -> None:
        super().move_checkpoint(source, new_name)
        cursor = self._cursors.pop(source)
        self._lost.add(source, cursor.ring_id)
        if new_name:
            self._cursors[new_name] = cursor

    def usable(self, ring: Ring, names: Collection[str]) -> Collection[str]:
        channels = ring.catalog.channels
        return [n for n in names if not (self._levels and channels[n].dtype in STRING_DTYPES)]

    async def _step(self, source: str) -> bool:
        """Read and handle the next block of one source. Return whether more is waiting."""
        self.follow_rename(source)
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
        catalog, states = ring.catalog, cursor.states
        if catalog.aliases:
            states = {
                n: each for n, each in _renamed(states, catalog.name_of) if n in catalog.channels
            }
        late_names = {name for name, frame in catalog.late.items() if frame >= block.first}
        search = partial(find_events, block, self._levels, states, late_names)
        # Search a large block in a thread, or it would delay the writer's next append.
        found = await self.hub.run_in_thread(search) if block.nbytes > _LIGHT_BYTES else search()
        if missed:
            self.report_loss(
                f"it may have missed events in {block.first - cursor.frame:,} frames of {source!r},"
                " which the ring dropped before they were read"
            )
            cursor.frame, cursor.passed = block.first, 0
        if 0 < ring.first >= cursor.frame and not ring.has_wrapped:
            del cursor.recent[:-1]  # the ring was cleared, and the same times may come again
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
            cursor.passed = index + 1
            cursor.note_event(moment)
            self._save(source)
        cursor.passed, cursor.states = max(cursor.passed - len(found.times), 0), found.states
        if catalog.aliases:
            cursor.states = dict(_renamed(found.states, catalog.stored_name))
        cursor.frame, cursor.arrival = block.end, arrival
        if made or missed or (ring.archived and time.monotonic() > cursor.saved + _SAVE_SECONDS):
            self._save(source)

    def _next_event(self, found: SampleEvents, cursor: _Cursor) -> int:
        config = self.config
        return found.next_allowed(cursor.passed, cursor.recent, config.holdoff, config.before)

    async def _cursor_in(self, ring: Ring) -> _Cursor | None:
        """Return the cursor for a ring, and make one if the ring is new to the trigger.

        A new cursor skips the frames that had arrived when the trigger last read this source or, if
        it never did, when it began to watch. So it skips nothing in a ring that was just created,
        and it skips the frames that were already handled in a ring restored from a backup. A ring
        that is renamed to a watched name is read from then on.
        """
        old = self._cursors.get(ring.name)
        if old and old.ring_id == ring.id and old.frame <= ring.end:
            return old
        since = old.arrival + 1 if old else ring.clock.arrival_at(self.since)
        if since > ring.clock.arrival_at(time.time_ns()) + 1:  # the clock has gone back
            since = 0
        frame: int | None = ring.end
        if joined_at := self.watcher.joined_at.get(ring.id):
            frame, old = joined_at, None
        elif ring.clock.arrival >= since:
            frame = await self.hub.read_ring(ring, ring.first, lambda view: view.first_since(since))
        if frame is None:
            return None
        self.watcher.joined_at.pop(ring.id, None)
        cursor = self._cursors[ring.name] = _Cursor(ring.id, min(frame, ring.end), since - 1)
        if old and frame:
            cursor.states, cursor.recent = old.states, old.recent
        elif old:
            self._lost.add(ring.name, old.ring_id)
        self._save(ring.name)
        return cursor

    def _save(self, source: str) -> None:
        cursor = self._cursors[source]
        cursor.saved = time.monotonic()
        self.save_checkpoint(source, **cursor.to_checkpoint())


def _renamed(
    states: Mapping[str, LevelState], rename: Callable[[str], str]
) -> list[tuple[str, LevelState]]:
    return [(rename(name), state) for name, state in states.items()]


def _read(ring: Ring, cursor: _Cursor, names: frozenset[str], view: RingView) -> _Read | None:
    """Read the next block of the watched channels. It has no tracks if they have nothing new.

    Return None if the view is so new that `names` may be out of date.
    """
    if view.ring.corrections is not ring.corrections:
        return None
    first, catalog = max(cursor.frame, view.ring.first), ring.catalog
    missed = first > cursor.frame and any(
        view.channel(name).has_dropped_from(cursor.frame)
        for name in names
        if name not in catalog.live or catalog.has_live_from(name, cursor.frame)
    )
    if first >= ring.end:
        return _Read(Block(ring.end, 0, ()), missed, cursor.arrival)
    if not any(catalog.has_live_from(name, first) for name in names):
        return _Read(Block(first, ring.end - first, ()), missed, ring.clock.arrival)
    block = view.read(first, ring.end, _STEP_BYTES, names)
    if block.flags is not None:
        block = block.only_frames(~block.flagged(BACKFILL))
    return _Read(block, missed, view.arrival(block.end - 1))
