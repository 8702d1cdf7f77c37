"""Tells a process that is slow from one that will never end."""

from time import monotonic

from rbnb.bridge.graph import Module
from rbnb.bridge.inlet import Feeder
from rbnb.bridge.report import Report

STALL_SECONDS = 5.0


class Watchdog:
    def __init__(self, module: Module, report: Report) -> None:
        self._module = module
        self._report = report
        self._read = 0
        self._read_at = self._wrote_at = self._unblocked_at = monotonic()
        self._ended_at: float | None = None  # when it had read the end of its input

    @property
    def quiet_for(self) -> float:
        return monotonic() - max(self._read_at, self._wrote_at)

    def wrote(self) -> None:
        self._wrote_at = monotonic()

    def verdict(self, feeder: Feeder, bounded: bool) -> str | None:
        """Why the process must be ended, if it must. Call this often."""
        now, read, module = monotonic(), feeder.read, self._module
        if read != self._read:
            self._read, self._read_at = read, now
        if feeder.awaits_reading:
            return self._of_reading(now, feeder, bounded)
        self._unblocked_at = now
        if feeder.done:
            self._ended_at = self._ended_at or now
            waited = now - self._ended_at
            if module.taskbus:
                silent = min(waited, now - self._wrote_at)
                if silent > module.grace or waited > module.patience:
                    return "it has not obeyed the quit message"
            elif waited > STALL_SECONDS:  # as in a shell pipe, its work may only now begin
                self._report.warn("end", "its input has ended; waiting for it to exit")
        return None

    def _of_reading(self, now: float, feeder: Feeder, bounded: bool) -> str | None:
        stalled, patience = now - max(self._read_at, self._unblocked_at), self._module.patience
        if bounded and stalled > patience:
            if not feeder.backed_up:
                return "it does not read the quit message"
            self._report.fail(
                f"it has read nothing for {patience:g} s, and the rest of its input is not fed;"
                " if it is just slow, give it more patience"
            )
            return "it does not read its input"
        if stalled > STALL_SECONDS and feeder.backed_up:
            self._report.warn(
                "stall", f"it has read nothing for {STALL_SECONDS:g} s; its input waits in the ring"
            )
        return None
