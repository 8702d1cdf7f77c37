"""What the commands that feed a ring share: options, and a source that outlives bad readings."""

from __future__ import annotations

import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

import rbnb
from rbnb.cli.options import F, clock, zone
from rbnb.model.plurals import counted

if TYPE_CHECKING:
    from rbnb.devices.readings.writer import ReadingWriter
    from rbnb.wire.endpoint import Endpoint

_PROBE_SECONDS = 2


def timing(command: F) -> F:
    """Gives the command `time_field`, `zone` and `clock`."""
    options = [
        click.option(
            "--time",
            "time_field",
            metavar="NAME|none",
            help="The field that has the time.  [default: one named like time or timestamp]",
        ),
        click.option("--timezone", "zone", type=zone, metavar="ZONE", help="For dates with none."),
        clock,
    ]
    for option in reversed(options):
        command = option(command)
    return command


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


def can_ask(server: Endpoint, spool: Path | None) -> bool:
    """Whether to ask the server what the ring holds. With a spool, a command starts without it."""
    if spool is None:
        return True
    with suppress(rbnb.Unavailable):
        with suppress(rbnb.Denied), rbnb.Sink(server) as sink:
            sink.sources("_log", timeout=_PROBE_SECONDS)
        return True
    return False


def channels_of(source: str, server: Endpoint) -> list[rbnb.ChannelInfo] | None:
    """None for a token that only writes."""
    with suppress(rbnb.Denied), rbnb.Sink(server) as sink:
        return sink.channels(f"{source}/**")
    return None


def frames_of(source: str, server: Endpoint) -> range:
    with suppress(rbnb.Error), rbnb.Sink(server) as sink:  # the token may only write
        return next((each.frames for each in sink.sources(source, timeout=2)), range(0))
    return range(0)


def stored(readings: ReadingWriter, noun: str) -> str:
    channels = counted(len(readings.written), "channel")
    verb = "stored or spooled" if readings.source.pending else "stored"
    return f"{verb} {counted(readings.stored, noun)} in {channels} of {readings.source.name}"
