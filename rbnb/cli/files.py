"""`rbnb import` and `rbnb export`."""

from __future__ import annotations

import math
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, tzinfo
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.look import check_exact_names
from rbnb.cli.output import counted, note, printable, progress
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


@click.command()
@click.argument("patterns", nargs=-1, required=True, metavar="PATTERN...")
@click.option("--start", type=moment, metavar="TIME", help="The window's first moment.")
@click.option("--end", type=moment, metavar="TIME", help="The moment after its last.")
@click.option("--duration", metavar="DURATION", help="Its length, as 2.5, 500ms or 2h.")
@click.option("--last", metavar="DURATION", help="This long, back from each channel's newest.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="A .csv or .wav file.  [default: CSV on stdout]",
)
@options.server
def export(patterns: tuple[str, ...], output: str, server: Endpoint, **window: Any) -> None:
    """Write a window of channels to a file. With no window, all that the ring holds."""
    from rbnb.formats.csv_writer import write_csv
    from rbnb.formats.saving import save

    given = {name for name, value in window.items() if value is not None}
    if given <= {"start"}:
        window["duration"] = math.inf
    if given <= {"duration"}:
        window["reference"] = "oldest"
    texts = options.patterns(patterns)
    # As an exception, SIGTERM lets the unfinished file be removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    on_screen = output == "-" and sys.stdout.isatty()
    with rbnb.Sink(server) as sink:
        check_exact_names(sink, patterns)
        chunks = sink.request_chunks(texts, **window)
        channels = sink.channels(texts)
        if not channels:
            raise click.ClickException(f"no channel matches {' or '.join(map(repr, patterns))}")
        total = None if given else sum(info.samples for info in channels)
        with progress("Exporting", total, hidden=on_screen) as bar:
            tally = _Tally(chunks, bar.update)
            if output == "-":
                sys.stdout.reconfigure(encoding="utf-8", newline="")  # type: ignore[union-attr]
                write_csv(tally, sys.stdout, printable if on_screen else str)
                sys.stdout.flush()
            else:
                save(tally, output)
    if output != "-":
        what = f"{counted(tally.samples, 'sample')} of {counted(len(channels), 'channel')}"
        click.echo(printable(f"Wrote {what} to {output}."))
    if "last" in given and tally.truncated:
        note("rbnb: warning: part of the window has expired: the ring has dropped its start")
    elif output == "-" and not tally.samples:
        note("The window has no samples.")


class _Tally:
    """Passes chunks on, and counts them for the progress bar and the summary."""

    def __init__(self, chunks: Iterable[rbnb.ChannelMap], report: Callable[[int], object]) -> None:
        self._chunks = chunks
        self._report = report
        self.samples = 0
        self.truncated = False

    def __iter__(self) -> Iterator[rbnb.ChannelMap]:
        for chunk in self._chunks:
            yield chunk
            count = sum(map(len, chunk.values()))
            self.samples += count
            self.truncated |= any(series.truncated for series in chunk.values())
            self._report(count)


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
