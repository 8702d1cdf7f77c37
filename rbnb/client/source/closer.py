"""Implements `Source.close`: sends as much of the queue as it can, and reports what is left."""

import math
import threading
from time import monotonic

from rbnb.client import exit_hooks, log
from rbnb.client.source.waiter import Waiter
from rbnb.client.thread_waits import wait_until
from rbnb.model.errors import Error
from rbnb.model.plurals import counted
from rbnb.model.times import DurationLike, to_timeout

# By default, `close` gives up after this long without progress.
_NO_PROGRESS_SECONDS = 30.0
# How long `close` waits before it logs that it is waiting, and how long it waits for the call to
# end once the queue is sent.
_SHORT_WAIT_SECONDS = 2.0


class Closer:
    """Closes a source, for the user or at the exit of the process.

    Call its methods without the outbox's lock.
    """

    def __init__(self, waiter: Waiter) -> None:
        self._waiter = waiter
        self._name, self._outbox, self._protocol = waiter.name, waiter.outbox, waiter.protocol
        self._reports, self._spooler = waiter.reports, waiter.spooler
        self._outcome: list[Error | None] = []  # the result of the first `close`, once that ends

    def close(self, timeout: DurationLike | None = None) -> None:
        """Send the queue, stop the threads, and raise if any frames were lost or refused."""
        outbox, protocol, waiter = self._outbox, self._protocol, self._waiter
        seconds = to_timeout(timeout)
        with outbox.lock:
            if waiter.closed:
                return self._close_again(seconds)
            waiter.closed, self._reports.has_news, protocol.finishing = "is closed", True, True
            protocol.hurry()
            waiter.uplink.hurry()
            outbox.changed.notify_all()
        try:
            with outbox.lock:
                self._drain(seconds, _NO_PROGRESS_SECONDS if timeout is None else math.inf)
                if protocol.is_drained:
                    wait_until(outbox.changed, lambda: protocol.ended, _SHORT_WAIT_SECONDS)
        except KeyboardInterrupt:
            if outbox.pending and not self._spooler:
                log.error("source %r gives up %d unacknowledged frames", self._name, outbox.pending)
            raise
        finally:
            self.stop()
            exit_hooks.forget(self)
            with outbox.lock:
                self._outcome.append(error := self._last_error())
                outbox.changed.notify_all()
        try:
            return self._reports.emit_warnings()
        finally:
            if error:  # even if a warning was raised as an error
                exit_hooks.note_failed_close(error)
                raise error

    def stop(self) -> None:
        """End the source's threads at once, without sending anything more."""
        self._waiter.uplink.stop()
        if self._spooler:
            self._spooler.close()

    def _disown(self) -> None:
        """Make the source unusable in a forked child.

        The child has the queue but not the threads. A thread may have held the lock at the
        fork, so the lock is replaced.
        """
        self._outbox.lock = threading.RLock()
        self._outbox.changed = threading.Condition(self._outbox.lock)
        self._waiter.closed = "belongs to the parent process; open your own"
        self._reports.has_news = True
        self._outcome.append(None)

    def _drain(self, seconds: float, idle_limit: float) -> None:
        """Wait until the queue is sent, but at most `seconds`, or `idle_limit` without progress.

        With a spool and a finite `idle_limit`, it waits only briefly for a server that is away.
        """
        outbox, protocol = self._outbox, self._protocol
        deadline = monotonic() + seconds

        def progress_within(limit: float) -> bool:
            before = protocol.progress
            limit = min(limit, deadline - monotonic())
            return wait_until(
                outbox.changed, lambda: protocol.progress != before or protocol.ended, limit
            )

        while not (protocol.is_drained or protocol.ended):
            if progress_within(min(_SHORT_WAIT_SECONDS, idle_limit)):
                continue
            is_away = protocol.obstacle or not protocol.connected
            if self._spooler and is_away and not self._spooler.failure and idle_limit < math.inf:
                return
            if monotonic() < deadline:
                log.warning("source %r waits to send %d frames", self._name, outbox.pending)
            if not progress_within(idle_limit - _SHORT_WAIT_SECONDS):
                return

    def _last_error(self) -> Error | None:
        """Return the error that `close` must raise, if any. Frames left in a spool are logged."""
        protocol, reports, spooler = self._protocol, self._reports, self._spooler
        if spooler and spooler.failure and not self._outbox.is_empty:
            protocol.keeps_frames = False
            return protocol.give_up(spooler.failure)
        if reports.failure:
            return None if self._waiter.has_raised_failure else reports.failure
        if spooler and not self._outbox.is_empty:
            cause = protocol.obstacle or "the server is slow, or the ring has another writer"
            count = self._outbox.pending
            left = f"{counted(count, 'frame') if count else 'metadata'} in {spooler.folder}"
            log.warning("source %r leaves %s for its next run: %s", self._name, left, cause)
        elif not protocol.is_drained:
            return protocol.give_up(self._waiter.stall_error("close"))
        return reports.take_refusal()

    def _close_again(self, seconds: float) -> None:
        """Handle a second `close`, which must not report success while the first still sends."""
        if self._outcome:
            return
        self._drain(seconds, _NO_PROGRESS_SECONDS)
        if self._protocol.is_drained and not self._protocol.ended:
            return
        if not wait_until(self._outbox.changed, lambda: self._outcome, _SHORT_WAIT_SECONDS):
            raise self._reports.with_frames(self._waiter.stall_error("close"), self._outbox.pending)
        if error := self._outcome[0]:
            raise error
