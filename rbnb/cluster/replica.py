"""`Replica`: keeps one ring on this server up to date, by applying its log's entries in order.

To write is to append an entry to the log, and then to apply the log up to that entry. So a change
is acknowledged only once it is replicated, and known not to be void (refused, and so skipped by
every server). A failed write is not retried here. If its outcome is unknown, the client opens its
ring again, which voids its appends that are still in flight, and then resends what is missing.
"""

import asyncio
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import aclosing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import NamedTuple

from rbnb.cluster.batch import LogBatch, Logged, RingGone, kept_names
from rbnb.cluster.entries import LogEntry
from rbnb.cluster.fence import Overtaken, Premise, position_of
from rbnb.cluster.jetstream import FAILOVER_SECONDS, Spawn
from rbnb.cluster.log import ELECTION_SECONDS, EntryPart, Purged, StreamLog, joined, new_tag
from rbnb.cluster.log_trimmer import (
    CHECKPOINT,
    LogTrimmer,
    checkpoint_annotations,
    first_checkpoint,
)
from rbnb.model.errors import Error, Unavailable, Unreachable
from rbnb.store import Append, Change, LocalStore, Open, Restore, Ring, WriterState

GIVE_WAY_SECONDS = 1.0  # the longest that new appends wait for one that has to be logged again
_BATCH_BYTES = 8 << 20
_BATCH_ENTRIES = 500


class _BatchEnd(NamedTuple):
    """Where a batch ends: its last message, and the parts so far of an entry that goes on."""

    position: int
    tag: int
    parts: tuple[EntryPart, ...]


