"""`rbnb serve` and `rbnb demo`."""

from __future__ import annotations

import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path

import click

import rbnb
from rbnb.model.address import DEFAULT_ADDRESS

_listen = click.option(
    "--listen",
    metavar="HOST:PORT",
    default=DEFAULT_ADDRESS,
    show_default=True,
    help="Where to serve; port 0 is any free one.",
)
_http = click.option(
    "--http",
    type=click.Choice(["off"]),
    expose_value=False,
    help="Serve no HTTP. This release never does.",
)


@click.command()
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    default="rbnb-data",
    show_default=True,
    help="The folder of the archive.",
)
@_listen
@_http
@click.option(
    "--memory",
    metavar="SIZE",
    default="512MiB",
    show_default=True,
    help="The budget for all caches together.",
)
def serve(data: Path, listen: str, memory: str) -> None:
    """Run the server, until Ctrl-C or SIGTERM."""
    stopped = _stop_signals()
    with rbnb.Server(data, listen=listen, memory=memory) as server:
        _announce(server)
        while not stopped():
            time.sleep(0.2)


@click.command()
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    help="The folder of the archive.  [default: a temporary one]",
)
@_listen
@_http
def demo(data: Path | None, listen: str) -> None:
    """Run a server with live example sources."""
    from rbnb.cli.simulation import Simulation

    stopped = _stop_signals()
    with rbnb.Server(data, listen=listen) as server, Simulation(server) as simulation:
        _announce(server)
        where = "" if server.address == DEFAULT_ADDRESS else f" --server {server.address}"
        click.echo(
            "The sources 'weather' and 'sound' are live. In another terminal, try:\n"
            f"  rbnb ls{where}\n"
            f"  rbnb tail weather{where}\n"
            f"  rbnb export sound/mic --last 5s -o tone.wav{where}"
        )
        while not stopped():
            simulation.catch_up()
            time.sleep(0.02)


def _announce(server: rbnb.Server) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", force=True)
    click.echo(f"rbnb is serving at {server.address} with its data in {server.data}")


def _stop_signals() -> Callable[[], bool]:
    """The handler only takes note, so a signal cannot break into a start or a stop."""
    received: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: received.append(number))
    return lambda: bool(received)
