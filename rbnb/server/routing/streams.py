"""Answers a Subscribe or a Monitor call from several servers, as one stream.

Each server's part is a substream. A peer that goes down holds up only its own sources: its
substream starts again by itself, from its cursors. If it is the only substream, the call fails
instead, so that the client learns of the outage.
"""

import asyncio
from time import monotonic_ns
from typing import TypeAlias

from rbnb.model.errors import Unreachable
from rbnb.server.routing.router import Subcall
from rbnb.server.rpc.call import ServerCall
from rbnb.system.coroutines import until_either
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.links import Exchange, next_reply

_Start: TypeAlias = pb.SubscribeRequest | pb.MonitorStart

_RETRY_SECONDS = 0.5


async def follow(
    call: ServerCall, request: pb.SubscribeRequest | pb.MonitorRequest, subcalls: list[Subcall]
) -> None:
    """Run a substream for each subcall, and merge their replies, until the client leaves."""
    start = request.start if isinstance(request, pb.MonitorRequest) else request
    stream = _MergedStream(call, start, subcalls)
    await until_either(stream.serve_client(), *(each.run() for each in stream.substreams))


class _MergedStream:
    """Sends the replies of all substreams to the client, one at a time."""

    def __init__(self, call: ServerCall, start: _Start, subcalls: list[Subcall]) -> None:
        self.is_monitor = isinstance(start, pb.MonitorStart)
        self.is_split = len(subcalls) > 1
        self.wanted = asyncio.Event()  # set while the client may be sent a reply
        self._call = call
        self.substreams = [_Substream(self, subcall, start) for subcall in subcalls]
        self._turn = asyncio.Lock()
        self._asked = 0  # when a monitor's last credit came

    async def send(self, reply: pb.StreamReply, since: int) -> None:
        """Send a reply once the client wants one. `since` is when the reply left its server."""
        async with self._turn:
            await self.wanted.wait()
            if self.is_monitor:
                self.wanted.clear()
                now = monotonic_ns()
                reply.held, reply.credit_lasts = now - self._asked, False
                for delivery in reply.deliveries:
                    delivery.waited += max(now - since, 0)
            await self._call.send(reply)

    async def serve_client(self) -> None:
        """Send the substreams' first replies as one, and then read the client's messages."""
        head = pb.StreamReply(started=pb.Position())
        for substream in self.substreams:
            head.MergeFrom(await substream.first)
        await self._call.send(head)
        del head
        if not self.is_monitor:
            self.wanted.set()
        while await self._call.read(lambda message, _: True):  # a credit, or a backlog
            self._asked = monotonic_ns()
            self.wanted.set()
        if not self.is_monitor:
            await asyncio.Event().wait()


class _Substream:
    """Follows one server, and reconnects from its last cursors if the link is lost."""

    def __init__(self, stream: _MergedStream, subcall: Subcall, start: _Start) -> None:
        self.first = asyncio.Future[pb.StreamReply]()  # its first reply, with its start position
        self._stream = stream
        self._subcall = subcall
        self._start = subcall.narrowed(start)
        # By source, in that server's names. It is None until the start position is known.
        self._cursors: dict[str, pb.Cursor] | None = None
        if start.HasField("after"):
            self._resume(start.after, subcall.prefix)

    async def run(self) -> None:
        while True:
            try:
                await self._follow()
            except Unreachable:
                if self._cursors is None or not self._stream.is_split:
                    raise
                if not self.first.done():
                    known = pb.Position(cursors=self._cursors.values())
                    self.first.set_result(self._renamed(pb.StreamReply(started=known)))
            await asyncio.sleep(_RETRY_SECONDS)

    async def _follow(self) -> None:
        """Make one call to the server, from any known cursors, and relay its replies."""
        start = self._start
        if self._cursors is not None:
            start.after.CopyFrom(pb.Position(cursors=self._cursors.values()))
        if isinstance(start, pb.MonitorStart):
            call = self._subcall.link.call("Monitor", pb.MonitorRequest(start=start))
        else:
            call = self._subcall.link.call("Subscribe", start)
        async with call as exchange:
            reply = await self._next(exchange)
            if not self.first.done():
                self.first.set_result(reply)
            elif reply.deliveries:
                await self._stream.send(pb.StreamReply(deliveries=reply.deliveries), monotonic_ns())
            while True:
                await self._stream.wanted.wait()
                asked = monotonic_ns()
                if self._stream.is_monitor:
                    exchange.send(pb.MonitorRequest(credit=pb.Credit()))
                reply = await self._next(exchange)
                await self._stream.send(reply, asked + reply.held)

    async def _next(self, exchange: Exchange) -> pb.StreamReply:
        """Read a reply, move the cursors past it, and return it with the route's prefix added."""
        reply = pb.StreamReply.FromString(await next_reply(exchange))
        if self._cursors is None:
            self._resume(reply.started)
        for delivery in reply.deliveries:
            self._move(delivery.source, delivery.ring_id, delivery.next_frame)
        return self._renamed(reply)

    def _resume(self, position: pb.Position, prefix: str = "") -> None:
        """Start from the position's cursors whose sources have this prefix, which is removed."""
        self._cursors = {}
        for cursor in position.cursors:
            if cursor.source.startswith(prefix):
                self._move(cursor.source.removeprefix(prefix), cursor.ring_id, cursor.next_frame)

    def _move(self, source: str, ring_id: str, frame: int) -> None:
        """Set a source's cursor. An empty ring id means that the server has dropped the cursor."""
        assert self._cursors is not None
        self._cursors[source] = pb.Cursor(source=source, ring_id=ring_id, next_frame=frame)
        if not ring_id:
            del self._cursors[source]

    def _renamed(self, reply: pb.StreamReply) -> pb.StreamReply:
        prefix = self._subcall.prefix
        for cursor in reply.started.cursors:
            cursor.source = prefix + cursor.source
        for delivery in reply.deliveries:
            delivery.source = prefix + delivery.source
        reply.truncated[:] = [prefix + name for name in reply.truncated]
        return reply
