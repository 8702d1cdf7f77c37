"""`rbnb import`."""

from __future__ import annotations

from datetime import datetime, tzinfo
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.output import note, printable, progress
from rbnb.model.moments import moment

if TYPE_CHECKING:
    from rbnb.client.endpoint import Endpoint
    from rbnb.formats.recording import Recording


def _zone(text: str) -> tzinfo | None:
    from zoneinfo import ZoneInfo

    try:
        if text.startswith(("+", "-")) or text in ("Z", "UTC"):
            return datetime.strptime(text.replace("UTC", "Z"), "%z").tzinfo
        return ZoneInfo(text)
    except (KeyError, OSError, ValueError):
        raise click.BadParameter(
            f"{text!r} is not a zone such as Europe/Berlin or +01:00"
        ) from None


def _rate(text: str) -> Fraction:
    from rbnb.model.timing import to_rate

    try:
        return to_rate(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"{text!r} is not a rate such as 100, 0.5 or 1/60") from None


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--source", required=True, metavar="NAME", help="The source to write.")
@click.option(
    "--start",
    type=moment,
    metavar="TIME",
    help="When a file with no absolute time starts.  [default: so that it ends now]",
)
@click.option("--time", "time_column", metavar="COLUMN", help="CSV: the column of times.")
@click.option("--timezone", "zone", type=_zone, metavar="ZONE", help="CSV: for times with none.")
@click.option("--rate", type=_rate, metavar="HZ", help="CSV: rows a second, if it has no times.")
@click.option("--allow-future", is_flag=True, help="Accept times over an hour ahead.")
@options.ring_sizes
@options.server
def import_(
    file: Path,
    source: str,
    start: Any,
    time_column: str | None,
    zone: tzinfo | None,
    rate: Fraction | None,
    allow_future: bool,
    server: Endpoint,
    **sizes: Any,
) -> None:
    """Store a WAV or a CSV file in a ring."""
    from rbnb.model.names import writable_source_name
    from rbnb.model.times import format_time

    source = writable_source_name(source)
    recording = _open(file, source, start, time_column=time_column, zone=zone, rate=rate)
    with rbnb.Sink(server) as sink:
        _check_fit(recording, source, sink.channels(f"{source}/**"), allow_future)
        with rbnb.Source(source, server, allow_future=allow_future, **sizes) as writer:
            first_frame = sink.sources(source)[0].frames.stop
            try:
                _store(recording, writer)
            except KeyboardInterrupt:
                note(f"rbnb: interrupted, so ring {source!r} may hold only the start of the file")
                raise
        held = sink.sources(source)[0].frames
    for name, content in recording.contents.items():
        times = f"{format_time(content.first_time)} to {format_time(content.last_time)}"
        click.echo(
            printable(f"{source}/{name}: {content.samples:,} x {content.channel.type}, {times}")
        )
    for text in recording.notes:
        click.echo(printable(text))
    if held.start > first_frame:
        raise click.ClickException(
            f"ring {source!r} is too small, and has kept only {len(held):,} of the file's"
            f" {held.stop - first_frame:,} frames: clear it, and import with --archive all"
        )


def _open(file: Path, source: str, start: Any, **table: Any) -> Recording:
    from rbnb.formats.csv_reader import CsvRecording
    from rbnb.model.times import to_time

    begin = None if start is None else to_time(start)
    if not file.is_file():
        raise click.ClickException(f"{file} is not a plain file, and an import reads it twice")
    if file.suffix.lower() in (".wav", ".wave"):
        from rbnb.formats.wav import WavRecording

        if any(value is not None for value in table.values()):
            raise click.UsageError("--time, --timezone and --rate are for CSV files")
        return WavRecording(file, begin)
    with progress("Checking", None, " rows") as bar:
        return CsvRecording(file, source, start=begin, progress=bar.update, **table)


def _check_fit(
    recording: Recording, source: str, held: list[rbnb.ChannelInfo], allow_future: bool
) -> None:
    """Refuse now what the ring would refuse halfway through."""
    from time import time_ns

    from rbnb.model.channel import Channel
    from rbnb.model.times import MAX_AHEAD, MAX_TIME, MIN_TIME, format_time, to_time

    known = {info.name: info for info in held}
    for short, content in recording.contents.items():
        name = f"{source}/{short}"
        if content.first_time < MIN_TIME or content.last_time > MAX_TIME:
            raise click.ClickException(f"{name} would reach outside the years 1678 to 2261")
        if content.last_time > time_ns() + MAX_AHEAD and not allow_future:
            raise click.ClickException(
                f"{name} would end over an hour ahead, at {format_time(content.last_time)};"
                " pass --allow-future if that is meant"
            )
        if info := known.get(name):
            Channel(info.dtype, info.shape).updated(name, content.channel)
            bits = content.channel.attributes.get("bits")
            if bits and (had := info.attributes.get("bits", bits)) != bits:
                raise click.ClickException(
                    f"{name} has {had}-bit samples, not {bits}-bit; choose another --source"
                )
            if info.newest is not None and content.first_time < to_time(info.newest):
                raise click.ClickException(
                    f"time would go back: the file starts at {format_time(content.first_time)},"
                    f" but {name} reaches {format_time(info.newest)}; choose another --source"
                )


def _store(recording: Recording, writer: rbnb.Source) -> None:
    for name, content in recording.contents.items():
        channel = content.channel
        writer.register(
            name, dtype=channel.dtype, shape=channel.shape, attributes=channel.attributes
        )
    with progress("Importing", sum(each.samples for each in recording.contents.values())) as bar:
        for parts in recording.frames():
            frame = rbnb.ChannelMap()
            for name, samples in parts.items():
                frame.put(
                    name, samples.values, time=samples.time, times=samples.times, rate=samples.rate
                )
            writer.flush(frame)
            bar.update(sum(len(samples.values) for samples in parts.values()))
