"""`rbnb push`: stores lines of text from stdin or a serial port."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import ExitStack, closing, suppress
from datetime import tzinfo
from fractions import Fraction
from pathlib import Path
from typing import Any

import click

import rbnb
from rbnb.cli import lookups, options
from rbnb.cli.output import describe_stored, note
from rbnb.cli.signals import stop_signals
from rbnb.model.time_arguments import moment

_BAUD = 9600


def _columns(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names) or len(set(names)) < len(names):
        raise click.BadParameter(f"{text!r} is not a list of different names, as time,temp,wind")
    return names


def _encoding(name: str) -> str:
    with suppress(LookupError, ValueError):
        if b"1,a\r\n".decode(name) == "1,a\r\n":
            return name
    raise click.BadParameter(f"{name!r} is not an encoding that extends ASCII, as latin-1 does")


@click.command()
@click.option("--source", required=True, metavar="NAME", help="The source to write.")
@click.option("--serial", "port", metavar="PORT", help="Read this port, and not stdin.")
@click.option(
    "--baud",
    type=click.IntRange(1, 2**31 - 1),
    metavar="N",
    help=f"The port's speed.  [default: {_BAUD}]",
)
@click.option(
    "--share-port", is_flag=True, help="Let programs that only send commands have the port open."
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(["csv", "json", "plotter"]),
    help="The form of the lines.  [default: found from them]",
)
@click.option(
    "--columns", type=_columns, metavar="A,B,…", help="CSV: names.  [default: header, or col1,…]"
)
@click.option("--encoding", type=_encoding, default="utf-8", metavar="NAME", show_default=True)
@options.reading_times
@click.option(
    "--rate", type=options.rate, metavar="HZ", help="Lines a second: time them by counting."
)
@click.option("--start", type=moment, metavar="TIME", help="With --rate, the first line's time.")
@click.option(
    "--backfill", is_flag=True, help="Store old lines, by their times, beside the live writer."
)
@options.allow_future
@options.spool
@options.ring_sizes
@options.server
def push(
    source: str,
    port: str | None,
    baud: int | None,
    share_port: bool,
    kind: str | None,
    columns: list[str] | None,
    encoding: str,
    time_field: str | None,
    zone: tzinfo | None,
    spool: Path | None,
    rate: Fraction | None,
    start: Any,
    backfill: bool,
    server: options.Endpoint,
    **settings: Any,
) -> None:
    """Store lines of CSV, JSON or name:value pairs, from stdin or a serial port."""
    from rbnb.devices.lines.fixed_rate import FixedRateWriter
    from rbnb.devices.lines.format_finder import FormatFinder
    from rbnb.devices.lines.inputs import SHARED, InputEvent, SerialPort, from_file, is_plain_file
    from rbnb.devices.lines.pusher import Pusher
    from rbnb.devices.readings.tally import Tally
    from rbnb.devices.readings.time_field import TimeFieldReader
    from rbnb.devices.readings.writer import LOST, ReadingWriter
    from rbnb.model.times import to_time

    for wrong, why in [
        (baud and not port, "--baud goes with --serial"),
        (share_port and not port, "--share-port goes with --serial"),
        (not (port or sys.stdin), "stdin is closed, and there is no --serial"),
        (columns and kind not in (None, "csv"), "--columns is for CSV"),
        (start is not None and not rate, "--start goes with --rate"),
        (backfill and rate and start is None, "--backfill with --rate needs --start"),
        (rate and time_field not in (None, "none"), "give --rate or --time, not both"),
    ]:
        if wrong:
            raise click.UsageError(why)
    begin = None if start is None else to_time(start)
    tally, baud = Tally(note), baud or _BAUD
    arrivals: Iterable[bytes | InputEvent]
    live: bool | None  # whether lines arrive as they are measured; None if that is unknown
    with ExitStack() as stack:
        if port:
            serial = stack.enter_context(closing(SerialPort(port, baud, shared=share_port)))
        # A pipe can wait for room in the queue. A serial port would overflow and lose data
        # unnoticed, so its frames are dropped here, where they are counted.
        settings |= {"on_full": "drop" if port else "block", "spool": spool, "wait": spool is None}
        writer = stack.enter_context(
            rbnb.Source(source, server, track_clock=True, backfill=backfill, **settings)
        )
        has_backlog, can_ask = writer.pending > 0, lookups.can_ask(server, spool)
        first_frame = lookups.frames_of(writer.name, server).stop if can_ask else 0
        stopped = stop_signals()
        channels = lookups.channels_of(writer.name, server) if can_ask else None
        readings = ReadingWriter(writer, channels, tally, stopped, backfill=backfill)
        if not (port or backfill or rate):  # the lines may be a log that was pushed before
            newest = lookups.newest_times(writer, server) if can_ask and channels is None else None
            is_known = not has_backlog and (channels is not None or newest is not None)
            readings.expect_repeats(newest or {}, is_known=is_known)
        if port:
            arrivals, live = serial.arrivals(tally, stopped), True
            advice = f"; a wrong --baud is the usual cause, and it is {baud}"
            tally.report(f"reading {port} at {baud} baud into {writer.name}")
        else:
            arrivals = from_file(sys.stdin.fileno(), stopped)
            live = False if is_plain_file(sys.stdin.fileno()) else None
            advice = "; it takes CSV, JSON Lines and name:value pairs with numbers in them"
            if sys.stdin.isatty():
                end = "Ctrl-Z" if sys.platform == "win32" else "Ctrl-D"
                tally.report(f"reading lines from the terminal, until {end}; --serial reads a port")
        timing = (
            FixedRateWriter(readings, tally, rate, begin, live=live)
            if rate
            else TimeFieldReader(tally, time_field, zone, required=backfill)
        )
        pusher = Pusher(readings, tally, FormatFinder(kind, columns), timing, encoding, advice)
        pusher.run(arrivals)
        readings.finish()
    if writer.dropped:
        tally.counts["frames of those dropped while the server was away"] = writer.dropped
    if tally.counts or readings.stored:
        tally.report_totals(describe_stored(readings, "line"))
    if can_ask and (held := lookups.frames_of(writer.name, server)).start > first_frame:
        tally.report(
            f"the ring holds only the newest {len(held):,} frames; --archive all keeps more"
        )
    if not (readings.stored or (has_backlog and not tally.counts)):
        raise click.ClickException(f"nothing could be read: {pusher.why_nothing()}")
    if writer.dropped or tally.counts[LOST] or tally.counts[SHARED]:
        sys.exit(1)
