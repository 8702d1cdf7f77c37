"""How a process is asked to end, and how it has ended, on every system."""

import signal
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Program(NamedTuple):
    argv: tuple[str, ...]
    folder: Path | None = None  # to run it in
    environment: Mapping[str, str] = {}  # on top of ours


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    return f"signal {-status} ({signal.strsignal(-status)})"


def treat_break_as_sigterm() -> None:
    """Windows cannot send SIGTERM. A program there stops another by sending it Ctrl-Break."""
    if sys.platform == "win32":
        signal.signal(signal.SIGBREAK, lambda number, frame: signal.raise_signal(signal.SIGTERM))
