"""`rbnb export`: writes a window of channels to a file or to stdout."""

from __future__ import annotations

import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.output import note, printable, progress, say, warn
from rbnb.model.names import source_of
from rbnb.model.plurals import counted
from rbnb.system.processes import exit_by_signal

_FORMATS = ("csv", "jsonl", "ndjson", "parquet", "npz", "wav", "flac", "folder")
_GAPS = ("close", "fill", "refuse")


@click.command()
@click.argument("patterns", nargs=-1, required=True, metavar="PATTERN...")
@options.window
@click.option("--last", metavar="DURATION", help="This long, back from each channel's newest.")
@click.option(
    "-o",
    "--output",
    type=click.Path(allow_dash=True, readable=False),
    default="-",
    help="A .csv, .jsonl, .parquet, .npz, .wav or .flac file, or DIR/ for a file for each blob."
    "  [default: stdout]",
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(_FORMATS, case_sensitive=False),
    help="For stdout, or a name with another suffix.  [default: by the suffix; csv on stdout]",
)
@click.option("--units", is_flag=True, help="CSV: add a row of units below the names.")
@click.option(
    "--gaps",
    type=click.Choice(_GAPS),
    help="What to do with gaps in WAV and FLAC.  [default: close, with a warning]",
)
@options.server
def export(
    patterns: tuple[str, ...],
    output: str,
    kind: str | None,
    units: bool,
    gaps: str | None,
    server: options.Endpoint,
    **window: Any,
) -> None:
    """Write a window of channels to a file. With no window, all that the ring holds."""
    from rbnb.formats.save import ExportOptions, save, write

    has_window = options.complete_window(window)
    to_stdout = output in ("-", "/dev/stdout")
    on_screen = to_stdout and sys.stdout.isatty()
    if on_screen and kind not in (None, "csv", "jsonl", "ndjson"):
        raise click.UsageError(f"{kind} is not for a terminal: give -o, or redirect the output")
    style = ExportOptions(kind or ("csv" if to_stdout else None), units, gaps)
    # Make SIGTERM raise an exception, so that the unfinished file is removed.
    signal.signal(signal.SIGTERM, exit_by_signal)
    with rbnb.Sink(server) as sink:
        # `_Tally` warns of expired samples instead: the sink does so only if a window has a start.
        with warnings.catch_warnings(action="ignore", category=rbnb.DataWarning):
            chunks = sink.request_chunks(patterns, **window)
        first = [next(chunks)]  # popped below, so that it is freed once it is written
        if not (channels := list(first[0])):
            raise click.ClickException(f"no channel matches {' or '.join(map(repr, patterns))}")
        total = None if has_window else _count_samples(sink, patterns, channels)
        with progress("Exporting", total, hidden=on_screen) as bar:
            tally = _Tally(chain(map(list.pop, [first]), chunks), bar.update)
            if to_stdout:
                style = style._replace(escape=printable if on_screen else str)
                write(tally, sys.stdout.buffer, style)
                sys.stdout.flush()
            else:
                save(tally, output, style)
    if not to_stdout:
        what = f"{counted(tally.samples, 'sample')} of {counted(len(channels), 'channel')}"
        say(f"Wrote {what} to {output}.")
    elif not tally.samples:
        note("The window has no samples.")


def _count_samples(sink: rbnb.Sink, patterns: Sequence[str], channels: list[str]) -> int | None:
    """Return how many samples the rings hold, or None if a channel is computed by a plugin."""
    stored = {info.name for info in sink.sources(patterns)}
    if all(source_of(name) in stored for name in channels):
        return sum(info.samples for info in sink.channels(patterns))
    return None


@dataclass
class _Tally:
    """Passes chunks on, counts their samples, and warns if the window's start has expired."""

    chunks: Iterable[rbnb.ChannelMap]
    report: Callable[[int], object]
    samples: int = 0

    def __iter__(self) -> Iterator[rbnb.ChannelMap]:
        from rbnb.formats.save import expiry_warning

        for number, chunk in enumerate(self.chunks):
            # Warn at once: the reader may leave early, and expiry may be why a format is refused.
            if number == 0 and (expiry := expiry_warning(chunk)):
                warn(expiry)
            yield chunk
            count = sum(map(len, chunk.values()))
            self.samples += count
            self.report(count)
