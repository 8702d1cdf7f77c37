"""Lists the files to import, and opens each with the reader for its format."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rbnb.formats.libraries import require_pyarrow
from rbnb.formats.recording import Recording
from rbnb.formats.tables.hints import Hints
from rbnb.model.errors import InvalidArgument

_SOUND = (".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac")
_TABLES = (".csv", ".tsv", ".txt", ".dat", ".log", ".gz", ".jsonl", ".ndjson", ".parquet")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
_BLOB_INDEX = "index.csv"


class FileState(NamedTuple):
    """What the file system says of a file, to tell whether it has changed or been replaced."""

    inode: int
    modified: int
    size: int

    @classmethod
    def of(cls, path: Path) -> "FileState":
        status = path.stat()
        return cls(status.st_ino, status.st_mtime_ns, status.st_size)


def files_in(path: Path) -> list[Path]:
    """Return a folder's importable files.

    For a file, or a folder of exported blobs, the result is just that path.
    """
    if not path.is_dir() or (path / _BLOB_INDEX).exists():
        return [path]
    return [each for each in _visible(path) if _is_known(each)]


def others_in(path: Path) -> list[Path]:
    """Return the entries of a folder that `files_in` leaves out, other than hidden ones."""
    if files_in(path) == [path]:
        return []
    return [each for each in _visible(path) if not _is_known(each)]


def _visible(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if not each.name.startswith((".", "~$")))


def _is_known(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (*_SOUND, *_TABLES, ".npz")


def is_text(path: Path) -> bool:
    """Whether a path would be read as a table in text, the only kind that can be followed."""
    return not path.is_dir() and path.suffix.lower() not in (*_SOUND, ".npz", ".parquet", ".pq")


def open_recording(
    path: Path,
    source: str,
    hints: Hints,
    progress: Callable[[int], object],
    types: Mapping[str, str | None],
) -> Recording:
    """Open a file with the reader that its suffix calls for.

    Each reader is imported only when needed, since its libraries are optional and slow to load.
    """
    suffix = path.suffix.lower()
    if not (path.is_file() or path.is_dir()):
        raise InvalidArgument(f"{path} is not a plain file; `rbnb push` reads a pipe")
    if suffix in _SPREADSHEETS:
        raise InvalidArgument(f"{path} is a spreadsheet: save it as 'CSV UTF-8'")
    if not (path.is_dir() or suffix in (*_SOUND, ".npz")):
        require_pyarrow("importing a table")
        from rbnb.formats.tables.reader import TableRecording

        return TableRecording(path, source, hints, progress, types)
    if replace(hints, start=None, follow=False, horizon=None) != Hints():
        raise InvalidArgument("--time, --rate and the other options for tables are for CSV files")
    if path.is_dir():
        from rbnb.formats.blob_folder import FolderRecording

        return FolderRecording(path)
    if suffix == ".npz":
        from rbnb.formats.arrays.npz_reader import NpzRecording

        return NpzRecording(path)
    from rbnb.formats.sound.reader import SoundRecording

    return SoundRecording(path)
