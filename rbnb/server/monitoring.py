"""The Monitor call: one reply for each credit, without the frames that have waited too long."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import grpc

from rbnb.model.block import Block
from rbnb.model.errors import InvalidArgument
from rbnb.model.patterns import Selection
from rbnb.server.following import DELIVERY_BYTES, Cursor, Follower
from rbnb.server.hub import Hub
from rbnb.store.ring import Ring
from rbnb.store.view import View
from rbnb.wire import rbnb_pb2 as pb

_REPLY_BYTES = 4 * DELIVERY_BYTES
_MAX_COMMITS = 1024


async def monitor(hub: Hub, context: Any) -> None:
    request = await context.read()
    if request is grpc.aio.EOF or not request.HasField("start") or request.start.max_lag < 0:
        raise InvalidArgument("a Monitor call must begin with `start`, and a max_lag of 0 or more")
    follower = _Monitor(hub, Selection(request.start.patterns), request.start.max_lag)
    with hub.watching(follower):
        reply = follower.start(request.start)
        await follower.fill(reply)
        await context.write(reply)
        while await context.read() is not grpc.aio.EOF:
            asked, reply = time.monotonic_ns(), pb.StreamReply()
            while not reply.deliveries:
                await follower.changed.wait()
                await follower.fill(reply)
                await asyncio.sleep(0)
            reply.held = time.monotonic_ns() - asked
            await context.write(reply)


@dataclass(slots=True)
class _Backlog:
    """How long a ring's undelivered frames have waited."""

    ring_id: str
    # Frames before this one are stale.
    stale_end: int
    # Frames before this one are older than the monitor: passing over them is no skip.
    history_end: int = 0
    # For each later commit the end of its frames, and when sinks could first see them.
    commits: deque[tuple[int, int]] = field(default_factory=deque)

    def add(self, end: int, now: int) -> None:
        if end > (self.commits[-1][0] if self.commits else self.stale_end):
            if len(self.commits) == _MAX_COMMITS:  # coarser ages, for a sink that is far behind
                now = self.commits.pop()[1]
            self.commits.append((end, now))

    def expire(self, before: int) -> None:
        while self.commits and self.commits[0][1] < before:
            self.stale_end = self.commits.popleft()[0]


class _Monitor(Follower):
    def __init__(self, hub: Hub, selection: Selection, max_lag: int) -> None:
        super().__init__(hub, selection)
        self._max_lag = max_lag
        self._backlogs: dict[str, _Backlog] = {}

    def start(self, request: pb.MonitorStart) -> pb.StreamReply:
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

    async def fill(self, reply: pb.StreamReply) -> None:
        size = 0
        while size < _REPLY_BYTES and (source := self.next_changed()):
            if found := self.catch_up(source, reply):
                size += 256 + await self._advance(*found, reply)
                if found[1].frame < found[0].end:
                    self.revisit(source)

    async def _advance(self, ring: Ring, cursor: Cursor, reply: pb.StreamReply) -> int:
        backlog, now = self._backlogs[ring.name], time.monotonic_ns()
        backlog.expire(now - self._max_lag)
        stale_end = max(backlog.stale_end, ring.first)
        if cursor.frame < stale_end:
            return await self._skip(ring, cursor, backlog, stale_end, reply)
        while backlog.commits[0][0] <= cursor.frame:
            backlog.stale_end = backlog.commits.popleft()[0]
        end, since = backlog.commits[0]
        names = cursor.matching

        def read(view: View) -> Block:
            if view.ring.first > cursor.frame:
                return Block(min(view.ring.first, end), 0, ())
            return view.read(cursor.frame, end, DELIVERY_BYTES).select(names)

        block = await self.hub.read_ring(ring, cursor.frame, read)
        if block is None:
            return 0
        self.deliver(ring.name, block, reply).waited = now - since
        return block.nbytes

    async def _skip(
        self, ring: Ring, cursor: Cursor, backlog: _Backlog, end: int, reply: pb.StreamReply
    ) -> int:
        """Of the frames up to `end`, deliver only what is the newest of its channel."""
        newest: dict[int, set[str]] = {}
        missed = False
        for name in cursor.matching:
            last = ring.catalog.extents.get(name) or ring.catalog.dropped.get(name)
            if last and last.last_frame >= cursor.frame:
                missed = True
                if ring.first <= last.last_frame < end:
                    newest.setdefault(last.last_frame, set()).add(name)
        if not missed:  # these frames hold only other channels
            cursor.frame = end

        def read(view: View) -> list[Block]:
            blocks, size, around = list[Block](), 0, Block(0, 0, ())
            for frame in sorted(frame for frame in newest if frame >= view.ring.first):
                if size >= _REPLY_BYTES:
                    return blocks
                if frame >= around.end:
                    around = view.read(frame, end, DELIVERY_BYTES)
                blocks.append(around.select(newest[frame]).slice(frame, frame + 1))
                size += 256 + blocks[-1].nbytes
            return [*blocks, Block(end, 0, ())]

        blocks = await self.hub.read_ring(ring, min(newest, default=ring.end), read) or []
        for block in blocks:
            cursor.frame = max(cursor.frame, min(block.first, backlog.history_end))
            delivery = self.deliver(ring.name, block, reply)
            if block.first >= backlog.history_end:
                delivery.waited = self._max_lag
        return sum(256 + block.nbytes for block in blocks)
