"""`rbnb import`: stores files in a ring, once or as they grow."""

from __future__ import annotations

import signal
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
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
    from rbnb.model.limits import LimitsRequest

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
    follow: bool,
    start: Any,
    allow_future: bool,
    server: options.Endpoint,
    **table: Any,
) -> None:
    """Store tables, sound files or exports in a ring. A folder stands for its files."""
    from rbnb.client.true_clock import TrueClock
    from rbnb.formats.tables.hints import Hints
    from rbnb.importer.file_import import Importer
    from rbnb.model.limits import LimitsRequest
    from rbnb.model.names import writable_source_name
    from rbnb.model.times import to_time

    if source is None and not dry_run:
        raise click.UsageError("Missing option '--source'")
    if follow and dry_run:
        raise click.UsageError("give --follow or --dry-run, not both")
    name = "" if source is None else writable_source_name(source)
    sizes = {key: table.pop(key) for key in options.RING_SIZES}
    limits = LimitsRequest.parse(**sizes)
    hints = Hints(start=None if start is None else to_time(start), **table)
    connect = partial(rbnb.Source, name, server, allow_future=allow_future, **sizes)

    def default_bytes() -> int:
        with rbnb.Admin(server) as admin:
            return admin.status().default_max_bytes

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with rbnb.Sink(server) if name else nullcontext() as sink:
        clock = TrueClock(server).read if name else _own_clock
        importer = Importer(name, hints, allow_future, sink, progress, clock, default_bytes)
        if follow:
            _follow(importer, paths, limits, connect)
        else:
            _import_once(importer, _files(paths), limits, None if dry_run else connect)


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


def _import_once(
    importer: Importer,
    files: list[Path],
    limits: LimitsRequest,
    connect: Callable[[], rbnb.Source] | None,
) -> None:
    """Import the files, after checking that all of them fit. With no `connect`, it is a dry run."""
    from rbnb.importer.file_import import CheckedFiles
    from rbnb.importer.plan import check_room
    from rbnb.importer.survey import Survey, channel_lines, notes_on_files

    if len(files) == 1:
        plan = importer.fit(importer.read(files[0]))
        survey, notes = plan.survey, plan.all_notes
        plans: Iterable[ImportPlan] = [plan]
    else:
        batch = CheckedFiles.check(importer, files)
        survey, notes = batch.survey, [*notes_on_files(batch.notes)]
        plans = batch.plans(importer)
    if importer.sink:
        check_room(survey, importer.sink, importer.source, limits, importer.default_bytes)
    if not survey.filled:
        notes.append("There is nothing new to store.")
    elif connect:
        survey = Survey()
        with connect() as writer:
            for plan in plans:
                added = _store(importer, plan, writer)
                notes += [each for each in added if len(files) == 1 or each not in notes]
                survey.extend(plan.survey)
    else:
        notes.append("This was a dry run, so nothing is stored.")
    say(*channel_lines(survey, importer.source, values=not connect), *notes)


def _follow(
    importer: Importer,
    paths: Sequence[Path],
    limits: LimitsRequest,
    connect: Callable[[], rbnb.Source],
) -> None:
    """Import what is added to the files, until Ctrl-C."""
    from rbnb.importer.growing_files import FileFollower
    from rbnb.importer.plan import check_room
    from rbnb.importer.survey import Survey, channel_lines, note_key

    assert importer.sink
    follower, total, shown = FileFollower(importer, paths), Survey(), set[str]()
    writer: rbnb.Source | None = None  # opened late, so that a refused file creates no ring
    try:
        while True:
            try:
                for plan in follower.plans():
                    check_room(
                        plan.survey, importer.sink, importer.source, limits, importer.default_bytes
                    )
                    writer = writer or connect()
                    notes = [*plan.all_notes, *_store(importer, plan, writer)]
                    if not total.contents:
                        say(*channel_lines(plan.survey, importer.source))
                    total.extend(plan.survey)
                    say(*(each for each in notes if note_key(each) not in shown))
                    shown.update(map(note_key, notes))
            except rbnb.Unavailable as error:
                if writer is None:
                    raise
                note(f"rbnb: {error}; trying again")
            time.sleep(POLL_SECONDS)
    except KeyboardInterrupt:
        samples = sum(each.samples for each in total.contents.values())
        say(f"Stored {counted(samples, 'sample')}; the same command goes on from there.")
    finally:
        if writer:
            writer.close()


def _store(importer: Importer, plan: ImportPlan, writer: rbnb.Source) -> list[str]:
    """Store one plan's samples with a progress bar, and return notes for the user."""
    from rbnb.importer.plan import store

    assert importer.sink
    samples = sum(each.samples for each in plan.survey.contents.values())
    try:
        with progress("Importing", samples) as bar:
            return store(plan, writer, importer.sink, bar.update)
    except KeyboardInterrupt:
        note(f"rbnb: interrupted, so ring {importer.source!r} may hold only the start of the file")
        raise
