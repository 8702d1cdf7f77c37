"""Writing files so that they appear whole or not at all, even if the power fails.

Write under the temporary name that `partial_path` gives, and then call `move_into_place`.
"""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def partial_path(folder: Path, destination: str | Path) -> Iterator[Path]:
    """Yield an unused, hidden name in `folder`, for a file or a folder that is being written.

    Whatever still has that name at the end is removed. An `OSError` is raised again with
    `destination` as its file name, since the temporary name means nothing to the user.
    """
    partial = folder / f".rbnb-{secrets.token_hex(4)}.partial"
    try:
        yield partial
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(destination)) from None
    finally:
        with suppress(OSError):
            if partial.is_dir():
                shutil.rmtree(partial, ignore_errors=True)
            else:
                partial.unlink()


def move_into_place(finished: Path, path: Path) -> None:
    """Rename a finished file, or a folder of files, to `path`, replacing any file there.

    The content and the new name are both on disk when this returns.
    """
    sync_content(finished)
    finished.replace(path)
    sync_folder(path.parent)
    if path.is_dir():
        sync_folder(path)


def sync_content(path: Path) -> None:
    """Force the bytes of a file, or of each file in a folder, to disk."""
    for each in path.iterdir() if path.is_dir() else [path]:
        with each.open("ab") as file:
            os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    """Force a folder's list of names to disk, so that a power cut cannot undo a change to it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # the folder may be unreadable, and Windows cannot open folders
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # as on some network file systems
            raise
    finally:
        os.close(descriptor)
