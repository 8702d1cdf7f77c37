"""`rbnb run`: runs a pipeline or a Taskbus project. `rbnb bridge` runs its module here too."""

from __future__ import annotations

import gc
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.output import note, printable
from rbnb.system.processes import exit_by_signal

if TYPE_CHECKING:
    from rbnb.bridge.graph.spec import Module, ServerSpec

# Handling Taskbus packets allocates many tuples, but no reference cycles. At its default threshold,
# the garbage collector would take a fifth of the time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

grace = click.option(
    "--grace", metavar="DURATION", help="The wait before each signal that ends it.  [default: 2s]"
)
record = click.option(
    "--record",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep each run's command line, stdin, stdout and stderr, for `bridge playback`.",
)
writing = options.together(options.spool, options.allow_future)


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--check", is_flag=True, help="Validate it and print its graph, and start nothing.")
@click.option(
    "--modules",
    "places",
    multiple=True,
    type=options.PATH,
    metavar="DIR",
    help="A folder or a list of a project's modules.  [default: the project's folder]",
)
@click.option("--skip-missing", is_flag=True, help="Run a project without the modules it lacks.")
@click.option("--no-commands", is_flag=True, help="Pass no commands between a project's modules.")
@click.option("--fail-fast", is_flag=True, help="Stop all modules when one fails.")
@grace
@record
@writing
@click.option(
    "--data", type=options.PATH, help="The embedded server's folder.  [default: a temporary one]"
)
@click.option("--listen", metavar="HOST:PORT", help="Its address.  [default: a free local port]")
@options.ring_sizes
@options.server
def run(
    file: Path,
    check: bool,
    fail_fast: bool,
    data: Path | None,
    listen: str | None,
    server: options.Endpoint,
    **loading: Any,
) -> None:
    """Run a pipeline (.toml) or a Taskbus project (.tbj).

    It starts an embedded server, unless --server names one. $RBNB_SERVER does not.
    """
    prepare()
    from rbnb.bridge.graph.spec import ServerSpec

    embedded = click.get_current_context().params["server"] is None
    if not embedded and (data or listen):
        raise click.UsageError("--data and --listen are for the embedded server, not with --server")
    if embedded and loading["spool"]:
        raise click.UsageError("--spool is for a server that can be away, so it goes with --server")
    modules = _load(file, check, **loading)
    if check:
        return
    with ExitStack() as stack:
        where = ServerSpec(server)
        if embedded:
            own = stack.enter_context(rbnb.Server(data, listen=listen))
            where = ServerSpec(own.address, token="", tls=False)
            kept = f"in {own.data}" if data else "only until it ends; --data DIR keeps it"
            click.echo(f"rbnb is serving at {own.address} with its data {kept}")
        keeps_data = bool(data) or not embedded or any(module.server for module in modules)
        status = run_modules(modules, where, fail_fast=fail_fast, keeps_data=keeps_data)
    sys.exit(status)


def prepare() -> None:
    """Refuse to run on Windows, and make SIGTERM and SIGHUP raise `SystemExit`."""
    if sys.platform == "win32":
        raise click.ClickException("bridges need POSIX pipes and signals: on Windows, use WSL")
    # The exception also ends a program that is being asked for its descriptor, or played back.
    _on_ending_signals(exit_by_signal)


def run_modules(modules: Sequence[Module], server: ServerSpec, **policy: bool) -> int:
    """Run modules until they end or a signal stops them, and return the exit status."""
    from rbnb.bridge.runtime.runner import Runner

    runner, received = Runner(modules, server, note, **policy), list[int]()
    runner.open()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)

    def on_signal(number: int, frame: object) -> None:
        received.append(number)
        runner.interrupt()

    signal.signal(signal.SIGINT, on_signal)
    _on_ending_signals(on_signal)
    return runner.run() or (128 + received[0] if received else 0)


def _on_ending_signals(handler: Callable[[int, Any], object]) -> None:
    """Set the handler of SIGTERM and SIGHUP, except for a signal that is being ignored."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under `nohup`
            signal.signal(number, handler)


def _load(
    file: Path,
    check: bool,
    places: tuple[Path, ...],
    skip_missing: bool,
    no_commands: bool,
    **settings: Any,
) -> list[Module]:
    """Read a pipeline or a project, and return its modules. With `check`, also print the graph."""
    from rbnb.bridge.graph.pipeline_file import load_pipeline
    from rbnb.bridge.graph.spec import outline
    from rbnb.bridge.graph.taskbus_project import load_project
    from rbnb.bridge.runtime.runner import with_located_programs
    from rbnb.bridge.taskbus.library import Library

    settings["ring"] = {key: settings.pop(key) for key in options.RING_SIZES}
    settings = {key: value for key, value in settings.items() if value is not None}
    lacking: list[str] = []
    if file.suffix.lower() == ".tbj":
        library = Library(places or [file.parent])
        modules, lacking = load_project(
            file, library, skip_lacking=skip_missing, commands=not no_commands, **settings
        )
        for trouble in library.troubles if lacking else ():
            note(f"rbnb: {trouble}")
    elif places or skip_missing or no_commands:
        raise click.UsageError("--modules, --skip-missing and --no-commands are for .tbj projects")
    else:
        modules = load_pipeline(file, settings)
    if check:
        click.echo("\n".join(map(printable, outline(modules))))
    if lacking:
        text = f"{file} lacks modules: {', '.join(lacking)}"
        if not skip_missing:
            raise click.ClickException(f"{text} (--modules DIR says where they are)")
        note(f"rbnb: {text}; going on without them")
    return with_located_programs(modules)
