"""Decides from when blocks arrive where samples are missing, and when those after were taken.

- A block can arrive late, but never early. So of several in a row, the least late gives the time.
- A late block is either a backlog or comes after a loss that the driver did not report. A backlog
  catches up, and after a loss the blocks stay late. They are held until that is clear.
"""

from itertools import accumulate, pairwise
from typing import NamedTuple

from rbnb.devices.sound.capture import Block

_LATE_SECONDS = 0.1
# Lateness is steady if the least in this many blocks is about that in as many before.
_STEADY_BLOCKS = 6
_STEADY_SECONDS = 0.04
_MAX_HELD_SECONDS = 5.0
# A sound server can keep a long backlog, but there is none in a stream that has just begun.
_MAX_BACKLOG_BLOCKS = 2400
_MAX_FIRST_BLOCKS = 50
# A device may be this much slower than the clock, and not be late.
_MAX_DRIFT = 0.01


class Piece(NamedTuple):
    data: bytes
    start: float  # of its first sample, by the monotonic clock
    cause: str  # of a loss just before it


class Continuity:
    def __init__(self, rate: float) -> None:
        self._rate = rate
        self._held: list[Block] = []
        self._starts: list[float] = []  # the latest at which the first held block can have begun
        self._length = 0.0  # of all that are held
        self._next: float | None = None  # when they began, if nothing is missing before them

    def add(self, block: Block) -> list[Piece]:
        """Returns the blocks whose place is now known."""
        pieces = []
        if block.cause:
            pieces, self._next = self.finish(), None
        self._held.append(block)
        self._length += block.samples / self._rate
        self._starts.append(block.arrival - self._length)
        if self._next is not None and self._starts[-1] - self._next <= _LATE_SECONDS:
            return pieces + self._release(len(self._held))
        if (
            self._is_steady(_STEADY_BLOCKS)
            or len(self._held) >= (_MAX_FIRST_BLOCKS if self._next is None else _MAX_BACKLOG_BLOCKS)
            or block.arrival - self._held[0].arrival >= _MAX_HELD_SECONDS
        ):
            return pieces + self._start_anew()
        return pieces

    def finish(self) -> list[Piece]:
        """No more is coming for now, so decide on what is held."""
        if self._next is None or self._is_steady(max(len(self._held) // 2, 2)):
            return self._start_anew()
        return self._release(len(self._held))

    def _is_steady(self, count: int) -> bool:
        last, before = self._starts[-count:], self._starts[-2 * count : -count]
        return len(before) == count and abs(min(last) - min(before)) < _STEADY_SECONDS

    def _start_anew(self) -> list[Piece]:
        pieces = []
        if self._next is not None:
            # The loss is where they became late for good, which need not be at the first of them.
            floors = [*accumulate(reversed(self._starts), min), self._next][::-1]
            rises = [after - before for before, after in pairwise(floors)]
            pieces, self._next = self._release(rises.index(max(rises))), None
            self._held[0] = self._held[0]._replace(cause="the device paused")
        return pieces + self._release(len(self._held))

    def _release(self, count: int) -> list[Piece]:
        if not count:
            return []
        start = min(self._starts) if self._next is None else min(self._next, *self._starts)
        pieces, passed = [], 0.0
        for block in self._held[:count]:
            pieces.append(Piece(block.data, start + passed, block.cause))
            passed += block.samples / self._rate
        self._held = self._held[count:]
        self._starts = [each + passed for each in self._starts[count:]]
        self._length = self._length - passed if self._held else 0.0
        self._next = start + passed * (1 + _MAX_DRIFT)
        return pieces
