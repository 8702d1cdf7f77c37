"""Decides when a process is stuck rather than slow, and must be ended by force."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rbnb.bridge.graph.spec import Module
from rbnb.bridge.input.stdin_queue import StdinFeeder
from rbnb.bridge.output.packets import Unanswered
from rbnb.bridge.report import Report

STALL_SECONDS = 5.0  # after this long with no progress, a process counts as stalled or idle
# Storing one read of output takes longer than this only if the server is blocking it.
_BLOCKED_SECONDS = 0.1
# A Taskbus module that has yet to answer some input may be silent for this many times its `grace`.
_GRACES_WHILE_BEHIND = 5
_ADVICE = "if it is slow, give it more `grace`, and if it leaves some out, another `timing`"


class Watchdog:
    """Watches one process for two faults: not reading its input, and not exiting after it.

    Two of the module's settings give the limits, in seconds: `patience` and `grace`. They are
    measured on the watchdog's own clock, `_now`. That clock stands still while the server blocks
    the storing of output, since the process may then be waiting for us.
    """

    def __init__(self, module: Module, report: Report) -> None:
        self._module = module
        self._report = report
        self._now, self._ticked_at = 0.0, monotonic()
        self._storing_since: float | None = None
        self._bytes_read = 0
        # When the process last read, last wrote, and last had no unread input.
        self._read_at = self._wrote_at = self._all_read_at = 0.0
        self._ended_at: float | None = None  # when it had read the end of its input

    @property
    def quiet_for(self) -> float:
        """For how many seconds the process has neither read nor written."""
        return self._now - max(self._read_at, self._wrote_at)

    @contextmanager
    def storing(self) -> Iterator[None]:
        """Enclose the storing of output, so that the clock can stand still if that blocks."""
        self._storing_since = monotonic()
        try:
            yield
        finally:
            self._storing_since = None

    def note_output(self) -> None:
        self._wrote_at = self._now

    def reason_to_end(
        self, feeder: StdinFeeder, input_is_finite: bool, unanswered: Callable[[], Unanswered]
    ) -> str | None:
        """Return why the process must be ended, or None if it may go on.

        Call this often, since it also advances the clock.
        """
        self._tick()
        if (read := feeder.pipe.read) != self._bytes_read:
            self._bytes_read, self._read_at = read, self._now
        if feeder.has_unread_input:
            return self._check_reading(feeder, input_is_finite)
        self._all_read_at = self._now
        return self._check_exiting(unanswered()) if feeder.done else None

    def _tick(self) -> None:
        now, since = monotonic(), self._storing_since
        if since is None or now - since < _BLOCKED_SECONDS:
            self._now += now - self._ticked_at
        self._ticked_at = now

    def _check_reading(self, feeder: StdinFeeder, input_is_finite: bool) -> str | None:
        """Give up on a process that leaves a finite input unread for its `patience`.

        A live input waits without limit, so a stall then gets only a warning.
        """
        patience = self._module.patience
        stalled = self._now - max(self._read_at, self._all_read_at)
        if input_is_finite and stalled > patience:
            if not feeder.backed_up:
                return "it does not read the quit message"
            self._report.fail(
                f"it has read nothing for {patience:g} s, and the rest of its input is not fed;"
                " if it is just slow, give it more `patience`"
            )
            return "it does not read its input"
        if stalled > STALL_SECONDS and feeder.backed_up:
            self._report.warn_once(
                "stall", f"it has read nothing for {STALL_SECONDS:g} s; its input waits in the ring"
            )
        return None

    def _check_exiting(self, unanswered: Unanswered) -> str | None:
        """Give up on a Taskbus module that does not exit after the quit message.

        A plain program may take as long as it needs after end of file.
        """
        module = self._module
        self._ended_at = self._now if self._ended_at is None else self._ended_at
        waited = self._now - self._ended_at
        silent = min(waited, self._now - self._wrote_at)
        if not module.taskbus:
            if waited > STALL_SECONDS:  # as with `sort`, its work may only now begin
                self._report.warn_once("end", "its input has ended; waiting for it to exit")
            return None
        if unanswered is not Unanswered.NONE:
            if silent <= _GRACES_WHILE_BEHIND * module.grace:
                return None
            if unanswered is Unanswered.SURE:
                self._report.fail(f"it has not answered all its input; {_ADVICE}")
            else:
                self._report.note(f"it may not have answered all its input; {_ADVICE}")
        elif silent <= module.grace and waited <= module.patience:
            return None
        return "it has not obeyed the quit message within its `grace`"
