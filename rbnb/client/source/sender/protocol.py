"""The source's side of the Write call: what to send and resend, and what each reply means.

- Each call starts with the reply `opened`, which says how many of the session's frames are stored.
  Only the rest are sent again, so no frame is lost or stored twice.
- Changes to channels are sent in their place among the frames. If the server may lack those that it
  has acknowledged, the call begins with their sum.
- Frames that were queued before a connection are rechecked against what `opened` says of the ring.
  If the server still refuses an append, it is resent in halves until the bad frame is found.
- All methods are called with the outbox's lock held. There is no I/O here.
"""

import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from time import process_time

from rbnb.client import log
from rbnb.client.source.frames.builder import Builder
from rbnb.client.source.frames.channels import add_changes
from rbnb.client.source.queue.outbox import Batch, Outbox
from rbnb.client.source.queue.sessions import WriteSession, settle
from rbnb.client.source.reports import Reports, UnstoredFrames
from rbnb.client.source.sender.appends import PendingAppend, settled_block
from rbnb.client.source.sender.descriptions import Descriptions
from rbnb.client.source.sender.recheck import Recheck
from rbnb.client.source.sender.send_policy import DEFER_SECONDS, SendPolicy
from rbnb.client.source.timing.clock import SourceClock
from rbnb.model.block import Block
from rbnb.model.clocks import ClockDisagreement, ServerClock
from rbnb.model.errors import (
    Damaged,
    Denied,
    Error,
    InvalidArgument,
    SourceBusy,
    StorageFull,
    Unavailable,
)
from rbnb.model.plurals import counted
from rbnb.model.times import SECOND
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire import transport
from rbnb.wire.batching import StreamBatching
from rbnb.wire.messages import decode_channel, decode_clock, encode_disagreement

# Errors that someone can remedy at the server, so the source keeps its frames and tries again.
BLOCKING = (StorageFull, Denied, Damaged)
NEVER = sys.maxsize  # as `wake_at_size`: no flush wakes the sender

_CHANNELS_PER_APPEND = 500
# The sources of one process share the GIL, with each other and with the program. When the process
# is busy, they pause between appends, and so send fewer and larger ones.
_BATCHING = StreamBatching(process_time)


