"""`rbnb tail`: prints frames as they arrive."""

from __future__ import annotations

from itertools import islice
from typing import Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.lookups import check_exact_names
from rbnb.cli.output import note, print_json, printable
from rbnb.model.plurals import counted
from rbnb.model.time_arguments import moment


@click.command()
@click.argument("patterns", nargs=-1, required=True, metavar="PATTERN...")
@click.option("--monitor", is_flag=True, help="Start with the newest, and skip ahead if behind.")
@click.option("--from", "start", type=moment, metavar="oldest|TIME", help="Start in the past.")
@click.option("-n", "--count", type=click.IntRange(0), help="Stop after this many frames.")
@click.option("--json", "as_json", is_flag=True, help="Print each frame whole, as a line of JSON.")
@options.server
def tail(
    patterns: tuple[str, ...],
    monitor: bool,
    start: Any,
    count: int | None,
    as_json: bool,
    server: options.Endpoint,
) -> None:
    """Follow channels live: a line for each sample, or for each frame of a run."""
    if monitor and start is not None:
        raise click.UsageError("--monitor starts with the newest frames, so it takes no --from")
    with rbnb.Sink(server) as sink:
        if monitor:
            stream = sink.monitor(patterns)
        else:
            stream = sink.subscribe(patterns, start=start, on_overrun="skip")
        if not sink.channels(patterns):
            try:
                check_exact_names(sink, patterns)
                note("No channel matches yet; waiting for one.")
            except rbnb.NotFound as error:
                note(f"Waiting, since there is {error}")
        for frame in islice(stream, count):
            if frame.skipped is None:
                note(f"{frame.source}: the ring was replaced, and frames may be lost")
            elif frame.skipped:
                note(f"{frame.source}: {counted(frame.skipped, 'frame')} skipped")
            print_frame(frame, as_json)


def print_frame(frame: rbnb.ChannelMap, as_json: bool, *, merged: bool = False) -> None:
    """Print a frame as JSON or as lines, which are sorted by channel or, if `merged`, by time."""
    if as_json:
        print_json(_frame_fields(frame))
        return
    from rbnb.model.series import by_version

    lines = [line for each in frame.values() for part in by_version(each) for line in _lines(part)]
    if merged:
        lines.sort(key=lambda line: line.partition(" ")[0])
    mark = "  (backfill)" if frame.backfill else "  (late)" if frame.late else ""
    click.echo("\n".join(line + mark for line in lines))


def channel_fields(frame: rbnb.ChannelMap) -> dict[str, Any]:
    """Return each channel's times and values, for JSON."""
    return {
        name: {"times": _times(series), "values": series.values.tolist()}
        for name, series in frame.items()
    }


def _times(series: rbnb.Series) -> list[str]:
    return [f"{time}Z" for time in series.times.astype(str)]


def _lines(series: rbnb.Series) -> list[str]:
    """Return a line for each sample, or one summary line for several samples at a steady rate."""
    import numpy as np

    from rbnb.model.series import channel_of

    if series.runs and len(series) > 1:
        rate = f" at {series.rate:.10g} Hz" if series.rate else ""
        shown = [f"{len(series):,} x {channel_of(series).type}{rate}"]
        times = [f"{series.times[0]}Z"]
    else:
        times, unit = _times(series), f" {series.unit}" if series.unit else ""
        if series.dtype == "blob":
            shown = [f"<{counted(len(value), 'byte')}>" for value in series.values]
        elif series.values.ndim > 1:
            texts = (np.array2string(value, threshold=16) for value in series.values)
            shown = [" ".join(text.split()) + unit for text in texts]
        else:
            shown = [str(value) + unit for value in series.values]
    pairs = zip(times, shown, strict=True)
    return [printable(f"{time}  {series.name}  {value}") for time, value in pairs]


def _frame_fields(frame: rbnb.ChannelMap) -> dict[str, Any]:
    return {
        "source": frame.source,
        "frame": frame.frames[0] if frame.frames else None,
        "skipped": frame.skipped,
        "late": frame.late,
        "backfill": frame.backfill,
        "channels": channel_fields(frame),
    }
