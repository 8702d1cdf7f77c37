"""From the archive to the rings that a server starts with. Damage costs only what it touches."""

import logging
from contextlib import suppress
from pathlib import Path

from rbnb.model.errors import Damaged
from rbnb.model.times import MIN_TIME
from rbnb.store.archive import keys
from rbnb.store.archive.block_reader import ArchiveShelf
from rbnb.store.archive.commit import Commit, repairing
from rbnb.store.archive.ring_records import Description, read_description, ring_numbers
from rbnb.store.archive.time_index import Entry
from rbnb.store.damage import DamagedFrames
from rbnb.store.ring.cache import Cache
from rbnb.store.ring.catalog import Catalog, Extent
from rbnb.store.ring.ring import Ring, new_ring_id
from rbnb.store.ring.stored_block import Reach, Stored


def load_rings(commit: Commit, log: logging.Logger) -> tuple[dict[str, Ring], dict[int, str]]:
    """The rings by name and, by number, why the others cannot be opened. Those stay on disk."""
    transaction, rings, unopened = commit.transaction, {}, {}
    restored = transaction.get(keys.RESTORED) is not None
    for number in ring_numbers(transaction):
        try:
            description = read_description(transaction, number)
        except Damaged as damage:
            log.error("%s", damage)
            unopened[number] = str(damage)
            continue
        try:
            ring = description.with_tail(transaction)
        except DamagedFrames:
            ring = _salvaged(description, commit, log)
            commit.save(ring, None)
        if restored:  # it will give the original's later frame numbers to other frames
            ring = ring._replace(id=new_ring_id())
            commit.save(ring, ring)
        rings[ring.name] = ring
    if restored:
        commit.delete(keys.RESTORED)
        log.warning("this archive is a backup: its rings have been given new ids")
    return rings, unopened


def drop_unopened(folder: Path) -> list[str]:
    """Erase the rings that cannot be opened, which no server can delete. Says which they were."""
    dropped = []
    with repairing(folder) as commit:
        for number in ring_numbers(commit.transaction):
            try:
                read_description(commit.transaction, number)
            except Damaged as damage:
                commit.erase_number(number)
                dropped.append(str(damage))
        commit.finish()
    return dropped


def _salvaged(description: Description, commit: Commit, log: logging.Logger) -> Ring:
    """Seal the tail block by block. A damaged one gets index entries that fail when they are read.

    So it is from now on like any other damaged block: named by the reads that need it, and dropped
    in its turn.
    """
    ring = description.ring
    shelf = ArchiveShelf(commit.transaction, ring)
    catalog, sample_bytes = _recounted(description, shelf)
    parts = _tail_parts(description, shelf)
    for place, part in enumerate(parts):
        if isinstance(part, Stored):
            commit.delete_block(ring, part.first)
            commit.put_block(ring, part, sealed=True)
        try:
            outline = shelf.outline(part.first)
            tracks = outline.tracks
            ring = ring._replace(sealed_time_bytes=ring.sealed_time_bytes + outline.time_bytes)
            sample_bytes += outline.bytes_between(max(part.first, ring.first), part.end)
        except DamagedFrames:
            tracks = _possible_tracks(catalog, part.end, parts[place:], description.latest)
        if isinstance(part, DamagedFrames):
            log.error("%s", part)
            each = (track._replace(names=(name,)) for track in tracks for name in track.names)
            commit.put_entries(ring, (Entry(part.first, part.end, reach) for reach in each))
        catalog = catalog.extended(tracks)
    return ring._replace(catalog=catalog, sample_bytes=sample_bytes, cache=Cache(ring.end))


def _tail_parts(description: Description, shelf: ArchiveShelf) -> list[Stored | DamagedFrames]:
    parts: list[Stored | DamagedFrames] = []
    first, end = description.tail_first, description.ring.end
    while first < end:
        try:
            parts.append(next(shelf.stored(first, end)))
        except DamagedFrames as damage:
            parts.append(damage)
        first = parts[-1].end
    return parts


def _recounted(description: Description, shelf: ArchiveShelf) -> tuple[Catalog, int]:
    """The catalog and the sample bytes without the tail, as the index has them."""
    ring, extents, sample_bytes = description.ring, {}, 0
    for name, saved in ring.catalog.extents.items():
        kind, samples = ring.catalog.channels[name].type, 0
        last = saved if saved.last_frame < description.tail_first else None
        with suppress(Damaged):
            for entry in shelf.index(name).entries(MIN_TIME, ring.floor):
                samples += entry.reach.samples
                sample_bytes += entry.sample_bytes(kind)
                last = Extent(samples, entry.reach.last_time, entry.reach.last_frame)
        if last:
            extents[name] = last
    return ring.catalog._replace(extents=extents), max(sample_bytes - ring.expired_bytes, 0)


def _possible_tracks(
    catalog: Catalog, end: int, rest: list[Stored | DamagedFrames], latest: int
) -> list[Reach]:
    """With no outline, the block may have held any channel, at any time between its neighbours."""
    following: dict[str, int] = {}
    for part in reversed(rest):
        if isinstance(part, Stored):
            for track in part.outline.tracks:
                following |= dict.fromkeys(track.names, track.first_time)
    tracks = []
    for name, channel in catalog.channels.items():
        if channel.dtype is not None:
            since = catalog.extents[name].last_time if name in catalog.extents else MIN_TIME
            tracks.append(Reach((name,), 0, since, following.get(name, latest), end - 1))
    return tracks
