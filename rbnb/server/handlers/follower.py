"""What Subscribe and Monitor share: a cursor in each ring, from which deliveries are made.

A follower is the server's side of such a call, and a delivery is some frames of one ring in a
reply. A follower holds positions and no frames, so a slow sink costs no memory and slows no source.
"""

import asyncio
import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from rbnb.model.block import BACKFILL
from rbnb.model.channel import Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import source_name
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND
from rbnb.server.deliveries import EncodedFrames, ReplyBuilder
from rbnb.server.hub import Hub, RingWatcher
from rbnb.server.rpc.call import ServerCall
from rbnb.store import DamagedFrames, Ring, RingView
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.batching import LARGE_BYTES, MAX_PAUSE_SECONDS, RING_PARTS
from rbnb.wire.messages import encode_channel

DELIVERY_BYTES = 1 << 20  # of samples in one delivery, unless the quota scales it down
DELIVERY_OVERHEAD = 256  # bytes that a delivery is taken to need besides its samples
_MAX_RING_ID = 64
# A sink that reports its backlog does so within a second of a delivery. After this long with no
# report it is taken to be frozen, and the delivery counts as unread.
SILENT_SECONDS = 3.0


@dataclass(slots=True)
class Cursor:
    """A stream's position in one ring, with the channels that it follows there."""

    ring_id: str
    frame: int  # the next frame to deliver
    # The ring's end when this call last saw it, or None if it never has.
    seen_end: int | None = None
    # Whether the sink has yet to be told that its old ring was replaced.
    replaced: bool = False
    # The ring's channels when it was last seen. Matching them can take long, so the call's own
    # task does it later, and not the commit.
    seen: Mapping[str, Channel] = field(default_factory=dict)
    # The ring's channels when they were last matched, and those of them that match.
    known: Mapping[str, Channel] = field(default_factory=dict)
    matching: frozenset[str] = frozenset()
    # The matching channels whose descriptions the sink has yet to get.
    unsent: dict[str, Channel] = field(default_factory=dict)
    # Whether some of those were changed, and are not just new.
    redescribed: bool = False
    # The ring's `revision` that the sink has been told of.
    revision: int = 0

    @property
    def is_relevant(self) -> bool:
        """Whether the ring has a matching channel, or may have had one."""
        return self.seen_end is None or bool(self.matching)


class _Unconfirmed(NamedTuple):
    """The ring id and first frame of a delivery that the sink has not reported on, and its time."""

    place: tuple[str, int]
    when: float


