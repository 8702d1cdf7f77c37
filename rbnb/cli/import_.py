"""`rbnb import`: stores files in a ring, once or as they grow."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from glob import glob
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import rbnb
from rbnb.cli import options
from rbnb.cli.output import note, progress, say, warn
from rbnb.model.plurals import counted
from rbnb.model.time_arguments import moment, to_zone

if TYPE_CHECKING:
    from rbnb.importer.file_import import Importer
    from rbnb.importer.plan import ImportPlan
    from rbnb.importer.writer import ImportWriter

POLL_SECONDS = 0.5


def _encoding(text: str) -> str:
    try:
        "".encode(text)
    except LookupError:
        raise click.BadParameter(f"{text!r} is not an encoding such as cp1252 or utf-16") from None
    return text


def _paths(context: click.Context, argument: click.Parameter, names: Sequence[str]) -> list[Path]:
    """Turn the FILE arguments into paths, and check that each exists."""
    if sys.platform == "win32":  # Windows shells do not expand wildcards
        names = [found for name in names for found in _matches(name)]
    return [Path(str(click.Path(exists=True)(name, argument, context))) for name in names]


def _matches(name: str) -> list[str]:
    """Expand a name's wildcards. Only `*` and `?` count, since Windows names may hold brackets."""
    return sorted(glob(name.replace("[", "[[]"), recursive=True)) or [name]  # noqa: PTH207


@click.command("import")
@click.argument(
    "paths", nargs=-1, required=True, metavar="FILE...", type=click.Path(), callback=_paths
)
@click.option("--source", metavar="NAME", help="The source to write. Only --dry-run needs none.")
@click.option("--dry-run", is_flag=True, help="Show what would be stored, and store nothing.")
@click.option(
    "--replace", is_flag=True, help="Hide what the ring holds in the file's span of time."
)
@click.option("--follow", is_flag=True, help="Keep adding new rows, until Ctrl-C.")
@click.option(
    "--start",
    type=moment,
    metavar="TIME",
    help="When a file with no absolute time starts.  [default: so that it ends now]",
)
@click.option("--time", multiple=True, metavar="COLUMN", help="The time's column, or columns.")
@click.option(
    "--time-format",
    metavar="FORMAT",
    help="dmy, mdy, ymd, a form like '%d/%m/%Y %H:%M', a unit like ms, or excel.",
)
@click.option("--timezone", type=to_zone, metavar="ZONE", help="For times with none.")
@click.option("--rate", type=options.rate, metavar="HZ", help="Rows a second, if it has no times.")
@click.option(
    "--header-row", type=click.IntRange(0), metavar="LINE", help="The line of names; 0 if none."
)
@click.option("--missing", multiple=True, metavar="MARK", help="Stands for no value. Repeatable.")
@click.option("--encoding", type=_encoding, metavar="NAME", help="As cp1252.  [default: UTF-8]")
@click.option(
    "--columns",
    multiple=True,
    metavar="A,B",
    help="Only these columns. With no header, the names of all.",
)
@click.option("--skip-bad-rows", is_flag=True, help="Count rows that cannot be read, and go on.")
@options.allow_future
@options.ring_sizes
@options.server
def import_(
    paths: list[Path],
    source: str | None,
    dry_run: bool,
    replace: bool,
    follow: bool,
    start: Any,
    allow_future: bool,
    server: options.Endpoint,
    **table: Any,
) -> None:
    """Store tables, sound files or exports in a ring. A folder stands for its files."""
    from rbnb.client.source.source import ImpatientSource
    from rbnb.client.true_clock import TrueClock
    from rbnb.formats.tables.hints import Hints
    from rbnb.importer.file_import import Importer
    from rbnb.importer.ring_reader import RingReader
    from rbnb.importer.writer import ImportWriter
    from rbnb.model.limits import LimitsRequest
    from rbnb.model.names import writable_source_name
    from rbnb.model.times import to_time

    if source is None and not dry_run:
        raise click.UsageError("Missing option '--source'")
    if follow and (dry_run or replace):
        raise click.UsageError(
            f"give --follow or --{'dry-run' if dry_run else 'replace'}, not both"
        )
    name = "" if source is None else writable_source_name(source)
    sizes = {key: table.pop(key) for key in options.RING_SIZES}
    limits = LimitsRequest.parse(**sizes)
    hints = Hints(start=None if start is None else to_time(start), **table)
    connect = partial(ImpatientSource, name, server, allow_future=allow_future, **sizes)

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        admin = stack.enter_context(rbnb.Admin(server))
        ring = RingReader(stack.enter_context(rbnb.Sink(server)), name) if name else None
        importer = Importer(
            ring,
            hints,
            limits,
            allow_future,
            replace,
            progress,
            clock=TrueClock(server).read if name else _own_clock,
            default_bytes=lambda: admin.status().default_max_bytes,
        )
        writer = None
        if ring and not dry_run:
            writer = stack.enter_context(ImportWriter(ring, admin, connect))
        if writer and follow:
            _follow(importer, paths, writer)
        else:
            _import_once(importer, _files(paths), writer)


