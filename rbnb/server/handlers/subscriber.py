"""`Subscriber`: where a Subscribe call starts, and which frames it delivers next."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from rbnb.model.errors import Damaged, InvalidArgument
from rbnb.model.times import MAX_TIME
from rbnb.model.window import overlaps
from rbnb.server.deliveries import EncodedFrames, ReplyBuilder
from rbnb.server.handlers.follower import DELIVERY_OVERHEAD, Cursor, RingFollower
from rbnb.server.rpc.call import ServerCall
from rbnb.store import ChannelView, DamagedFrames, Ring, RingView, Snapshot
from rbnb.system.clocks import read_clocks
from rbnb.wire import rbnb_pb2 as pb


class Subscriber(RingFollower):
    """The state of one Subscribe call."""

    role = "subscriber"

    async def listen(self, call: ServerCall) -> None:
        """Read the sink's reports of its backlog.

        They serve only the status. So a malformed report ends this task, and not the call.
        """

        def positions(request: pb.SubscribeRequest, _: object) -> dict[str, tuple[str, int]]:
            known = ((each, self.cursors.get(each.source)) for each in request.backlog.cursors)
            return {
                each.source: (cursor.ring_id, each.next_frame)
                for each, cursor in known
                if cursor and cursor.ring_id == each.ring_id
            }

        while (backlog := await call.read(positions)) is not None:
            self.note_backlog(backlog)

    async def start(self, request: pb.SubscribeRequest) -> ReplyBuilder:
        """Set a cursor in each ring where the request says to start, and return the first reply."""
        kind, truncated = request.WhichOneof("start"), list[str]()
        if kind == "after":
            self.resume(request.after.cursors)
            await self._check_cursors()
        elif kind in ("time", "last"):
            if request.last < 0:
                raise InvalidArgument("last cannot be negative")
            for ring in self.reached_rings():
                names = await self.hub.matching(self.selection, ring.name, ring.catalog.channels)
                seek = partial(_seek, ring.name, names, request)
                if found := await self.hub.read(seek, len(names)):
                    self.cursors[ring.name] = found[0]
                    truncated += found[1]
        else:
            for ring in self.reached_rings():
                frame = ring.first if request.oldest else ring.end
                revision = 0 if request.oldest else ring.revision
                self.cursors[ring.name] = Cursor(ring.id, frame, revision=revision)
        reply = self.started()
        reply.head.truncated.extend(truncated[:10])
        return reply

    async def _check_cursors(self) -> None:
        """Correct the cursors of a saved position before they are used. Only a mirror has to."""

    async def next_reply(self) -> ReplyBuilder:
        """Build a reply of about `step` bytes from the rings that have changed. It may be empty."""
        reply, size = ReplyBuilder(), 0
        while size < self.step and self.quota.has_room and (source := self.next_changed()):
            size += DELIVERY_OVERHEAD + await self._advance(source, reply)
        return reply

    async def _advance(self, source: str, reply: ReplyBuilder) -> int:
        """Add one source's next delivery to the reply, and return its approximate size."""
        found = await self.catch_up(source, reply)
        ring = found[0] if found else self.hub.rings.get(source)
        size = 0 if found is None else await self._deliver_next(*found, found[0].end, reply)
        if ring:
            self._report_corrections(ring, reply)
        return size

    def _report_corrections(self, ring: Ring, reply: ReplyBuilder) -> None:
        """Tell the sink of a ring's corrections, once it has all the frames that they concern."""
        cursor = self.cursors.get(ring.name)
        if not cursor or (cursor.revision == ring.revision and not cursor.redescribed):
            return
        if cursor.ring_id == ring.id and cursor.frame >= ring.end:
            cursor.revision, cursor.redescribed = ring.revision, False
            self.deliver(ring.name, EncodedFrames.nothing(cursor.frame), reply).corrected = True

    async def _deliver_next(self, ring: Ring, cursor: Cursor, end: int, reply: ReplyBuilder) -> int:
        """Deliver about `step` bytes of frames from the cursor to `end`. Return their size."""
        names, known = cursor.matching, cursor.known

        def read(view: RingView) -> EncodedFrames | DamagedFrames | None:
            if not self.can_read(ring, view):
                return None
            if (
                view.ring.first > cursor.frame
                and view.ring.catalog.channels is known  # or a newer channel might match too
                and not any(view.channel(name).has_dropped_from(cursor.frame) for name in names)
            ):
                cursor.frame = view.ring.first  # only frames of other channels are gone
            first = max(cursor.frame, view.ring.first)
            if first >= end:
                return EncodedFrames.nothing(first)
            return self.read(view, first, end, names)

        block = await self.hub.read_ring(ring, cursor.frame, read)
        size = 0 if block is None else self.deliver_read(ring.name, block, reply)[1]
        if cursor.frame < ring.end:
            self.revisit(ring.name)
        return size


def age_of_frame(frame: int, view: RingView) -> int:
    """Return how long ago a frame arrived. For a dropped frame, use the oldest that is held."""
    ring = view.ring
    with suppress(Damaged):  # the sink will be told when it gets there
        if (held := max(frame, ring.first)) < ring.end:
            return ring.age(view.arrival(held), read_clocks())
    return 0


def _seek(
    source: str, names: Collection[str], request: pb.SubscribeRequest, snapshot: Snapshot
) -> tuple[Cursor, list[str]] | None:
    """Return a cursor at the start time, and the channels that have dropped samples since then.

    Return None if the ring has been deleted.
    """
    if source not in snapshot.rings:
        return None
    whole, time, truncated = snapshot.view(source), request.time, []
    ring = whole.ring
    views = [whole.channel(name) for name in names if name in ring.catalog.channels]
    if request.HasField("last"):
        newest = max((view.newest for view in views if view.newest is not None), default=0)
        time = newest - max(request.last - 1, 0)
    else:
        lacking = (view for view in views if overlaps(view.dropped_times, time, MAX_TIME))
        truncated = [f"{source}/{view.name}" for view in lacking]
    frame = min((_first_frame(view, time) for view in views), default=ring.end)
    return Cursor(ring.id, frame), truncated


def _first_frame(view: ChannelView, time: int) -> int:
    try:
        return view.with_hidden().first_frame_from(time)
    except DamagedFrames as damage:  # the stream reports the damage when it gets there
        return max(damage.first, view.ring.first)
