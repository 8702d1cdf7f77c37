"""How much address space the archive's memory map gets, and the lock under which it is replaced.

LMDB maps the whole file, and can only write within the map. Address space is scarce on small
machines, so the map is a little larger than the file, and is replaced when the file nears its end.
"""

import mmap
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_BYTES = 1 << 46 if sys.maxsize > 2**32 else 1 << 30
# The least by which a map reaches beyond the file, if the process has that much address space.
HEADROOM_BYTES = 256 << 20
# The address space that a larger map must leave for the rest of the process.
_SPARE_BYTES = 512 << 20
_STEP = 1 << 20  # a map's size is a multiple of this


def deleting_room(map_bytes: int) -> int:
    """Return how much of a map is kept free of frames, since LMDB needs pages even to delete."""
    return min(map_bytes // 4, HEADROOM_BYTES // 4 + map_bytes // 128)


def larger_size(needed: int, mapped: int) -> int:
    """Choose a size for a map that reaches beyond `needed` bytes, as the address space allows.

    The new map replaces one of `mapped` bytes.
    """
    extra = max(HEADROOM_BYTES, needed // 4)
    while extra > _STEP and not _can_map(min(needed + extra, MAX_BYTES) - mapped + _SPARE_BYTES):
        extra //= 2
    if extra <= _STEP and mapped:
        return mapped
    return min(-(-(needed + extra) // _STEP) * _STEP, MAX_BYTES)


def _can_map(nbytes: int) -> bool:
    """Return whether this much address space is free, by mapping it for a moment."""
    if sys.platform != "win32":  # on Windows, even this trial would count as memory in use
        try:
            mmap.mmap(-1, nbytes, flags=mmap.MAP_PRIVATE, prot=0).close()
        except (OSError, OverflowError):
            return False
    return True


class MapLock:
    """A readers-writer lock: many threads can read the map, or one can replace it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._readers = 0
        self._replacing = False

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Hold the lock as a reader. It is not reentrant."""
        with self._changed:
            self._changed.wait_for(lambda: not self._replacing)
            self._readers += 1
        try:
            yield
        finally:
            with self._changed:
                self._readers -= 1
                self._changed.notify_all()

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """Wait for the readers to leave, and keep new ones out meanwhile."""
        with self._changed:
            self._replacing = True
            try:
                self._changed.wait_for(lambda: not self._readers)
                yield
            finally:
                self._replacing = False
                self._changed.notify_all()
