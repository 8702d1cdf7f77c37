"""Notices late frames, backfills and replacements in the windows of jobs that have read their data.

A ring's catalog shows whether it has had any, so frames that arrive in order are never read. The
others are read once, and each block of them is compared with all windows at a time. A job has
missed what arrived after its last attempt began. So searching the same frames again is harmless,
and after a restart it is enough to know roughly when the last search was.
"""

import asyncio
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import NamedTuple, NoReturn, TypeAlias

import numpy as np

from rbnb.jobs.queue import keys
from rbnb.jobs.queue.job import Job
from rbnb.jobs.queue.repository import JobRepository
from rbnb.jobs.queue.rights import stored_inputs
from rbnb.model.block import BACKFILL, LATE
from rbnb.model.clocks import TOLERANCE
from rbnb.model.errors import Error
from rbnb.model.info import REPLACED
from rbnb.model.patterns import Selection
from rbnb.model.times import Int64s
from rbnb.server.hub import Hub
from rbnb.store import Catalog, DamagedFrames, Ring, Snapshot, StoredSpan

PERIOD_SECONDS = 1.0
REFRESH_SECONDS = 5.0
_STEP_BYTES = 1 << 20  # the most to read from a ring at once


class _Place(NamedTuple):
    """The next frame and the next hidden span of a ring to look at."""

    frame: int
    span: int


class _Attempt(NamedTuple):
    """A job's last attempt, with when it began."""

    job: Job
    number: int
    started: int


class _Windows:
    """The windows of the attempts that have read the same channels."""

    def __init__(self, patterns: tuple[str, ...], attempts: list[_Attempt]) -> None:
        self.attempts = attempts
        self._patterns = patterns

    @cached_property
    def selection(self) -> Selection:
        return Selection(self._patterns)

    @cached_property
    def _bounds(self) -> Int64s:
        return np.array([(each.job.start, each.job.end) for each in self.attempts], np.int64).T

    def touched(self, lows: Int64s, highs: Int64s, ranks: Int64s) -> Iterator[tuple[_Attempt, int]]:
        """Yield each attempt whose window meets any of some ranges of time, sorted by `lows`.

        With it comes the highest of the `ranks` of those ranges.
        """
        starts, ends = self._bounds
        firsts, stops = np.maximum.accumulate(highs).searchsorted(starts), lows.searchsorted(ends)
        for place in np.flatnonzero((firsts < stops) & (starts < ends)).tolist():
            near = slice(firsts[place], stops[place])
            yield self.attempts[place], int(ranks[near][highs[near] >= starts[place]].max())


_BySource: TypeAlias = dict[str | None, list[_Windows]]


class LateFrameSearch:
    """Polls the rings, and calls `on_missed` with each job that lacks samples, and their source."""

    def __init__(
        self, hub: Hub, repository: JobRepository, on_missed: Callable[[Job, str], None]
    ) -> None:
        self._hub = hub
        self._repository = repository
        self._on_missed = on_missed
        self._places: dict[str, _Place] = {}  # by ring id
        self._since = 0  # a ring with no place is searched from the frames of this time on

    async def run(self) -> NoReturn:
        saved = (await self._repository.kept(keys.LATE_FRAMES)).get(keys.LATE_FRAMES) or 0
        # The margin is for frames that were on their way to the disk, or to this replica.
        self._since = saved - TOLERANCE if saved <= time.time_ns() else 0
        while True:
            await asyncio.sleep(PERIOD_SECONDS)
            if self._repository.jobs:
                await self._search()

    async def refresh_replicas(self) -> NoReturn:
        """Keep the rings that jobs have read up to date. In a cluster, nothing else may do so."""
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            if self._repository.jobs:
                await self._refresh()

    async def _refresh(self) -> None:
        by_source = self._readers(time.time_ns())
        with suppress(Error):  # the cluster reports its own problems
            await self._hub.store.refresh(lambda name: bool(_reading(by_source(), name)))

    def _readers(self, now: int) -> Callable[[], _BySource]:
        """Return a function that groups the jobs, once, if that turns out to be needed."""
        return cache(partial(_by_source, self._repository.jobs.values(), now))

    async def _search(self) -> None:
        """Compare what the rings have got since the last search with the jobs."""
        now, rings, has_searched = time.time_ns(), self._hub.rings, False
        by_source = self._readers(now)
        for ring in rings.values():
            if not (ring.catalog.late or ring.catalog.live or ring.hidden.spans):
                continue
            place = self._places.get(ring.id, _Place(0, 0))
            spans = ring.hidden.spans
            spans = spans[bisect_left(spans, place.span, key=attrgetter("number")) :]
            if not (spans or _unordered(ring.catalog, place.frame)):
                continue
            if reading := _reading(by_source(), ring.name):
                has_searched = True
                with suppress(Error):  # as for patterns that cost too much; the job reports that
                    await self._search_ring(ring, reading, spans)
            await asyncio.sleep(0)
        self._places = {r.id: _Place(r.end, r.hidden.next_number) for r in rings.values()}
        if has_searched:
            self._repository.keep(keys.LATE_FRAMES, now)

    async def _search_ring(
        self, ring: Ring, groups: Collection[_Windows], spans: Iterable[StoredSpan]
    ) -> None:
        hub, place = self._hub, self._places.get(ring.id)
        frame: int | None = place.frame if place else None
        if frame is None:
            since = max(self._since, min(each.started for g in groups for each in g.attempts))
            arrival = ring.clock.arrival_at(since)
            frame = await hub.read_ring(ring, 0, lambda view: view.first_since(arrival)) or 0
        if replaced := [span for span in spans if span.reason == REPLACED]:
            self._report(ring, await hub.run_in_thread(partial(_replaced, ring, groups, replaced)))
        while names := _unordered(ring.catalog, frame):
            frame, missed = await hub.read(partial(_missed, ring, groups, names, frame), len(names))
            self._report(ring, missed)

    def _report(self, ring: Ring, missed: Iterable[_Attempt]) -> None:
        for job, number, _ in missed:
            if job.attempts == number:
                self._on_missed(job, ring.name)


