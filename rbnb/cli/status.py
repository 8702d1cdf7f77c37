"""`rbnb status`: shows the server's disk, rings, mirrors and clients."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.output import describe_limits, describe_size, print_json, print_table, say
from rbnb.model.errors import Unavailable
from rbnb.model.plurals import counted

if TYPE_CHECKING:
    import numpy as np


@click.command()
@options.as_json
@options.server
def status(as_json: bool, server: options.Endpoint) -> None:
    """Show the disk, the rings and their rates, who is connected, and how far sinks lag."""
    from rbnb.model.info import fields_of

    if as_json:
        with rbnb.Admin(server) as admin:
            print_json(fields_of(admin.status()), indent=2)
        return
    failures, gap = list[Unavailable](), ""
    for address in server.addresses:  # each of a cluster's servers knows only its own clients
        try:
            with rbnb.Admin(replace(server, addresses=(address,))) as admin:
                _show(admin.status(), gap, address)
            gap = "\n"
        except Unavailable as error:
            failures.append(error)
    if failures:
        raise type(failures[0])("; ".join(map(str, failures)))


def _show(found: rbnb.Status, gap: str, address: str) -> None:
    """Print one server's status. `gap` is printed first, to separate it from the previous one."""
    from rbnb.model.limits import format_size as size

    click.echo(
        f"{gap}rbnb {found.version} at {address}, up for {_since(found.started)}\n"
        f"Disk:   {size(found.used_bytes)} used in a file of {size(found.file_bytes)};"
        f" room for {size(found.room_bytes)} more{_disk_forecast(found)}\n"
        f"Caches: {size(found.cache_bytes)} of {size(found.memory_bytes)}"
    )
    for link in found.links:
        say(f"Link:   {link}")
    for problem in found.problems:
        say(f"Problem: {problem}")
    click.echo()
    header = ["RING", "FRAMES", "SIZE", "DISK", "KEEPS", "HOLDS", "FRAMES/S", "RATE", "REPEATS"]
    print_table(header, [_ring_row(ring) for ring in found.rings])
    click.echo()
    if found.mirrors:
        print_table(["COPY", "OF", "MIRROR", "LAG", "LOST"], [*map(_copy_row, found.mirrors)])
        click.echo()
    if found.clients:
        header = ["CLIENT", "ADDRESS", "TOKEN", "FOR", "SOURCES", "LAG"]
        print_table(header, [_client_row(client) for client in found.clients])
    else:
        click.echo("No source or stream is connected.")


def _ring_row(ring: rbnb.RingStatus) -> list[str]:
    from rbnb.model.limits import format_size

    rates = [f"{ring.frames_per_second:,.1f}", f"{format_size(round(ring.bytes_per_second))}/s"]
    holds = "-"
    if ring.holds_seconds is not None:
        holds = "all" if math.isinf(ring.holds_seconds) else _rough_duration(ring.holds_seconds)
    size = [f"{ring.frames:,}", *describe_size(ring.sample_bytes, ring), describe_limits(ring)]
    return [ring.name, *size, holds, *rates, f"{ring.repeats:,}"]


def _disk_forecast(found: rbnb.Status) -> str:
    """Return the end of the sentence on disk space, which says when the disk will be full."""
    if not (found.room_bytes and found.default_max_bytes):  # an older server makes no forecast
        return ""
    if found.seconds_until_full is not None:
        return f", which is full in {_rough_duration(found.seconds_until_full)} at these rates"
    return ", which does not fill at these rates and limits"


def _copy_row(copy: rbnb.MirrorStatus) -> list[str]:
    """Return the table row of a ring that is a mirror's copy."""
    lag = _lag(copy.lag_frames, copy.lag) if copy.connected else "unknown"
    lost = counted(copy.lost, "frame") if copy.lost else "none"
    if copy.breaks:
        lost = f"{counted(copy.lost, 'frame')}, and the end of {counted(copy.breaks, 'ring')}"
    return [copy.ring, copy.source, "connected" if copy.connected else "away", lag, lost]


def _lag(frames: int, lag: float) -> str:
    return f"{counted(frames, 'frame')}, {_rough_duration(lag)}" if frames else "none"


def _client_row(client: rbnb.ClientStatus) -> list[str]:
    more = client.source_count - 3
    sources = ", ".join(client.sources[:3]) + (f" and {more:,} more" if more > 0 else "")
    lag = "-" if client.role == "source" else _lag(client.lag_frames, client.lag)
    since = _since(client.since)
    return [client.role, client.address, client.token_name or "-", since, sources or "-", lag]


def _since(moment: np.datetime64) -> str:
    """Format how long ago a time was."""
    from rbnb.model.times import to_time

    return _rough_duration(max(time.time() - to_time(moment) / 1e9, 0))


def _rough_duration(seconds: float) -> str:
    for unit, length in (("years", 365.25 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s"
