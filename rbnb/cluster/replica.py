"""One ring's copy on this server: its log's entries, applied in order.

Writing is appending to the log, and then applying that up to one's own entry. So an entry is
acknowledged only when it is replicated, and is known to count. Nothing is retried: after any doubt
the client opens again, which voids whatever is still on its way, and resends what is not there.
"""

import asyncio
import math
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from rbnb.cluster import log_trimmer
from rbnb.cluster.entries import VOIDING, Entry, change_of
from rbnb.cluster.jetstream import FAILOVER_SECONDS
from rbnb.cluster.log import ELECTION_SECONDS, EntryPart, Purged, StreamLog, joined, new_tag
from rbnb.model.errors import Error, Unavailable, Unreachable
from rbnb.server.leases import Claim, WriterState
from rbnb.store.archive.commit import Commit
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.table import RingTable
from rbnb.store.store import Change

if TYPE_CHECKING:
    from rbnb.cluster.store import ClusterStore

_BATCH_BYTES = 8 << 20
_BATCH_ENTRIES = 500


class RingDeleted(Unavailable):
    """Its writer may open the ring again, and so create another."""


class _Logged(NamedTuple):
    tag: int
    position: int
    entry: Entry
    nbytes: int


class _Reached(NamedTuple):
    position: int
    tag: int
    parts: tuple[EntryPart, ...]


