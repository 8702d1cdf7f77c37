"""Starting a program, and stopping it together with every process that it has started."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import IO

import psutil

from rbnb.model.errors import InvalidArgument
from rbnb.system import pipes
from rbnb.system.context_manager import ClosedOnExit
from rbnb.system.processes import Program

_POLL_SECONDS = 0.02
_KILL_SECONDS = 2.0  # how long to keep sending SIGKILL before giving up


def resolve_program(program: Program) -> Program:
    """Check that a program can be run, and return it with a command that will start it.

    A Python script that is not executable is run with this process's interpreter.
    """
    name, *arguments = program.argv
    if any("\0" in each for each in program.argv):
        raise InvalidArgument(f"an argument of {name!r} holds a NUL character")
    if program.folder and not program.folder.is_dir():
        raise InvalidArgument(f"cannot run {name!r}: there is no folder {program.folder}")
    path = ((program.folder or Path()) / name).absolute()
    if name.endswith(".py") and path.is_file() and not os.access(path, os.X_OK):
        return program._replace(argv=(sys.executable, str(path), *arguments))
    if os.sep not in name and shutil.which(name, path=program.environment.get("PATH")):
        return program
    if not path.is_file():
        shell = ". No shell runs it, so give each word apart" * (" " in name)
        raise InvalidArgument(f"there is no program {name!r}{shell}")
    if not os.access(path, os.X_OK):
        raise InvalidArgument(f"{path} is not executable")
    return program._replace(argv=(str(path), *arguments))


class ChildProcess(ClosedOnExit):
    """A running program and its descendants. Leaving the `with` block kills what is left of them.

    The program runs in a session of its own, so Ctrl-C reaches only this process, which can then
    stop the program in good order.
    """

    def __init__(
        self,
        program: Program,
        *,
        stdin: int | None,
        stdout: int | None,
        stderr: int = subprocess.PIPE,
    ) -> None:
        # Descendants inherit this environment variable, which identifies those that leave the
        # session.
        self._mark = f"RBNB_CHILD_{secrets.token_hex(8)}"
        try:
            self._process = process = subprocess.Popen(
                program.argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=program.folder,
                env={**os.environ, **program.environment, self._mark: "1"},
                start_new_session=True,
            )
        except OSError as error:
            name, cause = program.argv[0], error.strerror
            if isinstance(error, FileNotFoundError) and os.sep in name and Path(name).is_file():
                cause = "its #! line names no program, as when the file has Windows line ends"
            raise InvalidArgument(f"cannot run {name}: {cause}") from None
        self.pid = process.pid
        self._tree: set[psutil.Process] = set()
        # These are file descriptors, and whoever uses one must close it. Each is -1 unless it was
        # requested as a pipe.
        files = process.stdin, process.stdout, process.stderr
        self.stdin, self.stdout, self.stderr = map(_detached, files)
        for pipe in {self.stdin, self.stdout} - {-1}:
            pipes.widen(pipe)
        if self.stdin >= 0:
            os.set_blocking(self.stdin, False)

    def close(self) -> None:
        if self.status is None or self.process_tree():
            self.terminate(0, threading.Event())

    @property
    def status(self) -> int | None:
        """The program's exit status, or None while it runs."""
        return self._process.poll()

    def renice(self, level: int) -> None:
        with suppress(ProcessLookupError):
            os.setpriority(os.PRIO_PGRP, self.pid, level)

    def process_tree(self) -> list[psutil.Process]:
        """Return the program and those of its descendants that are still running."""
        self._process.poll()
        # Only a process that is younger than this one can be a descendant. The creation time is
        # read each time, since a step of the clock changes it.
        young, born = [], psutil.Process().create_time()
        for pid in psutil.pids():
            with suppress(psutil.Error, ProcessLookupError, PermissionError):
                process = psutil.Process(pid)
                if process.create_time() >= born and process.status() != psutil.STATUS_ZOMBIE:
                    young.append(process)
                    if self._is_ours(process):
                        self._tree.add(process)
        self._tree.intersection_update(young)
        return list(self._tree)

    def signal(self, number: int) -> None:
        """Send a signal to the whole process tree."""
        for process in self.process_tree():
            with suppress(psutil.Error):
                process.send_signal(number)

    def await_end(self, seconds: float, hurry: threading.Event) -> bool:
        """Wait for the whole tree to end. Return False if time runs out or `hurry` is set first."""
        deadline = monotonic() + seconds
        while self.status is None or self.process_tree():
            if monotonic() > deadline or hurry.wait(_POLL_SECONDS):
                return False
        return True

    def terminate(self, seconds: float, hurry: threading.Event) -> str:
        """Send SIGTERM to the tree, and SIGKILL after `seconds` or as soon as `hurry` is set.

        Returns "terminated" or "killed", to say which signal was needed.
        """
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)
        if self.await_end(seconds, hurry):
            return "terminated"
        deadline = monotonic() + _KILL_SECONDS
        while monotonic() < deadline:
            self.signal(signal.SIGKILL)  # again and again, since they may be forking
            if self.await_end(0.1, threading.Event()):
                break
        return "killed"

    def _is_ours(self, process: psutil.Process) -> bool:
        """Return whether a process is in the tree, by its session, parent or environment."""
        return (
            os.getsid(process.pid) == self.pid
            or any(process.ppid() == each.pid for each in self._tree)
            or self._mark in process.environ()
        )


def _detached(file: IO[bytes] | None) -> int:
    """Close a file object, and return a descriptor of the same pipe, or -1 for None."""
    if file is None:
        return -1
    with file:
        return os.dup(file.fileno())
