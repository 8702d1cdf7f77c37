"""The trigger that adds a job when a source connects, or when it leaves.

A source is present from its `open` until it closes, or until it has been disconnected for as long
as its lease lasts. So a short break in the network, or a restart of the server, is no event. A
session with no lease, such as a backfill, leaves the ring's writer state alone, and so goes unseen.
"""

import asyncio
import time
from collections import Counter, deque
from contextlib import suppress
from typing import NamedTuple, NoReturn

from rbnb.config.jobs import TriggerConfig
from rbnb.jobs.triggers.trigger import EventTrigger, TriggerContext
from rbnb.model.block import BACKFILL
from rbnb.model.errors import Error
from rbnb.model.times import MIN_TIME
from rbnb.server.hub import RingWatcher
from rbnb.store import Ring, Snapshot, WriterState
from rbnb.wire import transport

_CHECKS_IN_LEASE = 10  # how often connections are checked in the time that a lease lasts
_MAX_WAITING = 10_000  # the most changes of session that may wait to be handled
_STEP_BYTES = 1 << 20  # the most to read from a ring at once


class _Change(NamedTuple):
    """A source's session has begun or ended."""

    number: int  # its place in the order of the waiting changes
    source: str
    session: str  # empty if the source has left
    time: int
    ring_id: str = ""
    frame: int = 0  # the ring's end

    @property
    def key(self) -> str:
        """The key of the checkpoint that keeps this change across a restart while it waits."""
        return f"/{self.number}"


class _SessionWatcher(RingWatcher):
    """Queues changes of session. It sees every commit, so even the shortest session is noticed."""

    def __init__(self, trigger: EventTrigger) -> None:
        super().__init__(trigger.selection)
        self.changes = deque[_Change]()
        self.sessions: dict[str, str] = {}  # the present sources, as of the last of `changes`
        # By source: the encoded `WriterState` that was last seen.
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
        """Queue and save a change, unless the source already has this session. "" means it left."""
        if session == self.sessions.get(source, ""):
            return
        if len(self.changes) >= _MAX_WAITING:
            self._trigger.report_loss(f"it has missed events, since {_MAX_WAITING:,} were waiting")
            return
        where = (ring.id, ring.end) if ring else ()
        number = self.changes[-1].number + 1 if self.changes else 0
        self.enqueue(change := _Change(number, source, session, time.time_ns(), *where))
        self._trigger.save_checkpoint(change.key, change=change)

    def enqueue(self, change: _Change) -> None:
        self.changes.append(change)
        self.sessions[change.source] = change.session
        if not change.session:
            del self.sessions[change.source]
        self.changed.set()


