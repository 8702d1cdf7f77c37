"""`rbnb ring resize`, `clear` and `delete`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.lookups import find_source
from rbnb.cli.output import describe_limits
from rbnb.model.names import source_name
from rbnb.model.plurals import counted

if TYPE_CHECKING:
    from rbnb.model.limits import LimitsRequest

_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


@click.group()
def ring() -> None:
    """Resize, clear or delete a source's ring."""


@ring.command()
@click.argument("source")
@options.ring_sizes
@_yes
@options.server
def resize(source: str, yes: bool, server: options.Endpoint, **sizes: Any) -> None:
    """Set a ring's limits. If frames would no longer fit, it asks before it drops them."""
    from rbnb.client.admin import resize_ring
    from rbnb.model.limits import LimitsRequest

    limits = LimitsRequest.parse(**sizes)
    if not limits.given():
        raise click.UsageError("give --cache, --archive, --max-bytes or --max-age")
    before = _find(server, source)
    if not yes and (loss := _loss_by_resizing(server, before, limits)):
        _confirm(f"Resize ring {before.name!r}, and {loss}?", before.name)
    after = resize_ring(server, source, limits)
    click.echo(
        f"Ring {after.name!r} keeps {describe_limits(after)}. It holds"
        f" {counted(len(after.frames), 'frame')}, and has dropped"
        f" {after.frames.start - before.frames.start:,}."
    )


@ring.command()
@click.argument("source")
@_yes
@options.server
def clear(source: str, yes: bool, server: options.Endpoint) -> None:
    """Drop all of a ring's frames. Its limits and its channels stay."""
    from rbnb.client.admin import clear_ring

    name = _confirmed("Clear", server, source, yes)
    clear_ring(server, name)
    click.echo(f"Cleared ring {name!r}.")


@ring.command()
@click.argument("source")
@_yes
@options.server
def delete(source: str, yes: bool, server: options.Endpoint) -> None:
    """Remove a ring, with its frames and its channels."""
    from rbnb.client.admin import delete_ring

    name = _confirmed("Delete", server, source, yes)
    delete_ring(server, name)
    click.echo(f"Deleted ring {name!r}.")


def _find(server: options.Endpoint, source: str) -> rbnb.SourceInfo:
    name = source_name(source)
    with rbnb.Sink(server) as sink:
        return find_source(sink, name)


def _loss_by_resizing(
    server: options.Endpoint, info: rbnb.SourceInfo, limits: LimitsRequest
) -> str:
    """Describe the frames that these limits would drop, or return "" if there are none."""
    from rbnb.client.admin import preview_resize
    from rbnb.model.times import format_time

    preview, losses = preview_resize(server, info.name, limits), []
    if preview.frames:
        held = counted(max(len(info.frames), preview.frames + 1), "frame")
        until = f", up to {format_time(preview.until)}" if preview.HasField("until") else ""
        losses.append(f"lose the oldest {preview.frames:,} of its {held}{until}")
    if limits.archive == 0 and info.archive != 0 and info.frames:
        losses.append("lose all its frames when the server stops")
    return ", and ".join(losses)


def _confirmed(verb: str, server: options.Endpoint, source: str, yes: bool) -> str:
    """Return the ring's name, once the user has agreed to lose its frames."""
    info = _find(server, source)
    if not yes:
        frames = counted(len(info.frames), "frame")
        _confirm(f"{verb} ring {info.name!r}, and lose its {frames}?", info.name)
    return info.name


def _confirm(question: str, name: str) -> None:
    try:
        if click.confirm(question):
            return
    except click.Abort:
        click.echo()
    raise click.ClickException(f"ring {name!r} is unchanged; answer yes, or pass --yes")
