"""The thread that carries a source's outbox to the server, across lost links and restarts."""

import logging
import secrets
import sys
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from time import monotonic, process_time

from rbnb.client.appends import to_request
from rbnb.client.connection import FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS, Connection, wait_until
from rbnb.client.framer import Framer
from rbnb.client.outbox import Batch, Outbox
from rbnb.model.errors import (
    Closed,
    Damaged,
    Denied,
    Error,
    InvalidArgument,
    InvalidFrame,
    StorageFull,
    Unavailable,
)
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.crowd import Crowd
from rbnb.wire.endpoint import Endpoint
from rbnb.wire.messages import decode_channel

log = logging.getLogger("rbnb.client")

# Refusals that someone can lift at the server, so the frames are kept.
BLOCKING = (StorageFull, Denied, Damaged)

_LARGE_BYTES = 128 << 10

# The sources of one process share its interpreter, with each other and with the program.
_CROWD = Crowd(process_time)


@dataclass(slots=True)
class _Attempt:
    """One connection. Its sender runs in a thread of gRPC's, and may outlive it for a moment."""

    began: float = field(default_factory=monotonic)
    opened: bool = False
    over: bool = False
    fault: Exception | None = None
    # Waiting in gRPC for a reply wakes a thread ten times a second, so it waits here until then.
    reply_due: threading.Event = field(default_factory=threading.Event)
    pause: float = 0.0  # between small batches, as the server asks
    written: int = 0  # how many of the outbox's sent batches have gone out on it


