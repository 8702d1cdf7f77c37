"""The entry point for exports: chooses a format, and writes series to a file, folder or stream."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rbnb.formats.libraries import require_pyarrow, require_soundfile
from rbnb.formats.metadata import with_one_version
from rbnb.formats.table_writers.csv_writer import write_csv
from rbnb.formats.table_writers.json_writer import write_json_lines
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import a_few
from rbnb.model.series import Series, channel_of, timing_of
from rbnb.system.atomic_files import move_into_place, partial_path

Chunks = Iterable[Mapping[str, Series]]

_SOUND_FORMATS = ("wav", "flac")
_FILE_FORMATS = ("csv", "jsonl", "parquet", "npz", *_SOUND_FORMATS)
_ALIASES = {"ndjson": "jsonl"}


class ExportOptions(NamedTuple):
    """How to write an export.

    With no `format`, the destination's name decides. `units` adds a row of units to CSV. `gaps` is
    "close", "fill" or "refuse", for sound. `escape` is applied to the text in CSV and JSON Lines.
    """

    format: str | None = None
    units: bool = False
    gaps: str | None = None
    escape: Callable[[str], str] = str


def save(chunks: Chunks, destination: str | os.PathLike[str], options: ExportOptions) -> None:
    """Write chunks to a file or folder. It appears only once it is whole, so a failure leaves none.

    There must be at least one chunk. All have the same channels, and they go forward in time. Their
    series carry the metadata of the whole window, as those of a request do.
    """
    given, rest = os.fspath(destination), map(with_one_version, chunks)
    first = [next(rest)]
    kind = options.format or _format_for(given, first[0])
    options = checked_options(options._replace(format=kind))
    chunks = chain(map(list.pop, [first]), rest)  # popped, to free the first chunk once it is used
    path = Path(given)
    if options.format == "folder":
        from rbnb.formats.blob_folder import write_folder

        write_folder(_with_times(chunks), path)
    elif _names_a_folder(given):
        raise InvalidArgument(f"{given} is a folder, and {options.format} is written to a file")
    elif path.exists() and not path.is_file():  # a pipe or a device, which must not be replaced
        with path.open("wb") as file:
            write(chunks, file, options)
    else:
        _write_atomically(chunks, path, options)


def write(
    chunks: Chunks, file: BinaryIO, options: ExportOptions, scratch: Path | None = None
) -> None:
    """Write chunks to an open stream, which need not be seekable.

    Formats that need temporary files make them in `scratch`, or else in the system's folder.
    """
    options, chunks = checked_options(options), map(with_one_version, chunks)
    if options.format == "csv":
        write_csv(chunks, file, units=options.units, escape=options.escape)
    elif options.format == "jsonl":
        write_json_lines(_with_times(chunks, time_column=True), file, escape=options.escape)
    elif options.format == "parquet":
        from rbnb.formats.table_writers.parquet_writer import write_parquet

        write_parquet(_with_times(chunks, time_column=True), file)
    elif options.format == "folder":
        raise InvalidArgument("a folder of blobs needs a name: give -o DIR/")
    else:
        with tempfile.TemporaryDirectory(".partial", ".rbnb-", scratch) as folder:
            if options.format == "npz":
                from rbnb.formats.arrays.npz_writer import write_npz

                write_npz(_with_times(chunks), file, Path(folder))
            else:
                _write_sound(chunks, Path(folder, "sound"), options)
                with Path(folder, "sound").open("rb") as sound:
                    shutil.copyfileobj(sound, file)


def expiry_warning(chunk: Mapping[str, Series]) -> str | None:
    """Return a warning for the user if the ring has dropped samples from the chunk's window."""
    if names := [name for name, series in chunk.items() if series.truncated]:
        return f"part of the window has expired: the export lacks samples of {a_few(names)}"
    return None


def _write_atomically(chunks: Chunks, given: Path, options: ExportOptions) -> None:
    path = Path(os.path.realpath(given))  # replace a symbolic link's target, and not the link
    with partial_path(path.parent, given) as partial:
        # The new file must be no more widely readable than the one that it replaces.
        mode = path.stat().st_mode & 0o666 | 0o600 if path.exists() else 0o666
        partial.touch(mode, exist_ok=False)
        if options.format in _SOUND_FORMATS:
            _write_sound(chunks, partial, options)
        else:
            with partial.open("wb") as file:
                write(chunks, file, options, path.parent)
        move_into_place(partial, path)  # synced, since the ring may drop the samples afterwards


def _write_sound(chunks: Chunks, path: Path, options: ExportOptions) -> None:
    from rbnb.formats.sound.writer import write_sound

    assert options.format is not None
    write_sound(chunks, path, options.format, options.gaps)


def _names_a_folder(name: str) -> bool:
    return name.endswith(("/", os.sep)) or (bool(name) and Path(name).is_dir())


def _format_for(name: str, chunk: Mapping[str, Series]) -> str:
    """Choose the format from the destination's name. With no suffix, blobs go to a folder."""
    suffix = Path(name).suffix.lower()[1:]
    dtypes = {channel_of(series).dtype for series in chunk.values()} - {None}
    if _names_a_folder(name) or (name and not suffix and dtypes == {"blob"}):
        return "folder"
    if suffix not in (*_FILE_FORMATS, *_ALIASES):
        raise InvalidArgument(
            f"cannot tell a format from {Path(name).name!r}: end it in .csv or .wav,"
            " in .jsonl, .parquet, .npz or .flac, or in / for a folder of blobs"
        )
    return suffix


def checked_options(options: ExportOptions) -> ExportOptions:
    """Return the options with their format's canonical name.

    Raises if an option does not suit the format, or if the format's library is missing.
    """
    kind = str(options.format).lower()
    kind = _ALIASES.get(kind, kind)
    if kind not in (*_FILE_FORMATS, "folder"):
        raise InvalidArgument(f"format {kind!r} is not one of {', '.join(_FILE_FORMATS)}, folder")
    if options.units and kind in ("jsonl", *_SOUND_FORMATS):
        raise InvalidArgument(f"a row of units is for csv, and {kind} has none")
    if options.gaps is not None and kind not in _SOUND_FORMATS:
        raise InvalidArgument(
            f"gaps={options.gaps} is for wav and flac: {kind} keeps every time, and so every gap"
        )
    if options.gaps not in (None, "close", "fill", "refuse"):
        raise InvalidArgument(
            f"gaps is {options.gaps!r}, and should be 'close', 'fill' or 'refuse'"
        )
    if kind == "parquet":
        require_pyarrow("Parquet")
    elif kind == "flac":
        require_soundfile("FLAC")
    return options._replace(format=kind)


def _with_times(chunks: Chunks, *, time_column: bool = False) -> Iterator[Mapping[str, Series]]:
    """Pass chunks on, but refuse a series with no times, which `ChannelMap.put` can make.

    With `time_column`, also refuse a channel named `time`.
    """
    for chunk in map(dict, chunks):
        for name, series in chunk.items():
            if timing_of(series).count != len(series):
                raise InvalidArgument(f"{name!r} has no time for each sample: put it with times")
        if time_column and "time" in chunk:
            raise InvalidArgument("a channel named 'time' would hide the column of times")
        yield chunk
