"""`rbnb ring resize`, `clear`, `delete` and `rename`."""

from __future__ import annotations

from typing import Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.lookups import find_source
from rbnb.cli.output import confirm, describe_limits, say
from rbnb.model.plurals import counted


@click.group()
def ring() -> None:
    """Resize, clear, delete or rename a source's ring."""


@ring.command()
@click.argument("source")
@options.ring_sizes
@options.yes
@options.server
def resize(source: str, yes: bool, server: options.Endpoint, **sizes: Any) -> None:
    """Set a ring's limits. If frames would no longer fit, it asks before it drops them."""
    from rbnb.model.limits import LimitsRequest

    if not LimitsRequest.parse(**sizes).given():
        raise click.UsageError("give --cache, --archive, --max-bytes or --max-age")
    before = _find(server, source)
    with rbnb.Admin(server) as admin:
        if not yes and (loss := _loss_by_resizing(admin, before, sizes)):
            confirm(f"Resize ring {before.name!r}, and {loss}?", f"ring {before.name!r}")
        after = admin.resize(source, **sizes)
    click.echo(
        f"Ring {after.name!r} keeps {describe_limits(after)}. It holds"
        f" {counted(len(after.frames), 'frame')}, and has dropped"
        f" {after.frames.start - before.frames.start:,}."
    )


@ring.command()
@click.argument("source")
@options.yes
@options.server
def clear(source: str, yes: bool, server: options.Endpoint) -> None:
    """Drop all of a ring's frames. Its limits and its channels stay."""
    name = _confirmed("Clear", server, source, yes)
    with rbnb.Admin(server) as admin:
        admin.clear(name)
    click.echo(f"Cleared ring {name!r}.")


@ring.command()
@click.argument("source")
@options.yes
@options.server
def delete(source: str, yes: bool, server: options.Endpoint) -> None:
    """Remove a ring, with its frames and its channels."""
    name = _confirmed("Delete", server, source, yes)
    with rbnb.Admin(server) as admin:
        admin.delete(name)
    click.echo(f"Deleted ring {name!r}.")


@ring.command()
@click.argument("source")
@click.argument("new")
@options.server
def rename(source: str, new: str, server: options.Endpoint) -> None:
    """Give a ring another name. Its frames, its channels and its limits go with it."""
    if "/" in source:
        raise click.UsageError(f"{source!r} is no source: for a channel, use `rbnb channel rename`")
    before = _find(server, source)
    with rbnb.Admin(server) as admin:
        admin.rename(source, new)
    say(f"Renamed ring {before.name!r} to {new!r}.")
    if before.writer:
        say(
            f"Its writer, at {before.writer}, will start a new ring {before.name!r} unless you"
            " change the name there too."
        )


def _find(server: options.Endpoint, source: str) -> rbnb.SourceInfo:
    from rbnb.client.admin_requests import ring_name

    name = ring_name(source)
    with rbnb.Sink(server) as sink:
        return find_source(sink, name)


def _loss_by_resizing(admin: rbnb.Admin, info: rbnb.SourceInfo, sizes: dict[str, Any]) -> str:
    """Describe the frames that these limits would drop, or return "" if there are none."""
    from rbnb.model.times import format_time

    preview, losses = admin.preview_resize(info.name, **sizes), []
    if preview.frames:
        held = counted(max(len(info.frames), preview.frames + 1), "frame")
        until = "" if preview.until is None else f", up to {format_time(preview.until)}"
        losses.append(f"lose the oldest {preview.frames:,} of its {held}{until}")
    if sizes["archive"] == 0 and info.archive != 0 and info.frames:
        losses.append("lose all its frames when the server stops")
    return ", and ".join(losses)


def _confirmed(verb: str, server: options.Endpoint, source: str, yes: bool) -> str:
    """Return the ring's name, once the user has agreed to lose its frames."""
    info = _find(server, source)
    if not yes:
        frames = counted(len(info.frames), "frame")
        confirm(f"{verb} ring {info.name!r}, and lose its {frames}?", f"ring {info.name!r}")
    return info.name
