"""The Monitor call: delivers the newest frames, and skips those that have waited too long.

The client sends a credit when it is ready for more, and the server replies until the credit's bytes
are used up. Of the frames that have waited longer than `max_lag`, only the newest sample of each
channel is delivered. The frames of backfills are passed over.
"""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

from rbnb.model.block import Block
from rbnb.model.patterns import Selection
from rbnb.model.times import SECOND
from rbnb.server.deliveries import EncodedFrames, ReplyBuilder
from rbnb.server.handlers.follower import DELIVERY_OVERHEAD, Cursor, RingFollower
from rbnb.server.rpc.call import ServerCall
from rbnb.store import DamagedFrames, Ring, RingView
from rbnb.wire import rbnb_pb2 as pb

_STEPS_PER_REPLY = 4  # a reply is full at this many times `RingFollower.step`
_MAX_COMMITS = 1024  # whose times one `_Backlog` keeps
# Commits that are at most this far apart may go in one delivery.
_SAME_AGE_WITHIN = SECOND // 20


async def monitor(call: ServerCall, request: pb.MonitorRequest, selection: Selection) -> None:
    """Send the first reply at once, and the later ones as credits come in."""
    call.subject = follower = _Monitor(call, selection, request.start.max_lag)
    with call.hub.watching(follower):
        reply = follower.start(request.start)
        await follower.fill(reply)
        await call.send(reply.encode())
        while (left := await call.read(lambda message, _: message.credit.bytes)) is not None:
            asked, has_credit = time.monotonic_ns(), True
            while has_credit:
                reply = await follower.next_reply()
                left -= reply.nbytes
                reply.head.credit_lasts = has_credit = left > 0
                reply.head.held = time.monotonic_ns() - asked
                await follower.send(call, reply, request.start.max_lag / SECOND / 4)


@dataclass(slots=True)
class _Backlog:
    """Records how long a ring's undelivered frames have waited."""

    ring_id: str
    # The frames before this one have waited longer than `max_lag`.
    stale_end: int
    # The frames before this one are older than the call, so leaving them out is not reported.
    history_end: int = 0
    # For each later commit, the end of its frames and when sinks could first see them.
    commits: deque[tuple[int, int]] = field(default_factory=deque)

    def add(self, end: int, now: int) -> None:
        """Note a commit, made at `now`, that brought the ring up to frame `end`."""
        if end > (self.commits[-1][0] if self.commits else self.stale_end):
            if len(self.commits) == _MAX_COMMITS:  # coarser ages, for a sink that is far behind
                now = self.commits.pop()[1]
            self.commits.append((end, now))

    def expire(self, before: int) -> None:
        """Count the frames that were committed before this time as stale."""
        while self.commits and self.commits[0][1] < before:
            self.stale_end = self.commits.popleft()[0]


