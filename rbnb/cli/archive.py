"""`rbnb archive check`, `backup`, `compact` and `rebuild`, which work on a data folder directly."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from rbnb.cli import options
from rbnb.cli.output import printable, progress
from rbnb.model.plurals import counted

if TYPE_CHECKING:
    from rbnb.store import CheckReport


@click.group()
def archive() -> None:
    """Check, back up or tidy a data folder."""


@archive.command()
@options.data
@options.config
def check(data: Path | None, config: Path | None) -> None:
    """Read everything against its checksums. The server may be running."""
    from rbnb.jobs.queue.keys import describe
    from rbnb.store import check_archive

    folder = _folder(data, config)
    with progress("Checking", None, "B") as bar:
        findings = check_archive(folder, bar.update, describe)
    _report(findings, f"the archive in {folder}")


@archive.command()
@click.argument("target", type=click.Path(path_type=Path))
@options.data
@options.config
def backup(target: Path, data: Path | None, config: Path | None) -> None:
    """Copy one moment of the archive to a new folder. The server may be running.

    The copy is a data folder: to restore it, serve it.
    """
    from rbnb.jobs.queue.keys import describe
    from rbnb.store import back_up

    with progress("Checking the copy", None, "B") as bar:
        findings = back_up(_folder(data, config), target, bar.update, describe)
    _report(findings, f"the backup in {target}")


@archive.command()
@options.data
@options.config
@click.option(
    "--drop-unopened", is_flag=True, help="First erase the rings that are too damaged to open."
)
def compact(data: Path | None, config: Path | None, drop_unopened: bool) -> None:
    """Give the archive's free space back to the disk. Stop the server first."""
    from rbnb.model.limits import format_size
    from rbnb.store import compact_archive, erase_unopened

    folder = _folder(data, config)
    for damage in erase_unopened(folder) if drop_unopened else ():
        click.echo(printable(f"Erased {damage}."))
    with progress("Checking the copy", None, "B") as bar:
        before, after = map(format_size, compact_archive(folder, bar.update))
    click.echo(printable(f"Compacted the archive in {folder} from {before} to {after}."))


@archive.command()
@options.data
@options.config
def rebuild(data: Path | None, config: Path | None) -> None:
    """Make the summaries behind overviews again, from the samples. Stop the server first."""
    from rbnb.store import rebuild_summaries

    folder = _folder(data, config)
    with progress("Summarizing", None, "B") as bar:
        rings = counted(rebuild_summaries(folder, bar.update), "ring")
    click.echo(printable(f"Rebuilt the summaries of {rings} in {folder}."))


def _folder(data: Path | None, config: Path | None) -> Path:
    from rbnb.config.server import read_config

    return data or read_config(config).data or options.default_data(config)


def _report(findings: CheckReport, title: str) -> None:
    for problem in findings.problems:
        click.echo(printable(problem))
    sound = f"{counted(findings.frames, 'frame')} in {counted(findings.rings, 'ring')}"
    if findings.problems:
        places = counted(len(findings.problems), "place")
        raise click.ClickException(f"{title} is damaged in {places}; it still holds {sound}")
    click.echo(printable(f"No damage: {title} holds {sound}."))
