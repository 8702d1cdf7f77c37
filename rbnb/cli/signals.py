"""Signal handlers that let a long-running command stop cleanly."""

import signal
import time
from collections.abc import Callable


def stop_signals() -> Callable[[], bool]:
    """Handle the signals that end a command, and return a function that says whether one has come.

    The first signal only asks for a clean end. A Ctrl-C after it raises `KeyboardInterrupt`.
    """
    received: list[int] = []

    def on_signal(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, on_signal)
    signal.signal(signal.SIGTERM, on_signal)
    hangup = getattr(signal, "SIGHUP", None)
    if hangup and signal.getsignal(hangup) != signal.SIG_IGN:  # `nohup` ignores it
        signal.signal(hangup, on_signal)
    return lambda: bool(received)


def server_stop_signals() -> Callable[[], bool]:
    """Handle SIGINT and SIGTERM, and return a function that says whether one has come.

    Unlike with `stop_signals`, no second signal interrupts, since that could break the server's
    start or stop.
    """
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: received.append(number))
    return lambda: bool(received)


def wait_until(stopped: Callable[[], bool]) -> None:
    while not stopped():
        time.sleep(0.05)
