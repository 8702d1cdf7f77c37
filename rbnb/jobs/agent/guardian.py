"""Ends an agent's jobs if the agent is killed, so that none runs on beside its replacement.

This file is also the guardian's program. It is told each job's process group, and finds by a mark
in their environment those that were started at the last moment, or have left their group.
"""

import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

GRACE_SECONDS = 5.0
_EXEC_SECONDS = 0.2


class Guardian:
    def __init__(self) -> None:
        self.mark = f"RBNB_AGENT_{secrets.token_hex(8)}"
        reading, self._pipe = os.pipe()
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self.mark],
            stdin=reading,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.close(reading)

    @contextmanager
    def guarding(self, group: int) -> Iterator[None]:
        self._tell(group)
        try:
            yield
        finally:
            self._tell(-group)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._pipe)

    def _tell(self, number: int) -> None:
        with suppress(BrokenPipeError):  # jobs matter more than their guardian
            os.write(self._pipe, b"%d\n" % number)


def _still_there(groups: set[int], number: int) -> set[int]:
    found = set()
    for group in groups:
        with suppress(OSError):
            os.killpg(group, number)
            found.add(group)
    return found


def _marked_groups(mark: str) -> Iterator[int]:
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if mark in process.environ():
                yield os.getpgid(process.pid)


def _guard(mark: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # as systemd sends to all; the pipe's end ends it
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        (groups.add if number > 0 else groups.discard)(abs(number))
    time.sleep(_EXEC_SECONDS)  # a process has the mark only once it has become its program
    groups.update(_marked_groups(mark))
    groups, deadline = _still_there(groups, signal.SIGTERM), time.monotonic() + GRACE_SECONDS
    while (groups := _still_there(groups, 0)) and time.monotonic() < deadline:
        time.sleep(0.05)
    _still_there(groups, signal.SIGKILL)


if __name__ == "__main__":
    _guard(sys.argv[1])
