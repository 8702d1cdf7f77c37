"""The Subscribe call: every frame, as fast as the sink takes them."""

from typing import Any

from rbnb.model.block import Block
from rbnb.model.errors import InvalidArgument
from rbnb.model.patterns import Selection
from rbnb.server.following import DELIVERY_BYTES, Cursor, Follower
from rbnb.server.hub import Hub
from rbnb.store.query import select_channels
from rbnb.store.store import Snapshot
from rbnb.store.view import ChannelView, View
from rbnb.wire import rbnb_pb2 as pb


async def subscribe(hub: Hub, request: pb.SubscribeRequest, context: Any) -> None:
    subscriber = _Subscriber(hub, Selection(request.patterns))
    with hub.watching(subscriber):
        await context.write(await subscriber.start(request))
        while True:
            await subscriber.changed.wait()
            reply = await subscriber.next_reply()
            if reply.deliveries:
                await context.write(reply)  # gRPC's flow control makes this wait for a slow sink


class _Subscriber(Follower):
    async def start(self, request: pb.SubscribeRequest) -> pb.StreamReply:
        kind, truncated = request.WhichOneof("start"), list[str]()
        if kind == "after":
            self.resume(request.after.cursors)
        elif kind in ("time", "last"):
            if request.last < 0:
                raise InvalidArgument("last cannot be negative")
            self.cursors, truncated = await self.hub.read(lambda now: self._seek(now, request))
        else:
            for ring in self.reached_rings():
                self.cursors[ring.name] = Cursor(
                    ring.id, ring.first if request.oldest else ring.end
                )
        reply = self.started()
        reply.truncated.extend(truncated[:10])
        return reply

    async def next_reply(self) -> pb.StreamReply:
        reply, size = pb.StreamReply(), 0
        while size < DELIVERY_BYTES and (source := self.next_changed()):
            size += 256 + await self._advance(source, reply)
        return reply

    async def _advance(self, source: str, reply: pb.StreamReply) -> int:
        found = self.catch_up(source, reply)
        if found is None:
            return 0
        ring, cursor = found
        names, known = cursor.matching, cursor.known

        def read(view: View) -> Block:
            if (
                view.ring.first > cursor.frame
                and view.ring.catalog.channels is known  # or a newer channel might match too
                and not any(view.channel(name).has_dropped_from(cursor.frame) for name in names)
            ):
                cursor.frame = view.ring.first  # only frames of other channels are gone
            first = max(cursor.frame, view.ring.first)
            if first >= ring.end:
                return Block(first, 0, ())
            return view.read(first, ring.end, DELIVERY_BYTES).select(names)

        block = await self.hub.read_ring(ring, cursor.frame, read)
        if block is not None:
            self.deliver(source, block, reply)
        if cursor.frame < ring.end:
            self.revisit(source)
        return block.nbytes if block else 0

    def _seek(
        self, snapshot: Snapshot, request: pb.SubscribeRequest
    ) -> tuple[dict[str, Cursor], list[str]]:
        """Where each ring reaches the start time, and the channels that it has dropped since."""
        by_source: dict[str, list[ChannelView]] = {
            name: [] for name in snapshot.rings if self.selection.reaches(name)
        }
        for view in select_channels(snapshot, self.selection).values():
            by_source[view.ring.name].append(view)
        cursors, truncated = {}, []
        for source, views in by_source.items():
            ring, time = snapshot.rings[source], request.time
            if request.HasField("last"):
                newest = max((view.newest for view in views if view.newest is not None), default=0)
                time = newest - max(request.last - 1, 0)
            else:
                truncated += [
                    f"{source}/{view.name}"
                    for view in views
                    if view.dropped and view.dropped[1] >= time
                ]
            pieces = (next(view.pieces(time), None) for view in views)
            frame = min((each.first_frame_from(time) for each in pieces if each), default=ring.end)
            cursors[source] = Cursor(ring.id, frame)
        return cursors, truncated
