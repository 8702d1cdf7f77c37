"""The system's clocks: a steady one that nobody can set, and how far the wall clock is trusted."""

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

# Nanoseconds since some moment. Unlike `time.monotonic`, it goes on while the machine sleeps.
steady_ns: Callable[[], int]
if sys.platform == "linux":
    steady_ns = partial(time.clock_gettime_ns, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    steady_ns = partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC)
else:
    steady_ns = time.monotonic_ns


class ClockReading(NamedTuple):
    """Both clocks at one moment. Two readings of one `boot` tell the true time between them."""

    wall: int
    steady: int
    boot: str
    synchronised: bool | None

    @classmethod
    def of_wall(cls, wall: int) -> "ClockReading":
        """For a time that was stored alone. Between such readings, the wall clock is believed."""
        return cls(wall, wall, "", False)

    def step_since(self, earlier: "ClockReading") -> int:
        """How far the wall clock has been set forward since an earlier reading of the same boot."""
        step = (self.wall - earlier.wall) - (self.steady - earlier.steady)
        return step if abs(step) >= _LEAST_STEP else 0


def read_clocks() -> ClockReading:
    return ClockReading(time.time_ns(), steady_ns(), _boot_or_process(), is_synchronised())


@cache
def _boot_or_process() -> str:
    return boot_id()[:13] or secrets.token_hex(6)  # it goes into every commit, so it is kept short


def boot_id() -> str:
    """Text that is the same for as long as the steady clock counts on. Empty if it is unknown."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return ""


def is_synchronised() -> bool | None:
    """Whether the system says that a time service keeps its clock. None if it does not say."""
    return _is_synchronised(int(time.monotonic()))


@lru_cache(maxsize=1)
def _is_synchronised(second: int) -> bool | None:
    if sys.platform != "linux" or _may_be_killed_for_asking():
        return None
    import ctypes

    state = ctypes.CDLL(None).adjtimex(ctypes.create_string_buffer(_TIMEX_BYTES))  # only reads
    return None if state < 0 else bool(state != _TIME_ERROR)


@cache
def _may_be_killed_for_asking() -> bool:
    """A systemd unit with the usual `SystemCallFilter=` is killed for any call about the clock."""
    with suppress(OSError):
        status = Path("/proc/self/status").read_text(errors="replace")
        return "INVOCATION_ID" in os.environ and "Seccomp:\t2" in status
    return True