class Replica:
    def __init__(self, store: "ClusterStore", name: str, ring_id: str) -> None:
        ring = store.rings.get(name)
        self.name = name
        self.id = ring_id
        self.position, self._tag = (ring.place, ring.tag) if ring and ring.id == ring_id else (0, 0)
        self._moved = -math.inf
        self.problem: Error | None = None  # why it does not follow its log
        self._problem_since = 0.0
        self._store = store
        self._log = StreamLog(store.nats, ring_id, f"ring {name!r}")
        self._trimmer = log_trimmer.LogTrimmer(self._log, store, name, ring_id)
        self._end = self.position  # of the log, as far as is known
        self._parts: tuple[EntryPart, ...] = ()  # up to `place`, of an entry that goes on
        self._own: dict[int, _Logged] = {}  # by their first places, so they need not be read back
        self._outcomes: dict[int, Ring | Error] = {}  # for the tags that someone waits for
        self._step: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._followers = 0
        self._dropped = False

    async def refresh(self) -> None:
        """Reach all that was acknowledged before this call, through whichever server."""
        end = partial(self._log.end_from, self.position, self._tag)
        await self._catch_up(await self._store.nats.retrying(end))

    async def write(self, entry: Entry, seconds: float = 0) -> Ring:
        """Returns the ring as the entry left it. Entries keep the order of these calls."""
        tag, data, positions = new_tag(), entry.encode(), range(1)
        nbytes, before = len(data), self.position
        self._outcomes[tag] = Unreachable(f"ring {self.name!r} changed at another server meanwhile")
        try:
            positions = await self._log.append(tag, data, seconds=seconds)
            del data
            if positions[0] <= before:
                raise self._log.cut_short()
            self._own[positions[0]] = _Logged(tag, positions[-1], entry, nbytes)
            await self._catch_up(positions[-1])
            outcome = self._outcomes[tag]
        finally:
            del self._outcomes[tag]
            self._own.pop(positions[0], None)
        if isinstance(outcome, Error):
            raise outcome
        self._trimmer.note(entry, nbytes)
        return outcome

    @contextmanager
    def followed(self) -> Iterator[None]:
        self._followers += 1
        if not self._following:
            self._following = self._store.spawn(self._log.follow(self._reach, self._note))
        try:
            yield
        finally:
            self._followers -= 1
            if not self._followers:
                self._stop_following()

    def drop(self) -> None:
        """Its ring is deleted. It will change the store no more."""
        self._dropped = True
        self._stop_following()

    def _stop_following(self) -> None:
        if self._following:
            self._following.cancel()
        self._following = self.problem = None

    def _note(self, error: Error | None) -> None:
        if error and str(error) != str(self.problem):
            self._store.nats.log.warning("the copy of ring %r waits: %s", self.name, error)
        if not self.problem:
            self._problem_since = monotonic()
        self.problem = error

    @property
    def stall(self) -> Error | None:
        """The trouble, unless an election may yet end it."""
        if not isinstance(self.problem, Unavailable):
            return self.problem
        is_lasting = monotonic() > self._problem_since + FAILOVER_SECONDS
        return Unreachable(str(self.problem)) if is_lasting else None

    async def _catch_up(self, end: int) -> None:
        """A long way may take any time, as long as each step comes."""

        async def step() -> None:
            await self._reach(min(end, self.position + 1))

        self._end = max(self._end, end)
        while self.position < end:
            await self._store.nats.retrying(step)

    async def _reach(self, end: int | None) -> None:
        end = end or await self._log.end_from(self.position, self._tag)
        self._end = max(self._end, end)
        while self.position < end:
            if self._step is None or self._step.done():
                self._step = self._store.spawn(self._advance())
            await asyncio.shield(self._step)  # it must end with `place` where the store is

    async def _advance(self) -> None:
        batch = [*self._own_batch()]
        goes_on = batch and batch[0].entry.kind == "append"
        if not goes_on and monotonic() > self._moved + ELECTION_SECONDS:
            await self._log.check(self.position, self._tag)
        if batch:
            reached = _Reached(batch[-1].position, batch[-1].tag, ())
        else:
            async with self._store.nats.readers:
                try:
                    batch, reached = await self._read_batch()
                except Purged:
                    return await self._restart()
        if batch:
            await self._apply(batch)
        self.position, self._tag, self._parts = reached
        self._moved, self.problem = monotonic(), None

    def _own_batch(self) -> Iterator[_Logged]:
        position, size = self.position, 0
        while (logged := self._own.get(position + 1)) and size < _BATCH_BYTES:
            yield logged
            position, size = logged.position, size + logged.nbytes
            if logged.entry.kind != "append":
                return

    async def _read_batch(self) -> tuple[list[_Logged], _Reached]:
        batch, position, parts, size = list[_Logged](), self.position, self._parts, 0
        last = min([self._end, *(first - 1 for first in self._own if first > position + 1)])
        async with aclosing(self._log.read(position + 1, last)) as messages:
            async for part in messages:
                position, size = position + 1, size + len(part.data)
                parts, data = joined(parts, part)
                if data is not None and (entry := Entry.decode(data)).kind != log_trimmer.KIND:
                    batch.append(_Logged(part.tag, position, entry, len(data)))
                    if entry.kind != "append":
                        break
                if size >= _BATCH_BYTES or len(batch) >= _BATCH_ENTRIES:
                    break
        return batch, _Reached(position, part.tag, parts)

    async def _restart(self) -> None:
        base = await log_trimmer.first_base(self._log, self.position)
        await self._submit(
            log_trimmer.restarting(base, self.name, self.id, self._store.changes), True
        )
        self.position, self._tag, self._parts = base.head["place"], 0, ()
        # It has skipped entries, and any of them may have opened the ring.
        self._store.on_opened(self.name, WriterState.decode(base.head["writer"]).session, False)

    async def _apply(self, batch: list[_Logged]) -> None:
        """All of it or none. Only its last entry can be other than an append."""
        name, changes, like = self.name, self._store.changes, self._store.rings.get(self.name)
        steps = [(each, change_of(each.entry, name, self.id, changes, like)) for each in batch]
        outcomes: dict[int, Ring | Error] = {}

        def apply(rings: RingTable, commit: Commit) -> Ring | None:
            if name in rings and rings[name].id != self.id:
                raise RingDeleted(
                    f"this server has yet to drop its copy of an earlier ring {name!r}"
                )
            rings = rings.copy()
            for logged, step in steps:
                try:
                    ring = step(rings, commit)
                    rings.put(name, outcome := ring._replace(place=logged.position, tag=logged.tag))
                except VOIDING as refusal:
                    outcomes[logged.tag] = refusal.with_traceback(None)
                else:
                    if logged.tag in self._outcomes or logged is batch[-1]:
                        outcomes[logged.tag] = outcome
            return rings.get(name)

        last = batch[-1]
        await self._submit(apply, last.entry.kind != "append" and len(batch) == 1)
        opened = last.entry.kind == "open" and isinstance(outcomes[last.tag], Ring)
        if opened and last.tag not in self._outcomes:
            claim = Claim(**last.entry.head["claim"])
            self._store.on_opened(name, claim.session, claim.takeover)
        self._outcomes.update(
            (tag, each) for tag, each in outcomes.items() if tag in self._outcomes
        )

    async def _submit(self, apply: Change, frees: bool) -> None:
        if self._dropped:
            raise RingDeleted(f"ring {self.name!r} was deleted")
        await asyncio.wrap_future(self._store.apply(self.name, apply, frees=frees))
