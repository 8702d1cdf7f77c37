"""`rbnb ring resize`, `clear` and `delete`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.look import describe_limits
from rbnb.model.counts import counted

if TYPE_CHECKING:
    from rbnb.wire.endpoint import Endpoint

_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


@click.group()
def ring() -> None:
    """Resize, clear or delete a source's ring."""


@ring.command()
@click.argument("source")
@options.ring_sizes
@options.server
def resize(source: str, server: Endpoint, **sizes: Any) -> None:
    """Set a ring's limits. Frames that no longer fit are dropped."""
    from rbnb.client.admin import resize_ring
    from rbnb.model.limits import Wish

    wish = Wish.parse(**sizes)
    if not wish.given():
        raise click.UsageError("give --cache, --archive, --max-bytes or --max-age")
    before = _find(server, source)
    after = resize_ring(server, source, wish)
    click.echo(
        f"Ring {after.name!r} keeps {describe_limits(after)}. It holds"
        f" {counted(len(after.frames), 'frame')}, and has dropped"
        f" {after.frames.start - before.frames.start:,}."
    )


@ring.command()
@click.argument("source")
@_yes
@options.server
def clear(source: str, yes: bool, server: Endpoint) -> None:
    """Drop all of a ring's frames. Its limits and its channels stay."""
    from rbnb.client.admin import clear_ring

    name = _confirmed("Clear", server, source, yes)
    clear_ring(server, name)
    click.echo(f"Cleared ring {name!r}.")


@ring.command()
@click.argument("source")
@_yes
@options.server
def delete(source: str, yes: bool, server: Endpoint) -> None:
    """Remove a ring, with its frames and its channels."""
    from rbnb.client.admin import delete_ring

    name = _confirmed("Delete", server, source, yes)
    delete_ring(server, name)
    click.echo(f"Deleted ring {name!r}.")


def _find(server: Endpoint, source: str) -> rbnb.SourceInfo:
    from rbnb.model.names import not_found, source_name

    name = source_name(source)
    with rbnb.Sink(server) as sink:
        if found := sink.sources(name):
            return found[0]
        raise not_found("source", name, [info.name for info in sink.sources()])


def _confirmed(verb: str, server: Endpoint, source: str, yes: bool) -> str:
    info = _find(server, source)
    question = f"{verb} ring {info.name!r}, and lose its {counted(len(info.frames), 'frame')}?"
    try:
        if yes or click.confirm(question):
            return info.name
    except click.Abort:
        click.echo()
    raise click.ClickException(f"ring {info.name!r} is unchanged; answer yes, or pass --yes")