def _own_clock() -> tuple[int, int]:
    """Return this machine's time, and the latest time that a sample may have."""
    from rbnb.model.times import MAX_AHEAD

    return time.time_ns(), time.time_ns() + MAX_AHEAD


def _files(paths: Sequence[Path]) -> list[Path]:
    """Return the files to import, with folders expanded, and warn of files that are left out."""
    from rbnb.importer.files import files_in, others_in

    for others in filter(None, map(others_in, paths)):
        names = ", ".join(each.name for each in others[:5]) + ", ..." * (len(others) > 5)
        warn(f"left out of {others[0].parent}, as no table or sound file: {names}")
    if files := [*dict.fromkeys(file for path in paths for file in files_in(path))]:
        return files
    raise click.ClickException(f"{paths[0]} holds no table and no sound file")


def _import_once(importer: Importer, paths: list[Path], writer: ImportWriter | None) -> None:
    """Import the files, after checking that all of them fit. With no `writer`, it is a dry run."""
    from rbnb.importer.plan import count_line, notes_on_plans, total_of
    from rbnb.importer.survey import channel_lines, notes_on_files

    if len(paths) == 1:
        files = [importer.read(paths[0])]
        notes = files[0].notes
    else:
        files, empty = importer.read_several(paths)
        by_file = {path: ["It has no rows, and is left out."] for path in empty}
        notes = [*notes_on_files({each.path: each.notes for each in files} | by_file)]
    plans = importer.plan(files)
    total, notes = total_of(plans), [*notes, *notes_on_plans(plans, importer.source)]
    if writer:
        notes += _store(writer, plans, importer.source)
    if importer.ring:
        notes.append(count_line(plans))
    if not (total.filled or any(each.to_hide for each in plans)):
        notes.append("There is nothing new to store.")
    elif not writer:
        notes.append("This was a dry run, so nothing is stored.")
    say(*channel_lines(total, importer.source, values=not writer), *notes)


def _follow(importer: Importer, paths: Sequence[Path], writer: ImportWriter) -> None:
    """Import what is added to the files, until Ctrl-C."""
    from rbnb.importer.growing_files import FileFollower
    from rbnb.importer.overlap import Conflict
    from rbnb.importer.plan import notes_on_plans
    from rbnb.importer.survey import channel_lines, note_key
    from rbnb.model.errors import cause_of

    samples, shown, has_polled = 0, set[str](), False

    def store(plan: ImportPlan, notes: list[str]) -> None:
        nonlocal samples
        notes = [*notes, *notes_on_plans([plan], importer.source)]
        notes += _store(writer, [plan], importer.source)
        if not samples:
            say(*channel_lines(plan.survey, importer.source))
        samples += plan.survey.samples
        say(*(each for each in notes if note_key(each) not in shown))
        shown.update(map(note_key, notes))

    is_alone, refusals = len(paths) == 1 and not paths[0].is_dir(), dict[Path, str]()

    def on_refusal(path: Path, error: Exception) -> None:
        if isinstance(error, Conflict):  # its own advice is an option that --follow excludes
            advice = "if the file is right, import it once with --replace in place of --follow"
            error = Conflict(f"{cause_of(error)}: {advice}")
        if is_alone:
            raise error
        if refusals.get(path) != str(error):
            warn(f"{error}. The file is left out until it changes.")
        refusals[path] = str(error)

    follower = FileFollower(importer, paths, store, on_refusal)
    try:
        while True:
            try:
                follower.poll()
                has_polled = True
            except rbnb.Unavailable as error:
                if not (has_polled or samples):
                    raise
                note(f"rbnb: {error}; trying again")
            time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        say(f"Stored {counted(samples, 'sample')}; the same command goes on from there.")


def _store(writer: ImportWriter, plans: Sequence[ImportPlan], source: str) -> list[str]:
    """Store the plans' samples with a progress bar, and return notes for the user."""
    try:
        with progress("Importing", sum(each.survey.samples for each in plans)) as bar:
            return writer.store(plans, bar.update)
    except KeyboardInterrupt:
        note(f"rbnb: interrupted, so ring {source!r} may hold only the start of the file")
        raise