def _reading(by_source: _BySource, source: str) -> list[_Windows]:
    groups = chain(by_source.get(source, ()), by_source.get(None, ()))
    return [each for each in groups if each.selection.reaches(source)]


def _by_source(jobs: Iterable[Job], now: int) -> _BySource:
    """Group the jobs that could miss samples, by each source that they name, or else None."""
    groups = defaultdict[tuple[str, ...], list[_Attempt]](list)
    for job in jobs:
        if job.has_read and job.channels and job.end is not None and not job.late:
            # If the clock has been set back since, all that arrives is later than the attempt.
            started = job.started if job.started and job.started <= now + TOLERANCE else 0
            groups[stored_inputs(job)].append(_Attempt(job, job.attempts, started))
    found = defaultdict[str | None, list[_Windows]](list)
    for patterns, attempts in groups.items():
        windows = _Windows(patterns, attempts)
        sources = {pattern.source for pattern in windows.selection.patterns}
        for source in [None] if None in sources else sources:
            found[source].append(windows)
    return found


def _unordered(catalog: Catalog, frame: int) -> frozenset[str]:
    """Return the channels that have a late frame from this one on, or end in a backfill there."""
    lasts = ((name, catalog.extents[name].last_frame, live) for name, live in catalog.live.items())
    backfilled = (name for name, last, live in lasts if last >= frame and last > live[1])
    return frozenset([*backfilled, *(name for name, last in catalog.late.items() if last >= frame)])


def _missed(
    ring: Ring, groups: Iterable[_Windows], names: frozenset[str], frame: int, snapshot: Snapshot
) -> tuple[int, list[_Attempt]]:
    """Read a block from this frame on. Return its end, and the attempts that lack samples."""
    current = snapshot.rings.get(ring.name)
    if not (current and current.id == ring.id) or (frame := max(frame, current.first)) >= ring.end:
        return ring.end, []
    view = snapshot.view(ring.name)
    try:
        block = view.read(
            frame, ring.end, _STEP_BYTES, names.intersection(current.catalog.channels)
        )
    except DamagedFrames as damage:  # a retry could not read them either
        return max(damage.end, frame + 1), []
    missed, arrival = [], cache(view.arrival)
    for track in block.only_frames(block.flagged(LATE | BACKFILL)).tracks:
        times = track.timing.to_array()
        order = times.argsort(kind="stable")
        times, frames = times[order], track.layout.sample_frames()[order] + block.first
        for group in groups:
            if group.selection.ranks(ring.name, track.names):
                for attempt, last in group.touched(times, times, frames):
                    if arrival(last) > current.clock.arrival_at(attempt.started):
                        missed.append(attempt)
    return block.end, missed


def _replaced(ring: Ring, groups: Iterable[_Windows], spans: list[StoredSpan]) -> list[_Attempt]:
    """Return the attempts that have read samples which these spans have replaced since.

    The frame that replaces them need not be late, nor have a sample in the window.
    """
    missed, catalog, spans = [], ring.catalog, sorted(spans, key=attrgetter("low"))
    for group in groups:
        read = {
            catalog.numbers[name] for name in group.selection.ranks(ring.name, catalog.channels)
        }
        if own := [(s.low, s.high, s.created) for s in spans if not read.isdisjoint(s.channels)]:
            touched = group.touched(*np.array(own, np.int64).T)
            missed += [attempt for attempt, created in touched if created > attempt.started]
    return missed
