"""Keeps a crowd of streams from spending a whole process on small messages.

A stream sends what it has as soon as it can, so many of them would fill any CPU with messages of
one frame each, and leave all else to queue behind those. While the process is busy, each lets its
frames gather for a moment.
"""

import random
from collections.abc import Callable
from time import monotonic

# A message of this size is worth its cost, and waits for nothing.
LARGE_BYTES = 256 << 10
# Nor may more than one part in so many of a ring gather, or it could overtake its sinks.
RING_PARTS = 8

MAX_PAUSE_SECONDS = 1.0
FEW_STREAMS = 4
_BUSY = 0.4  # the share of a core to aim at
_PERIOD_SECONDS = 0.25
_SECONDS_PER_STREAM = 0.005
_ACTIVE_SECONDS = 2.0
_CALM = 0.04


class StreamBatching:
    """`work` gives the seconds of CPU so far. It is read only for a pause, so never when idle."""

    def __init__(self, work: Callable[[], float]) -> None:
        self._work = work
        self._strain = _CALM
        self._measured = monotonic(), work()
        # The streams that have sent since a moment ago, and how many did in the moment before.
        self._active, self._counted, self._active_before = set[int](), monotonic(), 0

    def pause(self, stream: object) -> float:
        """Seconds to wait, for a stream that has just sent a small message."""
        if (since := monotonic() - self._counted) > _ACTIVE_SECONDS:
            self._active_before = len(self._active) if since < 2 * _ACTIVE_SECONDS else 0
            self._active, self._counted = set(), self._counted + since
        self._active.add(id(stream))
        if (streams := max(len(self._active), self._active_before)) <= FEW_STREAMS:
            return 0
        then, worked = self._measured
        if (elapsed := monotonic() - then) >= _PERIOD_SECONDS:
            self._measured = then + elapsed, (work := self._work())
            # Quick to rise and slow to fall, since streams that pause do their work in bursts.
            change = max((work - worked) / elapsed / _BUSY, 0.9 ** (elapsed / _PERIOD_SECONDS))
            self._strain = min(max(self._strain * min(change, 3), _CALM), 1)
        longest = min((streams - FEW_STREAMS) * _SECONDS_PER_STREAM, MAX_PAUSE_SECONDS)
        # Uneven, so that streams which started together drift apart.
        return (self._strain - _CALM) * longest * _DICE.uniform(0.7, 1)


# Its own, or it would disturb a program that seeds `random`.
_DICE = random.Random()
