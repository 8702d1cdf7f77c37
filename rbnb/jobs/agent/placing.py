"""An export's file appears only once it is whole and synced, and takes the place of no other."""

import fcntl
import filecmp
import os
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, count
from pathlib import Path

import rbnb
from rbnb.formats.save import Style, save
from rbnb.system.atomic_files import partial_path, sync_folder


def place(chunks: Iterable[rbnb.ChannelMap], path: Path, style: Style, job_id: int) -> Path:
    """An earlier attempt may have left the same file. One that differs keeps its name."""
    with partial_path(path.parent, path) as scratch:
        try:
            scratch.mkdir(parents=True)
        except OSError as error:
            raise OSError(f"cannot write to the folder {path.parent}: {error.strerror}") from None
        # Under a name that no pattern for the finished files matches.
        save(chunks, whole := scratch / "export", style)
        marks = chain(["", f".job{job_id}"], (f".job{job_id}-{number}" for number in count(2)))
        names = (path.with_name(path.stem + mark + path.suffix) for mark in marks)
        final = next(name for name in names if _claim(whole, name))
    for each in final.absolute().parents:  # any of them may be a new folder
        sync_folder(each)
    return final


def _claim(whole: Path, path: Path) -> bool:
    """Jobs that end together look for a free name in turn."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(folder, fcntl.LOCK_EX)
        if os.path.lexists(path):
            return _is_same(whole, path)
        whole.rename(path)
        return True
    finally:
        os.close(folder)


def _is_same(ours: Path, theirs: Path) -> bool:
    if ours.is_dir():
        return theirs.is_dir() and all(
            _is_same(each, theirs / each.name) for each in ours.iterdir()
        )
    return theirs.is_file() and filecmp.cmp(ours, theirs, shallow=False)