class SessionTrigger(EventTrigger):
    """Handles `on = "connect"` and `on = "leave"`.

    It has three kinds of checkpoint:

    - For a source that is present, `there` is true. `session` is its session, and `time`, `ring_id`
      and `frame` say when and where in the ring that session began.
    - For a source that counts as absent, `there` is false, and `session` is its last session.
    - For a change that waits to be handled, the key is "/N", and `change` has the `_Change`.
    """

    needs_channels = False
    watcher: _SessionWatcher

    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        super().__init__(config, context)
        self.watcher = _SessionWatcher(self)
        self._absences = Counter[str]()  # by source: how many checks in a row found it disconnected

    async def begin(self) -> None:
        """Restore the sessions and the waiting changes, and queue what has changed since then."""
        await super().begin()
        watcher = self.watcher
        checkpoints = self.checkpoints.items()
        watcher.sessions = {name: at["session"] for name, at in checkpoints if at.get("there")}
        for change in sorted(_Change(*at["change"]) for _, at in checkpoints if "change" in at):
            watcher.enqueue(change)
        for ring in self.reached_rings():
            checkpoint = self.checkpoints.get(ring.name)
            session = WriterState.decode(ring.writer).session
            if checkpoint and not checkpoint["there"] and checkpoint["session"] == session:
                watcher.writers[ring.name] = ring.writer
            # A new trigger counts the source as connecting when it next writes.
            elif not checkpoint and self.has_new_watch_list:
                watcher.writers[ring.name] = ring.writer
                self.save_checkpoint(ring.name, session=session, there=False)
            else:
                watcher.notice(ring.name, ring)

    async def work(self) -> NoReturn:
        watcher, period = self.watcher, transport.LEASE_SECONDS / _CHECKS_IN_LEASE
        next_check = time.monotonic() + period
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(watcher.changed.wait(), next_check - time.monotonic())
            while watcher.changes:
                await self._handle(watcher.changes[0])
                self.drop_checkpoint(watcher.changes.popleft().key)
            watcher.changed.clear()
            if time.monotonic() >= next_check:
                await self._check_absences()
                next_check = time.monotonic() + period

    async def _handle(self, change: _Change) -> None:
        """Add the jobs for one change of session, and update the source's checkpoint."""
        source, checkpoint = change.source, self.checkpoints.get(change.source)
        await self.wait_for_room()
        if checkpoint and checkpoint["there"] and self.config.kind == "leave":
            times = [checkpoint["time"], change.time]
            if ring := self.hub.rings.get(source):
                first = checkpoint["frame"] if ring.id == checkpoint["ring_id"] else 0
                search = _TimeSearch(ring, first)
                with suppress(Error):  # the job's own read reports damage
                    while await self.hub.read(search.step, len(search.names)):
                        pass
                times += search.times
            covered, ring_id = (min(times), max(times)), checkpoint["ring_id"]
            self.fire_event(
                source, change.time, {}, covered=covered, sparse=source, ring_id=ring_id
            )
        if change.session:
            if self.config.kind == "connect":
                self.fire_event(source, change.time, {}, sparse="" if self.config.after else source)
            _, _, session, moment, ring_id, frame = change
            self.save_checkpoint(
                source, there=True, session=session, time=moment, ring_id=ring_id, frame=frame
            )
        elif source in self.hub.rings and checkpoint:
            self.save_checkpoint(source, there=False, session=checkpoint["session"])
        else:
            self.drop_checkpoint(source)

    async def _check_absences(self) -> None:
        """Count how long each present source is disconnected. After a lease's time, it has left."""
        watcher, service = self.watcher, self.service
        sessions = dict(watcher.sessions)
        try:
            connected = await service.leases.connected(sessions) if sessions else set()
        except Error:  # the cluster does not answer
            return
        if service.interceptor.is_healthy():
            same = sessions.items() & watcher.sessions.items()
            self._absences = Counter(
                {name: self._absences[name] + 1 for name, _ in same if name not in connected}
            )
        for source, checks in self._absences.items():
            if checks > _CHECKS_IN_LEASE:
                watcher.change(source, "", None)


class _TimeSearch:
    """Finds the earliest and the latest time in a ring's frames from `frame` on, without backfills.

    The job's window must cover them, since a source's clock may differ from the server's. Of a
    channel that arrived in order, only the first frame has to be read.
    """

    def __init__(self, ring: Ring, frame: int) -> None:
        catalog = ring.catalog
        lasts = {name: last for name in catalog.extents if (last := catalog.last_live(name))}
        lasts = {name: last for name, last in lasts.items() if last[1] >= frame}
        self.times = [time for time, _ in lasts.values()]
        self.names = {name: last for name, (_, last) in lasts.items()}  # each with its last frame
        self._ring, self._frame = ring, frame

    def step(self, snapshot: Snapshot) -> bool:
        """Read on, and return whether there is more to read."""
        ring, current = self._ring, snapshot.rings.get(self._ring.name)
        if not (current and current.id == ring.id):
            return False
        view, first = snapshot.view(ring.name), max(self._frame, current.first)
        names = frozenset(self.names.keys() & current.catalog.channels.keys())
        for channel in map(view.channel, names) if first > self._frame else ():
            # Start among the dropped samples, so that an export reports the loss.
            if channel.dropped_samples and channel.has_dropped_from(self._frame):
                self.times.append(max(channel.dropped_samples.last_time, MIN_TIME + 1))
        if not names or first >= ring.end:
            return False
        block = view.read(first, ring.end, _STEP_BYTES, names)
        live = block.only_frames(~block.flagged(BACKFILL))
        times = [*self.times, *(time for track in live.tracks for time in track.timing.limits)]
        self.times, self._frame, late = [min(times), max(times)], block.end, ring.catalog.late
        self.names = {
            name: last
            for name, last in self.names.items()
            if last >= block.end and (name not in live.places or late.get(name, -1) >= block.end)
        }
        return bool(self.names)
