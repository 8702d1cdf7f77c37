"""Backups and compaction. A copy is made under another name, and renamed once it is on disk."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb

from rbnb.model.errors import Damaged, InvalidArgument, StorageFull, Unavailable
from rbnb.model.limits import format_size
from rbnb.store import copies, keys
from rbnb.store.archive import (
    DATA,
    READERS,
    lock_folder,
    open_beside,
    open_environment,
    share_owner,
    used_bytes,
)
from rbnb.store.checking import Findings, check_archive

_Progress = Callable[[int], object]

_SCRATCH = "rbnb-unfinished-"


def back_up(folder: Path, target: Path, progress: _Progress) -> Findings:
    """Copy one moment of an archive to a new data folder, and check the copy.

    It is kept even if it is damaged, since the original may be so too, and getting worse.
    """
    if target.exists() and (
        not target.is_dir() or any(not each.name.startswith(_SCRATCH) for each in target.iterdir())
    ):
        raise InvalidArgument(f"{target} exists: a backup needs a new or empty folder")
    with open_beside(folder) as environment, _scratch(target) as scratch:
        _copy(environment, scratch)
        try:
            with open_environment(scratch, readonly=False) as copy, copy.begin(write=True) as mark:
                mark.put(keys.RESTORED, copies.doubled(keys.RESTORED, b""))
        except lmdb.Error as error:
            raise StorageFull(f"cannot write the copy; is its disk full? {error}") from None
        findings = check_archive(scratch, progress)
        _install(scratch / DATA, target / DATA, like=folder / DATA)
    return findings


def compact(folder: Path, progress: _Progress) -> tuple[int, int]:
    """Rewrite an archive without its free pages. Returns its size before and after."""
    open_beside(folder).close()  # refuses a folder with no archive before it gets a lock file
    try:
        lock = lock_folder(folder)
    except Unavailable as error:
        raise Unavailable(f"{error}; compacting needs the server stopped") from None
    try:
        before = (folder / DATA).stat().st_size
        with _scratch(folder) as scratch:
            with open_environment(folder, readonly=True) as environment:
                _copy(environment, scratch)
            problems = check_archive(scratch, progress).problems
            if problems and problems != check_archive(folder).problems:
                raise Damaged(f"the copy is damaged, so the archive stays as it was: {problems[0]}")
            _install(scratch / DATA, folder / DATA, like=folder / DATA)
        (folder / READERS).unlink(missing_ok=True)  # it counts the commits of the old file
        return before, (folder / DATA).stat().st_size
    finally:
        lock.release()


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for left in folder.glob(f"{_SCRATCH}*"):  # by a copy that was killed
        shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
        yield Path(scratch)


def _copy(environment: lmdb.Environment, scratch: Path) -> None:
    needed, free = used_bytes(environment), shutil.disk_usage(scratch).free
    if needed > free:
        raise StorageFull(
            f"the copy needs {format_size(needed)}, but {scratch.parent} has {format_size(free)}"
        )
    try:
        environment.copy(str(scratch), compact=True)
    except lmdb.Error as error:
        if error.code > 0:
            raise StorageFull(f"cannot copy to {scratch.parent}: {error.reason}") from None
        raise Damaged(
            f"the structure of the archive is damaged ({error.reason}): to keep it as it is,"
            f" stop the server and copy {DATA} by hand"
        ) from None


def _install(copy: Path, path: Path, like: Path) -> None:
    shutil.copymode(like, copy)
    share_owner(copy, like)
    with copy.open("r+b") as file:
        os.fsync(file.fileno())
    copy.replace(path)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
