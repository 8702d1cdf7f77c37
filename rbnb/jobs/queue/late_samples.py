"""Notices when a channel that was behind catches up into the window of a job that has started.

Such samples arrive in order. `late_frames` notices those that do not.
"""

import time
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice

from rbnb.jobs.queue.job import Job
from rbnb.model.errors import Error
from rbnb.model.jobs import PENDING
from rbnb.model.names import source_of
from rbnb.model.patterns import Selection
from rbnb.model.times import MIN_TIME
from rbnb.server.hub import Hub
from rbnb.store import Catalog, Snapshot

# The most pairs of a job and a channel to watch. A channel that has ended for good would otherwise
# add one with every job.
_MAX_EXPECTED = 100_000
_READ_AT_ONCE = 1000  # the most such pairs that one `check` looks up in the store


class LateSampleDetector:
    """Watches the channels that had not reached a job's end time when the job stopped waiting.

    If such a channel later gets a sample inside the job's window, the job has missed that sample,
    and `rbnb status` suggests a retry.
    """

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        # By channel and job: the earliest sample time that would count as late.
        self._starts: dict[str, dict[Job, int]] = {}
        # The channels watched for each job, oldest job first.
        self._channels: dict[Job, set[str]] = {}
        self._count = 0  # of pairs of a job and a channel
        self._checked_until: dict[str, int] = {}  # by channel: its newest time at the last check

    def expect(self, job: Job, complete_until: Iterable[tuple[str, int]]) -> None:
        """Watch these channels for a job. Each comes with the time up to which it was complete."""
        self.forget(job)
        for name, until in complete_until:
            self._starts.setdefault(name, {})[job] = max(until + 1, job.start or 0)
            self._channels.setdefault(job, set()).add(name)
            self._count += 1
        while self._count > _MAX_EXPECTED:
            self.forget(next(iter(self._channels)))

    async def restore(self, jobs: Iterable[Job]) -> None:
        """After a restart, resume watching for the jobs that no longer wait for their data."""
        released = [
            job
            for job in jobs
            if job.channels and job.end is not None and job.due is None and not job.late
            if job.has_read or job.state in PENDING
        ]
        if not released:
            return
        known = set(self._hub.rings)
        try:  # a replica may be behind, and the samples that it catches up on would seem late
            await self._hub.store.refresh(known.__contains__)
        except Error:
            return
        groups: dict[tuple[str, ...], list[tuple[int, str]]] = {}
        found, room = [], _MAX_EXPECTED
        for job in reversed(released):
            if (key := tuple(job.channels)) not in groups:
                groups[key] = self._by_newest(Selection(key), known)
            behind = groups[key][: bisect_left(groups[key], ((job.end or 0) - 1,))]
            if (room := room - len(behind)) < 0:
                break
            found.append((job, [(n, at) for at, n in behind if source_of(n) != job.sparse]))
        for job, complete_until in reversed(found):
            self.expect(job, complete_until)

    def _by_newest(self, selection: Selection, sources: set[str]) -> list[tuple[int, str]]:
        """Return the newest time and the name of each selected channel, earliest first."""
        names, rings = [], self._hub.rings
        named = {pattern.source for pattern in selection.patterns}
        for source in filter(selection.reaches, sources if None in named else sources & named):
            with suppress(Error):  # patterns that cost too much to match fail in the job's own read
                channels = rings[source].catalog.channels if source in rings else {}
                names += [f"{source}/{name}" for name in selection.ranks(source, channels)]
        return sorted((self._newest(name), name) for name in names)

    def begin_attempt(self, job: Job) -> None:
        """Stop watching for samples that have arrived, since the new attempt will read them."""
        names = self._channels.get(job, set())
        sources = set(map(source_of, names))
        for name in list(names):
            self._starts[name][job] = start = max(self._starts[name][job], self._newest(name) + 1)
            if start >= (job.end or 0):
                self._drop(job, name)
        arrived = sources - set(map(source_of, names))
        job.incomplete = [source for source in job.incomplete if source not in arrived]

    def forget(self, job: Job) -> None:
        for name in list(self._channels.get(job, ())):
            self._drop(job, name)

    async def check(self) -> list[tuple[Job, str]]:
        """Return the jobs newly found to have missed samples, each with the late source."""
        # A job, a channel that has advanced since the job read it, and the time from `_starts`.
        due: list[tuple[Job, str, int]] = []
        for name, starts in self._starts.items():
            if (newest := self._newest(name)) != self._checked_until.get(name):
                new = ((job, name, at) for job, at in starts.items() if at <= newest)
                due += islice((each for each in new if each[0].has_read), _READ_AT_ONCE - len(due))
                if len(due) == _READ_AT_ONCE:
                    break
                self._checked_until[name] = newest
        attempts = [job.attempts for job, _, _ in due]
        for job, name, _ in due:
            self._drop(job, name)
        with suppress(Error):  # damage is not reported here, but when a job reads the ring
            missed = await self._hub.read(partial(_has_missed, due), len(due)) if due else []
            found = zip(due, attempts, missed, strict=True)
            return [
                (job, source_of(name))
                for (job, name, _), attempt, has_missed in found
                if has_missed and job.attempts == attempt
            ]
        return []

    def _drop(self, job: Job, name: str) -> None:
        self._count -= 1
        self._channels[job].remove(name)
        if not self._channels[job]:
            del self._channels[job]
        del self._starts[name][job]
        if not self._starts[name]:
            del self._starts[name]
            self._checked_until.pop(name, None)

    def _newest(self, name: str) -> int:
        source, _, channel = name.partition("/")
        ring = self._hub.rings.get(source)
        return newest_believed(ring.catalog, channel, time.time_ns()) if ring else MIN_TIME


def newest_believed(catalog: Catalog, name: str, now: int) -> int:
    """Return a channel's newest time or, if that is ahead of the clock, its writer's last time."""
    if (extent := catalog.extents.get(name)) is None:
        return MIN_TIME
    live = catalog.last_live(name) if extent.last_time > now else None
    return live[0] if live else extent.last_time


def _has_missed(due: list[tuple[Job, str, int]], snapshot: Snapshot) -> list[bool]:
    """Return for each (job, channel, start) whether a sample lies from start to the job's end."""

    def has_samples(job: Job, name: str, start: int) -> bool:
        source, _, channel = name.partition("/")
        if source not in snapshot.rings or channel not in snapshot.rings[source].catalog.channels:
            return False
        first = snapshot.view(source).channel(channel).first_from(start)
        return first is not None and first < (job.end or 0)

    return [has_samples(*each) for each in due]
