"""Processes that a tool starts, gives orders to, watches and kills.

A child's stdout is a file, so what it has written there survives SIGKILL, and it never waits for a
reader. Its stdin carries orders, and the end of that tells it that its parent has gone.
"""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
PATIENCE_SECONDS = 60


class Stuck(Exception):
    """The run cannot go on as planned."""


def until(condition: Callable[[], T | None], what: str) -> T:
    """Poll until the condition gives something true, and return that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise Stuck(f"waited {PATIENCE_SECONDS} s in vain for {what}")
        time.sleep(0.01)
    return result


class Child:
    """`python -m ARGUMENTS`, which writes to `stem.out` and `stem.log`."""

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
        """What it has written since the last call, without a line that is not yet whole."""
        with self._output.open("rb") as output:
            output.seek(self._offset)
            whole, newline, _ = output.read().rpartition(b"\n")
        self._offset += len(whole) + len(newline)
        return whole.decode().splitlines()

    def served_address(self) -> str:
        """Wait for the first line of `rbnb serve`."""

        def announced() -> str | None:
            if self.ended:
                raise Stuck(self.obituary())
            found = re.search(rb"(127\.0\.0\.1:\d+).*\n", self._output.read_bytes())
            return found[1].decode() if found else None

        return until(announced, f"{self.name} to serve")

    def order(self, line: str) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # whoever watches the child reports its end
            self.process.stdin.write(f"{line}\n".encode())

    def kill(self) -> None:
        assert self.process.stdin
        self.process.kill()
        self.process.wait()
        self.process.stdin.close()

    def obituary(self) -> str:
        last = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"{self.name} ended with status {self.process.returncode}: {last}"


def serve_arguments(data: Path) -> list[str]:
    return ["serve", "--data", str(data), "--listen", "127.0.0.1:0", "--http", "off"]


def tell(line: str) -> None:
    """In a child: write one line, past every buffer of this process."""
    os.write(1, f"{line}\n".encode())


def orders() -> Iterator[str]:
    """In a child: the parent's orders. The process ends when the parent does."""
    # Unbuffered, since a thread that waits in `sys.stdin` holds a lock that Python needs to exit.
    with open(0, "rb", buffering=0, closefd=False) as stdin:
        for line in stdin:
            yield line.decode().strip()
    os._exit(1)


def stop_order() -> threading.Event:
    """In a child: an event that is set by any order."""
    ordered = threading.Event()

    def listen() -> None:
        for _ in orders():
            ordered.set()

    threading.Thread(target=listen, daemon=True).start()
    return ordered
