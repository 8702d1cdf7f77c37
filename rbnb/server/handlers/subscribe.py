"""The Subscribe call: delivers every frame, as fast as the sink takes them."""

import asyncio
from bisect import bisect_right
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from rbnb.model.errors import Damaged, InvalidArgument
from rbnb.model.limits import Limits
from rbnb.model.patterns import Selection
from rbnb.model.times import MAX_TIME, MILLISECOND
from rbnb.model.window import overlaps
from rbnb.server.deliveries import EncodedFrames, ReplyBuilder
from rbnb.server.handlers.follower import DELIVERY_OVERHEAD, Cursor, RingFollower
from rbnb.server.mirroring.bandwidth import GATHER_SECONDS, BandwidthLimiter
from rbnb.server.rpc.call import ServerCall
from rbnb.store import MAX_SOURCES, ChannelView, DamagedFrames, Ring, RingView, Snapshot
from rbnb.system.clocks import read_clocks
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.messages import encode_limits


async def subscribe(call: ServerCall, request: pb.SubscribeRequest, selection: Selection) -> None:
    """Send the start position, and then new frames until the call is cancelled."""
    if request.HasField("mirror"):
        subscriber: _Subscriber = _MirrorSubscriber(call, selection, request.mirror)
    else:
        subscriber = _Subscriber(call, selection)
    call.subject = subscriber
    with call.hub.watching(subscriber):
        await call.send((await subscriber.start(request)).encode())
        listening = asyncio.create_task(subscriber.listen(call))
        try:
            while True:
                await subscriber.changed.wait()
                await call.quota.room()
                reply = await subscriber.next_reply()
                if reply.deliveries:
                    await subscriber.send(call, reply)
        finally:
            listening.cancel()
            await asyncio.gather(listening, return_exceptions=True)


class _Subscriber(RingFollower):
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
        size = 0 if found is None else await self._deliver_next(*found, reply)
        if ring and self.role != "mirror":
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

    async def _deliver_next(self, ring: Ring, cursor: Cursor, reply: ReplyBuilder) -> int:
        """Deliver about `step` bytes of frames from the cursor on, and return their size."""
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
            if first >= ring.end:
                return EncodedFrames.nothing(first)
            return self.read(view, first, ring.end, names)

        block = await self.hub.read_ring(ring, cursor.frame, read)
        size = 0 if block is None else self.deliver_read(ring.name, block, reply)[1]
        if cursor.frame < ring.end:
            self.revisit(ring.name)
        return size


class _MirrorSubscriber(_Subscriber):
    """A mirror's Subscribe call at its origin.

    It keeps to the mirror's bandwidth limit, and also tells the mirror each ring's limits and how
    far behind it is.
    """

    role = "mirror"
    gather_seconds = GATHER_SECONDS
    # A mirror has a copy of each deleted ring, and continues it if a new ring takes the name.
    remembers_deleted = MAX_SOURCES

    def __init__(self, call: ServerCall, selection: Selection, options: pb.Mirroring) -> None:
        super().__init__(call, selection)
        self._excepted = frozenset(options.except_sources)
        self._as_of = dict(options.as_of)  # by source, the arrival time up to which it has read
        self._limits: dict[str, Limits] = {}  # by source, as last sent to the mirror
        self._limiter = BandwidthLimiter(call.hub, options)
        if options.compress:
            call.compress()

    @property
    def step(self) -> int:
        return self._limiter.step(super().step)

    def reaches(self, source: str) -> bool:
        return super().reaches(source) and source not in self._excepted

    async def encode(self, reply: ReplyBuilder) -> bytes:
        await self._limiter.spend(message := reply.encode())
        return message

    async def next_reply(self) -> ReplyBuilder:
        await self._limiter.rest()
        return await super().next_reply()

    async def _check_cursors(self) -> None:
        """Move a cursor back if the ring was put back to an older state, and has grown since."""
        for source, cursor in self.cursors.items():
            ring, as_of = self.hub.rings.get(source), self._as_of.get(source)
            if ring and as_of and ring.id == cursor.ring_id:
                find_shared_end = partial(_shared_end, cursor.frame, as_of)
                shared_end = await self.hub.read_ring(ring, 0, find_shared_end)
                if shared_end is not None and shared_end < cursor.frame:
                    cursor.frame, cursor.replaced = shared_end, True

    async def _advance(self, source: str, reply: ReplyBuilder) -> int:
        """Add the next delivery, with any new channels and limits, and with the mirror's lag."""
        before = len(reply.deliveries)
        size, cursor = await super()._advance(source, reply), self.cursors.get(source)
        ring = self.hub.rings.get(source)
        if not (cursor and ring and ring.id == cursor.ring_id):
            return size
        sent_limits = self._limits.get(source)
        if cursor.unsent or sent_limits not in (None, ring.limits):
            self.describe(cursor, self.deliver(source, EncodedFrames.nothing(cursor.frame), reply))
        if sent_limits != ring.limits and len(reply.deliveries) > before:
            # The limits go with the first delivery: the copy must grow before it takes its frames.
            reply.deliveries[before][0].limits.CopyFrom(encode_limits(ring.limits))
            self._limits[source] = ring.limits
        if reply.deliveries and (last := reply.deliveries[-1][0]).source == source:
            last.as_of, last.lag_frames = ring.clock.arrival * MILLISECOND, ring.end - cursor.frame
            if last.lag_frames:
                wait = partial(age_of_frame, cursor.frame)
                last.waited = await self.hub.read_ring(ring, cursor.frame, wait) or 0
        return size


def _shared_end(frame: int, as_of: int, view: RingView) -> int:
    """Return the frame up to which this ring is still the one that a mirror has read.

    The mirror had read up to `frame` by the arrival time `as_of`. If a frame with a lower number
    arrived after `as_of`, the ring was restored to an older state and has been written since.
    """
    first, end, arrival = view.ring.first, min(frame, view.ring.end), as_of // MILLISECOND
    with suppress(Damaged):
        if first < end and view.arrival(end - 1) > arrival:
            return bisect_right(range(end), arrival, first, key=view.arrival)
    return end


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