class Uplink:
    """All attributes are guarded by the outbox's lock."""

    def __init__(
        self, endpoint: Endpoint, opening: pb.Open, outbox: Outbox, framer: Framer, *, patient: bool
    ) -> None:
        """Unless `patient`, a first connection that fails is final."""
        self._connection = Connection(endpoint, home=opening.source)
        self._open = opening
        self._open.session = secrets.token_hex(16)
        self._outbox = outbox
        self._framer = framer
        self._patient = patient
        self._retry_now = False
        self._finishing = False
        self.connected = False
        self.wake_at = sys.maxsize  # the size of the outbox at which to wake the sender
        self.ended = False
        self.failures = 0
        self.obstacle: Error | None = None  # why frames are not getting through, for now
        # For the user's thread to raise or to warn of; `attention` says that there is any.
        self.attention = False
        self.refusal: Error | None = None
        self.last_refusal: Error | None = None  # stays once it has been raised
        self.warnings: list[str] = []
        self._thread = threading.Thread(target=self._run, name="rbnb-source", daemon=True)
        self._thread.start()

    @property
    def ever_opened(self) -> bool:
        return bool(self._open.ring_id)

    @property
    def drained(self) -> bool:
        return not (self._outbox.sent or self._outbox.waiting or self._framer.unsent)

    def hurry(self) -> None:
        """Someone waits: retry at once, and let no frames gather."""
        self._outbox.hurry()
        self._retry_now = True
        self._outbox.changed.notify_all()

    def finish(self) -> None:
        """Once all is acknowledged, free the ring for the next writer, and end."""
        self._finishing = True
        self.hurry()

    def stop(self) -> None:
        """End at once. Call this without the lock."""
        self._connection.close()
        with self._outbox.lock:
            self.ended, self.connected = True, False
            self._outbox.changed.notify_all()

    def _run(self) -> None:
        delay = FIRST_RETRY_SECONDS
        while not self.ended:
            attempt, acks = _Attempt(), self._outbox.acks
            try:
                self._converse(attempt)
                if attempt.fault:
                    raise attempt.fault
                failure: Error = Unavailable("the server ended the call")
            except Error as error:
                failure = error
            except Exception as error:
                log.exception("source %r failed", self._open.source)
                failure = Error(f"the source failed: {error!r}")
            with self._outbox.lock:
                attempt.over, self.connected = True, False
                self._failed(failure, attempt)
                self._outbox.changed.notify_all()
                progress = self._outbox.acks != acks
                self._adjust_pings(attempt, progress)
                delay = FIRST_RETRY_SECONDS if progress else min(2 * delay, MAX_RETRY_SECONDS)
                wait_until(self._outbox.changed, lambda: self.ended or self._retry_now, delay)
                self._retry_now = False
        self._connection.close()

    def _adjust_pings(self, attempt: _Attempt, progress: bool) -> None:
        link, sent = self._connection, self._outbox.sent
        large = attempt.written and sum(batch.size for batch in sent) > _LARGE_BYTES
        if progress:
            link.ping_seconds = link.endpoint.ping_seconds
        elif large and monotonic() - attempt.began > link.ping_seconds:
            link.ping_seconds = transport.longer_ping(link.ping_seconds)

    def _converse(self, attempt: _Attempt) -> None:
        with self._connection.stream("Write", self._requests(attempt)) as replies:
            replies.on_end(attempt.reply_due.set)
            for reply in replies:
                with self._outbox.lock:
                    if self.ended:
                        return
                    if reply.HasField("opened"):
                        self._welcome(reply.opened)
                        attempt.opened = True
                    else:
                        self.obstacle, attempt.pause = None, reply.ack.pause / SECOND
                        self._outbox.acknowledge()
                        if server_time := reply.ack.server_time:  # an older server gives none
                            self._framer.hear(server_time)
                        attempt.written -= 1
                    self._outbox.changed.notify_all()
                    if not attempt.written:
                        attempt.reply_due.clear()
                if not replies.ended:
                    attempt.reply_due.wait(transport.LEASE_SECONDS)

    def _welcome(self, opened: pb.Opened) -> None:
        if self.ever_opened and self._open.ring_id != opened.ring_id:
            self._framer.unsent.update(self._framer.registered)
            log.warning(
                "source %r: its ring is gone, so it starts a new one, or goes on in a restored one",
                self._open.source,
            )
        elif not self.ever_opened:
            self._warn(
                f"source {self._open.source!r}: {note}; opening a ring never shrinks it,"
                " but `rbnb ring resize` does"
                for note in opened.warnings
            )
        self.connected = True
        limits = opened.limits
        self._outbox.fit_ring(limits.archive or limits.cache, limits.max_bytes)
        channels = {each.name: decode_channel(each) for each in opened.channels}
        types = self._framer.adopt(channels, opened.last_times, opened.server_time)
        if types or (self._framer.shift and not self.ever_opened):
            self._outbox.amend(types, self._framer.shift or 0)
        if not isinstance(self.obstacle, StorageFull | Damaged):  # until an ack says otherwise
            self.obstacle = None
        self._open.ring_id, self._open.takeover = opened.ring_id, False
        self._open.ClearField("wait")
        if opened.limits.archive == 0:  # such a ring is lost in a restart, and must be made again
            self._open.limits.CopyFrom(opened.limits)

    def _failed(self, error: Error, attempt: _Attempt) -> None:
        self.failures += 1
        if isinstance(error, Closed) or (self._finishing and self.drained):
            self.ended = True
        elif isinstance(error, (Unavailable, *BLOCKING)) and (self._patient or self.ever_opened):
            if type(error) is not type(self.obstacle):
                if isinstance(error, BLOCKING):
                    self._warn([f"source {self._open.source!r} queues its frames: {error}"])
                else:
                    log.warning("source %r queues its frames: %s", self._open.source, error)
            self.obstacle = error
        else:
            # After a refused frame the source can go on. Nothing else is worth another try.
            if isinstance(error, InvalidArgument) and attempt.opened:
                error = InvalidFrame(f"the server refused a frame: {error}")
                self._framer.recover(self._outbox.sent[0].channels)
            else:
                self.ended = True
            lost = self._outbox.abandon() + (self.refusal.unacknowledged if self.refusal else 0)
            self.refusal = self.last_refusal = unacknowledged(error, lost)
            self.attention = True

    def _warn(self, texts: Iterable[str]) -> None:
        self.warnings += texts
        self.attention = self.attention or bool(self.warnings)

    def _requests(self, attempt: _Attempt) -> Iterator[pb.WriteRequest | bytes]:
        yield pb.WriteRequest(open=self._open)
        outbox, batch = self._outbox, None
        while True:
            with outbox.lock:
                if batch and (pause := max(attempt.pause, _CROWD.pause(self))):
                    self._let_frames_gather(attempt, pause)
                ready = wait_until(
                    outbox.changed, lambda: self._ready(attempt), transport.LEASE_SECONDS / 5
                )
                if attempt.over or self.ended:
                    return
                closing = ready and self._finishing and self.drained
                batch = self._next_batch(attempt) if ready else None
            if batch is not None:
                try:
                    request = to_request(batch)
                except Exception as fault:  # gRPC would pass it off as a lost link
                    attempt.fault = fault
                    return
                yield request
            elif closing:
                yield pb.WriteRequest(close=pb.Close())
                return
            elif attempt.opened:
                yield pb.WriteRequest()

    def _let_frames_gather(self, attempt: _Attempt, pause: float) -> None:
        outbox = self._outbox

        def due() -> bool:
            self.wake_at = outbox.worth_sending
            waited_for = outbox.urgent or self._finishing or bool(self._framer.unsent)
            return waited_for or attempt.over or self.ended

        wait_until(outbox.changed, due, min(pause, transport.LEASE_SECONDS / 5))

    def _ready(self, attempt: _Attempt) -> bool:
        outbox = self._outbox
        if attempt.over or self.ended:
            return True
        room = attempt.opened and outbox.may_send()
        waiting = bool(outbox.waiting or self._framer.unsent)
        self.wake_at = 0 if room and not waiting else sys.maxsize
        return attempt.opened and (
            attempt.written < len(outbox.sent)
            or (room and waiting)
            or (self._finishing and self.drained)
        )

    def _next_batch(self, attempt: _Attempt) -> Batch | None:
        outbox, framer = self._outbox, self._framer
        if attempt.written == len(outbox.sent):
            if not outbox.may_send():
                return None
            if framer.unsent:
                outbox.send_channels(framer.unsent)
            elif outbox.waiting:
                outbox.send_frames(allow_future=framer.vouches)
            else:
                return None
        attempt.written += 1
        if not attempt.reply_due.is_set():
            attempt.reply_due.set()
        return outbox.sent[attempt.written - 1]


def unacknowledged(error: Error, count: int) -> Error:
    """A copy of an error that also says how many frames it cost."""
    frames = "1 frame was" if count == 1 else f"{count:,} frames were"
    counted = type(error)(f"{error} ({frames} not acknowledged)" if count else str(error))
    counted.unacknowledged = count
    return counted
