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

_PAUSE_SECONDS = 0.2  # between tries, while the queue is full or the cluster does not answer
# The key of the record that has the trigger's kind, watch list and `since`. No source has this
# name.
_HEADER_KEY = "/"


class TriggerContext(NamedTuple):
    """The parts of the server that every trigger uses."""

    service: RingsService
    repository: JobRepository
    queue: JobQueue


class Trigger(ABC):
    """A running trigger, configured by [triggers.NAME]. Subclasses implement `begin` and `work`."""

    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        self.config = config
        self.service, self.repository, self.queue = context
        self.hub = self.service.hub
        # The checkpoints as they were last saved. A key is usually a source's name. A cron trigger
        # uses "", and a session trigger also uses "/N" for its waiting changes.
        self.checkpoints: dict[str, dict[str, Any]] = {}
        self.since = time.time_ns()  # when it began to watch its current patterns
        # False once `open` finds saved state for the same kind and patterns.
        self.has_new_watch_list = True
        self.exit_stack = ExitStack()
        self._has_begun = False
        self._loss = ""  # the last report of events that may have been missed or repeated

    def __str__(self) -> str:
        return f"trigger {self.config.name!r}"

    async def open(self) -> None:
        """Load the saved checkpoints, unless they are damaged or from another kind of trigger."""
        prefix = keys.trigger(self.config.name)
        kept = await self.repository.kept(prefix)
        checkpoints = {keys.trigger_source(key): checkpoint for key, checkpoint in kept.items()}
        if None in checkpoints.values():
            self.report_loss("its place is damaged in the archive, so it starts anew")
        header, watch = checkpoints.pop(_HEADER_KEY, None) or {}, sorted(self.config.watch)
        if header.get("kind") != self.config.kind or None in checkpoints.values():
            header, checkpoints = {}, {}
            self.repository.keep(prefix, None)
        self.checkpoints, self.has_new_watch_list = checkpoints, header.get("watch") != watch
        if not self.has_new_watch_list:
            self.since = header["since"]

    async def run(self) -> NoReturn:
        """Call `begin` if it has not yet succeeded, and then `work`."""
        if not self._has_begun:
            await self.begin()
            self._has_begun, config = True, self.config
            if config.channels:  # so that a cluster replicates their rings to this server
                reaches = Selection(config.channels).reaches
                self.exit_stack.enter_context(self.hub.store.following(reaches))
            if self.has_new_watch_list:
                header = {"kind": config.kind, "watch": sorted(config.watch), "since": self.since}
                self.repository.keep(keys.trigger(config.name, _HEADER_KEY), header)
        await self.work()

    @abstractmethod
    async def begin(self) -> None:
        """Prepare to work, once. This must not wait for anything, except in a cluster."""

    @abstractmethod
    async def work(self) -> NoReturn:
        """Add jobs for ever. It is called again if it raises."""

    def close(self) -> None:
        self.exit_stack.close()

    def problems(self) -> Iterator[str]:
        """Yield the trigger's problems, for `rbnb status`."""
        if reason := self.queue.why_full(self.config.name):
            yield f"it waits for room, since {reason}"
        if self._loss:
            yield self._loss
        named = {Pattern(each).source for each in self.config.channels or ()} - {EVENT_SOURCE}
        for source in sorted(filter(None, named - self.hub.rings.keys()))[:3]:
            if ":" not in source and not self.service.registry.computes(source):
                yield f"its `channels` name {source!r}, and there is no such source"

    def report_loss(self, text: str) -> None:
        self._loss = text
        self.hub.log.error("%s: %s", self, text)

    def save_checkpoint(self, source: str, /, **checkpoint: Any) -> None:
        self.checkpoints[source] = checkpoint
        self.repository.keep(keys.trigger(self.config.name, source), checkpoint)

    def drop_checkpoint(self, source: str) -> None:
        if self.checkpoints.pop(source, None) is not None:
            self.repository.keep(keys.trigger(self.config.name, source), None)

    @property
    def has_room(self) -> bool:
        return not self.queue.why_full(self.config.name)

    async def wait_for_room(self) -> None:
        while not self.has_room:
            await asyncio.sleep(_PAUSE_SECONDS)

    def fire(
        self,
        moment: int,
        window: tuple[int, int],
        channels: Collection[str],
        metadata: Mapping[str, str],
        *,
        due: int,
        sparse: str = "",
        ring_ids: Mapping[str, str] | None = None,
    ) -> None:
        """Add one job for each of the trigger's tasks, for an event at `moment`.

        `due` is when the window's data should be complete. `sparse` names a channel or source from
        which no further samples are expected, so the jobs do not wait for it after `due`.
        `ring_ids` has, by source, the rings that are known to have had samples in the window.
        """
        config, (start, end) = self.config, window
        start, end = max(start, MIN_TIME + 1), min(end, MAX_TIME)
        event = {"trigger": config.name, "time": format_time(moment), **metadata}
        for task in config.tasks:
            merged = {**config.metadata, **event}
            job = Job(task=task, metadata=merged, channels=[*channels], start=start, end=end)
            job.trigger, job.ring_ids = config.name, dict(ring_ids or {})
            job.due, job.patience, job.sparse = due, config.patience, sparse
            self.queue.add(job)


