"""Making an archive's summaries again from its samples."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rbnb.model.errors import Damaged, Unavailable
from rbnb.store.archive.commit import Commit, repairing
from rbnb.store.archive.ring_records import SavedRing, read_saved_ring, ring_numbers
from rbnb.store.damage import DamagedFrames
from rbnb.store.summary.summary import summarize

_STEP_BYTES = 64 << 20


def rebuild_summaries(folder: Path, progress: Callable[[int], object]) -> int:
    """Returns for how many rings. It can be broken off at any moment, and run again."""
    saved_rings = []
    try:
        with repairing(folder) as commit:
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
