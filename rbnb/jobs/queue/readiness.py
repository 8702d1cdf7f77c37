"""Holds jobs until their channels have reached the ends of their windows.

A channel that is behind is waited for while it moves, as when a source sends its backlog, unless it
is hopelessly far off. So one sensor with a wrong date cannot hold an export until the rings have
dropped the rest. Any other is given up after the job's patience.
"""

import asyncio
import time
from bisect import insort
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import islice
from operator import attrgetter
from typing import NamedTuple, NoReturn

from rbnb.jobs.queue.job import Job
from rbnb.jobs.queue.late_samples import LateSampleDetector
from rbnb.model.clocks import TOLERANCE
from rbnb.model.errors import Error
from rbnb.model.names import source_of
from rbnb.model.patterns import Selection
from rbnb.model.times import DAY, MIN_TIME, SECOND, format_time
from rbnb.server.hub import Hub
from rbnb.store import MAX_SOURCES, Snapshot, WriterState, select_channels, whole_until
from rbnb.system.clocks import read_clocks

_LOOK_SECONDS = 0.1
_IDLE_PER_BUSY = 20  # so that many channels take a small share of the server
_TRIED_IN_VAIN = 100  # later windows are hardly nearer
_OVERDUE = 60 * SECOND
_RING_IDS_IN_A_FULL_QUEUE = 100
_MAX_INCOMPLETE = 10


class _Reach(NamedTuple):
    until: int  # no sample up to this time is still to come
    moved: int  # when that last changed
    pace: float = 1.0  # against the clock

    def advanced(self, until: int, now: int) -> "_Reach":
        if until == self.until:
            return self
        return _Reach(until, now, max((until - self.until) / max(now - self.moved, 1), 1))

    def last_hope(self, end: int, now: int) -> int:
        """A move that is dated ahead is from before the clock was set back."""
        is_near = end - self.until <= self.pace * DAY
        return self.moved if is_near and self.moved <= now + TOLERANCE else 0


class _Source(NamedTuple):
    ring_id: str
    newest: int  # of the group's channels
    until: int  # of all its channels, the furthest
    closed: bool


class _Group:
    """The jobs with the same channels, by the ends of their windows."""

    def __init__(self, selection: Selection | None) -> None:
        self.selection = selection
        self.jobs: list[Job] = []
        # By channel, and by pattern if that matches nothing here, as one behind a route does not.
        self.reaches: dict[str, _Reach] = {}
        self.sources: dict[str, _Source] = {}
        self.following = ExitStack()

    def behind(self, job: Job) -> Iterator[tuple[str, _Reach]]:
        last = (job.end or 0) - 1
        return (each for each in self.reaches.items() if each[1].until < last)


