"""One connection after another for a stream, each starting where the last one ended."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from time import monotonic

from rbnb.client.connection import Connection
from rbnb.client.endpoint import Endpoint
from rbnb.client.parcel import Parcel
from rbnb.client.position import Place, Places, encode_position
from rbnb.model.block import Block
from rbnb.model.channel import Channel
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import decode_block
from rbnb.wire.bulk import Bulk
from rbnb.wire.messages import decode_channel

BACKLOG_SECONDS = 1.0
# On a link whose round trip is this quick, one credit serves for many small replies.
_QUICK_SECONDS = 0.005
_CREDIT_BYTES = 4 << 10


class Downlink:
    """Turns replies into parcels. Only the stream's thread calls `receive`."""

    def __init__(
        self, endpoint: Endpoint, request: pb.SubscribeRequest | pb.MonitorStart, after: Places
    ) -> None:
        self.connection = Connection(endpoint)
        self.start: Places | None = None
        self.truncated: list[str] = []
        self._request = request
        self._fetched = dict(after)
        self._replies = 0
        self._channels: dict[str, Mapping[str, Channel]] = {}

    def receive(self, backlog: Callable[[], Places]) -> Iterator[list[Parcel]]:
        """The parcels of each reply, until the link fails. Going on asks a monitor for more."""
        request = self._request
        if self.start is not None:
            request.after.CopyFrom(encode_position(self._fetched))
        with ExitStack() as stack:
            credits: queue.SimpleQueue[pb.MonitorRequest | None] = queue.SimpleQueue()
            stack.callback(credits.put, None)
            asked = monotonic()
            if isinstance(request, pb.MonitorStart):
                credits.put(pb.MonitorRequest(start=request))
                replies = self.connection.stream("Monitor", iter(credits.get, None))
                asked = monotonic()  # connecting is no part of a frame's wait
            else:
                over = threading.Event()
                stack.callback(over.set)
                replies = self.connection.stream(
                    "Subscribe", self._with_backlogs(request, backlog, over)
                )
            for reply, bulk in stack.enter_context(replies):
                self._replies += 1
                if self.start is None:
                    self._started(reply)
                # Counted from the credit, a frame's wait includes its time on the link.
                sent = asked + reply.held / SECOND
                yield [self._parcel(delivery, bulk, sent) for delivery in reply.deliveries]
                if isinstance(request, pb.MonitorStart) and not reply.credit_lasts:
                    asked = monotonic()
                    quick = asked - sent < min(_QUICK_SECONDS, request.max_lag / SECOND / 8)
                    credits.put(pb.MonitorRequest(credit=pb.Credit(bytes=_CREDIT_BYTES * quick)))

    def _started(self, reply: pb.StreamReply) -> None:
        request = self._request
        timed = isinstance(request, pb.SubscribeRequest) and request.HasField("time")
        for cursor in reply.started.cursors:
            place = Place(cursor.ring_id, cursor.next_frame, request.time if timed else None)  # type: ignore[union-attr]
            self._fetched.setdefault(cursor.source, place)
        self.start, self.truncated = dict(self._fetched), list(reply.truncated)

    def _parcel(self, delivery: pb.Delivery, bulk: Bulk, sent: float) -> Parcel:
        source, end = delivery.source, delivery.next_frame
        if delivery.channels:
            # A new dict, since the frames that were received before keep the old metadata.
            changed = {each.name: decode_channel(each) for each in delivery.channels}
            self._channels[source] = {**self._channels.get(source, {}), **changed}
        if delivery.HasField("block"):
            block = decode_block(delivery.block, delivery.first_frame, bulk)
        else:
            block = Block(end, 0, ())
        not_before = self._fetched[source].not_before if source in self._fetched else None
        if not_before is not None:
            block = block.slice(block.first_frame_from(not_before))
            not_before = None if block.count else not_before
        if delivery.ring_id:
            self._fetched[source] = Place(delivery.ring_id, end, not_before)
        else:
            self._fetched.pop(source, None)
        lost = None if delivery.ring_changed else delivery.lost
        parcel = Parcel(source, delivery.ring_id, block, self._channels.get(source, {}), lost)
        parcel.not_before, parcel.damage = not_before, delivery.damage
        if isinstance(self._request, pb.MonitorStart):
            parcel.stale_at = sent + (self._request.max_lag - delivery.waited) / SECOND
        return parcel

    def _with_backlogs(
        self, request: pb.SubscribeRequest, backlog: Callable[[], Places], over: threading.Event
    ) -> Iterator[pb.SubscribeRequest]:
        """The server cannot see how much of what it has sent is unread, or has even arrived."""
        yield request
        told = None
        while not over.is_set():
            if (state := (self._replies, backlog())) != told:
                told = state
                yield pb.SubscribeRequest(backlog=encode_position(state[1]))
            over.wait(BACKLOG_SECONDS)
