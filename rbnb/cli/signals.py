"""Signal handlers that let a long-running command stop cleanly."""

import signal
import time
from collections.abc import Callable


def stop_signals() -> Callable[[], bool]:
    """The first signal asks for a clean end, and a Ctrl-C after it gives up."""
    received: list[int] = []

    def on_signal(number: int, frame: object) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, on_signal)
    signal.signal(signal.SIGTERM, on_signal)
    hangup = getattr(signal, "SIGHUP", None)
    if hangup and signal.getsignal(hangup) != signal.SIG_IGN:  # as under `nohup`
        signal.signal(hangup, on_signal)
    return lambda: bool(received)


def wait_until(stopped: Callable[[], bool]) -> None:
    while not stopped():
        time.sleep(0.05)
