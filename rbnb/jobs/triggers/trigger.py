"""The base classes of triggers: they keep checkpoints, and add jobs to the queue.

A checkpoint says how far a trigger has come, and is saved so that it can go on after a restart. One
event makes exactly one job for each task, because a trigger calls `fire` and `save_checkpoint` with
no await between them, and the repository then stores both or neither. While the queue is full, a
trigger waits and does not advance its checkpoint.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple, NoReturn

from rbnb.config.jobs import EVENT_SOURCE, TriggerConfig
from rbnb.jobs.queue import keys
from rbnb.jobs.queue.job import Job
from rbnb.jobs.queue.queue import JobQueue
from rbnb.jobs.queue.repository import JobRepository
from rbnb.model.errors import Error, Unavailable
from rbnb.model.names import source_of
from rbnb.model.patterns import Pattern, Selection
from rbnb.model.times import MAX_TIME, MIN_TIME, format_time
from rbnb.server.hub import RingWatcher
from rbnb.server.service import RingsService
from rbnb.store import Ring

_PAUSE_SECONDS = 0.2
_HEADER = "/"  # no source has that in its name


class TriggerContext(NamedTuple):
    service: RingsService
    repository: JobRepository
    queue: JobQueue


class Trigger(ABC):
    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        self.config = config
        self.context = context
        self.hub = context.service.hub
        self.places: dict[str, dict[str, Any]] = {}  # by source, as they were last remembered
        self.since = time.time_ns()  # when it began to watch what it now does
        self.is_new = True
        self.held = ExitStack()
        self._has_begun = False
        self._loss = ""

    def __str__(self) -> str:
        return f"trigger {self.config.name!r}"

    async def open(self) -> None:
        name, repository = self.config.name, self.context.repository
        kept = await repository.kept(keys.trigger(name))
        places = {keys.trigger_source(key): place for key, place in kept.items()}
        if None in places.values():
            self.report_loss("its place is damaged in the archive, so it starts anew")
        header, watch = places.pop(_HEADER, None) or {}, sorted(self.config.watch)
        if header.get("kind") != self.config.kind or None in places.values():
            header, places = {}, {}
            repository.keep(keys.trigger(name), None)
        self.places, self.is_new = places, header.get("watch") != watch
        if not self.is_new:
            self.since = header["since"]

    async def run(self) -> NoReturn:
        if not self._has_begun:
            await self.begin()
            self._has_begun, config = True, self.config
            if config.channels:  # so that in a cluster it knows their rings
                self.held.enter_context(
                    self.hub.store.following(Selection(config.channels).reaches)
                )
            if self.is_new:
                header = {"kind": config.kind, "watch": sorted(config.watch), "since": self.since}
                self.context.repository.keep(keys.trigger(config.name, _HEADER), header)
        await self.work()

    @abstractmethod
    async def begin(self) -> None:
        """It waits for nothing, except in a cluster."""

    @abstractmethod
    async def work(self) -> NoReturn: ...

    def close(self) -> None:
        self.held.close()

    def problems(self) -> Iterator[str]:
        if lack := self.context.queue.lack_of_room(self.config.name):
            yield f"it waits for room, since {lack}"
        if self._loss:
            yield self._loss
        named = {Pattern(each).source for each in self.config.channels or ()} - {EVENT_SOURCE}
        for source in sorted(filter(None, named - self.hub.rings.keys()))[:3]:
            if ":" not in source and not self.context.service.registry.computes(source):
                yield f"its `channels` name {source!r}, and there is no such source"

    def report_loss(self, text: str) -> None:
        self._loss = text
        self.hub.log.error("%s: %s", self, text)

    def remember(self, source: str, /, **place: Any) -> None:
        self.places[source] = place
        self.context.repository.keep(keys.trigger(self.config.name, source), place)

    def forget(self, source: str) -> None:
        if self.places.pop(source, None) is not None:
            self.context.repository.keep(keys.trigger(self.config.name, source), None)

    @property
    def has_room(self) -> bool:
        return not self.context.queue.lack_of_room(self.config.name)

    async def room(self) -> None:
        while not self.has_room:
            await asyncio.sleep(_PAUSE_SECONDS)

    def fire(
        self,
        moment: int,
        window: tuple[int, int],
        channels: Collection[str],
        facts: Mapping[str, str],
        *,
        due: int,
        sparse: str = "",
        ring_ids: Mapping[str, str] | None = None,
    ) -> None:
        config, (start, end) = self.config, window
        start, end = max(start, MIN_TIME + 1), min(end, MAX_TIME)
        told = {**config.metadata, "trigger": config.name, "time": format_time(moment), **facts}
        for task in config.tasks:
            job = Job(task=task, metadata=dict(told), channels=[*channels], start=start, end=end)
            job.trigger, job.ring_ids = config.name, dict(ring_ids or {})
            job.due, job.patience, job.sparse = due, config.patience, sparse
            self.context.queue.add(job)


class EventTrigger(Trigger):
    needs_channels = True

    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        super().__init__(config, context)
        self.selection = Selection(config.watch)
        self.watcher = RingWatcher(self.selection)
        self._matched: dict[str, tuple[object, frozenset[str]]] = {}

    async def begin(self) -> None:
        while self.is_new:  # or in a cluster the past would seem to happen now, as it is copied
            try:
                await self.hub.store.refresh(self.selection.reaches)
                break
            except Unavailable:
                await asyncio.sleep(_PAUSE_SECONDS)
            except Error as error:  # one ring's damage must not stop it for all
                self.report_loss(f"it may take past events for new ones: {error}")
                break
        for source in [*self.places]:
            if "/" not in source and not self.selection.reaches(source):
                self.forget(source)
        self.held.enter_context(self.hub.store.following(self.selection.reaches))
        self.held.enter_context(self.hub.watching(self.watcher))

    def forget(self, source: str) -> None:
        super().forget(source)
        self._matched.pop(source, None)

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if self.needs_channels and not any(names for _, names in self._matched.values()):
            yield f"there is nothing to watch in {', '.join(self.config.watch)[:200]}"

    def reached_rings(self) -> list[Ring]:
        return [ring for name, ring in self.hub.rings.items() if self.watcher.reaches(name)]

    async def watched(self, ring: Ring) -> frozenset[str]:
        """The names of its channels that can have an event."""
        channels = ring.catalog.channels
        if self._matched.get(ring.name, (None,))[0] is not channels:
            names = await self.hub.matching(self.selection, ring.name, channels)
            self._matched[ring.name] = channels, frozenset(self.usable(ring, names))
        return self._matched[ring.name][1]

    def usable(self, ring: Ring, names: Collection[str]) -> Collection[str]:
        return names

    def fire_event(
        self,
        source: str,
        moment: int,
        facts: Mapping[str, str],
        *,
        span: tuple[int, int] | None = None,
        sparse: str = "",
        ring_id: str = "",
    ) -> None:
        """The window is around the `span`, or else the moment. Each is within it."""
        config, (first, last) = self.config, span or (moment, moment)
        channels = [
            source + each.removeprefix(EVENT_SOURCE) if source_of(each) == EVENT_SOURCE else each
            for each in config.channels or self.selection.within(source)
        ]
        self.fire(
            moment,
            (first - config.before, last + max(config.after, 1)),
            channels,
            {"source": source, **facts},
            # By our clock, since the data's may be another.
            due=time.time_ns() + config.after,
            sparse=sparse,
            ring_ids={source: ring_id} if ring_id and Selection(channels).reaches(source) else {},
        )
