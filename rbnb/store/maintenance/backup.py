"""Backups and compaction. A copy is made under another name, and renamed once it is on disk."""

import logging
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import lmdb

from rbnb.model.errors import Damaged, InvalidArgument, StorageFull, Unavailable
from rbnb.model.limits import UNLIMITED, format_size
from rbnb.store.archive import keys
from rbnb.store.archive.environment import (
    DATA,
    READERS,
    lock_folder,
    open_environment,
    open_read_only,
    share_owner,
    used_bytes,
)
from rbnb.store.checking import CheckReport, DescribeRecord, check_archive
from rbnb.store.encoding import doubled
from rbnb.store.local import LocalStore
from rbnb.store.maintenance import copier
from rbnb.system.atomic_files import move_into_place

_Progress = Callable[[int], object]

_SCRATCH = "rbnb-unfinished-"  # the prefix of the folder in which a copy is made
_SPARE_MAP_BYTES = 1 << 20  # room for the record that marks a copy as a backup
# A copy that writes nothing for this long has stalled.
STALL_SECONDS = 60.0
_POLL_SECONDS = 0.1


def back_up(
    folder: Path, target: Path, progress: _Progress, describe: DescribeRecord
) -> CheckReport:
    """Copy one moment of an archive to a new data folder, and check the copy.

    A damaged backup is kept, since the original may be damaged too, and getting worse.
    """
    if target.exists() and (
        not target.is_dir() or any(not each.name.startswith(_SCRATCH) for each in target.iterdir())
    ):
        raise InvalidArgument(f"{target} exists: a backup needs a new or empty folder")
    open_read_only(folder).close()  # refuses a folder with no archive before the target is made
    with _scratch(target) as scratch:
        _copy(folder, scratch)
        map_bytes = (scratch / DATA).stat().st_size + _SPARE_MAP_BYTES
        try:
            with (
                open_environment(scratch, map_bytes) as copy,
                copy.begin(write=True) as transaction,
            ):
                transaction.put(keys.RESTORED, doubled.doubled(keys.RESTORED, b""))
        except lmdb.Error as error:
            raise StorageFull(f"cannot write the copy; is its disk full? {error}") from None
        report = check_archive(scratch, progress, describe)
        _install(scratch / DATA, target / DATA, like=folder / DATA)
    return report


def compact_archive(folder: Path, progress: _Progress, *, compress: bool = True) -> tuple[int, int]:
    """Compress an archive, and copy it without its free pages. Return the old and new size."""
    open_read_only(folder).close()  # refuses a folder with no archive before it gets a lock file
    before = (folder / DATA).stat().st_size
    try:
        if compress:
            _compress(folder)
        lock = lock_folder(folder)
    except Unavailable as error:
        raise Unavailable(f"{error}; compacting needs the server stopped") from None
    try:
        with _scratch(folder) as scratch:
            _copy(folder, scratch)
            problems = check_archive(scratch, progress).problems
            if problems and problems != check_archive(folder).problems:
                raise Damaged(f"the copy is damaged, so the archive stays as it was: {problems[0]}")
            _install(scratch / DATA, folder / DATA, like=folder / DATA)
        (folder / READERS).unlink(missing_ok=True)  # it counts the commits of the old file
        return before, (folder / DATA).stat().st_size
    finally:
        lock.release()


def _compress(folder: Path) -> None:
    """Catch up on all that a server would do in the background, as far as room and damage allow."""
    log = logging.getLogger(__name__)
    with (
        suppress(Damaged, StorageFull),
        closing(LocalStore(folder, UNLIMITED, UNLIMITED, log)) as store,
    ):
        store.compactor.catch_up(seal=True)


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    for left in folder.glob(f"{_SCRATCH}*"):  # left behind by a copy that was killed
        shutil.rmtree(left)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch:
        yield Path(scratch)


def _copy(folder: Path, scratch: Path) -> None:
    """Copy the archive into `scratch`, in a child process.

    The copy is one reading transaction, and a running server's file grows for as long as that is
    open. A child goes on if this process is suspended, and can be killed if it stalls.
    """
    with open_environment(folder) as environment:
        needed, free = used_bytes(environment), shutil.disk_usage(scratch).free
    if needed > free:
        raise StorageFull(
            f"the copy needs {format_size(needed)}, but {scratch.parent} has {format_size(free)}"
        )
    command = [sys.executable, "-P", copier.__file__, str(folder), str(scratch)]
    pipes = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipes, stdout=pipes, start_new_session=True) as child:
        try:
            _watch(child, folder, scratch)
        finally:
            child.kill()
        assert child.stdout
        code, _, reason = child.stdout.read().decode().strip().partition(" ")
    if not child.returncode:
        return
    if not code:
        raise Unavailable(f"the process that copies has ended with status {child.returncode}")
    if int(code) > 0:  # LMDB's own codes are negative, and the system's positive
        raise StorageFull(f"cannot copy to {scratch.parent}: {reason}")
    raise Damaged(
        f"the structure of the archive is damaged ({reason}): to keep it as it is,"
        f" stop the server and copy {DATA} by hand"
    )


def _watch(child: subprocess.Popen[bytes], folder: Path, scratch: Path) -> None:
    """Wait for the copier, but give up before the server's file has grown too much."""
    start, allowed = (folder / DATA).stat().st_size, shutil.disk_usage(folder).free // 2
    last_progress = time.monotonic()

    def note_progress() -> None:
        nonlocal last_progress
        written = 0
        while child.returncode is None:
            with suppress(OSError):
                if (size := (scratch / DATA).stat().st_size) > written:
                    written, last_progress = size, time.monotonic()
            time.sleep(_POLL_SECONDS)

    # Use a thread, because `stat` on a stalled disk may never return.
    threading.Thread(target=note_progress, daemon=True).start()
    while True:
        with suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_SECONDS)
            return
        growth = (folder / DATA).stat().st_size - start
        stalled = time.monotonic() > last_progress + STALL_SECONDS
        if growth > allowed or (growth and stalled):
            raise StorageFull(
                f"the copy to {scratch.parent} {'has stalled' if stalled else 'is too slow'}, and"
                f" was given up: the server's file has grown by {format_size(growth)} meanwhile"
            )


def _install(copy: Path, path: Path, like: Path) -> None:
    shutil.copymode(like, copy)
    share_owner(copy, like)
    move_into_place(copy, path)
