"""Holds jobs back until their channels have samples up to the end of the job's window.

A job waits for a channel that is behind for as long as that channel keeps advancing, as when a
source sends its backlog. It stops waiting once the channel has not advanced for the job's
`patience`.

Advances do not count if the channel would need over a day to catch up. Otherwise one sensor with a
wrong date could delay an export until the rings had dropped the other data.

A stamp that lies ahead of the clock by mistake does not count as progress, or every job would start
before its data had come.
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
from rbnb.jobs.queue.late_samples import LateSampleDetector, newest_believed
from rbnb.model.clocks import TOLERANCE
from rbnb.model.errors import Error
from rbnb.model.names import source_of
from rbnb.model.patterns import Selection
from rbnb.model.times import DAY, MIN_TIME, SECOND, format_time
from rbnb.server.hub import Hub
from rbnb.store import MAX_SOURCES, ChannelView, Snapshot, WriterState, select_channels, whole_until
from rbnb.system.clocks import read_clocks

_CHECK_SECONDS = 0.1
_IDLE_PER_BUSY = 20  # sleep this many times as long as a poll took, to bound its load
# Stop a poll after this many jobs that are not ready: they are sorted by end time.
_MAX_UNREADY = 100
_MAX_BUSY_SECONDS = 0.25  # a poll counts as taking at most this long
_OVERDUE = 60 * SECOND  # `rbnb status` reports a job that waits this long past its deadline
_RING_IDS_IN_A_FULL_QUEUE = 100  # the most that a job may collect while the queue is full
_MAX_INCOMPLETE = 10  # the most sources in a job's `incomplete`


class _Progress(NamedTuple):
    """How far a channel has come, and how fast it advances."""

    until: int  # no sample up to this time is still to come
    moved: int  # when `until` last changed
    speed: float = 1.0  # seconds of data for each second of real time, and at least 1

    def advanced(self, until: int, now: int) -> "_Progress":
        if until == self.until:
            return self
        return _Progress(until, now, max((until - self.until) / max(now - self.moved, 1), 1))

    def last_useful_move(self, end: int, now: int) -> int:
        """Return when the channel last advanced, or 0 if that advance should not prolong a wait.

        It should not if the channel would need over a day to reach `end`, or if the advance is
        dated in the future because the clock has since been set back.
        """
        is_near = end - self.until <= self.speed * DAY
        return self.moved if is_near and self.moved <= now + TOLERANCE else 0


class _Source(NamedTuple):
    """What the last check found in one of a group's sources."""

    ring_id: str
    newest: int  # the newest sample's time in the group's channels
    until: int  # the furthest progress of any of the source's channels
    closed: bool  # whether its writer has closed


class _Group:
    """The waiting jobs that have the same channels, sorted by the ends of their windows."""

    def __init__(self, selection: Selection | None) -> None:
        self.selection = selection
        self.jobs: list[Job] = []
        # By channel. A pattern that matches nothing here, as behind a route, has an entry too.
        self.channels: dict[str, _Progress] = {}
        self.sources: dict[str, _Source] = {}
        # While it is open, a cluster replicates the group's rings to this server.
        self.following = ExitStack()

    def behind(self, job: Job) -> Iterator[tuple[str, _Progress]]:
        """Yield the channels that have not reached the end of the job's window."""
        last = (job.end or 0) - 1
        return (each for each in self.channels.items() if each[1].until < last)


