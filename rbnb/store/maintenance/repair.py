"""Repairs of an archive whose server is stopped: rebuilding summaries, and erasing lost rings."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import lmdb

from rbnb.model.errors import Damaged, Unavailable
from rbnb.store.archive import keys
from rbnb.store.archive.block_reader import ArchiveBlocks
from rbnb.store.archive.commit import Commit
from rbnb.store.archive.environment import Archive, open_read_only
from rbnb.store.archive.loader import add_damaged
from rbnb.store.archive.ring_records import SavedRing, read_saved_ring, ring_numbers
from rbnb.store.damage import DamagedFrames
from rbnb.store.ring.stored_block import summarize_block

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
    """Make all summaries and late layers again from the samples, and return the number of rings.

    It can be interrupted at any moment, and run again. A ring with late samples is rebuilt in one
    commit, since without all its late layers it would give wrong answers.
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
    if copies := sum(ring.indexes(commit).late(name).copy_bytes() for name in ring.catalog.late):
        with suppress(DamagedFrames):
            whole = saved_ring.with_tail(commit.transaction)
            commit.save(whole._replace(saved_bytes=ring.saved_bytes + copies), whole)
    commit.delete_prefixes(keys.derived_prefixes(ring.number))
    first, size = ring.floor, 0
    while first < saved_ring.tail_first:
        try:
            stored = next(commit.stored_from(ring, first))
        except DamagedFrames as damage:  # an overview that needs these will name them
            with suppress(DamagedFrames):
                header = ArchiveBlocks(commit.transaction, ring).header(first)
                add_damaged(commit, ring, first, header.tracks)
            first = damage.end
            continue
        ring.indexes(commit).add_block(stored, summarize_block(stored.block))
        progress(stored.nbytes)
        first, size = stored.end, size + stored.nbytes
        if size >= _STEP_BYTES and not ring.catalog.late:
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
