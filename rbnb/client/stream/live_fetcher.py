"""Fetches the frames of a subscription or a monitor, and resumes after a lost connection."""

import queue
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from time import monotonic

from rbnb.client.connection import Connection, routing_source_of
from rbnb.client.stream.delivery import Delivery, LiveRequest, ReplyDecoder
from rbnb.client.stream.fetcher import Fetcher
from rbnb.client.stream.inbox import Inbox
from rbnb.client.stream.position import Position, encode_position, format_position
from rbnb.model.errors import Unavailable
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import Endpoint

BACKLOG_SECONDS = 1.0  # how often a subscription may report its unread frames
# The server sends to a monitor only when the client has granted credit, usually for one reply. If
# the round trip is this quick, a credit is for `_CREDIT_BYTES`, and so for many small replies.
_QUICK_SECONDS = 0.005
_CREDIT_BYTES = 4 << 10
_STALE_POLL_SECONDS = 0.02  # how often a monitor's full inbox is checked for stale frames


class LiveFetcher(Fetcher):
    """Fills an inbox from Subscribe or Monitor calls, each starting where the last one ended."""

    inbox: Inbox

    def __init__(
        self, endpoint: Endpoint, request: LiveRequest, after: Position, inbox: Inbox
    ) -> None:
        connection = Connection(endpoint, routing_source=routing_source_of(request.patterns))
        super().__init__(request.patterns, connection)
        self.inbox = inbox
        self.decoder = ReplyDecoder(request, after)
        self._request = request
        self._reply_count = 0

    @property
    def position(self) -> str:
        return format_position(self.inbox.position)

    def _fetch(self) -> None:
        for deliveries in self._receive():
            with self.changed:
                if not self._started:
                    self.inbox.begin(self.decoder.start or {})
                self._started, self.connected = True, not self.closed
                for delivery in deliveries:
                    self.inbox.put(delivery)
                self._wake()
                # A monitor's inbox also gains room as its frames go stale, which no one signals.
                while not self._has_room():
                    self.changed.wait(_STALE_POLL_SECONDS if self.inbox.expires else None)
        raise Unavailable("the server ended the call")

    def _receive(self) -> Iterator[list[Delivery]]:
        """Make one call, and yield the deliveries of each reply until the connection fails.

        A monitor grants the server new credit only when the caller asks for the next item.
        """
        request, decoder = self._request, self.decoder
        if decoder.start is not None:
            request.after.CopyFrom(encode_position(decoder.fetched))
        with ExitStack() as stack:
            credits: queue.SimpleQueue[pb.MonitorRequest | None] = queue.SimpleQueue()
            stack.callback(credits.put, None)
            asked = monotonic()
            if isinstance(request, pb.MonitorStart):
                credits.put(pb.MonitorRequest(start=request))
                replies = self._connection.stream("Monitor", iter(credits.get, None))
                asked = monotonic()  # connecting is no part of a frame's wait
            else:
                over = threading.Event()
                stack.callback(over.set)
                replies = self._connection.stream("Subscribe", self._with_backlogs(request, over))
            for reply, sample_bytes in stack.enter_context(replies):
                self._reply_count += 1
                # Estimate when the reply left: when the credit was sent, plus how long the server
                # held it. A frame's age then includes all the time on the network.
                sent = asked + reply.held / SECOND
                yield decoder.decode(reply, sample_bytes, sent)
                if isinstance(request, pb.MonitorStart) and not reply.credit_lasts:
                    asked = monotonic()
                    quick = asked - sent < min(_QUICK_SECONDS, request.max_lag / SECOND / 8)
                    credits.put(pb.MonitorRequest(credit=pb.Credit(bytes=_CREDIT_BYTES * quick)))

    def _with_backlogs(
        self, request: pb.SubscribeRequest, over: threading.Event
    ) -> Iterator[pb.SubscribeRequest]:
        """Yield a subscription's request, and then reports of the frames that are still unread.

        The server cannot see how much of what it has sent is unread, or has even arrived.
        """
        yield request
        reported = None
        while not over.is_set():
            with self.changed:
                state = self._reply_count, self.inbox.backlog
            if state != reported:
                reported = state
                yield pb.SubscribeRequest(backlog=encode_position(state[1]))
            over.wait(BACKLOG_SECONDS)
