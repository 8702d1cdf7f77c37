"""Holds jobs until their channels have reached the ends of their windows.

A channel that is behind is waited for while it moves, as when a source sends its backlog, and could
get there within a day. So one sensor with a wrong date cannot hold an export until the rings have
dropped the rest. Any other is given up after the job's patience.
"""

import asyncio
import time
from bisect import insort
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import islice
from operator import attrgetter
from typing import NamedTuple, NoReturn

from rbnb.jobs.job import Job
from rbnb.jobs.latecomers import Latecomers
from rbnb.model.errors import Error
from rbnb.model.names import source_of
from rbnb.model.patterns import Selection
from rbnb.model.times import DAY, MIN_TIME, SECOND, format_time
from rbnb.server.hub import Hub
from rbnb.server.leases import WriterState
from rbnb.store import query
from rbnb.store.store import Snapshot
from rbnb.store.stored import MILLISECOND

_LOOK_SECONDS = 0.1
_IDLE_PER_BUSY = 20  # so that many channels take a small share of the server
_TRIED_IN_VAIN = 100  # later windows are hardly nearer
_OVERDUE = 60 * SECOND
_MAX_RING_IDS = 100
_MAX_INCOMPLETE = 10


class _Reach(NamedTuple):
    until: int  # no sample up to this time is still to come
    moved: int  # when that last changed
    pace: float = 1.0  # against the clock

    def advanced(self, until: int, now: int) -> "_Reach":
        if until == self.until:
            return self
        return _Reach(until, now, max((until - self.until) / max(now - self.moved, 1), 1))

    def last_hope(self, end: int) -> int:
        return self.moved if end - self.until <= self.pace * DAY else 0


class _Group:
    """The jobs with the same channels, by the ends of their windows."""

    def __init__(self, selection: Selection | None) -> None:
        self.selection = selection
        self.jobs: list[Job] = []
        # By channel, and by pattern if that matches nothing here, as one behind a route does not.
        self.reaches: dict[str, _Reach] = {}
        self.open_sources: dict[str, int] = {}  # how far the furthest channel of each has come
        self.following = ExitStack()

    def behind(self, job: Job) -> Iterator[tuple[str, _Reach]]:
        last = (job.end or 0) - 1
        return (each for each in self.reaches.items() if each[1].until < last)


