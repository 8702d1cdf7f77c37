"""Bases, by which a log can lose its start as its ring drops frames.

A base is an entry that says what a ring was at an earlier place, but for its frames. It is true
whoever writes it, and changes nothing. Once the ring has dropped all frames that it had then, the
log is purged up to just that place, and a server that lacks the start begins from the base.
"""

import asyncio
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple

from rbnb.cluster.entries import Entry
from rbnb.cluster.log import Purged, StreamLog, new_tag
from rbnb.model.errors import Damaged, Error, NotFound
from rbnb.model.limits import Limits
from rbnb.model.times import MIN_TIME
from rbnb.store.archive.commit import Commit
from rbnb.store.changes import Apply, Changes
from rbnb.store.ring.arrival_clock import ArrivalClock
from rbnb.store.ring.cache import Cache
from rbnb.store.ring.catalog import Catalog, ChannelExtent, DroppedSamples
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.table import RingTable
from rbnb.store.ring.view import RingView

if TYPE_CHECKING:
    from rbnb.cluster.store import ClusterStore

KIND = "base"
MIN_BYTES = 1 << 20
PERIOD_SECONDS = 1.0
_MESSAGE_OVERHEAD = 64


def checkpoint_interval_bytes(log_bytes: int, base_bytes: int) -> int:
    """So a log holds at most about an eighth more than its ring needs, and as much in bases."""
    return max(MIN_BYTES, log_bytes // 8, 8 * base_bytes)


def base_of(view: RingView) -> Entry:
    ring, dropped = view.ring, {**view.ring.catalog.dropped}
    for name, (samples, last_time, last_frame) in ring.catalog.extents.items():
        if samples:
            first = MIN_TIME
            with suppress(Damaged):
                first = view.channel(name).oldest_stored or 0
            since = min(dropped[name].first_time, first) if name in dropped else first
            dropped[name] = DroppedSamples(since, last_time, last_frame)
    head = {
        "kind": KIND,
        "place": ring.place,
        "end": ring.end,
        **ring.clock.to_record(),
        "limits": asdict(ring.limits),
        "writer": ring.writer.decode(),
        "lasts": {name: extent[1:] for name, extent in ring.catalog.extents.items()},
        "dropped": dropped,
    }
    return Entry(head, None, [*ring.catalog.channels.items()])


def restarting(base: Entry, name: str, ring_id: str, changes: Changes) -> Apply:
    head, end = base.head, base.head["end"]

    def apply(rings: RingTable, commit: Commit) -> Ring:
        if (before := rings.get(name)) and before.archived:
            commit.erase(before)
        catalog = (
            Catalog()
            .described(base.channels)
            ._replace(
                extents={each: ChannelExtent(0, *last) for each, last in head["lasts"].items()},
                dropped={each: DroppedSamples(*span) for each, span in head["dropped"].items()},
            )
        )
        return Ring(
            name,
            before.number if before else changes.free_number(rings),
            Limits.from_record(head["limits"]),
            ring_id,
            floor=end,
            first=end,
            end=end,
            received_bytes=before.received_bytes if before else 0,
            clock=ArrivalClock.from_record(head),
            writer=head["writer"].encode(),
            catalog=catalog,
            cache=Cache(end),
            place=head["place"],
        )

    return apply


async def first_base(log: StreamLog, after: int) -> Entry:
    """For a copy that has come to the place `after`, and misses the next message."""
    first = position = (await log.info())["state"]["first_seq"]
    if first <= after + 1:
        raise Purged(f"message {after + 1} is missing from the stream {log.stream}")
    while found := await log.find(KIND, position):
        if (base := Entry.decode(found[1])).head["place"] == first - 1:
            return base
        position = found[0] + 1
    if (await log.info())["state"]["first_seq"] != first:
        raise Purged(f"the stream {log.stream} is purged faster than it is read")
    raise Damaged(f"the stream {log.stream} has lost its start: only rbnb may purge or limit it")


class _Mark(NamedTuple):
    at: int  # the base's own place
    position: int
    end: int


class LogTrimmer:
    """For the server that writes a log. What it fails to do is done the next time."""

    def __init__(self, log: StreamLog, store: "ClusterStore", name: str, ring_id: str) -> None:
        self._log = log
        self._store = store
        self._name = name
        self._ring_id = ring_id
        self._grown = 0
        self._due_at = MIN_BYTES
        self._searched = 0  # no base up to this place is of further use
        self._next: _Mark | None = None
        self._is_known = False  # that there is no base after those
        self._task: asyncio.Task[None] | None = None
        self._is_stale = False  # the log has grown since it was last looked at
        self._is_new = True

    def note(self, entry: Entry, nbytes: int) -> None:
        self._grown += nbytes + _MESSAGE_OVERHEAD
        if entry.kind in ("clear", "resize"):
            self._due_at = 0
        self._is_stale = True
        if self._task is None or self._task.done():
            self._task = self._store.spawn(self._run())

    async def _run(self) -> None:
        while self._is_stale:
            await asyncio.sleep(PERIOD_SECONDS)
            self._is_stale, ring = False, self._store.rings.get(self._name)
            if ring and ring.id == self._ring_id:
                with suppress(Error):
                    await self._trim(ring)

    async def _trim(self, ring: Ring) -> None:
        # A server that never lasts long enough for a base to be due must still write some.
        if self._grown >= self._due_at or (self._is_new and ring.first):
            self._grown, self._due_at, self._is_new = 0, MIN_BYTES, False
            data = await self._store.look(self._name, self._encoded_base)
            self._is_known = False
            await self._log.append(new_tag(), data, KIND)
            held = (await self._log.info())["state"]["bytes"]
            self._due_at = self._due_at and checkpoint_interval_bytes(held, len(data))
        position = 0
        while (mark := await self._next_base()) and mark.end <= ring.first:
            position, self._searched, self._next = max(position, mark.position), mark.at, None
        if position:
            await self._log.purge(position)

    def _encoded_base(self, view: RingView) -> bytes:
        if view.ring.id != self._ring_id:
            raise NotFound(f"ring {self._name!r} was deleted")
        return base_of(view).encode()

    async def _next_base(self) -> _Mark | None:
        if self._next is None and not self._is_known:
            if found := await self._log.find(KIND, self._searched + 1):
                head = Entry.decode(found[1]).head
                self._next = _Mark(found[0], head["place"], head["end"])
            self._is_known = not found
        return self._next