class WriteProtocol:
    """The state machine of a source's Write calls, which `Uplink` drives.

    For each call, the uplink sends `opening`, and then each `next_request`. It passes each reply to
    `receive`, and the call's end to `call_ended`. `now` is always in seconds by the steady clock.
    """

    def __init__(
        self,
        opening: pb.Open,
        sessions: list[WriteSession],
        parts: tuple[Outbox, Builder, SourceClock, Reports],
        *,
        start_offline: bool,
    ) -> None:
        """The last of the `sessions` is this source's own, and the others are from its spool.

        Unless `start_offline` is true, the source fails if its first call fails.
        """
        self.source = opening.source
        self._open = opening
        self._sessions = sessions
        self.outbox, self._builder, self._clock, self._reports = parts
        self._start_offline = start_offline
        self._policy = SendPolicy(self.outbox.limit)
        # Called for frames that the server has refused, with the batch and the number of the first.
        # Frames that fail the recheck are in `PendingAppend.refusals` instead.
        self.on_refusal: Callable[[list[UnstoredFrames], Batch, int], object] = lambda *_: None
        self.keeps_frames = False  # true if a spool keeps the frames when the source fails
        # `finishing` is set when the source is being closed, and `ended` when no more calls follow.
        self.ever_opened = self.connected = self.finishing = self.ended = False
        self.progress = 0  # rises with each step towards an empty queue
        self.repeats = 0  # how many samples the server has passed over
        self.failures = 0  # how many calls have ended
        self.obstacle: Error | None = None  # why frames are not getting through, for now
        self.spool_must_commit = False  # before the next request goes out
        # While there is nothing to send: the size of the outbox, and the time, at which the sender
        # should look again.
        self.wake_at_size, self.wake_at_time = NEVER, 0.0
        self._reported: ClockDisagreement | None = None  # what this call has told the server
        self._awaited = 0  # the id of the last batch that `sync` or `close` waits for
        self._begin_session()

    @property
    def is_drained(self) -> bool:
        """Whether the server has acknowledged every frame, and every change to a channel."""
        return self.outbox.is_empty and not (self._in_flight or self._preface)

    @property
    def is_described(self) -> bool:
        """Whether the server has every change to a channel that has left the queue."""
        return self._preface is None

    @property
    def replies_due(self) -> bool:
        return bool(self._policy.awaited)

    @property
    def bytes_in_flight(self) -> int:
        return self._policy.in_flight

    def hurry(self) -> int:
        """Send the frames so far without delay, since someone waits for them.

        Returns the id of the last batch so far.
        """
        for jump in self.outbox.open_jumps():
            jump.conclude()
        self.outbox.close_batch()
        self._awaited = self.outbox.last_id
        return self._awaited

    def opening(self, now: float) -> pb.WriteRequest:
        """Return the first message of a new call."""
        self._asked, self.has_closed = now, False
        return pb.WriteRequest(open=self._open)

    def receive(self, reply: pb.WriteReply, now: float) -> bool:
        """Handle a reply, and return whether there may be something to send now."""
        if not reply.HasField("ack"):
            self._opened(reply.opened, now)
            return True
        self._acknowledged(reply.ack, now)
        is_idle = self.outbox.is_empty and not (self._preface or self._policy.awaited)
        if self.finishing or len(self._sessions) > 1 or not is_idle:
            return True
        self.wake_at_size = 0
        return False

    def next_request(self, now: float) -> PendingAppend | pb.WriteRequest | None:
        """Return the next message to send, or None if there is none for now.

        After None, `wake_at_size` and `wake_at_time` say when to ask again. An empty request renews
        the lease.
        """
        policy, outbox = self._policy, self.outbox
        self.wake_at_size = NEVER
        self.wake_at_time = policy.last_sent + transport.LEASE_SECONDS / 5
        if not self.connected:
            self.wake_at_time = now + transport.LEASE_SECONDS / 5
            return None
        if self._clock.disagreement is not self._reported:
            self._reported = self._clock.disagreement
            return pb.WriteRequest(clock=encode_disagreement(self._reported))
        if outbox.jumps:
            self._review_jumps(now)
        is_own = len(self._sessions) == 1
        urgent = self.finishing or not is_own or self._awaited >= outbox.oldest_id
        append = self._next_append(now, urgent)
        if append is None and (since := policy.deferred_since) is not None:
            self.wake_at_time = min(self.wake_at_time, since + 2 * DEFER_SECONDS)
            if urgent or now >= since + 2 * DEFER_SECONDS:
                append = PendingAppend(self._cursor, now)
        if append:
            append.defer_ack = policy.send(append, now, urgent=urgent)
            self._in_flight.append(append)
            return append
        is_all_sent = not (self._in_flight or self._preface or outbox.holds(self._sessions[0]))
        if is_all_sent and (self.finishing or not is_own):
            # The ring forgets a session that has closed, so the spool must forget it first.
            self.has_closed = self.spool_must_commit = True
            return pb.WriteRequest(close=pb.Close())
        if now - policy.last_sent >= transport.LEASE_SECONDS / 5:
            policy.last_sent = now
            return pb.WriteRequest()
        return None

    def call_ended(self, error: Error) -> bool:
        """Handle the end of a call, and return whether to call again without a delay.

        An error that a retry cannot mend sets `ended`.
        """
        was_connected, self.connected, self.wake_at_size = self.connected, False, NEVER
        self.failures += 1
        if self.has_closed and len(self._sessions) > 1:
            del self._sessions[0]
            self._begin_session()
            self.progress += 1
            return True
        if self.finishing and self.is_drained:
            self.ended = True
        elif was_connected and isinstance(error, InvalidArgument) and self._isolate(str(error)):
            return True
        elif self._is_temporary(error):
            if type(error) is not type(self.obstacle):
                text = f"source {self.source!r} queues its frames: {error}"
                (self._reports.warn if isinstance(error, BLOCKING) else log.warning)(text)
            self.obstacle = error
        else:
            self.ended = self._reports.has_news = True
            self._reports.failure = self.give_up(error)
        return False

    def give_up(self, error: Error) -> Error:
        """Return the error that ends the source, with the frames that will not be sent.

        If a spool keeps the frames, the error only says so.
        """
        count = self.outbox.pending
        if self.keeps_frames:
            kept = f"; the spool keeps its {counted(count, 'frame')}" if count else ""
            return self._reports.final_error(type(error)(f"{error}{kept}"), 0, [])
        for jump in self.outbox.open_jumps():
            jump.conclude()
        blocks, channels = [], self._descriptions.acknowledged()
        for batch in self.outbox.abandon():
            add_changes(channels, batch.changes)
            with suppress(Exception):  # the source may have failed in making this very block
                if (block := settled_block(batch, batch.first, batch.end)).count:
                    blocks.append(UnstoredFrames.of(block, channels))
        self._in_flight.clear()
        return self._reports.final_error(error, count, blocks)

    def _begin_session(self) -> None:
        """Start on the oldest session that is left."""
        session = self._sessions[0]
        self._open.session, self._open.ring_id = session.id, ""
        self._open.resumes = len(self._sessions) > 1
        # The first session may create the ring, which must then hold the frames of all sessions.
        # Concatenating their serialised `Limits` messages merges them.
        self._open.limits.ParseFromString(b"".join(each.limits for each in self._sessions))
        self._descriptions = Descriptions({}, session.registered)
        # The sum of the session's acknowledged changes to channels, while it must be sent again.
        self._preface: Batch | None = None
        # The ring's newest times when the session first connected, and its last batch until then.
        self._first_found: tuple[dict[str, int], int] = {}, 0
        self._in_flight: deque[PendingAppend] = deque()
        self._stored = 0  # the number before which the server has acknowledged every frame
        self._finished = 0  # the number before which every frame is acknowledged or refused
        self.has_closed = False  # this call has sent `close`
        # While the bad frame of a refused append is searched for: the most frames or channels that
        # one append may have, and the end of the refused append.
        self._search: tuple[int, int] | None = None

    def _opened(self, opened: pb.Opened, now: float) -> None:
        """Handle the first reply: learn the ring's state, and rewind to what must be resent."""
        session, outbox, clock = self._sessions[0], self.outbox, self._clock
        # A server of the first release sends no `arrival`, and would refuse all frames after a
        # dropped one.
        if not opened.HasField("arrival"):
            raise Unavailable("the server is of an earlier release than this client: upgrade it")
        self._server = decode_clock(opened)
        clock.note_server_time(self._server, int(self._asked * SECOND), int(now * SECOND))
        may_lack_changes = self._note_ring(opened) or self._open.backfill or self._preface
        outbox.close_batch()
        # Only the first connection tells which frames are late. Another writer, such as a backfill,
        # may get ahead later, and must not make this source lose frames.
        newest = None
        if session.shift is None:
            self._first_found = (last_times := dict(opened.last_times)), outbox.last_id
            shift = settle(self._sessions, clock, last_times, self._reports.warn)
            self.spool_must_commit = True
            if len(self._sessions) == 1:
                self._builder.shift(shift)
                clock.settle(shift)
                newest = last_times
        channels = {each.name: decode_channel(each) for each in opened.channels}
        self._builder.adopt(channels, newest)
        self._recheck = Recheck(channels, clock.true_horizon(), *self._first_found)
        self._last_old_id = outbox.last_id  # batches up to this one need the recheck

        for append in self._in_flight:
            if append.end < opened.sequence or (append.ranges and append.end == opened.sequence):
                self._complete(append)  # only its ack was lost
        self._in_flight.clear()
        self._descriptions, self._preface = Descriptions(channels, session.registered), None
        if may_lack_changes and session.registered:
            self._preface = Batch.of_changes(0, session, 0, session.registered)
            self._descriptions.missing.clear()
        self._stored = opened.sequence
        # The cursor is the number of the next frame to send.
        self._cursor = self._finished = max(self._finished, opened.sequence)
        self._next_id = 0  # the id of the batch that the cursor is in
        self._changes_sent = 0  # of that batch
        outbox.acknowledge(session, self._finished)
        self._policy.reset()
        self._policy.last_sent = now
        self._policy.fit_ring(opened.limits.archive or opened.limits.cache, opened.limits.max_bytes)
        self._reported = None
        # The pause between appends that the server asks for, and when the current pause ends.
        self._pause = self._gather_until = 0.0
        self.ever_opened = self.connected = True
        # A full or damaged store remains an obstacle until an ack arrives.
        if not isinstance(self.obstacle, StorageFull | Damaged):
            self.obstacle = None

    def _note_ring(self, opened: pb.Opened) -> bool:
        """Report a ring that was replaced or has lost frames, and prepare the next `Open`.

        Returns false if it is the ring of the session's last call, with all that it had then.
        """
        is_other = self._open.ring_id != opened.ring_id
        # A ring forgets a backfill if very many others write to it meanwhile.
        has_lost = opened.sequence < self._stored and not self._open.backfill
        if is_other and self._open.ring_id:
            log.warning(
                "source %r: its ring is gone, so it starts a new one, or goes on in a restored one",
                self.source,
            )
        elif has_lost:
            self._reports.warn(
                f"source {self.source!r}: its ring lacks {self._stored - opened.sequence:,} frames"
                " that were acknowledged, as if an older copy of the server's folder was put back"
            )
        for note in () if self.ever_opened else opened.warnings:
            self._reports.warn(
                f"source {self.source!r}: {note}; opening a ring never shrinks it,"
                " but `rbnb ring resize` does"
            )
        self._open.ring_id, self._open.takeover = opened.ring_id, False
        self._open.ClearField("wait")
        if opened.limits.archive == 0:  # such a ring is lost in a restart, and must be made again
            self._open.limits.CopyFrom(opened.limits)
        return is_other or has_lost

    def _acknowledged(self, ack: pb.Ack, now: float) -> None:
        """Handle an ack: release the appends that it covers, and note the server's time."""
        size = 0
        self.repeats += ack.repeats
        for warning in ack.warnings:
            log.warning("%s", warning)
        for _ in range(ack.deferred + 1):
            self._complete(last := self._in_flight.popleft())
            size += last.size
        self._stored = self._finished = max(self._finished, last.end)
        self.outbox.acknowledge(self._sessions[0], self._finished)
        if not last.defer_ack:
            self._policy.acknowledge(size, last.size, now - last.sent)
        seen = self._server.latest_arrival
        server = ServerClock(ack.server_time, seen, ack.unsynchronised, ack.stepped)
        self._clock.note_server_time(server, int(last.sent * SECOND), int(now * SECOND))
        self.obstacle, self._pause = None, ack.pause / SECOND
        if self._search and last.ranges and last.end >= self._search[1]:
            self._search = None

    def _complete(self, append: PendingAppend) -> None:
        """Count a stored append as progress, and report the frames that its recheck left out."""
        self.progress += 1
        for refusal in append.refusals:
            self._reports.add_refusal(refusal)
        if append.changes_from:
            add_changes(self._sessions[0].registered, append.changes)
            self._finish_changes(append.changes_from, len(append.changes))

    def _finish_changes(self, batch: Batch, count: int) -> None:
        """Note that the server has taken or refused the next `count` changes of a batch."""
        batch.changes_done += count
        if batch.changes_done == len(batch.changes):
            if batch is self._preface:
                self._preface = None
            else:
                self.outbox.discard(batch)

    def _isolate(self, cause: str) -> bool:
        """Narrow down which frame or channel the server has refused.

        It is in the oldest append with no ack. The next call resends that append in smaller ones,
        until a single frame or channel is refused and given up. Returns whether the source can go
        on.
        """
        append = self._in_flight[0] if self._in_flight else None
        if append is None or not (count := append.count + len(append.changes)):
            return False
        self.progress += 1
        if append.ranges and not append.recheck:
            return True  # the next call's recheck may find the bad frame
        # A backfill is refused if its unit differs from that of stored samples among its own. Each
        # frame by itself would slip in between them, so the append is refused as a whole.
        has_unit = any(each.unit for each in self._sessions[0].registered.values())
        if append.changes and append.ranges:
            self._search = count, append.end  # which sends the two apart
        elif count > 1 and (append.changes or not (self._open.backfill and has_unit)):
            self._search = count // 2, append.end
        elif batch := append.changes_from:
            ((name, _),) = self._in_flight.popleft().changes
            self._builder.channels.given.pop(name, None)
            if batch is self._preface:
                del self._sessions[0].registered[name]
            self._finish_changes(batch, 1)
            self._reports.add_refusal(UnstoredFrames(Block(0, 0, ()), {}, cause))
        else:
            ranges, channels = self._in_flight.popleft().ranges, self._descriptions.acknowledged()
            refusals = [UnstoredFrames.of(settled_block(*each), channels, cause) for each in ranges]
            for refusal in refusals:
                self._reports.add_refusal(refusal)
            self.on_refusal(refusals, *ranges[0][:2])
            self._finished, self._search = append.end, None
            self.outbox.acknowledge(self._sessions[0], self._finished)
        return True

    def _is_temporary(self, error: Error) -> bool:
        """Return whether the source should keep its frames and try again after this error."""
        if isinstance(error, SourceBusy):  # another writer came between two of our sessions
            return self.ever_opened and not self._open.ring_id
        may_wait = self._start_offline or self.ever_opened
        return may_wait and isinstance(error, (Unavailable, *BLOCKING))

    def _review_jumps(self, now: float) -> None:
        """Decide the open `LagJump`s that are due, and set `wake_at_time` for the others."""
        stamp = self._clock.now()
        for jump in self.outbox.open_jumps():
            jump.review(stamp, self._builder.stamper.waits.last_full)
        for jump in self.outbox.open_jumps():
            self.wake_at_time = min(self.wake_at_time, now + (jump.deadline - stamp) / SECOND)

    def _next_append(self, now: float, urgent: bool) -> PendingAppend | None:
        """Return the next append if one should go now."""
        outbox, policy = self.outbox, self._policy
        needed = policy.needed
        if needed is None:
            return None
        if now < self._gather_until and not urgent:
            needed = max(needed, policy.worth_sending)
            self.wake_at_time = min(self.wake_at_time, self._gather_until)
        preface = None if self._next_id else self._preface  # its id is 0
        is_gathering = needed and not preface
        self.wake_at_size = needed + policy.in_flight - outbox.spill.size if is_gathering else 0
        if outbox.size < self.wake_at_size:
            return None
        append = PendingAppend(self._cursor, now, descriptions=self._descriptions)
        batches = outbox.unsent(self._next_id, self._sessions[0])
        for batch in chain([preface], batches) if preface else batches:
            if not (self._add_changes if batch.changes else self._add_frames)(batch, append):
                break
        if append.ranges and not append.is_cut_short:
            self._gather_until = now + min(max(self._pause, _BATCHING.pause(self)), 1)
        return append if append.ranges or append.changes else None

    def _add_changes(self, batch: Batch, append: PendingAppend) -> bool:
        """Begin an append with a batch's next changes, and return whether frames may follow."""
        if append.ranges or append.changes:
            append.is_cut_short = True
            return False
        start, count = max(self._changes_sent, batch.changes_done), len(batch.changes)
        most = min(self._search[0], _CHANNELS_PER_APPEND) if self._search else _CHANNELS_PER_APPEND
        stop = min(start + most, count)
        append.changes, append.changes_from = batch.changes[start:stop], batch
        append.size = batch.size * (stop - start) // count
        add_changes(self._descriptions.sent, append.changes)
        batch.sent, self._next_id = True, batch.id + (stop == count)
        self._changes_sent = stop % count
        return stop == count and not (self._search or batch is self._preface)

    def _add_frames(self, batch: Batch, append: PendingAppend) -> bool:
        """Add as much of a batch to an append as fits, and return whether more may follow."""
        first, count = max(batch.first, self._cursor), batch.end - batch.first
        if first >= batch.end:  # it was stored before the spool gave it back
            self._next_id = batch.id + 1
            self.outbox.acknowledge(batch.session, self._finished)
            self.progress += 1
            return True
        if append.ranges and batch.late != append.ranges[0][0].late:
            append.is_cut_short = True
            return False
        room, is_old = self._policy.append_bytes, batch.id <= self._last_old_id
        if append.ranges and (append.size + batch.size > room or is_old != bool(append.recheck)):
            return False
        most = count if batch.size <= 2 * room else max(count * room // batch.size, 1)
        if self._search and (most := min(most, self._search[0] - append.count)) < 1:
            return False
        end = min(first + most, batch.end)
        append.ranges.append((batch, first, end))
        append.size += batch.size * (end - first) // count
        append.recheck = self._recheck if is_old else None
        append.end = self._cursor = end
        batch.sent, self._next_id = True, batch.id + (end == batch.end)
        return end == batch.end and append.size < room
