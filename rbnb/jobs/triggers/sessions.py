"""A job when a source connects, or when it leaves.

A source is there from its `open` until it closes, or has had no link for as long as its lease. So
a short break in the network, or a restart of the server, is no event.
"""

import asyncio
import time
from collections import Counter, deque
from contextlib import suppress
from functools import partial
from typing import NamedTuple, NoReturn

from rbnb.config.jobs import TriggerConfig
from rbnb.jobs.triggers.trigger import EventTrigger, TriggerContext
from rbnb.model.errors import Error
from rbnb.model.times import MIN_TIME
from rbnb.server.hub import RingWatcher
from rbnb.store import Ring, Snapshot, WriterState
from rbnb.wire import transport

_LOOKS_IN_LEASE = 10
_MAX_WAITING = 10_000


class _Change(NamedTuple):
    number: int
    source: str
    session: str  # empty if none is there
    time: int
    ring_id: str = ""
    frame: int = 0  # the ring's end

    @property
    def key(self) -> str:
        """Of its place, in which it outlasts a restart while it waits."""
        return f"/{self.number}"


class _Doorman(RingWatcher):
    """Sees every commit, so that even the shortest session is noticed."""

    def __init__(self, trigger: EventTrigger) -> None:
        super().__init__(trigger.selection)
        self.changes = deque[_Change]()
        self.sessions: dict[str, str] = {}  # those that are there, once `changes` are dealt with
        self.writers: dict[str, bytes] = {}
        self._trigger = trigger

    def notice(self, source: str, ring: Ring | None) -> None:
        if ring is None:
            self.writers.pop(source, None)
            self.change(source, "", None)
        elif self.writers.get(source) != ring.writer:
            self.writers[source] = ring.writer
            state = WriterState.decode(ring.writer)
            self.change(source, "" if state.closed else state.session, ring)

    def change(self, source: str, session: str, ring: Ring | None) -> None:
        if session == self.sessions.get(source, ""):
            return
        if len(self.changes) >= _MAX_WAITING:
            self._trigger.report_loss(f"it has missed events, since {_MAX_WAITING:,} were waiting")
            return
        where = (ring.id, ring.end) if ring else ()
        number = self.changes[-1].number + 1 if self.changes else 0
        self.enqueue(change := _Change(number, source, session, time.time_ns(), *where))
        self._trigger.remember(change.key, change=change)

    def enqueue(self, change: _Change) -> None:
        self.changes.append(change)
        self.sessions[change.source] = change.session
        if not change.session:
            del self.sessions[change.source]
        self.changed.set()


class SessionTrigger(EventTrigger):
    """It has a place for each source that is there, or whose session it has given up."""

    needs_channels = False

    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        super().__init__(config, context)
        self.watcher = self._doorman = _Doorman(self)
        self._absences = Counter[str]()  # in looks

    async def begin(self) -> None:
        await super().begin()
        doorman = self._doorman
        places = self.places.items()
        doorman.sessions = {name: at["session"] for name, at in places if at.get("there")}
        for change in sorted(_Change(*at["change"]) for _, at in places if "change" in at):
            doorman.enqueue(change)
        for ring in self.reached_rings():
            place = self.places.get(ring.name)
            session = WriterState.decode(ring.writer).session
            if place and not place["there"] and place["session"] == session:
                doorman.writers[ring.name] = ring.writer
            elif not place and self.is_new:  # it counts from when it is heard again
                doorman.writers[ring.name] = ring.writer
                self.remember(ring.name, session=session, there=False)
            else:
                doorman.notice(ring.name, ring)

    async def work(self) -> NoReturn:
        doorman, period = self._doorman, transport.LEASE_SECONDS / _LOOKS_IN_LEASE
        next_look = time.monotonic() + period
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(doorman.changed.wait(), next_look - time.monotonic())
            while doorman.changes:
                await self._deal_with(doorman.changes[0])
                self.forget(doorman.changes.popleft().key)
            doorman.changed.clear()
            if time.monotonic() >= next_look:
                await self._look_for_absences()
                next_look = time.monotonic() + period

    async def _deal_with(self, change: _Change) -> None:
        source, place = change.source, self.places.get(change.source)
        await self.room()
        if place and place["there"] and self.config.kind == "leave":
            work = partial(_span, source, place["ring_id"], place["frame"])
            times = [place["time"], change.time]
            with suppress(Error):  # damage is for the job's own read to tell
                times += await self.hub.read(work, self.hub.width(self.selection))
            span, ring_id = (min(times), max(times)), place["ring_id"]
            self.fire_event(source, change.time, {}, span=span, sparse=source, ring_id=ring_id)
        if change.session:
            if self.config.kind == "connect":
                self.fire_event(source, change.time, {}, sparse="" if self.config.after else source)
            _, _, session, moment, ring_id, frame = change
            self.remember(
                source, there=True, session=session, time=moment, ring_id=ring_id, frame=frame
            )
        elif source in self.hub.rings and place:
            self.remember(source, there=False, session=place["session"])
        else:
            self.forget(source)

    async def _look_for_absences(self) -> None:
        doorman, service = self._doorman, self.context.service
        sessions = dict(doorman.sessions)
        try:
            connected = await service.leases.connected(sessions) if sessions else set()
        except Error:  # the cluster does not answer
            return
        if service.interceptor.is_healthy():
            same = sessions.items() & doorman.sessions.items()
            self._absences = Counter(
                {name: self._absences[name] + 1 for name, _ in same if name not in connected}
            )
        for source in [name for name, looks in self._absences.items() if looks > _LOOKS_IN_LEASE]:
            doorman.change(source, "", None)


def _span(source: str, ring_id: str, frame: int, snapshot: Snapshot) -> list[int]:
    """The first and last times of each channel from this frame on. A source has its own clock."""
    ring = snapshot.rings.get(source)
    if ring is None:
        return []
    view, times = snapshot.view(source), []
    first = frame if ring.id == ring_id else 0
    for name, extent in ring.catalog.extents.items():
        if extent.last_frame >= first:
            channel = view.channel(name)
            times.append(extent.last_time)
            if channel.drops and channel.has_dropped_from(first):  # so that an export says so
                times.append(max(channel.drops.last_time, MIN_TIME + 1))
            if piece := next(channel.channel_blocks(MIN_TIME, first), None):
                times.append(piece.tracks[0].timing.first)
    return times
