"""The threads that carry a source's messages, and reconnect after a lost connection."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from rbnb.client import log
from rbnb.client.connection import Connection, reconnect_backoff
from rbnb.client.source.sender.appends import PendingAppend
from rbnb.client.source.sender.protocol import NEVER, WriteProtocol
from rbnb.client.source.spool.spooler import Spooler
from rbnb.client.thread_waits import Wakeup
from rbnb.model.errors import Closed, Error, Unavailable
from rbnb.model.times import SECOND
from rbnb.system.clocks import steady_ns
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.endpoint import Endpoint

_LARGE_BYTES = 128 << 10  # more than this in flight may delay a ping on a slow network


def _now() -> float:
    return steady_ns() / SECOND


@dataclass(slots=True)
class _Attempt:
    """The state of one Write call.

    Its requests are sent by a thread of gRPC's, which may outlive the call for a moment.
    """

    began: float = field(default_factory=_now)
    over: bool = False
    fault: Exception | None = None  # raised in the sending thread
    wakeup: Wakeup = field(default_factory=Wakeup)  # the sender sleeps on it
    asleep: bool = False
    # The thread that reads replies sleeps on this event until a reply is expected. Waiting inside
    # gRPC would wake it ten times a second.
    reply_due: threading.Event = field(default_factory=threading.Event)


class Uplink:
    """Makes one Write call after another, and does the I/O that a `WriteProtocol` asks for.

    Its own thread makes the calls and reads the replies. A thread of gRPC's sends the requests.
    """

    def __init__(
        self, endpoint: Endpoint, protocol: WriteProtocol, spooler: Spooler | None
    ) -> None:
        self._connection = Connection(endpoint, routing_source=protocol.source)
        self._protocol = protocol
        self._outbox = protocol.outbox
        self._spooler = spooler
        self._attempt = _Attempt()
        self._retry = Wakeup()

    def start(self) -> None:
        threading.Thread(target=self._run, name="rbnb-source", daemon=True).start()

    def wake(self) -> None:
        """Wake the sender, since there may be something to send. Call this with the lock."""
        self._protocol.wake_at_size, attempt = NEVER, self._attempt
        if attempt.asleep:
            attempt.asleep = False
            attempt.wakeup.wake()

    def hurry(self) -> None:
        """Wake the sender, and skip any delay before the next retry, since someone waits."""
        self.wake()
        self._retry.wake()

    def stop(self) -> None:
        """End the call and the threads at once. Call this without the lock."""
        with self._outbox.lock:
            self._protocol.ended, self._protocol.connected = True, False
            self.hurry()
            self._outbox.changed.notify_all()
        self._connection.close()

    def _run(self) -> None:
        """Make calls, with a growing delay between them, until the source ends."""
        protocol, backoff = self._protocol, reconnect_backoff()
        backoff.next_delay()  # the shortest delay is only for a call that has made progress
        while not protocol.ended:
            attempt, progress = self._attempt, protocol.progress
            failure = self._run_call(attempt)
            with self._outbox.lock:
                attempt.over = True
                self.wake()
                self._attempt = _Attempt()
                if isinstance(failure, Closed) or protocol.ended:
                    break
                self._adjust_pings(attempt, protocol.progress != progress)
                at_once = protocol.call_ended(failure)
                self._retry.wait(0)  # discard a `hurry` from during the call
                self._outbox.changed.notify_all()
            if protocol.progress != progress:
                backoff.reset()
            delay = backoff.next_delay()
            if not (at_once or protocol.ended):
                self._retry.wait(delay)
            self._attempt.began = _now()
        self._connection.close()

    def _adjust_pings(self, attempt: _Attempt, progress: bool) -> None:
        """Allow pings more time if a call has broken with much data in flight and no progress.

        On a slow network, a ping that queues behind that data may time out and break the call.
        """
        connection, protocol = self._connection, self._protocol
        large = protocol.connected and protocol.bytes_in_flight > _LARGE_BYTES
        if progress:
            connection.ping_seconds = connection.endpoint.ping_seconds
        elif large and _now() - attempt.began > connection.ping_seconds:
            connection.ping_seconds = transport.longer_ping(connection.ping_seconds)

    def _run_call(self, attempt: _Attempt) -> Error:
        """Make one call, and return the error that says why it has ended."""
        try:
            self._read_replies(attempt)
            if attempt.fault:
                raise attempt.fault
        except Error as error:
            return error
        except Exception as error:
            log.exception("source %r failed", self._protocol.source)
            return Error(f"the source failed: {error!r}")
        return Unavailable("the server ended the call")

    def _read_replies(self, attempt: _Attempt) -> None:
        """Start a Write call, and pass its replies to the protocol until the call ends."""
        protocol, outbox = self._protocol, self._outbox
        with self._connection.stream("Write", self._requests(attempt)) as replies:
            replies.on_end(attempt.reply_due.set)
            for reply in replies:
                now = _now()
                with outbox.lock:
                    if protocol.ended:
                        return
                    if protocol.receive(reply, now):
                        self.wake()
                    outbox.changed.notify_all()
                    if not protocol.replies_due:
                        attempt.reply_due.clear()
                if not (attempt.reply_due.is_set() or replies.ended):
                    attempt.reply_due.wait(transport.LEASE_SECONDS)

    def _requests(self, attempt: _Attempt) -> Iterator[pb.WriteRequest | bytes]:
        """Yield the messages of one call. This runs in gRPC's sending thread."""
        protocol, lock = self._protocol, self._outbox.lock
        with lock:
            opening = None if attempt.over else protocol.opening(_now())
        if opening:
            yield opening
        try:
            while request := self._next_request(attempt):
                yield self._encoded(request) if isinstance(request, PendingAppend) else request
        except Exception as fault:  # gRPC would report it as a lost connection
            attempt.fault = fault

    def _encoded(self, append: PendingAppend) -> bytes:
        """Encode an append, and save any frames that fail its recheck in the spool's folder."""
        message = append.encode()
        if append.refusals and self._spooler:
            batch, first, _ = append.ranges[0]
            self._spooler.save_refused(append.refusals, batch, first)
        return message

    def _next_request(self, attempt: _Attempt) -> PendingAppend | pb.WriteRequest | None:
        """Wait for the next request, and return it. None ends the call."""
        protocol, spooler = self._protocol, self._spooler
        while True:
            with self._outbox.lock:
                if attempt.over or protocol.ended or protocol.has_closed:
                    return None
                request = protocol.next_request(now := _now())
                attempt.asleep, seconds = request is None, protocol.wake_at_time - now
                must_commit, protocol.spool_must_commit = protocol.spool_must_commit, False
                if protocol.replies_due and not attempt.reply_due.is_set():
                    attempt.reply_due.set()
            if spooler and must_commit and not spooler.commit() and protocol.has_closed:
                # The spool still has acknowledged frames, and will send them again. The ring
                # recognises them as repeats only while their session is open, so do not close it.
                return None
            if spooler and self._outbox.spill.batches:
                spooler.wake()
            if request is not None:
                return request
            attempt.wakeup.wait(max(seconds, 0.001))
