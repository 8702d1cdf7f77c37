"""Tracks the room on the disk, and refuses new frames early enough that deleting still works.

LMDB needs new pages even to delete. So frames may never fill the disk or the memory map entirely.
Other programs could still fill the disk, so a reserve file holds some room back, and is truncated
when a commit fails.

A ring that is at a limit "wraps": it frees as much as it takes, but only after it has written a
block. So growing rings must leave a margin, which wrapping rings may use.
"""

import os
import shutil
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

from rbnb.model.errors import StorageFull
from rbnb.model.limits import default_max_bytes, format_size
from rbnb.store.archive.environment import RESERVE, Archive, ForeignReader

# The room that is left to other programs and to wrapping rings. A small disk leaves a fiftieth.
_MARGIN, _MARGIN_SHARE = 64 << 20, 50
# A wrapping ring can be this many blocks above its usual size: a new one, and the tail before it.
_WRAPPING_EXTRA_BLOCKS = 2
# The reserve for deleting is 1 MiB plus 1/256 of the archive's file. LMDB lists each freed page in
# 8 bytes, so deleting needs 1/512 of what it frees.
_RESERVE_BYTES, _RESERVE_SHARE = 1 << 20, 256
_RESERVE_STEP = 4 << 20  # the most that the reserve file grows by at a time
_RELEASE_STEP = 128 << 10  # it shrinks by this much at a time, or by an eighth if that is more
_OVERHEAD = 32 << 10  # what a commit rewrites besides its block
_MAX_CREDIT = 16 << 20  # the most that is written between two measurements of the disk
# With this much room, the disk is no longer full.
_AMPLE_BYTES = 1 << 20
# A reader in another process is reported as a problem once it has made the file grow by this much.
_NOTABLE_GROWTH = 64 << 20


class Purpose(Enum):
    """What a change needs the disk for. The value is the share of the reserve that it may use."""

    FRAMES = 0.0
    WRAPPING = 0.4  # frames for a ring that drops as much as it gets
    # Opening or closing a ring, and the like. This must work on a full disk, or a writer could not
    # connect and learn when there is room again.
    BOOKKEEPING = 0.5
    DELETING = 1.0


class DiskUsage(NamedTuple):
    """The sizes of an archive and of its disk, in bytes."""

    file: int
    used: int  # by pages that hold data; the rest of the file is used again
    free: int  # on its disk
    room: int  # for more frames
    limit: str  # what limits that room, as text for an error
    can_wrap: bool  # False if far beyond `max_disk` or the map, or a reader blocks page reuse


class WrappingRing(NamedTuple):
    """A ring that is at a limit, and so drops frames as it gets new ones."""

    ring_id: str
    ring_bytes: int
    block_bytes: int  # about the size of each of its blocks


