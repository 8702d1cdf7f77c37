"""`rbnb serve`: runs the server. `rbnb demo` shares its options and its startup helpers."""

from __future__ import annotations

import logging
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.signals import server_stop_signals
from rbnb.model.address import DEFAULT_ADDRESS, DEFAULT_HTTP_ADDRESS, split_address

_OPEN_FILES = 65_536  # the limit on open files to ask for
_ANY_PORT = "127.0.0.1:0"

listen_option = click.option(
    "--listen",
    metavar="HOST:PORT",
    help=f"Where to serve; port 0 is any free one.  [default: {DEFAULT_ADDRESS}]",
)
no_auth_option = click.option(
    "--no-auth",
    is_flag=True,
    help="Listen beyond loopback with no tokens: anyone can then read, write and delete.",
)
http_option = click.option(
    "--http",
    metavar="HOST:PORT|off",
    help=f"Where to serve the plot page and HTTP.  [default: {DEFAULT_HTTP_ADDRESS}]",
)


@click.command()
@options.config
@options.data
@listen_option
@http_option
@no_auth_option
@click.option("--memory", metavar="SIZE", help="The budget for all caches.  [default: 512MiB]")
@click.option("--max-disk", metavar="SIZE", help="Refuse frames once the archive holds this much.")
@click.option("--compress/--no-compress", default=None, help="Compress the archive.  [default: on]")
@click.option(
    "--cluster",
    metavar="nats://HOST:PORT[,…]",
    help="Be one server of the cluster whose rings are in this NATS JetStream.",
)
@click.option("--replicas", type=int, help="How many nodes of NATS hold each ring.  [default: 3]")
@click.option(
    "--log-level",
    type=click.Choice(["info", "warning", "error"], case_sensitive=False),
    help="What to log to stderr.  [default: warning]",
)
def serve(
    config: Path | None,
    data: Path | None,
    listen: str | None,
    http: str | None,
    log_level: str | None,
    **rest: Any,
) -> None:
    """Run the server, until Ctrl-C or SIGTERM. Options override the config file."""
    from rbnb.config.server import read_config

    stopped, settings = server_stop_signals(), read_config(config)
    prepare_process(log_level or settings.log_level)
    data = data or settings.data or options.default_data(config)
    listen = listen or settings.listen or DEFAULT_ADDRESS
    http, remark = choose_http(http or settings.http, listen)
    with rbnb.Server(data, listen=listen, http=http, config=settings, **rest) as server:
        announce(server, remark)
        while not stopped():
            time.sleep(0.2)


def prepare_process(log_level: str) -> None:
    """Set up logging, and raise the limit on open files."""
    line = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(format=line, level=log_level.upper(), force=True)
    if sys.platform != "win32":  # each stream has a socket, and the usual limit is 1,024
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def choose_http(given: str | None, listen: str) -> tuple[str, str]:
    """Return the HTTP address to use, and a remark for the user about it.

    With no `given` address, it takes any free port if the default one is in use, and turns HTTP off
    if the web extra is missing. So only an address that the user gave can keep the server from
    starting.
    """
    from rbnb.server.rpc.listen_address import listen_on
    from rbnb.web import require_extra

    if given:
        return given, ""
    try:
        require_extra()
        if split_address(listen)[1] == 0:
            return _ANY_PORT, ""
        listen_on(*split_address(DEFAULT_HTTP_ADDRESS)).close()
    except ImportError as missing:
        return "off", f"There is no page: {missing}"
    except rbnb.Unavailable as busy:
        return _ANY_PORT, f"The page has another port than usual: {busy}"
    return DEFAULT_HTTP_ADDRESS, ""


def announce(server: rbnb.Server, *remarks: str) -> None:
    """Print the addresses in one write, since a program may read one line and close the pipe."""
    first = f"rbnb is serving at {server.address} with its data in {server.data}"
    last = server.url and f"See the plots at {server.url}"
    click.echo("\n".join(filter(None, [first, *remarks, last])))
