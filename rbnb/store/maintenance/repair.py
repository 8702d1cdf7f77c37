"""Repairs of an archive whose server is stopped: rebuilding summaries, and erasing lost rings."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import lmdb

from rbnb.model.errors import Damaged, Unavailable
from rbnb.store.archive.commit import Commit
from rbnb.store.archive.environment import Archive, open_read_only
from rbnb.store.archive.ring_records import SavedRing, read_saved_ring, ring_numbers
from rbnb.store.damage import DamagedFrames
from rbnb.store.summary.summary import summarize

_STEP_BYTES = 64 << 20


def erase_unopened(folder: Path) -> list[str]:
    """Erase the rings that cannot be opened, which no server can delete. Return their errors."""
    dropped = []
    with _offline_commit(folder) as commit:
        for number in ring_numbers(commit.transaction):
            try:
                read_saved_ring(commit.transaction, number)
            except Damaged as damage:
                commit.erase_number(number)
                dropped.append(str(damage))
        commit.finish()
    return dropped


def rebuild_summaries(folder: Path, progress: Callable[[int], object]) -> int:
    """Make all summaries again from the samples, and return the number of rings.

    It can be interrupted at any moment, and run again.
    """
    saved_rings = []
    try:
        with _offline_commit(folder) as commit:
            for number in ring_numbers(commit.transaction):
                with suppress(Damaged):
                    saved_rings.append(read_saved_ring(commit.transaction, number))
            for saved_ring in saved_rings:
                _rebuild(saved_ring, commit, progress)
    except Unavailable as error:
        raise Unavailable(f"{error}; rebuilding needs the server stopped") from None
    return len(saved_rings)


def _rebuild(saved_ring: SavedRing, commit: Commit, progress: Callable[[int], object]) -> None:
    ring = saved_ring.ring
    commit.erase_summaries(ring)
    first, size = ring.floor, 0
    while first < saved_ring.tail_first:
        try:
            stored = next(commit.stored_from(ring, first))
        except DamagedFrames as damage:  # an overview that needs these will name them
            first = damage.end
            continue
        commit.put_summary(ring, stored.block, summarize(stored.block))
        progress(stored.nbytes)
        first, size = stored.end, size + stored.nbytes
        if size >= _STEP_BYTES:
            commit.finish()
            size = 0
    commit.finish()


@contextmanager
def _offline_commit(folder: Path) -> Iterator[Commit]:
    """Lock an archive, and yield a commit on it. What is not finished is undone."""
    open_read_only(folder).close()  # refuses a folder with no archive
    with closing(Archive(folder)) as archive:
        commit = Commit(archive)
        try:
            yield commit
        except lmdb.Error as error:
            raise archive.explain(error) from None
        finally:
            commit.abort()
