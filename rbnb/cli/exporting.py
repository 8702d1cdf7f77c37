"""`rbnb export`."""

from __future__ import annotations

import math
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.look import check_exact_names
from rbnb.cli.output import counted, note, printable, progress
from rbnb.model.moments import moment

if TYPE_CHECKING:
    from rbnb.client.endpoint import Endpoint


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
