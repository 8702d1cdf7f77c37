"""Notices samples that arrive within a job's window after the job has started."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from itertools import islice

from rbnb.jobs.job import Job
from rbnb.model.errors import Error
from rbnb.model.names import source_of
from rbnb.model.times import MIN_TIME
from rbnb.server.hub import Hub
from rbnb.store.store import Snapshot

# Pairs of a job and a channel. A channel that has ended for good adds one with each job.
_MAX_EXPECTED = 100_000
_READ_AT_ONCE = 1000


class Latecomers:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        # By channel and job: the time from which its samples were still to come.
        self._starts: dict[str, dict[Job, int]] = {}
        self._channels: dict[Job, set[str]] = {}  # the oldest first
        self._count = 0
        self._looked_until: dict[str, int] = {}

    def expect(self, job: Job, untils: Iterable[tuple[str, int]]) -> None:
        """For the channels that have come only so far."""
        self.forget(job)
        for name, until in untils:
            self._starts.setdefault(name, {})[job] = max(until + 1, job.start or 0)
            self._channels.setdefault(job, set()).add(name)
            self._count += 1
        while self._count > _MAX_EXPECTED:
            self.forget(next(iter(self._channels)))

    def begin_attempt(self, job: Job) -> None:
        """What has come meanwhile is in time."""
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

    async def look(self) -> list[tuple[Job, str]]:
        """The jobs that are newly found to lack samples, each with their source."""
        due: list[tuple[Job, str, int]] = []
        for name, starts in self._starts.items():
            if (newest := self._newest(name)) != self._looked_until.get(name):
                come = ((job, name, at) for job, at in starts.items() if at <= newest)
                due += islice((each for each in come if each[0].has_read), _READ_AT_ONCE - len(due))
                if len(due) == _READ_AT_ONCE:
                    break
                self._looked_until[name] = newest
        attempts = [job.attempts for job, _, _ in due]
        for job, name, _ in due:
            self._drop(job, name)
        with suppress(Error):  # damage is for a job's own read to tell
            lacks = await self._hub.read(partial(_lacks, due), len(due)) if due else []
            found = zip(due, attempts, lacks, strict=True)
            return [
                (job, source_of(name))
                for (job, name, _), attempt, is_lacking in found
                if is_lacking and job.attempts == attempt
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
            self._looked_until.pop(name, None)

    def _newest(self, name: str) -> int:
        source, _, channel = name.partition("/")
        extent = (ring := self._hub.rings.get(source)) and ring.catalog.extents.get(channel)
        return extent.last_time if extent else MIN_TIME


def _lacks(due: list[tuple[Job, str, int]], snapshot: Snapshot) -> list[bool]:
    def has_samples(job: Job, name: str, start: int) -> bool:
        source, _, channel = name.partition("/")
        if source not in snapshot.rings or channel not in snapshot.rings[source].catalog.channels:
            return False
        first = snapshot.view(source).channel(channel).first_from(start)
        return first is not None and first < (job.end or 0)

    return [has_samples(*each) for each in due]
