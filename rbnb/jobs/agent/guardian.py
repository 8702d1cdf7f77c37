"""Ends an agent's jobs if the agent is killed, so that no job runs twice at the same time.

This file is also the program of the guardian process. The agent writes each job's process group id
to the guardian's stdin, and writes it negated when the job is over. If the agent dies, the pipe
closes, and the guardian ends the remaining groups.

Every job also inherits an environment variable, `Guardian.mark`. By that the guardian finds the
processes that were started at the last moment, or have left their group.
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

GRACE_SECONDS = 5.0  # between SIGTERM and SIGKILL
_EXEC_SECONDS = 0.2


class Guardian:
    """The agent's handle on its guardian process."""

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
        """Have this process group ended if the agent dies while the context is open."""
        self._send(group)
        try:
            yield
        finally:
            self._send(-group)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._pipe)

    def _send(self, number: int) -> None:
        with suppress(BrokenPipeError):  # jobs keep running if the guardian has died
            os.write(self._pipe, b"%d\n" % number)


def _signal_groups(groups: set[int], number: int) -> set[int]:
    """Send a signal to each process group, and return those that still exist."""
    found = set()
    for group in groups:
        with suppress(OSError):
            os.killpg(group, number)
            found.add(group)
    return found


def _marked_groups(mark: str) -> Iterator[int]:
    """Yield the group of each process that has the environment variable named `mark`."""
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if mark in process.environ():
                yield os.getpgid(process.pid)


def _guard(mark: str) -> None:
    """Track the groups on stdin until it closes, and then terminate or kill those that are left."""
    # Systemd sends SIGTERM to every process, and this one must stay until the pipe closes.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        (groups.add if number > 0 else groups.discard)(abs(number))
    time.sleep(_EXEC_SECONDS)  # a new process has the mark only after its exec
    groups.update(_marked_groups(mark))
    groups, deadline = _signal_groups(groups, signal.SIGTERM), time.monotonic() + GRACE_SECONDS
    while (groups := _signal_groups(groups, 0)) and time.monotonic() < deadline:
        time.sleep(0.05)
    _signal_groups(groups, signal.SIGKILL)


if __name__ == "__main__":
    _guard(sys.argv[1])
