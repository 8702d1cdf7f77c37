"""One connection after another for a stream, each starting where the last one ended."""

import queue
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from time import monotonic

from rbnb.client.connection import Connection, home_of
from rbnb.client.stream.delivery import Parcel
from rbnb.client.stream.position import Places, encode_position
from rbnb.client.stream.unpacker import Unpacker
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.endpoint import Endpoint

BACKLOG_SECONDS = 1.0
# On a link whose round trip is this quick, one credit serves for many small replies.
_QUICK_SECONDS = 0.005
_CREDIT_BYTES = 4 << 10


class Downlink:
    """Only the stream's thread calls `receive`."""

    def __init__(
        self, endpoint: Endpoint, request: pb.SubscribeRequest | pb.MonitorStart, after: Places
    ) -> None:
        self.connection = Connection(endpoint, home=home_of(request.patterns))
        self.unpacker = Unpacker(request, after)
        self._request = request
        self._replies = 0

    def receive(self, backlog: Callable[[], Places]) -> Iterator[list[Parcel]]:
        """The parcels of each reply, until the link fails. Going on asks a monitor for more."""
        request, unpacker = self._request, self.unpacker
        if unpacker.start is not None:
            request.after.CopyFrom(encode_position(unpacker.fetched))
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
                # Counted from the credit, a frame's wait includes its time on the link.
                sent = asked + reply.held / SECOND
                yield unpacker.parcels(reply, bulk, sent)
                if isinstance(request, pb.MonitorStart) and not reply.credit_lasts:
                    asked = monotonic()
                    quick = asked - sent < min(_QUICK_SECONDS, request.max_lag / SECOND / 8)
                    credits.put(pb.MonitorRequest(credit=pb.Credit(bytes=_CREDIT_BYTES * quick)))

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