class WindowWatcher:
    """Polls the channels of waiting jobs, and calls `on_complete` for each job that may run."""

    def __init__(self, hub: Hub, is_healthy: Callable[[], bool]) -> None:
        self.on_complete: Callable[[Job], None] = lambda job: None
        self.on_change: Callable[[Job], None] = lambda job: None  # its `ring_ids` have grown
        self.has_room: Callable[[], bool] = lambda: True  # whether jobs may collect more ring ids
        self.late_samples = LateSampleDetector(hub)
        self._hub = hub
        self._is_healthy = is_healthy
        self._groups: dict[tuple[str, ...], _Group] = {}
        self._group_of: dict[Job, _Group] = {}
        self._added = asyncio.Event()
        # No job's patience starts before this time, since earlier advances may have gone unseen.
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

    def wait_reason(self, job: Job) -> str:
        name, _ = next(self._group_of[job].behind(job), (None, None))
        until = f"{name!r} reaches" if name else "it is"
        return f"its window is not complete until {until} {format_time(job.end or 0)}"

    def problems(self, may_see: Callable[[Job], bool]) -> Iterator[str]:
        now = time.time_ns()
        firsts = filter(may_see, (group.jobs[0] for group in self._groups.values()))
        late = (job for job in firsts if now > self._deadline(job) + _OVERDUE)
        return (f"job {job.id} is overdue, and {self.wait_reason(job)}" for job in islice(late, 3))

    async def run(self) -> NoReturn:
        """Poll all groups for ever, and sleep while no job waits."""
        while True:
            if not self._groups:
                self._added.clear()
                await self._added.wait()
            began = time.process_time()
            if not self._is_healthy():  # in a cluster, frames may be arriving unseen
                self._listening_since = time.time_ns()
            for group in list(self._groups.values()):
                await self._check(group, list(group.jobs))
            if self._groups:
                busy = min(time.process_time() - began, _MAX_BUSY_SECONDS)
                await asyncio.sleep(max(_CHECK_SECONDS, _IDLE_PER_BUSY * busy))

    async def check_now(self, job: Job) -> None:
        """Check one job without waiting for the next poll, if it is held here."""
        if group := self._group_of.get(job):
            await self._check(group, [job])

    def _follow_clock(self) -> None:
        """Restart every job's patience if the wall clock has been set."""
        before, self._clocks = self._clocks, read_clocks()
        if self._clocks.step_since(before):
            self._listening_since = self._clocks.wall

    async def _check(self, group: _Group, jobs: Sequence[Job]) -> None:
        """Measure the group's channels, and release those of `jobs` that need wait no longer."""
        if group.selection and group.jobs:
            await self._measure(group, group.selection)
        self._follow_clock()
        unready = 0
        for job in jobs:
            if self._group_of.get(job) is not group:
                continue
            self._note_rings(group, job)
            self._follow_step_back(job)
            if self._is_ready(group, job):
                self._complete(group, job)
                await asyncio.sleep(0)
            elif (unready := unready + 1) > _MAX_UNREADY:
                return

    async def _measure(self, group: _Group, selection: Selection) -> None:
        """Update the group's `channels` and `sources` from the store."""
        work = partial(_read_progress, selection, group.jobs[-1].end or 0)
        try:
            found, group.sources = await self._hub.read(work, self._hub.width(selection))
        except Error as error:  # the job's own read will report the error to its submitter
            self._hub.log.warning("a job's window cannot be watched: %s", error)
            found = dict.fromkeys(selection.texts, _Progress(MIN_TIME, 0))
        now, known = time.time_ns(), group.channels
        group.channels = {
            name: known.get(name, progress).advanced(progress.until, now)
            for name, progress in found.items()
        }

    def _note_rings(self, group: _Group, job: Job) -> None:
        """Record in the job which rings have samples for it, so it can tell if one is replaced."""
        sources, start = group.sources.items(), job.start or 0
        found = {name: each.ring_id for name, each in sources if each.newest >= start}
        most = MAX_SOURCES if self.has_room() else max(len(job.ring_ids), _RING_IDS_IN_A_FULL_QUEUE)
        if (ring_ids := merge_ring_ids(job.ring_ids, found, most)) != job.ring_ids:
            job.ring_ids = ring_ids
            self.on_change(job)

    def _deadline(self, job: Job, last_move: int = 0) -> int:
        """Return when the job stops waiting for a channel that last advanced at `last_move`."""
        return max(job.due or 0, self._listening_since, last_move) + job.patience

    def _follow_step_back(self, job: Job) -> None:
        """If the wall clock was set back to before a job's creation, move its due time back too."""
        now = self._clocks.wall
        if (ahead := job.created - now) > TOLERANCE and job.due:
            job.created, job.due = now, job.due - ahead

    def _is_ready(self, group: _Group, job: Job) -> bool:
        """Return whether each channel has reached the job's end, or has been waited for enough."""
        now, due, end = self._clocks.wall, job.due or 0, job.end or 0
        if not group.selection:
            return now >= due
        for name, progress in group.behind(job):
            last_move = progress.last_useful_move(end, now)
            if now < (self._deadline(job, last_move) if job.expects(name) else due):
                return False
        return True

    def _complete(self, group: _Group, job: Job) -> None:
        """Release a job, and note which of its sources have not reached the end of its window."""
        # `job.sparse` may name a source that has left or fallen silent. Whatever that source sends
        # later is new data, and not late for this job.
        behind = {n: each.until for n, each in group.behind(job) if source_of(n) != job.sparse}
        self.late_samples.expect(job, behind.items())
        # A slow channel does not count as incomplete if its source has passed the window's end.
        names, last = set(map(source_of, filter(job.expects, behind))), (job.end or 0) - 1
        short = (n for n, each in group.sources.items() if not each.closed and each.until < last)
        job.incomplete = sorted(names.intersection(short))[:_MAX_INCOMPLETE]
        if job.incomplete:  # normal for a slow sensor, and a loss only if samples do arrive late
            self._hub.log.info(
                "job %d goes ahead, though %s had not reached the end of its window",
                job.id,
                ", ".join(map(repr, job.incomplete)),
            )
        self.discard(job)
        job.due = None
        self.on_complete(job)