class RingFollower(RingWatcher):
    """The base of a Subscribe or Monitor call's state: it follows the rings of a selection.

    The hub calls `notice` at each commit. The call's task then takes each changed source, calls
    `catch_up`, and adds frames to a reply with `deliver`. The subclass decides which frames.
    """

    # What the status calls this kind of client.
    role: str
    gather_seconds = 0.0  # the shortest pause after a small reply
    gets_backfills = True
    remembers_deleted = 16  # how many deleted rings keep their cursors

    def __init__(self, call: ServerCall, selection: Selection) -> None:
        super().__init__(selection)
        self.hub = call.hub
        self.quota = call.quota
        self.cursors: dict[str, Cursor] = {}
        self._deleted: dict[str, None] = {}  # deleted rings that have a cursor, oldest first
        # Cleared during a pause, and set again when enough frames have gathered to end it early.
        self._pause_over = asyncio.Event()
        self._pause_over.set()
        # The sink's last report: its position in each ring from which it has frames queued.
        self._backlog: Mapping[str, tuple[str, int]] | None = None
        # For each ring, the first delivery since that report.
        self._unconfirmed: dict[str, _Unconfirmed] = {}

    @property
    def step(self) -> int:
        """How many bytes of samples to aim at in one delivery."""
        return int(DELIVERY_BYTES * self.quota.scale)

    async def send(
        self, call: ServerCall, reply: ReplyBuilder, longest_pause: float = math.inf
    ) -> None:
        """Send a reply. After a small one, pause if the server is busy, so that frames gather."""
        message = await self.encode(reply)
        pause = 0.0
        if len(message) < min(LARGE_BYTES, self.step // 4):
            pause = min(max(self.hub.sinks.pause(self), self.gather_seconds), longest_pause)
        if pause:
            self._pause_over.clear()
        await call.send(message)
        del message
        if pause:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._pause_over.wait()

    async def encode(self, reply: ReplyBuilder) -> bytes:
        """Return the reply's bytes. A mirror's call overrides this, to count its bandwidth."""
        return reply.encode()

    def unread(self, ring: Ring) -> range:
        """Return the frames that the ring holds and the sink has yet to take, for the status."""
        cursor = self.cursors.get(ring.name)
        if cursor is None or cursor.ring_id != ring.id:
            return range(ring.first, ring.end)
        place = (ring.id, cursor.frame)
        sent = self._unconfirmed.get(ring.name)
        if sent and time.monotonic() - sent.when > SILENT_SECONDS:
            place = sent.place
        ring_id, frame = (self._backlog or {}).get(ring.name, place)
        return range(max(frame if ring_id == ring.id else 0, ring.first), ring.end)

    def note_backlog(self, backlog: Mapping[str, tuple[str, int]]) -> None:
        """Record the sink's report of the frames that it has received and not yet read."""
        self._backlog, self._unconfirmed = backlog, {}

    def reached_rings(self) -> list[Ring]:
        return [ring for name, ring in self.hub.rings.items() if self.reaches(name)]

    def resume(self, cursors: Iterable[pb.Cursor]) -> None:
        """Set the cursors from the position that a client has saved."""
        for cursor in cursors:
            if len(cursor.ring_id) > _MAX_RING_ID:
                raise InvalidArgument(f"a ring id has at most {_MAX_RING_ID} characters")
            # A position may come from a stream that also followed sources behind routes.
            if ":" not in cursor.source and self.reaches(source_name(cursor.source)):
                self.cursors[cursor.source] = Cursor(cursor.ring_id, cursor.next_frame)

    def started(self) -> ReplyBuilder:
        """Build the first reply, and start following each ring that has a cursor or is selected."""
        reply = ReplyBuilder()
        reply.head.started.SetInParent()
        for source, cursor in self.cursors.items():
            reply.head.started.cursors.add(
                source=source, ring_id=cursor.ring_id, next_frame=cursor.frame
            )
            self.revisit(source)
        for ring in self.reached_rings():
            self.notice(ring.name, ring)
        return reply

    def notice(self, source: str, ring: Ring | None) -> None:
        """Note a commit to a ring. End a pause if much has gathered, or the ring is new or gone."""
        cursor = self.cursors.get(source)
        if ring and cursor and cursor.ring_id == ring.id:
            cursor.seen_end = max(ring.end, cursor.seen_end or 0)
            cursor.seen = ring.catalog.channels
            if not self._pause_over.is_set() and is_large_backlog(ring.end - cursor.frame, ring):
                self._pause_over.set()
        else:
            self._pause_over.set()
        self.revisit(source)

    def learn_end(self, source: str, ring_id: str, end: int) -> None:
        """Record the end of a deleted ring whose last frames never reached this server.

        The sink is then told that it has lost those frames.
        """
        cursor = self.cursors.get(source)
        if cursor and cursor.ring_id == ring_id and cursor.seen_end is not None:
            cursor.seen_end = max(cursor.seen_end, end)

    async def catch_up(self, source: str, reply: ReplyBuilder) -> tuple[Ring, Cursor] | None:
        """Update the cursor for a ring that is new, replaced or deleted, or has new channels.

        Return the ring and its cursor if there are frames to read.
        """
        self._follow_rename(source, reply)
        while (cursor := self.cursors.get(source)) and cursor.known is not cursor.seen:
            await self._match(source, cursor)
            self._follow_rename(source, reply)  # or a rename meanwhile would pass for a deletion
        ring = self.hub.rings.get(source)
        if ring is None:
            if cursor and cursor.seen_end is None:
                del self.cursors[source]
                reply.deliveries.append((pb.Delivery(source=source, ring_changed=True), []))
            elif (
                cursor and cursor.is_relevant and cursor.seen_end and cursor.frame < cursor.seen_end
            ):
                self.deliver(source, EncodedFrames.nothing(cursor.seen_end), reply)
            if source in self.cursors:
                self._note_deleted(source, reply)
            return None
        self._deleted.pop(source, None)
        # A cursor past the end comes from another history of this ring, such as a lost backup.
        if cursor is None or cursor.ring_id != ring.id or cursor.frame > ring.end:
            replaced = cursor is not None and cursor.is_relevant
            cursor = Cursor(ring.id, 0, ring.end, replaced=replaced)
            self.cursors[source] = cursor
            if cursor.replaced:
                self.deliver(source, EncodedFrames.nothing(ring.first), reply)
            cursor.seen = ring.catalog.channels
            self.revisit(source)
            return None
        return (ring, cursor) if cursor.frame < ring.end else None

    def _follow_rename(self, source: str, reply: ReplyBuilder) -> None:
        """Move a cursor to its ring's new name, if it is followed too. `source` is either name."""
        rings, cursor = self.hub.rings, self.cursors.get(source)
        ring = rings.get(source)
        if ring and cursor and cursor.ring_id == ring.id:
            return
        if not (cursor or (ring and ring.former_names)):
            return
        # All move at once, since one ring may have taken the name that another has left.
        moves = {
            name: (old.frame, each)
            for each in rings.values()
            for name in each.former_names
            if name != each.name and (old := self.cursors.get(name)) and old.ring_id == each.id
            if self.reaches(each.name)
        }
        for name in moves:
            del self.cursors[name]
            self._unconfirmed.pop(name, None)
            self._deleted.pop(name, None)
            reply.deliveries.append((pb.Delivery(source=name), []))
            self.revisit(name)
        for frame, each in moves.values():
            self.cursors[each.name] = Cursor(each.id, frame, each.end, seen=each.catalog.channels)
            self.deliver(each.name, EncodedFrames.nothing(frame), reply)
            self.revisit(each.name)

    def _note_deleted(self, source: str, reply: ReplyBuilder) -> None:
        """Keep a deleted ring's cursor for a while, in case a new ring takes its name."""
        cursor = self.cursors[source]
        cursor.seen = cursor.known = {}
        cursor.unsent = {}
        cursor.matching = frozenset(islice(cursor.matching, 1))  # enough for `is_relevant`
        self._deleted[source] = None
        if len(self._deleted) > self.remembers_deleted:
            del self._deleted[oldest := next(iter(self._deleted))]
            if oldest not in self.hub.rings:
                del self.cursors[oldest]
                self._unconfirmed.pop(oldest, None)
                reply.deliveries.append((pb.Delivery(source=oldest), []))

    async def _match(self, source: str, cursor: Cursor) -> None:
        """Match the ring's new and changed channels against the selection."""
        channels, known = cursor.seen, cursor.known
        changed = {name: each for name, each in channels.items() if each is not known.get(name)}
        found = await self.hub.matching(self.selection, source, changed)
        changed = {name: changed[name] for name in found}
        cursor.known, cursor.matching = channels, cursor.matching.union(changed)
        cursor.unsent.update(changed)
        cursor.redescribed |= not known.keys().isdisjoint(changed)
        if gone := cursor.matching - channels.keys():  # renamed or dropped
            cursor.matching -= gone
            cursor.unsent = {name: each for name, each in cursor.unsent.items() if name not in gone}

    def deliver(self, source: str, block: EncodedFrames, reply: ReplyBuilder) -> pb.Delivery:
        """Add frames to the reply, and move the cursor past them. Skipped frames count as lost."""
        cursor = self.cursors[source]
        delivery = pb.Delivery(
            source=source,
            ring_id=cursor.ring_id,
            first_frame=block.first,
            next_frame=block.end,
            lost=0 if cursor.replaced else block.first - cursor.frame,
            ring_changed=cursor.replaced,
        )
        reply.deliveries.append((delivery, block.parts))
        if block.parts:
            if self._backlog is not None:
                sent = _Unconfirmed((cursor.ring_id, block.first), time.monotonic())
                self._unconfirmed.setdefault(source, sent)
            if cursor.unsent:
                self.describe(cursor, delivery)
        cursor.frame, cursor.replaced = block.end, False
        return delivery

    def describe(self, cursor: Cursor, delivery: pb.Delivery) -> None:
        """Add to a delivery the descriptions of the channels that the sink has yet to get."""
        delivery.channels.extend(encode_channel(*item) for item in cursor.unsent.items())
        cursor.unsent.clear()
        cursor.redescribed = False

    def deliver_read(
        self, source: str, read: EncodedFrames | DamagedFrames, reply: ReplyBuilder
    ) -> tuple[pb.Delivery, int]:
        """Deliver what `self.read` gave: frames, or a report that damaged ones are skipped.

        Return the delivery and its approximate size.
        """
        if isinstance(read, EncodedFrames):
            return self.deliver(source, read, reply), read.nbytes
        self.hub.log.error("%s", read)
        end = max(read.end, self.cursors[source].frame + 1)
        delivery = self.deliver(source, EncodedFrames.nothing(end), reply)
        delivery.damage = str(read)
        return delivery, 0

    def can_read(self, ring: Ring, view: RingView) -> bool:
        """Whether to read from a view of `ring` now.

        The view may be newer, and if a channel has been renamed since, it must be matched first.
        """
        return self.quota.has_room and view.ring.corrections is ring.corrections

    def read(
        self, view: RingView, first: int, end: int, names: frozenset[str]
    ) -> EncodedFrames | DamagedFrames:
        """Read and encode about `step` bytes of frames, or take them from the shared cache."""
        key = view.ring.id, first, end, self.step, names, self.gets_backfills
        # Only the event loop may use the cache. A view with an archive is read in another thread.
        shared = None if view.has_archive else self.hub.shared
        if shared and (encoded := shared.get(key)):
            return encoded
        try:
            block = view.read(first, end, self.step, names)
        except DamagedFrames as damage:
            return damage
        if block.flags is not None and not self.gets_backfills:
            block = block.only_frames(~block.flagged(BACKFILL))
        encoded = EncodedFrames.of(block)
        if shared:
            shared.put(key, encoded)
        return encoded


def followers_of(hub: Hub, source: str) -> list[RingFollower]:
    """Return the Subscribe and Monitor calls that follow this source."""
    followers = (each for each in hub.watchers if isinstance(each, RingFollower))
    return [each for each in followers if each.reaches(source)]


def is_large_backlog(frames: int, ring: Ring) -> bool:
    """Whether so many unread frames should be read at once, before the ring drops any."""
    limits, nbytes = ring.limits, frames * ring.sample_bytes // max(ring.end - ring.first, 1)
    return (
        frames * RING_PARTS >= limits.frames
        or nbytes >= min(LARGE_BYTES, limits.max_bytes // RING_PARTS)
        or limits.max_age < RING_PARTS * MAX_PAUSE_SECONDS * SECOND
    )
