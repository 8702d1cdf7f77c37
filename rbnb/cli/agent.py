"""`rbnb agent`: runs the server's jobs for the tasks in a file."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import click

from rbnb.cli import options
from rbnb.cli.output import say
from rbnb.cli.signals import stop_signals


@click.command()
@click.argument("file", type=options.PATH)
@options.server
def agent(file: Path, server: options.Endpoint) -> None:
    """Run the server's jobs for the tasks in a TOML file, until Ctrl-C or SIGTERM.

    It then ends the jobs that it runs, and hands them back. SIGHUP makes it reread the file.
    """
    if sys.platform == "win32":
        raise click.ClickException("this needs POSIX pipes and signals: on Windows, use WSL")
    from rbnb.jobs.agent.agent import Agent
    from rbnb.jobs.agent.attempt import PREFIX

    for name in [name for name in os.environ if name.startswith(PREFIX)]:
        del os.environ[name]  # if a job started this agent, its variables must not reach other jobs
    stopped, hangups = stop_signals(), list[int]()
    signal.signal(signal.SIGHUP, lambda number, frame: hangups.append(number))
    with closing(Agent(file, server, _credentials(server), _try_say)) as running:
        while not (stopped() or running.failure):
            if hangups:
                hangups.clear()
                running.reload()
            time.sleep(0.05)
    if running.failure:
        raise running.failure


def _credentials(server: options.Endpoint) -> dict[str, str]:
    """Return the variables with which jobs reach the server, with absolute paths for TLS files."""
    names = ("RBNB_TLS", "RBNB_TLS_CERTIFICATE", "RBNB_TLS_KEY")
    files = {name: os.environ.get(name) for name in names}
    files["RBNB_TLS"] = click.get_current_context().params["tls"] or files["RBNB_TLS"]
    return {"RBNB_TOKEN": server.token} | {
        name: text if text in ("on", "off") else str(Path(text).expanduser().absolute())
        for name, text in files.items()
        if text
    }


def _try_say(text: str) -> None:
    with suppress(OSError):  # the agent goes on if its terminal has closed
        say(text)
