"""`rbnb demo`: a server with simulated sources and the built-in plugins."""

from __future__ import annotations

import time
from contextlib import ExitStack
from pathlib import Path

import click

import rbnb
from rbnb.cli import options, serve
from rbnb.cli.signals import server_stop_signals
from rbnb.model.address import DEFAULT_ADDRESS


@click.command()
@click.option(
    "--data", type=options.PATH, help="The folder of the archive.  [default: a temporary one]"
)
@serve.listen_option
@serve.http_option
@serve.no_auth_option
def demo(data: Path | None, listen: str | None, http: str | None, no_auth: bool) -> None:
    """Run a server with live example sources, and the built-in plugins."""
    from rbnb.cli.demo_sources import Simulation

    stopped = server_stop_signals()
    serve.prepare_process("warning")
    listen = listen or DEFAULT_ADDRESS
    http, remark = serve.choose_http(http, listen)
    with (
        rbnb.Server(data, listen=listen, http=http, no_auth=no_auth) as server,
        Simulation(server) as simulation,
        ExitStack() as plugins,
    ):
        where = "" if server.address == DEFAULT_ADDRESS else f" --server {server.address}"
        serve.announce(
            server,
            "The sources 'weather' and 'sound' are live. In another terminal, try:",
            f"  rbnb ls{where}",
            f"  rbnb tail weather{where}",
            f"  rbnb export sound/mic --last 5s -o tone.wav{where}",
            _start_plugins(server, plugins)
            or f"  rbnb export resample/rate=8000/sound/mic --last 5s -o slow.wav{where}",
            remark,
        )
        while not stopped():
            simulation.catch_up()
            time.sleep(0.02)


def _start_plugins(server: rbnb.Server, plugins: ExitStack) -> str:
    """Start the built-in plugins. Return a remark if one cannot run, or else ""."""
    from rbnb.plugins import builtin

    try:
        for name in builtin.NAMES:
            plugins.enter_context(rbnb.Plugin(name, builtin.handler_of(name), server, tls=False))
    except (ImportError, rbnb.InvalidArgument) as missing:
        return f"Not every plugin runs: {missing}"
    return ""
