"""`rbnb mirror`: copies sources from one server to another."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from rbnb.cli import options
from rbnb.cli.signals import stop_signals
from rbnb.model.time_arguments import moment

if TYPE_CHECKING:
    from rbnb.config.mirror_spec import MirrorSpec


def _server_options(side: str, which: str) -> Callable[[Any], Any]:
    """Return the options for one of the two servers: its address, token and TLS."""
    return options.together(
        click.option(
            f"--{side}", f"{side}_address", metavar="HOST:PORT", required=True, help=which
        ),
        click.option(
            f"--{side}-token",
            metavar="TOKEN",
            help=f"Prefer $RBNB_{side.upper()}_TOKEN, which `ps` does not show.",
        ),
        click.option(
            f"--{side}-tls",
            metavar="FILE|on|off",
            help="Encrypt this side, as other commands' --tls does.  [default: $RBNB_TLS]",
        ),
    )


@click.command()
@click.argument("patterns", nargs=-1, required=True, metavar="PATTERN...")
@_server_options("from", "The origin.")
@_server_options("to", "The destination.")
@click.option("--prefix", default="", help="Put this before each source's name, as site1-.")
@click.option(
    "--start",
    type=moment,
    default="oldest",
    metavar="oldest|now|TIME",
    help="Where a new mirror begins. After that it goes on where it was.  [default: oldest]",
)
@click.option("--append", is_flag=True, help="Add to rings that hold other data.")
@click.option("--compress", is_flag=True, help="Compress with gzip, for a thin link.")
@click.option("--bandwidth", metavar="RATE", help="At most so much a second, as 20kB or 64kbit.")
@options.ring_sizes
def mirror(
    patterns: tuple[str, ...],
    prefix: str,
    start: Any,
    append: bool,
    compress: bool,
    bandwidth: str | None,
    **rest: Any,
) -> None:
    """Copy sources from one server to another as they grow, each frame once, until Ctrl-C.

    The sizes are those of the copies. With none, each copy takes those of its origin.
    """
    import asyncio

    from rbnb.config import mirror_spec
    from rbnb.model.limits import UNLIMITED, LimitsRequest

    origin, destination = _endpoint("from", rest), _endpoint("to", rest)
    if origin.addresses == destination.addresses:
        raise click.ClickException("a loop of mirrors: --from and --to are the same server")
    spec = mirror_spec.MirrorSpec(
        mirror_spec.to_selection(patterns),
        mirror_spec.to_prefix(prefix),
        mirror_spec.to_start(start),
        LimitsRequest.parse(**rest),
        compress,
        UNLIMITED if bandwidth is None else mirror_spec.to_bandwidth(bandwidth),
        append,
    )
    asyncio.run(_run(spec, origin, destination, stop_signals()))


def _endpoint(side: str, given: dict[str, Any]) -> options.Endpoint:
    """Remove one side's options from `given`, and return that server's endpoint.

    $RBNB_TOKEN is not used, since that would hand one server's token to the other.
    """
    from rbnb.wire.endpoint import resolve

    address, token, tls = (given.pop(f"{side}_{key}") for key in ("address", "token", "tls"))
    return resolve(address, token or os.environ.get(f"RBNB_{side.upper()}_TOKEN", ""), tls)


async def _run(
    spec: MirrorSpec,
    origin: options.Endpoint,
    destination: options.Endpoint,
    stopped: Callable[[], bool],
) -> None:
    """Run the mirror until `stopped` returns true, or raise the error that ends it."""
    import asyncio

    from rbnb.mirror.log import MirrorLog
    from rbnb.mirror.mirror import Mirror
    from rbnb.wire.links import Remote
    from rbnb.wire.transport import SettingHints

    def announce() -> None:
        names = ", ".join(spec.selection.texts)
        click.echo(f"Mirroring {names} from {origin.address} to {destination.address}")

    def hints(side: str) -> SettingHints:
        return SettingHints(f"--{side}-token or $RBNB_{side.upper()}_TOKEN", f"--{side}-tls")

    links = Remote(origin, hints("from")), Remote(destination, hints("to"), compress=spec.compress)
    log = MirrorLog(logging.getLogger("rbnb.mirror"))
    task = asyncio.create_task(Mirror(spec, *links, log, strict=True).run(announce))
    while not (stopped() or task.done()):
        await asyncio.wait([task], timeout=0.1)
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
