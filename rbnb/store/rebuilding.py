"""Making an archive's summaries again from its samples."""

from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import lmdb

from rbnb.model.errors import Damaged, Unavailable
from rbnb.store.archive import Archive, open_beside
from rbnb.store.commit import Commit
from rbnb.store.damage import DamagedFrames
from rbnb.store.description import Description, read_description, ring_numbers
from rbnb.store.summary import summarize

_STEP_BYTES = 64 << 20


def rebuild_summaries(folder: Path, progress: Callable[[int], object]) -> int:
    """Returns for how many rings. It can be broken off at any moment, and run again."""
    open_beside(folder).close()  # refuses a folder with no archive
    try:
        archive = Archive(folder)
    except Unavailable as error:
        raise Unavailable(f"{error}; rebuilding needs the server stopped") from None
    with closing(archive):
        commit, descriptions = Commit(archive), []
        try:
            for number in ring_numbers(commit.transaction):
                with suppress(Damaged):
                    descriptions.append(read_description(commit.transaction, number))
            for description in descriptions:
                _rebuild(description, commit, progress)
        except lmdb.Error as error:
            raise archive.explain(error) from None
        finally:
            commit.abort()
    return len(descriptions)


def _rebuild(description: Description, commit: Commit, progress: Callable[[int], object]) -> None:
    ring = description.ring
    commit.erase_summaries(ring)
    first, size = ring.floor, 0
    while first < description.tail_first:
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
