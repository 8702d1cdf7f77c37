"""Files that appear whole or not at all, even if the power fails."""

import errno
import os
from pathlib import Path


def move_into_place(finished: Path, path: Path) -> None:
    """Give a finished file its real name. Content and name are both on disk when this returns."""
    with finished.open("ab") as file:
        os.fsync(file.fileno())
    finished.replace(path)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Until this returns, a power cut can undo the making or renaming of a file in it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except PermissionError:  # a folder need not be readable, and Windows opens none
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems cannot
            raise
    finally:
        os.close(descriptor)
