"""Works out from the arrival of a sound card's buffers when each began, and where sound was lost.

- A buffer can arrive late, but never early. So of several in a row, the least late gives the time.
- A late buffer is either part of a backlog, or follows a loss that the driver did not report. A
  backlog catches up, while after a loss the buffers stay late. They are held until it is clear
  which.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

from rbnb.devices.sound.capture import CardBuffer

_LATE_SECONDS = 0.1
# Lateness is steady if its minimum over this many buffers is about the same as over as many before
# them.
_STEADY_BUFFERS = 6
_STEADY_SECONDS = 0.04
_MAX_HELD_SECONDS = 5.0
# A sound server can keep a long backlog, but there is none in a stream that has just begun.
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
        # For each held buffer, the latest time at which its arrival allows the first held one to
        # have begun.
        self._starts: list[float] = []
        self._length = 0.0  # seconds of sound in the held buffers
        self._next: float | None = None  # when the held buffers began, if nothing was lost

    def add(self, buffer: CardBuffer) -> list[TimedBuffer]:
        """Take the next buffer, and return those whose times are now known."""
        released = []
        if buffer.cause:
            released, self._next = self.finish(), None
        self._held.append(buffer)
        self._length += buffer.samples / self._rate
        self._starts.append(buffer.arrival - self._length)
        if self._next is not None and self._starts[-1] - self._next <= _LATE_SECONDS:
            return released + self._release(len(self._held))
        most = _MAX_FIRST_BUFFERS if self._next is None else _MAX_BACKLOG_BUFFERS
        overdue = buffer.arrival - self._held[0].arrival >= _MAX_HELD_SECONDS
        if self._is_steady(_STEADY_BUFFERS) or len(self._held) >= most or overdue:
            return released + self._start_anew()
        return released

    def finish(self) -> list[TimedBuffer]:
        """Release all held buffers, since no more are coming for now."""
        if self._next is None or self._is_steady(max(len(self._held) // 2, 2)):
            return self._start_anew()
        return self._release(len(self._held))

    def _is_steady(self, count: int) -> bool:
        last, before = self._starts[-count:], self._starts[-2 * count : -count]
        return len(before) == count and abs(min(last) - min(before)) < _STEADY_SECONDS

    def _start_anew(self) -> list[TimedBuffer]:
        """Release all held buffers with a new start time, after a loss or at the very beginning."""
        released = []
        if self._next is not None:
            # The loss is where they became late for good, which need not be at the first of them.
            floors = [*accumulate(reversed(self._starts), min), self._next][::-1]
            rises = [after - before for before, after in pairwise(floors)]
            released, self._next = self._release(rises.index(max(rises))), None
            self._held[0] = self._held[0]._replace(cause="the device paused")
        return released + self._release(len(self._held))

    def _release(self, count: int) -> list[TimedBuffer]:
        """Release the first `count` held buffers, as continuous sound."""
        if not count:
            return []
        start = min(self._starts) if self._next is None else min(self._next, *self._starts)
        released, passed = [], 0.0
        for buffer in self._held[:count]:
            released.append(TimedBuffer(buffer.data, start + passed, buffer.cause))
            passed += buffer.samples / self._rate
        self._held = self._held[count:]
        self._starts = [each + passed for each in self._starts[count:]]
        self._length = self._length - passed if self._held else 0.0
        self._next = start + passed * (1 + _MAX_DRIFT)
        return released
