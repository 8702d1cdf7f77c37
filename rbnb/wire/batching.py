"""Adaptive batching: when a process is busy with many streams, each waits to send more at once.

A stream normally sends what it has as soon as it can. Many streams would then fill any CPU with
messages of one frame each, and all other work would queue behind those. So while the process is
busy, each stream pauses after a small message, and its frames gather into a larger one.
"""

import random
from collections.abc import Callable
from time import monotonic

# A message of this size is efficient already, so it is sent without a pause.
LARGE_BYTES = 256 << 10
# A pause also ends once 1/RING_PARTS of a ring has gathered. With more, the ring could drop frames
# before its sinks have read them.
RING_PARTS = 8

MAX_PAUSE_SECONDS = 1.0
FEW_STREAMS = 4  # up to this many streams never pause
_MAX_LOAD = 0.4  # the share of a core to aim at
_PERIOD_SECONDS = 0.25  # between measurements of the load
_SECONDS_PER_STREAM = 0.005  # what each further stream adds to the longest pause
_ACTIVE_SECONDS = 2.0  # the interval in which active streams are counted
_MIN_STRAIN = 0.04  # the strain of an idle process, at which streams do not pause


class StreamBatching:
    """Chooses how long the streams of one process pause, from their number and the CPU load.

    A feedback loop raises the pauses until the load falls to its target. `cpu_seconds` returns the
    CPU time used so far. It is polled only when a pause is asked for, so an idle process does no
    work.
    """

    def __init__(self, cpu_seconds: Callable[[], float]) -> None:
        self._cpu_seconds = cpu_seconds
        self._strain = _MIN_STRAIN  # rises with the load, up to 1, and scales the pauses
        self._measured = monotonic(), cpu_seconds()
        # The streams that have sent in the current interval, and their number in the one before.
        self._active, self._counted, self._active_before = set[int](), monotonic(), 0

    def pause(self, stream: object) -> float:
        """Return the seconds that a stream should wait, now that it has sent a small message."""
        if (since := monotonic() - self._counted) > _ACTIVE_SECONDS:
            self._active_before = len(self._active) if since < 2 * _ACTIVE_SECONDS else 0
            self._active, self._counted = set(), self._counted + since
        self._active.add(id(stream))
        if (streams := max(len(self._active), self._active_before)) <= FEW_STREAMS:
            return 0
        then, worked = self._measured
        if (elapsed := monotonic() - then) >= _PERIOD_SECONDS:
            self._measured = then + elapsed, (work := self._cpu_seconds())
            # Quick to rise and slow to fall, since streams that pause do their work in bursts.
            change = max((work - worked) / elapsed / _MAX_LOAD, 0.9 ** (elapsed / _PERIOD_SECONDS))
            self._strain = min(max(self._strain * min(change, 3), _MIN_STRAIN), 1)
        longest = min((streams - FEW_STREAMS) * _SECONDS_PER_STREAM, MAX_PAUSE_SECONDS)
        # Add jitter, so that streams which started together drift apart.
        return (self._strain - _MIN_STRAIN) * longest * _RANDOM.uniform(0.7, 1)


# A private generator, so as not to disturb a program that seeds `random`.
_RANDOM = random.Random()
