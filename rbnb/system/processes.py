"""Process helpers that also work on Windows: a program to run, its exit status, stop signals."""

import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, NoReturn


class Program(NamedTuple):
    """A command line, with the folder and the environment to run it in."""

    argv: tuple[str, ...]
    folder: Path | None = None  # the working directory
    environment: Mapping[str, str] = {}  # added to this process's environment


def describe_exit(status: int) -> str:
    """Describe a process's return code for a message. A negative one is a signal."""
    if status >= 0:
        return f"exit status {status}"
    return f"signal {-status} ({signal.strsignal(-status)})"


def exit_by_signal(number: int, frame: object) -> NoReturn:
    """A signal handler that raises `SystemExit`, so that `with` and `finally` blocks still run."""
    sys.exit(128 + number)


def treat_break_as_sigterm() -> None:
    """On Windows, handle Ctrl-Break as SIGTERM, since programs cannot send SIGTERM there."""
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, lambda number, frame: signal.raise_signal(signal.SIGTERM))
