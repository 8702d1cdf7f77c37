"""Tells a process that is slow from one that will never end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rbnb.bridge.graph.spec import Module
from rbnb.bridge.input.stdin_queue import StdinFeeder
from rbnb.bridge.output.packets import Unanswered
from rbnb.bridge.report import Report

STALL_SECONDS = 5.0
# Storing one read takes longer than this only if the server holds it up.
_HELD_UP_SECONDS = 0.1
_GRACES_WHILE_BEHIND = 5


class Watchdog:
    """Its clock stands still while the process may be waiting for us to take its output."""

    def __init__(self, module: Module, report: Report) -> None:
        self._module = module
        self._report = report
        self._now, self._looked = 0.0, monotonic()
        self._storing_since: float | None = None
        self._read = 0
        self._read_at = self._wrote_at = self._unblocked_at = 0.0
        self._ended_at: float | None = None  # when it had read the end of its input

    @property
    def quiet_for(self) -> float:
        return self._now - max(self._read_at, self._wrote_at)

    @contextmanager
    def storing(self) -> Iterator[None]:
        self._storing_since = monotonic()
        try:
            yield
        finally:
            self._storing_since = None

    def wrote(self) -> None:
        self._wrote_at = self._now

    def verdict(
        self, feeder: StdinFeeder, *, bounded: bool, debt: Callable[[], Unanswered]
    ) -> str | None:
        """Why the process must be ended, if it must. Call this often."""
        self._tick()
        if (read := feeder.read) != self._read:
            self._read, self._read_at = read, self._now
        if feeder.awaits_reading:
            return self._of_reading(feeder, bounded)
        self._unblocked_at = self._now
        return self._of_ending(debt()) if feeder.done else None

    def _tick(self) -> None:
        now, since = monotonic(), self._storing_since
        if since is None or now - since < _HELD_UP_SECONDS:
            self._now += now - self._looked
        self._looked = now

    def _of_reading(self, feeder: StdinFeeder, bounded: bool) -> str | None:
        stalled, patience = (
            self._now - max(self._read_at, self._unblocked_at),
            self._module.patience,
        )
        if bounded and stalled > patience:
            if not feeder.backed_up:
                return "it does not read the quit message"
            self._report.fail(
                f"it has read nothing for {patience:g} s, and the rest of its input is not fed;"
                " if it is just slow, give it more `patience`"
            )
            return "it does not read its input"
        if stalled > STALL_SECONDS and feeder.backed_up:
            self._report.warn(
                "stall", f"it has read nothing for {STALL_SECONDS:g} s; its input waits in the ring"
            )
        return None

    def _of_ending(self, debt: Unanswered) -> str | None:
        module = self._module
        self._ended_at = self._now if self._ended_at is None else self._ended_at
        waited = self._now - self._ended_at
        silent = min(waited, self._now - self._wrote_at)
        if not module.taskbus:
            if waited > STALL_SECONDS:  # as in a shell pipe, its work may only now begin
                self._report.warn("end", "its input has ended; waiting for it to exit")
            return None
        if debt is not Unanswered.NONE:
            if silent <= _GRACES_WHILE_BEHIND * module.grace:
                return None
            advice = (
                "if it is slow, give it more `grace`, and if it leaves some out, another `timing`"
            )
            if debt is Unanswered.SURE:
                self._report.fail(f"it has not answered all its input; {advice}")
            else:
                self._report.tell(f"it may not have answered all its input; {advice}")
        elif silent <= module.grace and waited <= module.patience:
            return None
        return "it has not obeyed the quit message within its `grace`"
