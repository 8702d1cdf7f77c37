"""Room on the disk: frames are refused while there is still enough to delete some.

LMDB needs new pages even to delete. So frames never get the last of the disk or of the map, and a
file of ballast holds some room back against other programs, to be given up when nothing else works.
"""

import os
import shutil
from contextlib import suppress
from typing import NamedTuple

from rbnb.model.errors import StorageFull
from rbnb.model.limits import format_size
from rbnb.store.archive import RESERVE, Archive

# Left to other programs, or a fiftieth of a small disk.
_MARGIN = 64 << 20
# Deleting lists each freed page in 8 bytes, so it needs 1/512 of what it frees.
_RESERVE_BYTES, _RESERVE_SHARE = 1 << 20, 256
_RESERVE_STEP = 4 << 20
_RELEASE_STEP = 128 << 10
# What a commit rewrites besides its block, and how much is written between two measurements.
_OVERHEAD = 32 << 10
_MAX_CREDIT = 16 << 20


class Usage(NamedTuple):
    file: int
    used: int  # by pages that hold data; the rest of the file is used again
    free: int  # on its disk
    room: int  # for more frames
    limit: str  # what ends that room


class Space:
    """`usage` is for any thread, and the rest for the writer's."""

    def __init__(self, archive: Archive, max_disk: int) -> None:
        self._archive = archive
        self._max_disk = max_disk
        self._reserve = archive.folder / RESERVE
        self._credit = 0
        self._uncommitted = 0
        self._failed = 0  # what the last commit that failed had claimed
        self._scattered = 0  # free in the file, but in pieces too small for that

    def usage(self) -> Usage:
        return self._usage(self._scattered)

    def scattered(self) -> StorageFull | None:
        """Why a commit found no room although its claim had, if LMDB's free pages are the cause.

        A block needs adjacent pages, and only trying tells whether there are any.
        """
        usage = self._usage(0)
        if not usage.free < self._failed < usage.file - usage.used:
            return None
        self._scattered = usage.file - usage.used
        return StorageFull(
            f"the archive takes no more frames, since its disk is full, and the"
            f" {format_size(self._scattered)} that are free in its file lie in too small pieces:"
            " free some of the disk, clear a ring, or compact the archive"
        )

    def claim(self, nbytes: int) -> None:
        """Refuse frames of this size unless they fit."""
        nbytes += _OVERHEAD
        if nbytes > self._credit:
            self._archive.forget_dead_readers()
            self.top_up()
            usage = self._usage(0)
            self._credit = min(usage.room - self._uncommitted, max(nbytes, _MAX_CREDIT))
            if nbytes > self._credit:
                raise StorageFull(f"the archive takes no more frames, since {usage.limit}")
        self._credit -= nbytes
        self._uncommitted += nbytes

    def settle(self, *, failed: bool) -> None:
        """A commit has ended."""
        claimed, self._uncommitted = self._uncommitted, 0
        if failed:
            self._credit, self._failed = 0, claimed
        elif claimed and claimed >= self._failed:
            self._scattered = 0

    def release(self, share: float) -> bool:
        """Give up some of this share of the reserve. Returns whether any was left."""
        held, kept = self._reserve_bytes(), int(self._wanted_reserve() * (1 - share))
        if held > kept:
            os.truncate(self._reserve, max(held - max(_RELEASE_STEP, held // 8), kept))
        return held > kept

    def top_up(self) -> None:
        free = shutil.disk_usage(self._archive.folder).free
        if (nbytes := min(self._missing_reserve(), _RESERVE_STEP, free // 2)) > 0:
            with suppress(OSError), self._reserve.open("ab") as file:
                file.write(os.urandom(nbytes))  # zeros would take no room on a compressing disk

    def _usage(self, scattered: int) -> Usage:
        archive = self._archive
        disk, used, file = shutil.disk_usage(archive.folder), archive.used_bytes, archive.file_bytes
        outside = max(disk.free - min(_MARGIN, disk.total // 50), 0)
        room, limit = min(
            (
                max(file - used - scattered, 0) + outside - self._missing_reserve(),
                "its disk is full",
            ),
            (self._max_disk - used, f"it has reached max_disk, {format_size(self._max_disk)}"),
            (archive.map_bytes * 3 // 4 - used, "its memory map is full"),
        )
        return Usage(file, used, disk.free, max(room, 0), limit)

    def _missing_reserve(self) -> int:
        return max(self._wanted_reserve() - self._reserve_bytes(), 0)

    def _wanted_reserve(self) -> int:
        return _RESERVE_BYTES + self._archive.file_bytes // _RESERVE_SHARE

    def _reserve_bytes(self) -> int:
        try:
            return self._reserve.stat().st_size
        except FileNotFoundError:
            return 0
