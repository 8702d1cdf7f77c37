"""Blocks the caller of a source until its ring opens, its queue has room, or its acks come."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from rbnb.client import log
from rbnb.client.source.queue.outbox import Outbox
from rbnb.client.source.reports import Reports
from rbnb.client.source.sender.protocol import BLOCKING, WriteProtocol
from rbnb.client.source.sender.uplink import Uplink
from rbnb.client.source.spool.spooler import Spooler
from rbnb.client.source.timing.clock import SourceClock
from rbnb.client.source.timing.pauses import WaitLog
from rbnb.client.thread_waits import wait_until
from rbnb.model.errors import Closed, Error, QueueFull, Timeout, no_answer
from rbnb.model.limits import format_size
from rbnb.model.times import DurationLike, to_timeout
from rbnb.system.clocks import steady_ns

# Advice for the error of a flush that has found no room.
_NOT_QUEUED = "flush this frame again, or else pass gap=True with the next of a run"


@dataclass(slots=True)
class Waiter:
    """Blocks the user's threads, and raises or warns of what went wrong in the background.

    All methods are called in the user's threads, with the outbox's lock held.
    """

    name: str
    address: str
    outbox: Outbox
    protocol: WriteProtocol
    uplink: Uplink
    spooler: Spooler | None
    reports: Reports
    clock: SourceClock
    waits: WaitLog  # tells the stamper when the source itself has delayed a flush
    closed: str = ""  # empty while it is open, and then the reason, for the `Closed` error
    has_raised_failure: bool = False

    def raise_or_warn(self) -> None:
        """Raise if the source is closed or has failed, and otherwise emit any pending warnings."""
        if self.closed:
            raise Closed(f"source {self.name!r} {self.closed}")
        if failure := self.reports.failure:
            self.has_raised_failure = True
            raise failure.with_traceback(None)
        self.reports.has_news = False
        self.reports.emit_warnings()

    def until_open(self, seconds: float) -> None:
        if not self._until(lambda: self.protocol.ever_opened, seconds):
            raise no_answer(self.address)

    def until_room(self, on_full: str, timeout: DurationLike | None) -> None:
        """Make room for a flush that finds the queue full, in the way that `on_full` says."""
        self.outbox.limit_held_frames(self.clock.now())
        if not self._has_room():
            self.waits.begin_wait_for_room()
            try:
                self._make_room(on_full, to_timeout(timeout))
            finally:
                self.waits.end_wait_for_room(steady_ns())

    def until_synced(self, seconds: float, *, or_spooled: bool) -> None:
        """Wait until the frames flushed so far are acknowledged, or spooled if that is enough."""
        outbox, protocol, reports = self.outbox, self.protocol, self.reports
        self.raise_or_warn()
        or_spooled = or_spooled and self.spooler is not None
        # Frames that other threads flush meanwhile are not waited for.
        goal, failures, raised = protocol.hurry(), protocol.failures, reports.last_refusal

        def done() -> bool:
            if or_spooled and outbox.oldest_id <= goal:
                return all(each.spooled for each in outbox.batches if each.id <= goal)
            return outbox.oldest_id > goal and (protocol.is_described or or_spooled)

        def blocked() -> bool:
            is_new = protocol.failures > failures and not or_spooled
            return is_new and isinstance(protocol.obstacle, BLOCKING)

        self.uplink.hurry()
        self._until(lambda: done() or blocked(), seconds)
        if not done():
            raise reports.with_frames(self.stall_error("sync"), outbox.pending)
        reports.take_refusal()
        # A refusal during the wait is raised here too, even if another thread has taken it.
        if reports.last_refusal and reports.last_refusal is not raised:
            raise reports.last_refusal

    def stall_error(self, call: str) -> Error:
        """Return the error for a `sync` or a `close` that has waited in vain."""
        obstacle = self.protocol.obstacle
        cause = obstacle or f"the server at {self.address} does not answer"
        kind = type(obstacle) if isinstance(obstacle, BLOCKING) else Timeout
        return kind(f"source {self.name!r} could not {call}: {cause}")

    def _until(self, ready: Callable[[], bool], seconds: float) -> bool:
        """Wait for `ready`, and return whether it came true. The wait is noted in the `WaitLog`."""
        began, deadline, changed = steady_ns(), monotonic() + seconds, self.outbox.changed
        try:
            while True:
                left = deadline - monotonic()
                woken = wait_until(changed, lambda: self.reports.has_news or ready(), left)
                self.raise_or_warn()
                if ready() or not woken:
                    return ready()
        finally:
            self.waits.add(began, steady_ns())

    def _has_room(self) -> bool:
        """Return whether a flush may go ahead. Full memory is fine if most of it is spooled."""
        outbox, spooler = self.outbox, self.spooler
        if outbox.size < outbox.room:
            return True
        return bool(spooler and not (outbox.is_full or spooler.lags))

    def _make_room(self, on_full: str, seconds: float) -> None:
        """Wait for room, drop the oldest frames, or raise `QueueFull`, as `on_full` says."""
        outbox, protocol, spooler = self.outbox, self.protocol, self.spooler
        dropped = outbox.dropped
        outbox.close_batch()
        self.uplink.wake()

        def can_stop_waiting() -> bool:
            """Drop frames if `on_full` says so, and return whether the flush can stop waiting.

            If memory is full but the spool is not, the flush waits for the spool, whatever
            `on_full` says.
            """
            while on_full == "drop" and outbox.is_full and outbox.drop_oldest():
                pass
            if spooler and not self._has_room():
                spooler.wake(urgent=bool(protocol.obstacle or not protocol.connected))
            if outbox.is_full and on_full == "drop":
                return not (spooler and outbox.spill.batches and not spooler.failure)
            return self._has_room() or (outbox.is_full and on_full == "raise")

        what = "spool" if spooler and not spooler.failure else "queue"
        if not self._until(can_stop_waiting, seconds):
            raise Timeout(f"source {self.name!r}: its {what} stayed full; {_NOT_QUEUED}")
        if on_full == "raise" and outbox.is_full:
            raise QueueFull(
                f"source {self.name!r}: its {what} of {format_size(outbox.capacity)} is full,"
                f" with {outbox.pending:,} frames; {_NOT_QUEUED}"
            )
        if dropped == 0 < outbox.dropped:
            log.warning("source %r drops its oldest frames, since its %s is full", self.name, what)