class Replica:
    """Connects one ring's log to the ring in the local store.

    `on_opened` is called when a session has opened the ring at another server. Its arguments are
    the ring's name, the session, and whether it was a takeover.
    """

    def __init__(
        self,
        name: str,
        ring_id: str,
        former_names: Sequence[str],
        log: StreamLog,
        trimmer: LogTrimmer,
        local: LocalStore,
        spawn: Spawn,
        on_opened: Callable[[str, str, bool], object],
    ) -> None:
        self.name = name
        self.id = ring_id
        self.position = self._tag = 0  # of the last message that it has applied
        # Found by id, since the local store may have yet to give it its new name.
        if ring := next((each for each in local.rings.values() if each.id == ring_id), None):
            self.position, self._tag = position_of(ring), ring.annotations.get("tag", 0)
        self._former_names = former_names
        self.problem: Error | None = None  # why it cannot follow its log
        self._problem_since = 0.0
        self._log = log
        self._trimmer = trimmer
        self._local = local
        self._spawn = spawn
        self._on_opened = on_opened
        self._moved_at = -math.inf  # when `position` last moved
        self._end = self.position  # of the log, as far as is known
        self._parts: tuple[EntryPart, ...] = ()  # of an entry that `position` lies within
        # The entries that this server has written, by first position. They are not read back.
        self._own: dict[int, Logged] = {}
        self._outcomes: dict[int, Ring | Error] = {}  # for the tags that someone waits for
        self._step: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._followers = 0
        self._dropped = False
        # When an append last failed to count because of another entry, and whether it has since.
        self._overtaken_at = -math.inf
        self._retried = asyncio.Event()

    async def refresh(self) -> None:
        """Apply all that was acknowledged before this call, through whichever server."""
        end = partial(self._log.end_from, self.position, self._tag)
        await self._catch_up(await self._log.nats.retrying(end))

    async def write(self, change: Change, premise: Premise, seconds: float = 0) -> Ring:
        """Log a change, and return the ring just after it. The log keeps the order of the calls.

        `seconds`, unless it is 0, replaces the usual timeout for the acknowledgement of NATS.
        """
        if change.name != self.name:
            raise RingGone(f"ring {change.name!r} was renamed")
        premise = premise._replace(renames=len(self._former_names))
        entry = LogEntry.of(change, premise)
        tag, data, positions = new_tag(), entry.encode(), range(1)
        given, change = change, entry.to_change(self.name)  # apply just what was logged, as all do
        if isinstance(given, Append) and isinstance(change, Append):
            change = replace(change, report=given.report)
        nbytes, before = len(data), self.position
        self._outcomes[tag] = Unreachable(f"ring {self.name!r} changed at another server meanwhile")
        try:
            positions = await self._log.append(tag, data, seconds=seconds)
            del data
            if positions[0] <= before:
                raise self._log.cut_short()
            self._own[positions[0]] = Logged(tag, positions[-1], change, premise, nbytes)
            await self._catch_up(positions[-1])
            outcome = self._outcomes[tag]
        finally:
            del self._outcomes[tag]
            self._own.pop(positions[0], None)
        if isinstance(outcome, Error):
            raise outcome
        self._trimmer.note(change, nbytes)
        return outcome

    async def give_way(self) -> None:
        """If an append has just been overtaken, wait a while for it to be logged again.

        The server whose entry counts is always a step ahead of one that must read it first, and
        would otherwise keep that one out for as long as it has frames.
        """
        if (seconds := self._overtaken_at + GIVE_WAY_SECONDS - monotonic()) > 0:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._retried.wait(), seconds)

    @contextmanager
    def followed(self) -> Iterator[None]:
        """Apply new entries as they are written, while this context is open."""
        self._followers += 1
        if not self._following:
            self._following = self._spawn(self._log.follow(self._apply_up_to, self._note_problem))
        try:
            yield
        finally:
            self._followers -= 1
            if not self._followers:
                self._stop_following()

    def rename(self, name: str, former_names: Sequence[str]) -> None:
        """Go on under another name. The local store must be asked to move the ring at once."""
        self.name = self._trimmer.name = name
        self._former_names = former_names

    def drop(self) -> None:
        """Stop for good, because the ring was deleted."""
        self._dropped = True
        self._stop_following()

    def _stop_following(self) -> None:
        if self._following:
            self._following.cancel()
        self._following = self.problem = None

    def _note_problem(self, error: Error | None) -> None:
        if error and str(error) != str(self.problem):
            self._log.nats.log.warning("the copy of ring %r waits: %s", self.name, error)
        if not self.problem:
            self._problem_since = monotonic()
        self.problem = error

    @property
    def stall(self) -> Error | None:
        """The `problem`, unless it is so recent that an election in NATS may yet end it."""
        if not isinstance(self.problem, Unavailable):
            return self.problem
        is_lasting = monotonic() > self._problem_since + FAILOVER_SECONDS
        return Unreachable(str(self.problem)) if is_lasting else None

    async def _catch_up(self, end: int) -> None:
        """Apply the log up to `end`. That may take any time, as long as it makes progress."""

        async def step() -> None:
            await self._apply_up_to(min(end, self.position + 1))

        self._end = max(self._end, end)
        while self.position < end:
            await self._log.nats.retrying(step)

    async def _apply_up_to(self, end: int | None) -> None:
        """Apply the log up to `end`, or its present end. Concurrent callers share each step."""
        end = end or await self._log.end_from(self.position, self._tag)
        self._end = max(self._end, end)
        while self.position < end:
            if self._step is None or self._step.done():
                self._step = self._spawn(self._advance())
            await asyncio.shield(self._step)  # if cancelled, `position` could lag the store

    async def _advance(self) -> None:
        """Apply the next batch: from memory if this server wrote it, or else read from NATS."""
        batch = [*self._own_batch()]
        # After a pause, check that the log has not lost its end. Skip the check if the next entry
        # is an append that this server wrote.
        goes_on = batch and isinstance(batch[0].change, Append)
        if not goes_on and monotonic() > self._moved_at + ELECTION_SECONDS:
            await self._log.check(self.position, self._tag)
        if batch:
            batch_end = _BatchEnd(batch[-1].position, batch[-1].tag, ())
        else:
            async with self._log.nats.readers:
                try:
                    batch, batch_end = await self._read_batch()
                except Purged:
                    return await self._restart()
        if batch:
            await self._apply(batch)
        self.position, self._tag, self._parts = batch_end
        self._moved_at, self.problem = monotonic(), None

    def _own_batch(self) -> Iterator[Logged]:
        """Yield this server's entries that come next in the log, up to one that is no append."""
        position, size = self.position, 0
        while (logged := self._own.get(position + 1)) and size < _BATCH_BYTES:
            yield logged
            position, size = logged.position, size + logged.nbytes
            if not isinstance(logged.change, Append):
                return

    async def _read_batch(self) -> tuple[list[Logged], _BatchEnd]:
        """Read the next batch from NATS.

        It ends after a change that is not an append, before an entry that this server wrote, or at
        its size limit.
        """
        batch, position, parts, size = list[Logged](), self.position, self._parts, 0
        last = min([self._end, *(first - 1 for first in self._own if first > position + 1)])
        async with aclosing(self._log.read(position + 1, last)) as messages:
            async for part in messages:
                position, size = position + 1, size + len(part.data)
                parts, data = joined(parts, part)
                if data is None and part.number == part.of - 1:  # its parts were interleaved
                    self._note_overtaken()
                if data is not None and (entry := LogEntry.decode(data)).head["kind"] != CHECKPOINT:
                    change = entry.to_change(self.name)
                    batch.append(Logged(part.tag, position, change, entry.premise, len(data)))
                    if not isinstance(change, Append):
                        break
                if size >= _BATCH_BYTES or len(batch) >= _BATCH_ENTRIES:
                    break
        return batch, _BatchEnd(position, part.tag, parts)

    async def _restart(self) -> None:
        """Start again from the log's first checkpoint, since the next entry has been purged."""
        head, _, channels = await first_checkpoint(self._log, self.position)
        # Submit the `Restore` by itself. In a `LogBatch`, a refusal would be silently skipped.
        known = checkpoint_annotations(head), kept_names(self._former_names)
        await self._submit(Restore(self.name, self.id, head, *known, channels=channels))
        self.position, self._tag, self._parts = head["place"], 0, ()
        # One of the skipped entries may have given the ring to another session.
        self._on_opened(self.name, WriterState.decode(head["writer"]).session, False)

    async def _apply(self, entries: list[Logged]) -> None:
        """Apply entries to the local store, and record the outcomes that writers wait for."""
        former_names = kept_names(self._former_names)
        batch = LogBatch(self.name, self.id, former_names, entries, self._outcomes.keys())
        await self._submit(batch)
        for logged in entries:
            if logged.premise.place and isinstance(batch.outcomes.get(logged.tag), Overtaken):
                self._note_overtaken()
            elif logged.premise.retry:
                self._overtaken_at = -math.inf
                self._retried.set()
        tag, _, last, premise, _ = entries[-1]
        is_news = isinstance(batch.outcomes[tag], Ring) and tag not in self._outcomes
        # A session that opened the ring under a former name has no bearing on this name's lease.
        is_news &= premise.renames == len(self._former_names)
        if isinstance(last, Open) and last.claim and is_news:
            self._on_opened(self.name, last.claim.session, last.claim.takeover)
        self._outcomes.update(item for item in batch.outcomes.items() if item[0] in self._outcomes)

    def _note_overtaken(self) -> None:
        self._overtaken_at = monotonic()
        self._retried.clear()

    async def _submit(self, change: Change) -> None:
        if self._dropped:
            raise RingGone(f"ring {self.name!r} was deleted")
        await asyncio.wrap_future(self._local.submit(change))
