"""Making a file's name as durable as its content."""

import errno
import os
from pathlib import Path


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
