"""Holds jobs until their channels have reached the ends of their windows.

A channel that is behind is waited for while it moves through the window, or gains on the clock, as
when a source sends its backlog. Otherwise it is given up after the job's patience, so that one
sensor with a wrong date cannot hold an export until the rings have dropped the rest.
"""

import asyncio
import time
from bisect import insort
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from operator import attrgetter
from typing import NamedTuple, NoReturn

from rbnb.jobs.job import Job
from rbnb.model.errors import Error
from rbnb.model.names import source_of
from rbnb.model.patterns import Selection
from rbnb.model.times import MIN_TIME, SECOND, format_time
from rbnb.server.hub import Hub
from rbnb.server.leases import WriterState
from rbnb.store import query
from rbnb.store.store import Snapshot

_LOOK_SECONDS = 0.1
_IDLE_PER_BUSY = 20  # so that many channels take a small share of the server
_MAX_RING_IDS = 100
_NAMES_SHOWN = 10
_TRIED_BEYOND = 100

_end_of = attrgetter("end", "id")


class _Reach(NamedTuple):
    until: int  # no sample up to this time is still to come
    moved: int  # when that last changed
    gained: int  # when it was last seen to be faster than the clock
    gained_until: int

    def advanced(self, until: int, now: int) -> "_Reach":
        if until == self.until:
            return self
        if until - self.gained_until > (now - self.gained) * 1.1 + SECOND:
            return _Reach(until, now, now, until)
        return self._replace(until=until, moved=now)

    def last_hope(self, start: int) -> int:
        return self.moved if self.until >= start else self.gained


class _Group:
    """The jobs with the same channels, by the ends of their windows."""

    def __init__(self, selection: Selection | None) -> None:
        self.selection = selection
        self.jobs: list[Job] = []
        # By channel, and by pattern if that matches nothing here, as one behind a route does not.
        self.reaches: dict[str, _Reach] = {}
        self.following = ExitStack()

    def behind(self, job: Job) -> list[str]:
        assert job.end is not None
        return [name for name, reach in self.reaches.items() if reach.until < job.end - 1]


class Windows:
    def __init__(self, hub: Hub, is_linked: Callable[[], bool]) -> None:
        self.on_complete: Callable[[Job], None] = lambda job: None
        self._hub = hub
        self._is_linked = is_linked
        self._groups: dict[tuple[str, ...], _Group] = {}
        self._added = asyncio.Event()
        self._listening_since = time.time_ns()

    def add(self, job: Job) -> None:
        if (channels := tuple(job.channels)) not in self._groups:
            self._groups[channels] = group = _Group(_selection(channels) if channels else None)
            if group.selection:
                group.following.enter_context(self._hub.store.following(group.selection.reaches))
        insort(self._groups[channels].jobs, job, key=_end_of)
        self._added.set()

    def discard(self, job: Job) -> None:
        group = self._groups[channels := tuple(job.channels)]
        group.jobs.remove(job)
        if not group.jobs:
            self._groups.pop(channels).following.close()

    def obstacle(self, job: Job) -> str:
        assert job.end is not None
        behind = self._groups[tuple(job.channels)].behind(job)
        until = f"{behind[0]!r} reaches" if behind else "it is"
        return f"its window is not complete until {until} {format_time(job.end)}"

    def ring_ids(self, channels: Sequence[str], start: int) -> dict[str, str]:
        """Of the rings that have samples from this time on."""
        if not channels:
            return {}
        reaches = _selection(tuple(channels)).reaches
        found = [
            (name, ring.id)
            for name, ring in self._hub.rings.items()
            if reaches(name)
            and any(each.last_time >= start for each in ring.catalog.extents.values())
        ]
        return dict(found[:_MAX_RING_IDS])

    async def run(self) -> NoReturn:
        try:
            while True:
                if not self._groups:
                    self._added.clear()
                    await self._added.wait()
                began = time.process_time()
                if not self._is_linked():  # in a cluster, frames may be arriving unseen
                    self._listening_since = time.time_ns()
                for group in list(self._groups.values()):
                    await self._look(group)
                if self._groups:
                    busy = min(time.process_time() - began, 0.25)
                    await asyncio.sleep(max(_LOOK_SECONDS, _IDLE_PER_BUSY * busy))
        finally:
            for group in self._groups.values():
                group.following.close()

    async def _look(self, group: _Group) -> None:
        if group.selection and group.jobs:
            work = partial(_untils, group.selection, group.jobs[0].end or 0)
            try:
                untils = await self._hub.read(work, self._hub.width(group.selection))
            except Error as error:  # the job's own read will tell its submitter
                self._hub.log.warning("a job's window cannot be watched: %s", error)
                untils = dict.fromkeys(group.selection.texts, MIN_TIME)
            now, known = time.time_ns(), group.reaches
            group.reaches = {
                name: known.get(name, _Reach(until, now, now, until)).advanced(until, now)
                for name, until in untils.items()
            }
        waiting = 0
        for job in list(group.jobs):
            if self._is_ready(group, job):
                self._complete(group, job)
            elif (waiting := waiting + 1) > _TRIED_BEYOND:  # later windows are no nearer
                return

    def _is_ready(self, group: _Group, job: Job) -> bool:
        assert job.due is not None
        now = time.time_ns()
        if not group.selection:
            return now >= job.due
        behind = [name for name in group.behind(job) if name != job.sparse or now < job.due]
        hopes = (group.reaches[name].last_hope(job.start or 0) for name in behind)
        return not behind or now >= max(job.due, self._listening_since, *hopes) + job.patience

    def _complete(self, group: _Group, job: Job) -> None:
        if job.patience and (short := self._short_sources(group, job)):
            job.metadata["incomplete"] = names = ", ".join(short[:_NAMES_SHOWN])
            self._hub.log.warning(
                "job %d goes ahead after %g s of waiting for %s to reach the end of its window",
                job.id,
                job.patience / SECOND,
                names,
            )
        self.discard(job)
        job.due = None
        self.on_complete(job)

    def _short_sources(self, group: _Group, job: Job) -> list[str]:
        """A slow channel is no loss if its source went on, nor a source that had closed before."""
        assert job.start is not None
        assert job.end is not None
        short = []
        for source in _sources(name for name in group.behind(job) if name != job.sparse):
            if ring := self._hub.rings.get(source):
                ours = (r.until for name, r in group.reaches.items() if source_of(name) == source)
                until = max([*ours, *ring.catalog.last_times().values()])
                had_ended = until < job.start and WriterState.decode(ring.writer).closed
                if until < job.end - 1 and not had_ended:
                    short.append(source)
        return short


@lru_cache(256)
def _selection(channels: tuple[str, ...]) -> Selection:
    return Selection(channels)


def _sources(names: Iterable[str]) -> list[str]:
    return sorted(set(map(source_of, names)))


def _untils(selection: Selection, end: int, snapshot: Snapshot) -> dict[str, int]:
    views = query.select_channels(snapshot, selection)
    untils = {}
    for name, view in views.items():
        newest = view.extent.last_time if view.extent else MIN_TIME
        untils[name] = newest if newest >= end else query.whole_until(view) or newest
    sources = set(map(source_of, views))
    for pattern in selection.patterns:
        if pattern.source is None:
            matches = bool(views)
        else:
            matches = pattern.text in views if pattern.exact else pattern.source in sources
        if not matches:
            untils[pattern.text] = MIN_TIME
    return untils
