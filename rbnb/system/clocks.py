"""Reading the system's clocks: the wall clock, and a steady clock that nobody can set.

Comparing the two shows when the wall clock has been stepped. On Linux the kernel also says whether
a time service, such as NTP, keeps the wall clock synchronised.
"""

import os
import secrets
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import NamedTuple

# The wall clock has stepped if it has moved by this many nanoseconds against the steady one.
_LEAST_STEP = 10**9

_TIME_ERROR = 5  # what `adjtimex` returns while no time service disciplines the clock
_TIMEX_BYTES = 512  # more than `struct timex` takes on any machine

# Nanoseconds since an arbitrary moment. Unlike `time.monotonic`, it keeps counting while the
# machine sleeps.
steady_ns: Callable[[], int]
if sys.platform == "linux":
    steady_ns = partial(time.clock_gettime_ns, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    steady_ns = partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC)
else:
    steady_ns = time.monotonic_ns


class ClockReading(NamedTuple):
    """The wall clock and the steady clock at one moment, in nanoseconds.

    Steady times can be compared only between readings that have the same `boot`.
    """

    wall: int
    steady: int
    boot: str
    synchronised: bool | None  # whether a time service keeps the wall clock right; None if unknown

    @classmethod
    def of_wall(cls, wall: int) -> "ClockReading":
        """Make a reading from a stored wall time alone. Two such readings show no step."""
        return cls(wall, wall, "", False)

    def step_since(self, earlier: "ClockReading") -> int:
        """Return how far the wall clock was set forward since an earlier reading of this boot.

        A step back is negative, and one of under a second counts as 0.
        """
        step = (self.wall - earlier.wall) - (self.steady - earlier.steady)
        return step if abs(step) >= _LEAST_STEP else 0


def read_clocks() -> ClockReading:
    return ClockReading(time.time_ns(), steady_ns(), _boot_or_process(), is_synchronised())


@cache
def _boot_or_process() -> str:
    """Return an id of this boot or, where the system has none, of this process."""
    return boot_id()[:13] or secrets.token_hex(6)  # short, since every commit stores it


def boot_id() -> str:
    """Return an id that changes when the steady clock restarts, or "" if the system has none."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def is_synchronised() -> bool | None:
    """Whether a time service keeps the wall clock right, or None if the system does not say."""
    return _is_synchronised(int(time.monotonic()))


@lru_cache(maxsize=1)
def _is_synchronised(second: int) -> bool | None:
    """Ask the kernel. `second` is only the cache's key, so that it is asked once a second."""
    if sys.platform != "linux" or _may_be_killed_for_asking():
        return None
    import ctypes

    state = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES))  # only reads
    return None if state < 0 else bool(state != _TIME_ERROR)


@cache
def _may_be_killed_for_asking() -> bool:
    """Whether this may be a systemd unit whose `SystemCallFilter=` kills it for `adjtimex`."""
    with suppress(OSError):
        status = Path("/proc/self/status").read_text(errors="replace")
        return "INVOCATION_ID" in os.environ and "Seccomp:\t2" in status
    return True
