"""`rbnb status`: shows the server's disk, rings, mirrors and clients."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from rbnb.cli import options
from rbnb.cli.output import describe_limits, print_json, print_table, say
from rbnb.model.errors import Unavailable
from rbnb.model.plurals import counted

if TYPE_CHECKING:
    from rbnb.wire import rbnb_pb2 as pb


@click.command()
@options.as_json
@options.server
def status(as_json: bool, server: options.Endpoint) -> None:
    """Show the disk, the rings and their rates, who is connected, and how far sinks lag."""
    from rbnb.client.admin import get_status

    if as_json:
        print_json(_fields(get_status(server)), indent=2)
        return
    failures, gap = list[Unavailable](), ""
    for address in server.addresses:  # each of a cluster's servers knows only its own clients
        try:
            _show(get_status(replace(server, addresses=(address,))), gap, address)
            gap = "\n"
        except Unavailable as error:
            failures.append(error)
    if failures:
        raise type(failures[0])("; ".join(map(str, failures)))


def _show(found: pb.Status, gap: str, address: str) -> None:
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
    header = ["RING", "FRAMES", "SIZE", "KEEPS", "HOLDS", "FRAMES/S", "RATE"]
    print_table(header, [_ring_row(ring) for ring in found.rings])
    click.echo()
    if copies := [ring for ring in found.rings if ring.HasField("mark")]:
        print_table(["COPY", "OF", "MIRROR", "LAG", "LOST"], [_copy_row(ring) for ring in copies])
        click.echo()
    if found.clients:
        header = ["CLIENT", "ADDRESS", "TOKEN", "FOR", "SOURCES", "LAG"]
        print_table(header, [_client_row(client) for client in found.clients])
    else:
        click.echo("No source or stream is connected.")


def _ring_row(ring: pb.RingStatus) -> list[str]:
    from rbnb.model.limits import format_size
    from rbnb.wire import rbnb_pb2 as pb
    from rbnb.wire.messages import decode_source_info

    keeps = describe_limits(decode_source_info(pb.SourceInfo(limits=ring.limits)))
    rates = [f"{ring.frames_per_second:,.1f}", f"{format_size(round(ring.bytes_per_second))}/s"]
    holds = "-"
    if ring.HasField("holds_seconds"):
        holds = "all" if math.isinf(ring.holds_seconds) else _rough_duration(ring.holds_seconds)
    size = format_size(ring.sample_bytes + ring.time_bytes)
    return [ring.name, f"{ring.frames:,}", size, keeps, holds, *rates]


def _disk_forecast(found: pb.Status) -> str:
    """Return the end of the sentence on disk space, which says when the disk will be full."""
    if not (found.room_bytes and found.default_max_bytes):  # an older server makes no forecast
        return ""
    if found.HasField("seconds_until_full"):
        return f", which is full in {_rough_duration(found.seconds_until_full)} at these rates"
    return ", which does not fill at these rates and limits"


def _copy_row(ring: pb.RingStatus) -> list[str]:
    """Return the table row of a ring that is a mirror's copy."""
    mark = ring.mark
    lag = _lag(mark.lag_frames, mark.lag) if ring.mirror_connected else "unknown"
    lost = counted(mark.lost, "frame") if mark.lost else "none"
    if mark.breaks:
        lost = f"{counted(mark.lost, 'frame')}, and the end of {counted(mark.breaks, 'ring')}"
    return [ring.name, mark.source, "connected" if ring.mirror_connected else "away", lag, lost]


def _lag(frames: int, lag: int) -> str:
    return f"{counted(frames, 'frame')}, {_rough_duration(lag / 1e9)}" if frames else "none"


def _client_row(client: pb.ClientStatus) -> list[str]:
    more = client.source_count - 3
    sources = ", ".join(client.sources[:3]) + (f" and {more:,} more" if more > 0 else "")
    lag = "-" if client.role == "source" else _lag(client.lag_frames, client.lag)
    since = _since(client.since)
    return [client.role, client.address, client.token_name or "-", since, sources or "-", lag]


def _since(moment: int) -> str:
    """Format how long ago a time was, given in nanoseconds since 1970."""
    return _rough_duration(max(time.time() - moment / 1e9, 0))


def _rough_duration(seconds: float) -> str:
    for unit, length in (("years", 365.25 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.1f} s"


def _forecast(message: Any, name: str) -> float | None:
    """Return a forecast in seconds, or None if it is unset or infinite, which JSON cannot hold."""
    seconds: float = getattr(message, name)
    return seconds if message.HasField(name) and seconds < math.inf else None


def _fields(found: pb.Status) -> dict[str, Any]:
    """Return the status for JSON, with the proto's names, times as text, and lags in seconds."""
    from rbnb.model.times import format_time

    def plain(message: Any, *names: str) -> dict[str, Any]:
        return {name: getattr(message, name) for name in names}

    rates = "frames_per_second", "bytes_per_second"
    return {
        "version": found.version,
        "started": format_time(found.started),
        **plain(found, "file_bytes", "used_bytes", "room_bytes", "cache_bytes", "memory_bytes"),
        "seconds_until_full": _forecast(found, "seconds_until_full"),
        "problems": list(found.problems),
        "rings": [
            plain(ring, "name", "frames", "sample_bytes", "time_bytes", *rates)
            | {"holds_seconds": _forecast(ring, "holds_seconds")}
            for ring in found.rings
        ],
        "links": list(found.links),
        "mirrors": [
            {"ring": ring.name, "connected": ring.mirror_connected}
            | plain(ring.mark, "source", "lost", "breaks", "lag_frames")
            | {"lag": ring.mark.lag / 1e9}
            for ring in found.rings
            if ring.HasField("mark")
        ],
        "clients": [
            plain(client, "role", "address", "token_name", "source_count", "lag_frames")
            | {"sources": list(client.sources), "since": format_time(client.since)}
            | {"lag": client.lag / 1e9}
            for client in found.clients
        ],
    }
