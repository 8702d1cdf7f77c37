"""Starts child processes quickly, by forking them from a process that has already imported rbnb.

A run starts dozens of children, and each would spend longer on importing than on its work. No gRPC
channel or server exists before a fork, and each child is a process of its own, which can be killed
like any other.
"""

import multiprocessing
import multiprocessing.util
import os
import runpy
import signal
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

from tools.children import Child

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["rbnb.cli", "rbnb.server_lifecycle", "rbnb.client.sink", "rbnb.client.source.source", __name__]
)
# A child's exit status can be read only once, but several threads ask for it: the relays' threads,
# and `multiprocessing` whenever it starts a process.
_LOCK = threading.RLock()


class Fork(Child):
    """A `Child` that is started by the fork server."""

    def __init__(self, stem: Path, module: object, *arguments: object) -> None:
        self.name = stem.name
        self.log = stem.with_suffix(".log")
        self._output = stem.with_suffix(".out")
        self._offset = 0
        for path in (self._output, self.log):
            path.write_bytes(b"")
        words = [str(each) for each in (module, *arguments)]
        self.process = _Process(words, self._output, self.log)  # type: ignore[assignment]


class _Process:
    """A forked process, with the part of `subprocess.Popen`'s interface that `Child` uses."""

    def __init__(self, words: list[str], output: Path, log: Path) -> None:
        # numpy would start a thread for each core, and a process with threads should not fork.
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        theirs, ours = _CONTEXT.Pipe(duplex=False)
        self.returncode: int | None = None
        with _LOCK, theirs, ours:
            self._process = _CONTEXT.Process(target=_run, args=(words, theirs, output, log))
            _use_short_socket_path()
            self._process.start()
            self.stdin = os.fdopen(os.dup(ours.fileno()), "wb", buffering=0)

    def poll(self) -> int | None:
        with _LOCK:
            if self.returncode is None and self._process.exitcode is not None:
                self.returncode = self._process.exitcode
                self._process.close()  # or a long run would use up its descriptors
            return self.returncode

    def send_signal(self, number: int) -> None:
        with _LOCK, suppress(ProcessLookupError):
            if self.poll() is None and self._process.pid:
                os.kill(self._process.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def wait(self) -> None:
        with _LOCK:
            if self.poll() is None:
                self._process.join()
                self.poll()


def _run(words: list[str], commands: Connection, output: Path, log: Path) -> None:
    """In the child: redirect the standard streams, and run a module as `python -m` does."""
    with commands, output.open("wb") as out, log.open("wb") as errors:
        for number, descriptor in enumerate([commands.fileno(), out.fileno(), errors.fileno()]):
            os.dup2(descriptor, number)
    sys.argv[:] = words
    runpy.run_module(words[0], run_name="__main__", alter_sys=True)


def _use_short_socket_path() -> None:
    """Keep the fork server's socket out of `TMPDIR`, since a socket's path can have 107 bytes."""
    before, tempfile.tempdir = tempfile.tempdir, "/tmp"
    try:
        multiprocessing.util.get_temp_dir()  # made once, and removed at exit
    finally:
        tempfile.tempdir = before