class EventTrigger(Trigger):
    """A trigger that watches the rings that match its `watch` patterns."""

    needs_channels = True  # whether it is a problem if no channel matches

    def __init__(self, config: TriggerConfig, context: TriggerContext) -> None:
        super().__init__(config, context)
        self.selection = Selection(config.watch)
        self.watcher = RingWatcher(self.selection)
        # By source: its catalog's channels when they were last matched, and the watched ones.
        self._matched: dict[str, tuple[object, frozenset[str]]] = {}

    async def begin(self) -> None:
        """Start watching the rings, and drop the checkpoints of sources that no longer match."""
        # First catch up with the cluster, or replicated old frames would seem to be new events.
        while self.has_new_watch_list:
            try:
                await self.hub.store.refresh(self.selection.reaches)
                break
            except Unavailable:
                await asyncio.sleep(_PAUSE_SECONDS)
            except Error as error:  # one ring's damage must not stop it for all
                self.report_loss(f"it may take past events for new ones: {error}")
                break
        for source in [*self.checkpoints]:
            if "/" not in source and not self.selection.reaches(source):
                self.drop_checkpoint(source)
        self.exit_stack.enter_context(self.hub.store.following(self.selection.reaches))
        self.exit_stack.enter_context(self.hub.watching(self.watcher))

    def drop_checkpoint(self, source: str) -> None:
        super().drop_checkpoint(source)
        self._matched.pop(source, None)

    def follow_rename(self, source: str) -> None:
        """If a ring has been renamed from or to `source`, move its checkpoint to its new name.

        Otherwise its past would seem new. A checkpoint says by its `ring_id` whose it is.
        """
        rings, own = self.hub.rings, self.checkpoints.get(source, {}).get("ring_id")
        ring = rings.get(source)
        if ring and ring.id == own:
            return
        renamed = (each for each in rings.values() if each.id == own) if own else ()
        for each in filter(None, [*renamed, ring]):
            for name in each.former_names:
                if name != each.name and self.checkpoints.get(name, {}).get("ring_id") == each.id:
                    self.move_checkpoint(name, each.name if self.watcher.reaches(each.name) else "")

    def move_checkpoint(self, source: str, new_name: str) -> None:
        """Give a checkpoint to another source or, if that is "", drop it."""
        if new_name:
            self.save_checkpoint(new_name, **self.checkpoints[source])
        self.drop_checkpoint(source)

    def problems(self) -> Iterator[str]:
        yield from super().problems()
        if self.needs_channels and not any(names for _, names in self._matched.values()):
            yield f"there is nothing to watch in {', '.join(self.config.watch)[:200]}"

    def reached_rings(self) -> list[Ring]:
        """Return the rings in which the `watch` patterns could match a channel."""
        return [ring for name, ring in self.hub.rings.items() if self.watcher.reaches(name)]

    async def watched(self, ring: Ring) -> frozenset[str]:
        """Return the names of the ring's channels in which an event can occur."""
        channels = ring.catalog.channels
        if self._matched.get(ring.name, (None,))[0] is not channels:
            names = await self.hub.matching(self.selection, ring.name, channels)
            self._matched[ring.name] = channels, frozenset(self.usable(ring, names))
        return self._matched[ring.name][1]

    def usable(self, ring: Ring, names: Collection[str]) -> Collection[str]:
        """Return those of the matching channels that this kind of trigger can watch."""
        return names

    def fire_event(
        self,
        source: str,
        moment: int,
        metadata: Mapping[str, str],
        *,
        covered: tuple[int, int] | None = None,
        sparse: str = "",
        ring_id: str = "",
    ) -> None:
        """Add the jobs for an event in `source`.

        Their window is the time range `covered`, or else `moment`, widened by the trigger's
        `before` and `after`. `sparse` is as in `fire`. `ring_id` names a ring of the source that
        had samples in that window.
        """
        config, (first, last) = self.config, covered or (moment, moment)
        channels = [
            source + each.removeprefix(EVENT_SOURCE) if source_of(each) == EVENT_SOURCE else each
            for each in config.channels or self.selection.within(source)
        ]
        self.fire(
            moment,
            (first - config.before, last + max(config.after, 1)),
            channels,
            {"source": source, **metadata},
            # Use the server's clock, since the samples' times may come from another clock.
            due=time.time_ns() + config.after,
            sparse=sparse,
            ring_ids={source: ring_id} if ring_id and Selection(channels).reaches(source) else {},
        )
