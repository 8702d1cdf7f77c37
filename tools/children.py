"""Starts, commands, watches and kills the child processes of a tool, in a temporary folder.

A child's stdout is a file, so what it has written there survives SIGKILL, and it never waits for a
reader. Its stdin carries commands, and the end of stdin tells it that its parent has gone.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
TIMEOUT_SECONDS = 60


class RunAborted(Exception):
    """The run cannot go on as planned."""


def until(condition: Callable[[], T | None], what: str) -> T:
    """Poll until `condition` returns something true, and return that. `what` names the wait."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise RunAborted(f"waited {TIMEOUT_SECONDS} s in vain for {what}")
        time.sleep(0.01)
    return result


class Child:
    """A process that runs `python -m ARGUMENTS`, with its output in `stem.out` and `stem.log`."""

    def __init__(self, stem: Path, *arguments: object) -> None:
        self.name = stem.name
        self.log = stem.with_suffix(".log")
        self._output = stem.with_suffix(".out")
        self._offset = 0
        with self._output.open("wb") as output, self.log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", *map(str, arguments)],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=log,
                cwd=ROOT,
                # numpy would start a thread for each core, in every one of many processes.
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            )

    @property
    def ended(self) -> bool:
        return self.process.poll() is not None

    def lines(self) -> list[str]:
        """Return the complete lines that the child has written since the last call."""
        with self._output.open("rb") as output:
            output.seek(self._offset)
            whole, newline, _ = output.read().rpartition(b"\n")
        self._offset += len(whole) + len(newline)
        return whole.decode().splitlines()

    def served_address(self) -> str:
        """Wait for the first line of `rbnb serve`, and return the address in it."""

        def announced() -> str | None:
            if self.ended:
                raise RunAborted(self.exit_message())
            found = re.search(rb"(127\.0\.0\.1:\d+).*\n", self._output.read_bytes())
            return found[1].decode() if found else None

        return until(announced, f"{self.name} to serve")

    def send_command(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # whoever watches the child reports its end
            self.process.stdin.write(f"{line}\n".encode())

    def kill(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()

    def exit_message(self) -> str:
        """Describe how the child ended: its status and the last line of its log."""
        last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"{self.name} ended with status {self.process.returncode}: {last}"


def serve_arguments(data: Path) -> list[str]:
    return ["serve", "--data", str(data), "--listen", "127.0.0.1:0", "--http", "off"]


def write_line(line: str) -> None:
    """In a child: write one line to stdout, unbuffered."""
    os.write(1, f"{line}\n".encode())


def commands() -> Iterator[str]:
    """In a child: yield the parent's commands, and exit when the parent has gone."""
    # Unbuffered, since a thread that waits in `sys.stdin` holds a lock that Python needs to exit.
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        for line in stdin:
            yield line.decode().strip()
    os._exit(1)


def stop_event() -> threading.Event:
    """In a child: return an event that is set by any command."""
    event = threading.Event()

    def listen() -> None:
        for _ in commands():
            event.set()

    threading.Thread(target=listen, daemon=True).start()
    return event


def run_in_folder(name: str, run: Callable[[Path], list[str]]) -> int:
    """Call `run` with a new temporary folder, print its faults, and return an exit status.

    The folder is kept if there are faults, so that they can be looked into.
    """
    # Turn SIGTERM into an exception, so that the run ends its children on the way out.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    folder = Path(tempfile.mkdtemp(prefix=f"rbnb-{name}-"))
    faults = run(folder)
    for fault in faults:
        print(f"FAULT: {fault}")
    if faults:
        print(f"FAILED. The archive and what each process wrote are in {folder}")
        return 1
    shutil.rmtree(folder)
    print("PASSED")
    return 0
