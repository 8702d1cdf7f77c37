"""The reader for each kind of file."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from rbnb.formats.libraries import require_pyarrow
from rbnb.formats.recording import Recording
from rbnb.formats.tables.hints import Hints
from rbnb.model.errors import InvalidArgument

_SOUND = (".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac")
_TABLES = (".csv", ".tsv", ".txt", ".dat", ".log", ".gz", ".jsonl", ".ndjson", ".parquet")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_BLOB_INDEX = "index.csv"


def files_in(path: Path) -> list[Path]:
    """A folder stands for its files, unless it is an export of blobs."""
    if not path.is_dir() or (path / _BLOB_INDEX).exists():
        return [path]
    return [each for each in _visible(path) if _is_known(each)]


def others_in(path: Path) -> list[Path]:
    """What `files_in` leaves out of a folder."""
    if files_in(path) == [path]:
        return []
    return [each for each in _visible(path) if not _is_known(each)]


def _visible(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if not each.name.startswith((".", "~$")))


def _is_known(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (*_SOUND, *_TABLES, ".npz")


def is_text(path: Path) -> bool:
    return not path.is_dir() and path.suffix.lower() not in (*_SOUND, ".npz", ".parquet", ".pq")


def open_recording(
    path: Path,
    source: str,
    hints: Hints,
    progress: Callable[[int], object],
    types: Mapping[str, str | None] | None = None,
) -> Recording:
    """Each reader is imported only when needed, since their libraries are optional and slow."""
    suffix = path.suffix.lower()
    if not (path.is_file() or path.is_dir()):
        raise InvalidArgument(f"{path} is not a plain file; `rbnb push` reads a pipe")
    if suffix in _SPREADSHEETS:
        raise InvalidArgument(f"{path} is a spreadsheet: save it as 'CSV UTF-8'")
    if not (path.is_dir() or suffix in (*_SOUND, ".npz")):
        require_pyarrow("importing a table")
        from rbnb.formats.tables.reader import TableRecording

        return TableRecording(path, source, hints, progress, types)
    if replace(hints, start=None, follow=False) != Hints():
        raise InvalidArgument("--time, --rate and the other options for tables are for CSV files")
    if path.is_dir():
        from rbnb.formats.blob_folder import FolderRecording

        return FolderRecording(path)
    if suffix == ".npz":
        from rbnb.formats.arrays.npz_reader import NpzRecording

        return NpzRecording(path)
    from rbnb.formats.sound.reader import SoundRecording

    return SoundRecording(path)
