"""Tells of samples that arrive within a window after its trigger's job has gone ahead."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from rbnb.jobs.job import Job
from rbnb.model.errors import Error
from rbnb.model.names import source_of
from rbnb.model.times import MIN_TIME, format_time
from rbnb.server.hub import Hub
from rbnb.store.store import Snapshot

_MAX_EXPECTED = 100_000


class _Shortfall(NamedTuple):
    """The times at which a channel had no samples yet, for jobs up to this one."""

    start: int
    end: int
    job: Job


class Latecomers:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._shortfalls: dict[tuple[str, str], _Shortfall] = {}  # by trigger and channel
        self._told: dict[str, tuple[Job, str]] = {}  # the last of each trigger

    def expect(self, job: Job, untils: Mapping[str, int]) -> None:
        """For the channels that had come only so far."""
        assert job.start is not None
        assert job.end is not None
        for name, until in untils.items() if job.trigger else ():
            start, old = max(until + 1, job.start), self._shortfalls.get((job.trigger, name))
            if old and old.start <= start <= old.end:
                start = old.start
            if old or len(self._shortfalls) < _MAX_EXPECTED:
                self._shortfalls[job.trigger, name] = _Shortfall(start, job.end, job)

    def forget(self, job: Job) -> None:
        if self._told.get(job.trigger, (None,))[0] is job:
            del self._told[job.trigger]

    def problems(self) -> Iterator[str]:
        return (text for _, text in self._told.values())

    async def look(self) -> None:
        come = [
            each for each in self._shortfalls.items() if self._newest(each[0][1]) >= each[1].start
        ]
        if not come:
            return
        for key, _ in come:
            del self._shortfalls[key]
        with suppress(Error):  # damage is for a job's own read to tell
            starts = [(name, shortfall.start) for (_, name), shortfall in come]
            firsts = await self._hub.read(partial(_firsts, starts), len(starts))
            for ((trigger, name), (_, end, job)), first in zip(come, firsts, strict=True):
                if first is not None and first < end:
                    text = (
                        f"trigger {trigger!r}: samples of {source_of(name)!r} from"
                        f" {format_time(first)} on have come too late for its jobs up to {job.id}:"
                        " retry those"
                    )
                    self._told[trigger] = job, text
                    self._hub.log.warning("%s", text)

    def _newest(self, name: str) -> int:
        source, _, channel = name.partition("/")
        extent = (ring := self._hub.rings.get(source)) and ring.catalog.extents.get(channel)
        return extent.last_time if extent else MIN_TIME


def _firsts(starts: list[tuple[str, int]], snapshot: Snapshot) -> list[int | None]:
    def first(name: str, start: int) -> int | None:
        source, _, channel = name.partition("/")
        is_there = source in snapshot.rings and channel in snapshot.rings[source].catalog.channels
        return snapshot.view(source).channel(channel).first_from(start) if is_there else None

    return [first(*each) for each in starts]
