"""Works out from the arrival of a sound card's buffers when each began, and where sound was lost.

- A buffer can arrive late, but never early. So of several in a row, the least late gives the time.
- A late buffer is either part of a backlog, or follows a loss that the driver did not report. A
  backlog catches up, while after a loss the buffers stay late. Late buffers are held until
  the two cases can be told apart.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

from rbnb.devices.sound.capture import CardBuffer

_LATE_SECONDS = 0.1  # a buffer that is later than this is held
# The lateness is steady, and so shows a loss, if its minimum over the last `_STEADY_BUFFERS` is
# within `_STEADY_SECONDS` of its minimum over as many buffers before them.
_STEADY_BUFFERS = 6
_STEADY_SECONDS = 0.04
_MAX_HELD_SECONDS = 5.0
# The most buffers to hold: many in mid-stream, where a sound server can have a long backlog, and
# few in a stream that has just begun.
_MAX_BACKLOG_BUFFERS = 2400
_MAX_FIRST_BUFFERS = 50
# A device may be this much slower than the clock, and not be late.
_MAX_DRIFT = 0.01


class TimedBuffer(NamedTuple):
    """A buffer whose start time has been decided."""

    data: bytes
    start: float  # the time of its first sample, by the monotonic clock
    cause: str  # why samples were lost just before it, if any were


class GapDetector:
    """Takes buffers in order, holds late ones, and releases each with its start time."""

    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._held: list[CardBuffer] = []
        # For each held buffer, its arrival minus the held sound up to its end. The first held
        # buffer cannot have begun later than that.
        self._starts: list[float] = []
        self._held_seconds = 0.0  # seconds of sound in the held buffers
        self._expected: float | None = None  # when the held buffers began, if nothing was lost

    def add(self, buffer: CardBuffer) -> list[TimedBuffer]:
        """Take the next buffer, and return those whose times are now known."""
        released = []
        if buffer.cause:
            released, self._expected = self.finish(), None
        self._held.append(buffer)
        self._held_seconds += buffer.samples / self._rate
        self._starts.append(buffer.arrival - self._held_seconds)
        if self._expected is not None and self._starts[-1] - self._expected <= _LATE_SECONDS:
            return released + self._release(len(self._held))
        most = _MAX_FIRST_BUFFERS if self._expected is None else _MAX_BACKLOG_BUFFERS
        overdue = buffer.arrival - self._held[0].arrival >= _MAX_HELD_SECONDS
        if self._is_steady(_STEADY_BUFFERS) or len(self._held) >= most or overdue:
            return released + self._start_anew()
        return released

    def finish(self) -> list[TimedBuffer]:
        """Release all held buffers, since no more are coming for now."""
        if self._expected is None or self._is_steady(max(len(self._held) // 2, 2)):
            return self._start_anew()
        return self._release(len(self._held))

    def _is_steady(self, count: int) -> bool:
        last, before = self._starts[-count:], self._starts[-2 * count : -count]
        return len(before) == count and abs(min(last) - min(before)) < _STEADY_SECONDS

    def _start_anew(self) -> list[TimedBuffer]:
        """Release all held buffers with a new start time, after a loss or at the very beginning."""
        released = []
        if self._expected is not None:
            # The loss lies where the lasting lateness rises most. That need not be before the first
            # held buffer.
            floors = [*accumulate(reversed(self._starts), min), self._expected][::-1]
            rises = [after - before for before, after in pairwise(floors)]
            released, self._expected = self._release(rises.index(max(rises))), None
            self._held[0] = self._held[0]._replace(cause="the device paused")
        return released + self._release(len(self._held))

    def _release(self, count: int) -> list[TimedBuffer]:
        """Release the first `count` held buffers, as continuous sound."""
        if not count:
            return []
        start = min(self._starts) if self._expected is None else min(self._expected, *self._starts)
        released, passed = [], 0.0
        for buffer in self._held[:count]:
            released.append(TimedBuffer(buffer.data, start + passed, buffer.cause))
            passed += buffer.samples / self._rate
        self._held = self._held[count:]
        self._starts = [each + passed for each in self._starts[count:]]
        self._held_seconds = self._held_seconds - passed if self._held else 0.0
        self._expected = start + passed * (1 + _MAX_DRIFT)
        return released