def merge_ring_ids(
    known: Mapping[str, str], found: Mapping[str, str], most: int = MAX_SOURCES
) -> dict[str, str]:
    """Merge two maps from source to ring id, up to `most` entries. A known id is never replaced."""
    return dict(islice({**known, **found, **known}.items(), most))


def _read_progress(
    selection: Selection, end: int, snapshot: Snapshot
) -> tuple[Mapping[str, _Progress], dict[str, _Source]]:
    """Read each channel's progress and each source's state, for a `_Group`.

    A channel is taken to have last advanced when its ring's last frame arrived.
    """
    views = select_channels(snapshot, selection)
    found, sources = {}, dict[str, _Source]()
    now = time.time_ns()
    for name, view in views.items():
        ring, newest = view.ring, view.extent.last_time if view.extent else MIN_TIME
        if newest > now and _is_mistaken(view, newest, now):
            until = view.with_hidden().last_until(now) or MIN_TIME
        else:
            until = newest if newest >= end else whole_until(view.with_hidden()) or newest
        found[name] = _Progress(until, ring.clock.last.wall)
        if (source := sources.get(ring.name)) is None:
            others = (each for each in ring.catalog.extents if f"{ring.name}/{each}" not in views)
            times = (newest_believed(ring.catalog, each, now) for each in others)
            furthest = max(times, default=MIN_TIME)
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
            found[pattern.text] = _Progress(MIN_TIME, 0)
    return found, sources


def _is_mistaken(view: ChannelView, newest: int, now: int) -> bool:
    """Return whether a channel's newest time, which is ahead of the clock, seems to be a mistake.

    It does if the writer has gone on at earlier times, or the sample has been hidden. If it is the
    only one ahead, the next frame will tell, unless the writer has closed.
    """
    if newest_believed(view.ring.catalog, view.name, now) < newest or view.newest != newest:
        return True
    writer = WriterState.decode(view.ring.writer)
    return not (writer.session and writer.closed) and (view.last_until(newest - 1) or 0) <= now