class DiskSpace:
    """Decides whether the archive has room for a change, and manages the reserve file.

    Any thread may call `usage`, `default_max_bytes`, `lets_wrap` and `problems`. The other methods
    are for the writer thread.
    """

    def __init__(self, archive: Archive, max_disk: int) -> None:
        self._archive = archive
        self._max_disk = max_disk
        self._reserve = archive.folder / RESERVE
        self._credit = 0  # the bytes that may be claimed before the disk is measured again
        self._uncommitted = 0  # the bytes that the open commit has claimed
        self._failed_claim = 0  # what the last commit that failed had claimed
        self._fragmented = 0  # free bytes in the file that lie in pieces too small for that commit
        self._wrapping_room = 0  # the most room that a wrapping ring has needed
        # The size of each wrapping ring when room ran out, by ring id.
        self._sizes_when_full: dict[str, int] = {}
        # The oldest reader in another process, and the file's size when it was first seen.
        self._oldest_reader: tuple[ForeignReader, int] | None = None
        self.is_wrapping = False  # whether the open commit has frames for a ring that wraps

    def usage(self) -> DiskUsage:
        return self._usage(self._fragmented)

    def default_max_bytes(self, usage: DiskUsage) -> int:
        """Return the limit for a ring that is created now with no size."""
        free = usage.free + usage.file - usage.used
        return default_max_bytes(min(free, self._max_disk, self._archive.capacity))

    def lets_wrap(self, wrapping: WrappingRing | None, usage: DiskUsage) -> bool:
        """Return whether a wrapping ring may take frames although there is no room.

        It may until it has grown by more than a block since room ran out. Even a ring at a limit
        grows if its new frames are larger, or come faster, than those that it drops.
        """
        if not (wrapping and usage.can_wrap):
            return False
        size_when_full = self._sizes_when_full.setdefault(wrapping.ring_id, wrapping.ring_bytes)
        return wrapping.ring_bytes <= size_when_full + wrapping.block_bytes

    def problems(self) -> list[str]:
        reader, growth = self._stalled_reader()
        if reader is None or growth < _NOTABLE_GROWTH:
            return []
        cause = _explain_stall(reader)
        return [f"the archive's file has grown by {format_size(growth)}, since {cause}"]

    def watch_readers(self) -> None:
        """Note the oldest reader in another process. LMDB reuses no page that it may still see."""
        reader, known = self._archive.oldest_foreign_reader(), self._oldest_reader
        if reader != (known and known[0]):
            self._oldest_reader = reader and (reader, self._archive.file_bytes)

    def unusable_pages(self) -> StorageFull | None:
        """Return an error if the last commit failed because free pages in the file are unusable.

        Either a reader in another process holds them, or they are fragmented. `claim` cannot
        foresee the second case: a block needs adjacent pages, and only a commit shows whether there
        are any.
        """
        self.watch_readers()
        usage = self._usage(0)
        if not usage.free < self._failed_claim < usage.file - usage.used:
            return None
        if self._oldest_reader:
            return _refusal(f"its disk is full, and {_explain_stall(self._oldest_reader[0])}")
        self._fragmented = usage.file - usage.used
        return _refusal(
            f"its disk is full, and the {format_size(self._fragmented)} that are free in its file"
            " lie in too small pieces: free some of the disk, clear a ring, or compact the archive"
        )

    def claim(self, nbytes: int, wrapping: WrappingRing | None = None) -> None:
        """Reserve `nbytes` for the open commit, or raise `StorageFull`.

        A wrapping ring may get them even if there is no room: see `lets_wrap`. Measuring the disk
        is slow, so each measurement grants a credit that later claims draw on.
        """
        if wrapping:
            self.is_wrapping = True
            room = _WRAPPING_EXTRA_BLOCKS * wrapping.block_bytes
            self._wrapping_room = max(self._wrapping_room, room)
        nbytes += _OVERHEAD
        if nbytes > self._credit:
            self.watch_readers()
            usage = self._usage(0)
            # Leave the reserve alone if a ring wraps on a full disk: it needs what was released.
            if usage.room or not wrapping:
                self.top_up()
            if usage.room > _AMPLE_BYTES + 4 * nbytes:
                self._sizes_when_full = {}
            # The file can grow by more than is claimed, so measure more often as room runs out.
            credit = max(nbytes, min(usage.room // 4, _MAX_CREDIT))
            self._credit = min(usage.room - self._uncommitted, credit)
            if nbytes > self._credit and not self.lets_wrap(wrapping, usage):
                raise _refusal(usage.limit)
        self._credit -= nbytes
        self._uncommitted += nbytes

    def end_commit(self, *, failed: bool) -> None:
        """Reset the claims after a commit, and remember their size if it has failed."""
        if self._oldest_reader:
            self.watch_readers()
        claimed, self._uncommitted, self.is_wrapping = self._uncommitted, 0, False
        if failed:
            self._credit, self._failed_claim = 0, claimed
        elif claimed and claimed >= self._failed_claim:
            self._fragmented = 0

    def release(self, purpose: Purpose) -> bool:
        """Shrink the reserve file by a step, if this purpose allows. Return whether it shrank."""
        held, share = self._reserve_bytes(), purpose.value
        kept = int(self._deleting_reserve() * (1 - share)) if share else held
        if held > kept:
            os.truncate(self._reserve, max(held - max(_RELEASE_STEP, held // 8), kept))
        return held > kept

    def top_up(self) -> None:
        """Grow the reserve file by a step, if it is below its proper size."""
        free = shutil.disk_usage(self._archive.folder).free
        if (nbytes := min(self._missing_reserve(), _RESERVE_STEP, free // 2)) > 0:
            with suppress(OSError), self._reserve.open("ab") as file:
                file.write(os.urandom(nbytes))  # zeros would take no room on a compressing disk

    def _usage(self, fragmented: int) -> DiskUsage:
        """Measure the disk and the archive, and work out the room for more frames.

        `fragmented` is the file's free room that lies in pieces too small to use.
        """
        archive = self._archive
        disk, used, file = shutil.disk_usage(archive.folder), archive.used_bytes, archive.file_bytes
        reusable, full = max(file - used - fragmented, 0), "its disk is full"
        reader, growth = self._stalled_reader()
        if reader and growth:  # the file would not have grown if its free pages could be used
            reusable, full = 0, f"its disk is full, and {_explain_stall(reader)}"
        margin = min(_MARGIN, disk.total // _MARGIN_SHARE)
        on_disk = reusable + disk.free - margin - self._missing_reserve()
        cap, cap_text = min(
            (self._max_disk, f"it has reached max_disk, {format_size(self._max_disk)}"),
            (archive.capacity, "its memory map is full"),
        )
        room, limit = min((on_disk, full), (cap - used, cap_text))
        # Whether the disk itself has room for a wrapping ring shows when the commit is tried.
        overdraft = max(min(_MARGIN, cap // _MARGIN_SHARE), self._wrapping_room)
        can_wrap = used < cap + overdraft and not growth
        return DiskUsage(file, used, disk.free, max(room, 0), limit, can_wrap)

    def _stalled_reader(self) -> tuple[ForeignReader | None, int]:
        """Return the oldest reader in another process, and the file's growth since it was seen."""
        reader, size = self._oldest_reader or (None, 0)
        return reader, self._archive.file_bytes - size if reader else 0

    def _missing_reserve(self) -> int:
        return max(self._deleting_reserve() + self._wrapping_room - self._reserve_bytes(), 0)

    def _deleting_reserve(self) -> int:
        return _RESERVE_BYTES + self._archive.file_bytes // _RESERVE_SHARE

    def _reserve_bytes(self) -> int:
        try:
            return self._reserve.stat().st_size
        except FileNotFoundError:
            return 0


def _explain_stall(reader: ForeignReader) -> str:
    return (
        f"process {reader.pid} has been reading it for too long, as a stalled backup does, which"
        " keeps its free pages from being used again: end that process"
    )


def _refusal(cause: str) -> StorageFull:
    return StorageFull(f"the archive takes no more frames, since {cause}")