class Windows:
    def __init__(self, hub: Hub, is_linked: Callable[[], bool]) -> None:
        self.on_complete: Callable[[Job], None] = lambda job: None
        self.latecomers = Latecomers(hub)
        self._hub = hub
        self._is_linked = is_linked
        self._groups: dict[tuple[str, ...], _Group] = {}
        self._group_of: dict[Job, _Group] = {}
        self._added = asyncio.Event()
        self._listening_since = time.time_ns()

    def close(self) -> None:
        for group in self._groups.values():
            group.following.close()

    def add(self, job: Job) -> None:
        if (channels := tuple(job.channels)) not in self._groups:
            self._groups[channels] = group = _Group(_selection(channels) if channels else None)
            if group.selection:
                group.following.enter_context(self._hub.store.following(group.selection.reaches))
        group = self._group_of[job] = self._groups[channels]
        insort(group.jobs, job, key=attrgetter("end", "id"))
        self._added.set()

    def discard(self, job: Job) -> None:
        group = self._group_of.pop(job)
        group.jobs.remove(job)
        if not group.jobs:
            self._groups.pop(tuple(job.channels)).following.close()

    def obstacle(self, job: Job) -> str:
        name, _ = next(self._group_of[job].behind(job), (None, None))
        until = f"{name!r} reaches" if name else "it is"
        return f"its window is not complete until {until} {format_time(job.end or 0)}"

    def problems(self) -> Iterator[str]:
        now = time.time_ns()
        firsts = (group.jobs[0] for group in self._groups.values())
        late = (job for job in firsts if now > self._given_up_at(job) + _OVERDUE)
        return (f"job {job.id} is overdue, and {self.obstacle(job)}" for job in islice(late, 3))

    def ring_ids(self, channels: Sequence[str], start: int) -> dict[str, str]:
        """Of the rings that have samples from this time on."""
        if not channels:
            return {}
        reaches = _selection(tuple(channels)).reaches
        found = (
            (name, ring.id)
            for name, ring in self._hub.rings.items()
            if reaches(name)
            and any(each.last_time >= start for each in ring.catalog.extents.values())
        )
        return dict(islice(found, _MAX_RING_IDS))

    async def run(self) -> NoReturn:
        while True:
            if not self._groups:
                self._added.clear()
                await self._added.wait()
            began = time.process_time()
            if not self._is_linked():  # in a cluster, frames may be arriving unseen
                self._listening_since = time.time_ns()
            for group in list(self._groups.values()):
                await self._look(group, list(group.jobs))
            if self._groups:
                busy = min(time.process_time() - began, 0.25)
                await asyncio.sleep(max(_LOOK_SECONDS, _IDLE_PER_BUSY * busy))

    async def look_at(self, job: Job) -> None:
        """At once, if it waits here."""
        if group := self._group_of.get(job):
            await self._look(group, [job])

    async def _look(self, group: _Group, jobs: Sequence[Job]) -> None:
        if group.selection and group.jobs:
            await self._measure(group, group.selection)
        in_vain = 0
        for job in jobs:
            if self._group_of.get(job) is not group:
                continue
            if self._is_ready(group, job):
                self._complete(group, job)
                await asyncio.sleep(0)
            elif (in_vain := in_vain + 1) > _TRIED_IN_VAIN:
                return

    async def _measure(self, group: _Group, selection: Selection) -> None:
        work = partial(_survey, selection, group.jobs[-1].end or 0)
        try:
            found, group.open_sources = await self._hub.read(work, self._hub.width(selection))
        except Error as error:  # the job's own read will tell its submitter
            self._hub.log.warning("a job's window cannot be watched: %s", error)
            found = dict.fromkeys(selection.texts, _Reach(MIN_TIME, 0))
        now, known = time.time_ns(), group.reaches
        group.reaches = {
            name: known.get(name, reach).advanced(reach.until, now) for name, reach in found.items()
        }

    def _given_up_at(self, job: Job, hope: int = 0) -> int:
        assert job.due is not None
        if job.patience is None:
            return job.due
        return max(job.due, self._listening_since, hope) + job.patience

    def _is_ready(self, group: _Group, job: Job) -> bool:
        now, due = time.time_ns(), job.due or 0
        if not group.selection:
            return now >= due
        return all(
            now
            >= (
                due if name == job.sparse else self._given_up_at(job, reach.last_hope(job.end or 0))
            )
            for name, reach in group.behind(job)
        )

    def _complete(self, group: _Group, job: Job) -> None:
        if job.patience is not None:
            behind = {name: reach.until for name, reach in group.behind(job)}
            self.latecomers.expect(job, behind)
            # A slow channel is no loss if its source has gone on.
            sources = {source_of(name) for name in behind if name != job.sparse}
            last = (job.end or 0) - 1
            short = (each for each in sources if group.open_sources.get(each, last) < last)
            job.incomplete = sorted(short)[:_MAX_INCOMPLETE]
        if job.incomplete:  # as every slow sensor is; it is a loss only if samples do come late
            self._hub.log.info(
                "job %d goes ahead, though %s had not reached the end of its window",
                job.id,
                ", ".join(map(repr, job.incomplete)),
            )
        self.discard(job)
        job.due = None
        self.on_complete(job)


@lru_cache(256)
def _selection(channels: tuple[str, ...]) -> Selection:
    return Selection(channels)


def _survey(
    selection: Selection, end: int, snapshot: Snapshot
) -> tuple[Mapping[str, _Reach], dict[str, int]]:
    """What `_Group` keeps, as if each channel had moved with its ring's last frame."""
    views = query.select_channels(snapshot, selection)
    rings = {view.ring.name: view.ring for view in views.values()}
    open_sources = {
        name: max(ring.catalog.last_times().values(), default=MIN_TIME)
        for name, ring in rings.items()
        if not WriterState.decode(ring.writer).closed
    }
    reaches = {}
    for name, view in views.items():
        newest = view.extent.last_time if view.extent else MIN_TIME
        until = newest if newest >= end else query.whole_until(view) or newest
        reaches[name] = _Reach(until, view.ring.arrival * MILLISECOND)
        if (source := view.ring.name) in open_sources:
            open_sources[source] = max(open_sources[source], until)
    for pattern in selection.patterns:
        if pattern.source is None:
            matches = bool(views)
        else:
            matches = pattern.text in views if pattern.exact else pattern.source in rings
        if not matches:
            reaches[pattern.text] = _Reach(MIN_TIME, 0)
    return reaches, open_sources