class WindowWatcher:
    def __init__(self, hub: Hub, is_linked: Callable[[], bool]) -> None:
        self.on_complete: Callable[[Job], None] = lambda job: None
        self.on_change: Callable[[Job], None] = lambda job: None
        self.has_room: Callable[[], bool] = lambda: True  # for jobs to grow
        self.late_samples = LateSampleDetector(hub)
        self._hub = hub
        self._is_linked = is_linked
        self._groups: dict[tuple[str, ...], _Group] = {}
        self._group_of: dict[Job, _Group] = {}
        self._added = asyncio.Event()
        self._listening_since = time.time_ns()
        self._clocks = read_clocks()

    def close(self) -> None:
        for group in self._groups.values():
            group.following.close()

    def add(self, job: Job) -> None:
        if (channels := tuple(job.channels)) not in self._groups:
            self._groups[channels] = group = _Group(Selection(channels) if channels else None)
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

    def problems(self, sees: Callable[[Job], bool]) -> Iterator[str]:
        now = time.time_ns()
        firsts = filter(sees, (group.jobs[0] for group in self._groups.values()))
        late = (job for job in firsts if now > self._given_up_at(job) + _OVERDUE)
        return (f"job {job.id} is overdue, and {self.obstacle(job)}" for job in islice(late, 3))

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

    def _follow_clock(self) -> None:
        """When the clock is set, every job's patience begins again."""
        before, self._clocks = self._clocks, read_clocks()
        if self._clocks.step_since(before):
            self._listening_since = self._clocks.wall

    async def _look(self, group: _Group, jobs: Sequence[Job]) -> None:
        if group.selection and group.jobs:
            await self._measure(group, group.selection)
        self._follow_clock()
        in_vain = 0
        for job in jobs:
            if self._group_of.get(job) is not group:
                continue
            self._note_rings(group, job)
            self._follow_step_back(job)
            if self._is_ready(group, job):
                self._complete(group, job)
                await asyncio.sleep(0)
            elif (in_vain := in_vain + 1) > _TRIED_IN_VAIN:
                return

    async def _measure(self, group: _Group, selection: Selection) -> None:
        work = partial(_survey, selection, group.jobs[-1].end or 0)
        try:
            found, group.sources = await self._hub.read(work, self._hub.width(selection))
        except Error as error:  # the job's own read will tell its submitter
            self._hub.log.warning("a job's window cannot be watched: %s", error)
            found = dict.fromkeys(selection.texts, _Reach(MIN_TIME, 0))
        now, known = time.time_ns(), group.reaches
        group.reaches = {
            name: known.get(name, reach).advanced(reach.until, now) for name, reach in found.items()
        }

    def _note_rings(self, group: _Group, job: Job) -> None:
        """Those with samples for it, since they may be gone when it runs."""
        sources, start = group.sources.items(), job.start or 0
        found = {name: each.ring_id for name, each in sources if each.newest >= start}
        most = MAX_SOURCES if self.has_room() else max(len(job.ring_ids), _RING_IDS_IN_A_FULL_QUEUE)
        if (ring_ids := more_ring_ids(job.ring_ids, found, most)) != job.ring_ids:
            job.ring_ids = ring_ids
            self.on_change(job)

    def _given_up_at(self, job: Job, hope: int = 0) -> int:
        return max(job.due or 0, self._listening_since, hope) + job.patience

    def _follow_step_back(self, job: Job) -> None:
        """A job that was added before the clock was set back must not wait for it to catch up."""
        now = self._clocks.wall
        if (ahead := job.created - now) > TOLERANCE and job.due:
            job.created, job.due = now, job.due - ahead

    def _is_ready(self, group: _Group, job: Job) -> bool:
        now, due, end = self._clocks.wall, job.due or 0, job.end or 0
        if not group.selection:
            return now >= due
        return all(
            now >= (self._given_up_at(job, reach.last_hope(end, now)) if job.expects(name) else due)
            for name, reach in group.behind(job)
        )

    def _complete(self, group: _Group, job: Job) -> None:
        # What a source sends after it has left belongs to its next session.
        behind = {n: each.until for n, each in group.behind(job) if source_of(n) != job.sparse}
        self.late_samples.expect(job, behind.items())
        # A slow channel is no loss if its source has gone on.
        names, last = set(map(source_of, filter(job.expects, behind))), (job.end or 0) - 1
        short = (n for n, each in group.sources.items() if not each.closed and each.until < last)
        job.incomplete = sorted(names.intersection(short))[:_MAX_INCOMPLETE]
        if job.incomplete:  # as every slow sensor is; it is a loss only if samples do come late
            self._hub.log.info(
                "job %d goes ahead, though %s had not reached the end of its window",
                job.id,
                ", ".join(map(repr, job.incomplete)),
            )
        self.discard(job)
        job.due = None
        self.on_complete(job)


def more_ring_ids(
    known: Mapping[str, str], found: Mapping[str, str], most: int = MAX_SOURCES
) -> dict[str, str]:
    """A source keeps the first id that was seen."""
    return dict(islice({**known, **found, **known}.items(), most))


def _survey(
    selection: Selection, end: int, snapshot: Snapshot
) -> tuple[Mapping[str, _Reach], dict[str, _Source]]:
    """What `_Group` keeps, as if each channel had moved with its ring's last frame."""
    views = select_channels(snapshot, selection)
    reaches, sources = {}, dict[str, _Source]()
    for name, view in views.items():
        ring, newest = view.ring, view.extent.last_time if view.extent else MIN_TIME
        until = newest if newest >= end else whole_until(view) or newest
        reaches[name] = _Reach(until, ring.clock.last.wall)
        if (source := sources.get(ring.name)) is None:
            furthest = max(ring.catalog.last_times().values(), default=MIN_TIME)
            source = _Source(ring.id, newest, furthest, WriterState.decode(ring.writer).closed)
        sources[ring.name] = source._replace(
            newest=max(source.newest, newest), until=max(source.until, until)
        )
    for pattern in selection.patterns:
        if pattern.source is None:
            matches = bool(views)
        else:
            matches = pattern.text in views if pattern.exact else pattern.source in sources
        if not matches:
            reaches[pattern.text] = _Reach(MIN_TIME, 0)
    return reaches, sources
