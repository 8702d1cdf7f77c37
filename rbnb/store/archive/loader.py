"""Loads the rings when a server starts. Damage loses only the ring or block that it affects."""

import logging

from rbnb.model.errors import Damaged
from rbnb.model.times import MIN_TIME
from rbnb.store.archive import FORMAT_VERSION, keys
from rbnb.store.archive.block_reader import ArchiveBlocks
from rbnb.store.archive.commit import Commit
from rbnb.store.archive.ring_records import SavedRing, read_saved_ring, ring_numbers
from rbnb.store.archive.time_index import IndexEntry
from rbnb.store.damage import DamagedFrames
from rbnb.store.layers.late_index import LateEntry
from rbnb.store.ring.cache import Cache
from rbnb.store.ring.catalog import Catalog, ChannelExtent
from rbnb.store.ring.ring import Ring, new_ring_id
from rbnb.store.ring.stored_block import LATE_MARK, StoredBlock, TrackExtent


def load_rings(commit: Commit, log: logging.Logger) -> tuple[dict[str, Ring], dict[int, str]]:
    """Return the rings by name, and an error text by number for each that cannot be opened.

    A ring that cannot be opened stays on disk.
    """
    transaction, rings, unopened = commit.transaction, {}, {}
    restored = transaction.get(keys.RESTORED) is not None
    for number in ring_numbers(transaction):
        try:
            saved_ring = read_saved_ring(transaction, number)
        except Damaged as damage:
            log.error("%s", damage)
            unopened[number] = str(damage)
            continue
        try:
            ring = saved_ring.with_tail(transaction)
        except DamagedFrames:
            ring = _salvaged(saved_ring, commit, log)
            commit.save(ring, None)
        if restored:
            # The backup will reuse the numbers of frames that the original got after it was made.
            # A new id tells clients that it is a different ring.
            ring = ring._replace(id=new_ring_id())
            commit.save(ring, ring)
        rings[ring.name] = ring
    if transaction.get(keys.VERSION) != FORMAT_VERSION:
        commit.put(keys.VERSION, FORMAT_VERSION)
        log.info("the archive now has format version %s", FORMAT_VERSION.decode())
    if restored:
        commit.delete(keys.RESTORED)
        log.warning("this archive is a backup: its rings have been given new ids")
    return rings, unopened


def _salvaged(saved_ring: SavedRing, commit: Commit, log: logging.Logger) -> Ring:
    """Load a ring whose tail is damaged, by sealing the tail block by block.

    A damaged block gets index entries that fail when they are read. From then on it is like any
    other damaged block: a read that needs it reports it, and trimming drops it as usual.
    """
    ring = saved_ring.ring
    blocks = ArchiveBlocks(commit.transaction, ring)
    catalog, sample_bytes = _recounted(saved_ring, blocks)
    parts = _tail_blocks(saved_ring, blocks)
    for place, part in enumerate(parts):
        if isinstance(part, StoredBlock):
            commit.delete_block(ring, part.first)
            commit.put_block(ring, part, sealed=True)
        try:
            header = blocks.header(part.first)
            tracks = header.tracks
            ring = ring._replace(sealed_time_bytes=ring.sealed_time_bytes + header.time_bytes)
            sample_bytes += header.bytes_between(max(part.first, ring.first), part.end)
        except DamagedFrames:
            tracks = _possible_tracks(catalog, part.end, parts[place:], saved_ring)
        if isinstance(part, DamagedFrames):
            log.error("%s", part)
            each = (track._replace(names=(name,)) for track in tracks for name in track.names)
            commit.put_entries(ring, (IndexEntry(part.first, part.end, extent) for extent in each))
            add_damaged(commit, ring, part.first, tracks)
        catalog = (
            catalog.with_block(part.block)
            if isinstance(part, StoredBlock)
            else catalog.extended(tracks)
        )
    return ring._replace(catalog=catalog, sample_bytes=sample_bytes, cache=Cache(ring.end))


def add_damaged(commit: Commit, ring: Ring, first: int, tracks: list[TrackExtent]) -> None:
    """Add the late columns of a damaged block to their layers, so that a read of them fails."""
    for track in (track for track in tracks if track.is_late):
        low, high = (track.first_time, first), (track.last_time, track.last_frame)
        for name in filter(None, map(ring.catalog.name_of, track.names)):
            entry = LateEntry(low, high, first, track.last_frame, track.samples, 0)
            ring.indexes(commit).late(name).add(entry)


def _tail_blocks(saved_ring: SavedRing, blocks: ArchiveBlocks) -> list[StoredBlock | DamagedFrames]:
    """Return each block of a ring's tail or, for a damaged block, its error."""
    parts: list[StoredBlock | DamagedFrames] = []
    first, end = saved_ring.tail_first, saved_ring.ring.end
    while first < end:
        try:
            parts.append(next(blocks.stored(first, end)))
        except DamagedFrames as damage:
            parts.append(damage)
        first = parts[-1].end
    return parts


def _recounted(saved_ring: SavedRing, blocks: ArchiveBlocks) -> tuple[Catalog, int]:
    """Return the catalog and the sample bytes without the tail, counted from the index."""
    ring, sample_bytes = saved_ring.ring, 0
    tail_first, saved = saved_ring.tail_first, ring.catalog.extents
    # A channel whose blocks have all been dropped keeps its newest time.
    extents = {
        name: each._replace(samples=0)
        for name, each in saved.items()
        if each.last_frame < tail_first
    }
    for entry in blocks.oldest_entries(tail_first):
        name, track = ring.catalog.name_of(entry.extent.names[0]), entry.extent
        samples, time, frame = extents.get(name, (0, MIN_TIME, 0))
        # A late column's entry does not have its last time. The saved one is no earlier.
        time = max(time, saved[name].last_time if track.is_late else track.last_time)
        extents[name] = ChannelExtent(samples + track.samples, time, max(frame, track.last_frame))
        sample_bytes += entry.sample_bytes(ring)
    return ring.catalog._replace(extents=extents), max(sample_bytes - ring.expired_bytes, 0)


def _possible_tracks(
    catalog: Catalog, end: int, rest: list[StoredBlock | DamagedFrames], saved_ring: SavedRing
) -> list[TrackExtent]:
    """Guess the tracks of a block whose header is lost, and which ends at the frame `end`.

    Assume that it had every channel, at any time between the blocks before and after it. `rest` is
    the tail from this block on. If the tail had late samples, assume that it had those too.
    """
    following: dict[str, int] = {}
    for part in reversed(rest):
        if isinstance(part, StoredBlock):
            for track in part.header.tracks:
                following |= dict.fromkeys(track.names, track.first_time)
    tracks = []
    for name, channel in catalog.channels.items():
        if channel.dtype is not None:
            since = catalog.extents[name].last_time if name in catalog.extents else MIN_TIME
            column = catalog.stored_name(name)
            until = max(following.get(column, saved_ring.latest), since)
            tracks.append(TrackExtent((column,), 0, since, until, end - 1))
            if saved_ring.late_times:
                tracks.append(
                    TrackExtent((LATE_MARK + column,), 0, *saved_ring.late_times, end - 1)
                )
    return tracks
