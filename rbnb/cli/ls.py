"""`rbnb ls`: lists channels or sources."""

from __future__ import annotations

from typing import Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.lookups import check_exact_names
from rbnb.cli.output import describe_limits, describe_size, note, print_json, print_table


@click.command()
@click.argument("patterns", nargs=-1, metavar="[PATTERN]...")
@click.option("--sources", is_flag=True, help="List sources and their rings, and not channels.")
@options.as_json
@options.server
def ls(patterns: tuple[str, ...], sources: bool, as_json: bool, server: options.Endpoint) -> None:
    """List channels, with what the ring holds of each."""
    from rbnb.model.info import fields_of

    texts = patterns or ("**",)
    with rbnb.Sink(server) as sink:
        found: list[Any] = [*(sink.sources(texts) if sources else sink.channels(texts))]
        check_exact_names(sink, patterns)
    if as_json:
        print_json([fields_of(info) for info in found], indent=2)
    elif not found:
        whose = "that this token may read" if server.token else "yet"
        note("Nothing matches." if patterns else f"The server has no data {whose}.")
    elif sources:
        header = ["SOURCE", "FRAMES", "SIZE", "DISK", "KEEPS", "REPEATS"]
        header += ["WRITER", "SINKS", "OLDEST", "NEWEST"]
        print_table(header, [_source_row(info) for info in found])
    else:
        header = ["CHANNEL", "TYPE", "UNIT", "RATE", "SAMPLES", "OLDEST", "NEWEST"]
        print_table(header, [_channel_row(info) for info in found])


def _oldest_and_newest(info: rbnb.SourceInfo | rbnb.ChannelInfo) -> list[str]:
    return ["-" if time is None else f"{str(time)[:23]}Z" for time in (info.oldest, info.newest)]


def _source_row(info: rbnb.SourceInfo) -> list[str]:
    size = [f"{len(info.frames):,}", *describe_size(info.bytes, info), describe_limits(info)]
    use = [f"{info.repeats:,}", info.writer or "-", str(info.sinks)]
    return [info.name, *size, *use, *_oldest_and_newest(info)]


def _channel_row(info: rbnb.ChannelInfo) -> list[str]:
    from rbnb.model.channel import SampleType

    kind = str(SampleType(info.dtype or "-", info.shape or ()))
    rate = "-" if info.rate is None else f"{info.rate:.10g} Hz"
    unit = info.unit or "-"
    if former := [each for each in info.units if each and each != info.unit]:
        unit += f" (was {', '.join(former[-3:])})"
    return [info.name, kind, unit, rate, f"{info.samples:,}", *_oldest_and_newest(info)]
