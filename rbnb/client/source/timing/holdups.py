"""When the source has held its program up, which can be why a run has fallen behind the clock.

Moments are kept by the steady clock and given as stamps, so they stay true when stamps are shifted.
"""

import threading
from collections import deque
from typing import NamedTuple

from rbnb.client.source.timing.clock import Clock
from rbnb.model.times import MAX_TIME, MIN_TIME, SECOND

_SHORTEST = SECOND // 1000


class _Thread(threading.local):
    def __init__(self) -> None:
        self.channels: set[str] = set()  # the first of each group that it has flushed


class _Wait(NamedTuple):
    start: int
    end: int
    channels: set[str]  # those of the thread that waited


class Holdups:
    """A thread that flushes other channels is taken to hold up those alone.

    One that flushes none waits on behalf of another, as with `await asyncio.to_thread(sync)`.
    """

    def __init__(self, clock: Clock) -> None:
        self.thread = _Thread()
        self._clock = clock
        self._waits: deque[_Wait] = deque(maxlen=64)
        self._flushes_waiting = 0
        self._had_room: int | None = None

    @property
    def for_room(self) -> int:
        """When a flush last waited for room, which is the far future while one does."""
        if self._flushes_waiting:
            return MAX_TIME
        return MIN_TIME if self._had_room is None else self._clock.at(self._had_room)

    def begin_wait_for_room(self) -> None:
        self._flushes_waiting += 1

    def end_wait_for_room(self, steady: int) -> None:
        self._flushes_waiting -= 1
        self._had_room = steady

    def add(self, start: int, end: int) -> None:
        """This thread has waited between these two readings of the steady clock."""
        channels, waits = self.thread.channels, self._waits
        if end - start >= _SHORTEST:
            if waits and waits[-1].channels is channels and start < waits[-1].end + 10 * _SHORTEST:
                start = waits.pop().start  # a call that has timed out is made again at once
            waits.append(_Wait(start, end, channels))

    def between(self, channel: str, start: int, end: int) -> int:
        """For how long between two stamps this thread's flush of the channel may have been held."""
        offset = self._clock.at(0)  # from the steady clock to stamps
        start, end, total = start - offset, end - offset, 0
        for since, until, channels in reversed(self._waits):
            if until <= start:
                break
            if channels is self.thread.channels or channel in channels or not channels:
                total += max(min(until, end) - max(since, start), 0)
                end = min(end, since)  # two threads may have waited at once
        return total