class _Monitor(RingFollower):
    """The state of one Monitor call."""

    role = "monitor"
    gets_backfills = False

    def __init__(self, call: ServerCall, selection: Selection, max_lag: int) -> None:
        super().__init__(call, selection)
        self._max_lag = max_lag
        self._backlogs: dict[str, _Backlog] = {}

    def start(self, request: pb.MonitorStart) -> ReplyBuilder:
        """Set the cursors and return the first reply. All frames so far count as stale."""
        resuming = request.HasField("after")
        self.resume(request.after.cursors)
        for ring in self.reached_rings():
            self._backlogs[ring.name] = _Backlog(ring.id, ring.end, 0 if resuming else ring.end)
            if not resuming:
                self.cursors[ring.name] = Cursor(ring.id, ring.first)
        return self.started()

    def notice(self, source: str, ring: Ring | None) -> None:
        super().notice(source, ring)
        if ring is None:
            self._backlogs.pop(source, None)
            return
        backlog = self._backlogs.get(source)
        if backlog is None or backlog.ring_id != ring.id:
            backlog = self._backlogs[source] = _Backlog(ring.id, 0)
        now = time.monotonic_ns()
        backlog.expire(now - self._max_lag)
        backlog.add(ring.end, now)

    async def next_reply(self) -> ReplyBuilder:
        """Wait until there is something to deliver, and return a reply with it."""
        reply = ReplyBuilder()
        while True:
            await self.changed.wait()
            await self.fill(reply)
            if reply.deliveries:
                return reply
            await asyncio.sleep(0)

    async def fill(self, reply: ReplyBuilder) -> None:
        """Add deliveries from the changed rings to the reply, until it is full."""
        await self.quota.room()
        size, most = 0, _STEPS_PER_REPLY * self.step
        while size < most and self.quota.has_room and (source := self.next_changed()):
            if found := await self.catch_up(source, reply):
                size += DELIVERY_OVERHEAD + await self._advance(*found, reply)
                if found[1].frame < found[0].end:
                    self.revisit(source)

    async def _advance(self, ring: Ring, cursor: Cursor, reply: ReplyBuilder) -> int:
        """Deliver the ring's next fresh frames, or skip its stale ones. Return the size added."""
        backlog, now = self._backlogs[ring.name], time.monotonic_ns()
        backlog.expire(now - self._max_lag)
        stale_end = max(backlog.stale_end, ring.first)
        if ring.catalog.live and not any(
            _last_live(ring, name) >= cursor.frame for name in cursor.matching
        ):
            cursor.frame = ring.end  # there is only a backfill, which need not even be read
            return 0
        if cursor.frame < stale_end:
            return await self._skip(ring, cursor, backlog, stale_end, reply)
        while backlog.commits[0][0] <= cursor.frame:
            backlog.stale_end = backlog.commits.popleft()[0]
        # Commits of nearly the same age go in one delivery, which has the age of the first.
        end, since = backlog.commits[0]
        for later_end, later in backlog.commits:
            if later - since > min(self._max_lag // 16, _SAME_AGE_WITHIN):
                break
            end = later_end
        names = cursor.matching

        def read(view: RingView) -> EncodedFrames | DamagedFrames | None:
            if not self.can_read(ring, view):
                return None
            if view.ring.first > cursor.frame:
                return EncodedFrames.nothing(min(view.ring.first, end))
            return self.read(view, cursor.frame, end, names)

        block = await self.hub.read_ring(ring, cursor.frame, read)
        if block is None:
            return 0
        delivery, size = self.deliver_read(ring.name, block, reply)
        delivery.waited = now - since
        return size

    async def _skip(
        self, ring: Ring, cursor: Cursor, backlog: _Backlog, end: int, reply: ReplyBuilder
    ) -> int:
        """Skip the frames up to `end`, but deliver any sample that is its channel's newest."""
        newest: dict[int, set[str]] = {}  # by frame, the channels whose newest sample it holds
        missed = False
        for name in cursor.matching:
            if (last := _last_live(ring, name)) >= cursor.frame:
                missed = True
                if ring.first <= last < end:
                    newest.setdefault(last, set()).add(name)
        if not missed:  # these frames hold only other channels
            cursor.frame = end

        def read(view: RingView) -> list[EncodedFrames | DamagedFrames]:
            """Read those newest samples. After the last, add an empty range to end the skip."""
            blocks, size = list[EncodedFrames | DamagedFrames](), 0
            block_read: Block | DamagedFrames = Block(0, 0, ())
            for frame in sorted(frame for frame in newest if frame >= view.ring.first):
                if size >= _STEPS_PER_REPLY * self.step or not self.can_read(ring, view):
                    return blocks
                if frame >= block_read.end:
                    try:
                        block_read = view.read(frame, end, self.step, names)
                    except DamagedFrames as damage:
                        blocks.append(block_read := damage)
                if isinstance(block_read, Block):
                    only = block_read.select(newest[frame]).slice(frame, frame + 1)
                    blocks.append(EncodedFrames.of(only))
                    size += DELIVERY_OVERHEAD + only.nbytes
            return [*blocks, EncodedFrames.nothing(max(end, block_read.end))]

        names, size = cursor.matching, 0
        for block in await self.hub.read_ring(ring, min(newest, default=ring.end), read) or []:
            cursor.frame = max(cursor.frame, min(block.first, backlog.history_end))
            delivery, nbytes = self.deliver_read(ring.name, block, reply)
            size += DELIVERY_OVERHEAD + nbytes
            if block.first >= backlog.history_end:
                delivery.waited = self._max_lag
        return size


def _last_live(ring: Ring, name: str) -> int:
    """Return a channel's last frame that was no backfill, even if it was dropped, or else -1."""
    catalog = ring.catalog
    if name in catalog.extents:
        return (catalog.last_live(name) or (0, -1))[1]
    return catalog.dropped[name].last_frame if name in catalog.dropped else -1
