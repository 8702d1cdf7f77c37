"""A pool of gRPC streams for calls to workers. Reusing a stream halves the time of a call.

A stream carries one call at a time, so a call is cancelled by closing its stream. A pooled stream
has no gRPC deadline, so three rules keep a call from hanging:

- The pool is used only if the server has answered a call within the last `IDLE_SECONDS`.
- The pool is used only for requests that are small enough to be sent at once.
- A stream's sending thread enforces the call's deadline.
"""

import math
import queue
import threading
from collections.abc import Callable, Iterator
from time import monotonic

from rbnb.client.connection import Connection, Replies
from rbnb.model.errors import Error, Unavailable, no_answer
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.bus import MAX_LATER_CALL_BYTES

IDLE_SECONDS = 1.0


class CallStreamPool:
    """Lends a stream to each call, and is thread-safe.

    There are as many streams as there are calls at once. An idle stream ends by itself.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._idle: list[_CallStream] = []
        self._lock = threading.Lock()
        self._answered = -math.inf  # when the last reply came, on the monotonic clock

    def exchange(self, request: bytes, seconds: float) -> pb.CallReply:
        """Send a serialised `CallRequest`, and return its reply within `seconds`."""
        if len(request) > MAX_LATER_CALL_BYTES or monotonic() > self._answered + IDLE_SECONDS:
            with self._connection.stream("Call", iter([request]), seconds) as replies:
                reply = _next_reply(iter(replies))
        else:
            stream = self._take() or _CallStream(self)
            reply = stream.exchange(self._connection, request, monotonic() + seconds)
            with self._lock:
                self._idle.append(stream)
        self._answered = monotonic()
        return reply

    def retire(self, stream: "_CallStream") -> bool:
        """Remove a stream from the pool if it is idle, and return whether it was."""
        with self._lock:
            if idle := stream in self._idle:
                self._idle.remove(stream)
            return idle

    def _take(self) -> "_CallStream | None":
        """Take an idle stream that is still open out of the pool, or return None."""
        with self._lock:
            while self._idle:
                if (stream := self._idle.pop()).is_open:
                    return stream
                stream.close()
        return None


class _CallStream:
    """One gRPC stream of the method Call, which its first exchange opens."""

    def __init__(self, pool: CallStreamPool) -> None:
        self._pool = pool
        self._requests = queue.SimpleQueue[bytes | None]()
        self._replies: Replies | None = None
        self._cancel: Callable[[], object] = lambda: None
        self._deadline = math.inf

    @property
    def is_open(self) -> bool:
        return self._replies is not None and not self._replies.ended

    def exchange(self, connection: Connection, request: bytes, deadline: float) -> pb.CallReply:
        """Send a request and return its reply. Any failure closes the stream."""
        self._deadline = deadline
        self._requests.put(request)
        try:
            if self._replies is None:
                self._replies = connection.stream(
                    "Call", self._messages(), begun=self._set_cancel, start_by=deadline
                )
                self._incoming = iter(self._replies)
            reply = _next_reply(self._incoming)
        except BaseException as error:
            self.close()
            if isinstance(error, Error) and monotonic() > deadline:
                raise no_answer(connection.address) from None
            raise
        self._deadline = math.inf
        return reply

    def close(self) -> None:
        self._requests.put(None)
        self._cancel()

    def _set_cancel(self, cancel: Callable[[], object]) -> None:
        self._cancel = cancel

    def _messages(self) -> Iterator[bytes]:
        """Yield the requests, in gRPC's sending thread, and close a stream that is idle or late."""
        while True:
            try:
                if (request := self._requests.get(timeout=IDLE_SECONDS)) is None:
                    return
            except queue.Empty:
                if self._pool.retire(self) or monotonic() > self._deadline:
                    self.close()
            else:
                yield request


def _next_reply(replies: Iterator[pb.CallReply]) -> pb.CallReply:
    if (reply := next(replies, None)) is None:
        raise Unavailable("the server ended the call")
    return reply
