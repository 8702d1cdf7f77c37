"""Converting a block between the form that clients know and the form in which a ring holds it.

In the stored form, columns have their stored names, and a channel's late frames are in a column of
their own. So the other column is always in order of time, and is indexed and summarized as if no
sample had ever been late.
"""

from collections.abc import Callable, Collection

import numpy as np

from rbnb.model.block import LATE, Block, Track, interleave
from rbnb.model.column import Numbers
from rbnb.model.frame_layout import as_array
from rbnb.model.times import MIN_TIME
from rbnb.store.ring.catalog import Catalog
from rbnb.store.ring.stored_block import LATE_MARK


def to_stored(block: Block, catalog: Catalog) -> Block:
    """Convert a new block, whose frames are each sorted, and flag its late frames."""
    if catalog.is_in_order(block):
        if not catalog.aliases:
            return block
        return block.with_tracks(_renamed(track, catalog.stored_name) for track in block.tracks)
    tracks = []
    flags = np.zeros(block.count, np.uint8) if block.flags is None else block.flags.copy()
    for whole in block.tracks:
        firsts, lasts = whole.frame_times()
        # For each frame, the latest time in the frames before it.
        reached = np.maximum.accumulate(np.append(MIN_TIME, lasts[:-1]))
        for newest, track in by_newest_time(whole, catalog):
            is_late = firsts < np.maximum(reached, newest)
            flags[as_array(track.layout.frames)[is_late]] |= LATE
            for mark, frames in ("", ~is_late), (LATE_MARK, is_late):
                if part := track.keep_frames(frames):
                    tracks.append(_renamed(part, catalog.stored_name, mark))
    return Block(block.first, block.count, tracks, flags=flags)


def by_newest_time(track: Track, catalog: Catalog) -> list[tuple[int, Track]]:
    """Split a new track into those channels that have the same newest time, each with that time."""
    groups: dict[int, list[str]] = {}
    for name in track.names:
        extent = catalog.extents.get(name)
        groups.setdefault(extent.last_time if extent else MIN_TIME, []).append(name)
    return [
        (time, track.select(names) if len(groups) > 1 else track) for time, names in groups.items()
    ]


def stored_columns(names: Collection[str], catalog: Catalog) -> Collection[str]:
    """Return the names of the columns in which blocks may hold these channels."""
    if not (catalog.aliases or catalog.late):
        return names
    stored = {name: catalog.stored_name(name) for name in names if name in catalog.channels}
    return {
        *stored.values(),
        *(LATE_MARK + stored[name] for name in stored if name in catalog.late),
    }


def from_stored(block: Block, catalog: Catalog) -> Block:
    """Convert a stored block for a client. The channels that have been dropped are left out."""
    if block.flags is None and not catalog.aliases:
        return block
    tracks = [_renamed(track, catalog.name_of) for track in block.tracks]
    places: dict[str, list[int]] = {}
    for place, track in enumerate(tracks):
        for name in filter(None, track.names):
            places.setdefault(name, []).append(place)
    groups: dict[tuple[int, ...], list[str]] = {}
    for name, own in places.items():
        groups.setdefault(tuple(own), []).append(name)
    return block.with_tracks(
        tracks[own[0]]
        if len(own) == 1 and len(names) == len(tracks[own[0]].names)
        else interleave([tracks[place].select(names) for place in own])
        for own, names in groups.items()
    )


def _renamed(track: Track, rename: Callable[[str], str], mark: str = "") -> Track:
    columns = tuple(
        Numbers(tuple([mark + rename(name) for name in column.names]), column.type, column.array)
        if isinstance(column, Numbers)
        else column.pick(0, mark + rename(column.names[0]))
        for column in track.columns
    )
    return Track(track.layout, track.timing, columns)
