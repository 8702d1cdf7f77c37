"""`rbnb archive check`, `backup`, `compact` and `rebuild`, which work on a data folder directly."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rbnb.cli import options
from rbnb.cli.output import progress, say
from rbnb.model.plurals import counted

if TYPE_CHECKING:
    from rbnb.store import CheckReport


def _with_folder(command: Callable[..., None]) -> Callable[..., None]:
    """Add --data and --config, and pass the data folder that they name as `folder`."""

    @options.data
    @options.config
    @functools.wraps(command)
    def located(data: Path | None, config: Path | None, **others: Any) -> None:
        from rbnb.config.server import read_config

        command(folder=data or read_config(config).data or options.default_data(config), **others)

    return located


@click.group()
def archive() -> None:
    """Check, back up or tidy a data folder."""


@archive.command()
@_with_folder
def check(folder: Path) -> None:
    """Read everything against its checksums. The server may be running."""
    from rbnb.jobs.queue.keys import describe
    from rbnb.store import check_archive

    with progress("Checking", None, "B") as bar:
        findings = check_archive(folder, bar.update, describe)
    _report(findings, f"the archive in {folder}")


@archive.command()
@click.argument("target", type=options.PATH)
@_with_folder
def backup(target: Path, folder: Path) -> None:
    """Copy one moment of the archive to a new folder. The server may be running.

    The copy is a data folder: to restore it, serve it.
    """
    from rbnb.jobs.queue.keys import describe
    from rbnb.store import back_up

    with progress("Checking the copy", None, "B") as bar:
        findings = back_up(folder, target, bar.update, describe)
    _report(findings, f"the backup in {target}")


@archive.command()
@_with_folder
@click.option(
    "--drop-unopened", is_flag=True, help="First erase the rings that are too damaged to open."
)
@click.option("--no-compress", is_flag=True, help="Leave the blocks that are raw as they are.")
def compact(folder: Path, drop_unopened: bool, no_compress: bool) -> None:
    """Compress what is raw, and give the free space back to the disk. Stop the server first."""
    from rbnb.model.limits import format_size
    from rbnb.store import compact_archive, erase_unopened

    for damage in erase_unopened(folder) if drop_unopened else ():
        say(f"Erased {damage}.")
    with progress("Checking the copy", None, "B") as bar:
        before, after = map(
            format_size, compact_archive(folder, bar.update, compress=not no_compress)
        )
    say(f"Compacted the archive in {folder} from {before} to {after}.")


@archive.command()
@_with_folder
def rebuild(folder: Path) -> None:
    """Make the summaries and the order of late samples again. Stop the server first."""
    from rbnb.store import rebuild_summaries

    with progress("Summarizing", None, "B") as bar:
        rings = counted(rebuild_summaries(folder, bar.update), "ring")
    say(f"Rebuilt the summaries of {rings} in {folder}.")


def _report(findings: CheckReport, title: str) -> None:
    """Print the result of a check, and fail if it found damage."""
    say(*findings.problems)
    intact = f"{counted(findings.frames, 'frame')} in {counted(findings.rings, 'ring')}"
    if findings.problems:
        places = counted(len(findings.problems), "place")
        raise click.ClickException(f"{title} is damaged in {places}; it still holds {intact}")
    say(f"No damage: {title} holds {intact}.")
