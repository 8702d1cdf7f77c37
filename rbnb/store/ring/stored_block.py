"""`StoredBlock`, a block as a ring holds it, and `BlockHeader`, which trimming works from."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rbnb.model.block import Block, Track, merge
from rbnb.model.column import Numbers, Strings, bounds_of
from rbnb.model.frame_layout import as_array
from rbnb.model.times import MAX_TIME, MIN_TIME, Int64s
from rbnb.model.timing import Timing
from rbnb.store.layers.fragment import Fragment
from rbnb.store.layers.samples import FramedSamples
from rbnb.store.summary.summary import BlockSummary, summarize

# Estimates of the memory that Python's objects take in a cached block.
_TRACK_BYTES = 1024  # for a track with one column
_COLUMN_BYTES = 512  # for each further column
_NAME_BYTES = 200  # for each further channel's name

# In front of a column's name, this marks a channel's late samples. No channel's name holds it.
LATE_MARK = "*"

_Names: TypeAlias = list[list[tuple[str, ...]]]  # of a block, by track and by column


class TrackExtent(NamedTuple):
    """The channels of one track of a block, and the samples, times and frames that it spans."""

    names: tuple[str, ...]
    samples: int
    first_time: int
    last_time: int
    last_frame: int

    @property
    def is_late(self) -> bool:
        return self.names[0][0] == LATE_MARK


def summarize_block(block: Block) -> BlockSummary:
    """Summarize the samples that arrived in order. Each late fragment has a summary of its own."""
    return summarize([each for each in block.tracks if each.names[0][0] != LATE_MARK], block.nbytes)


def track_extents(block: Block) -> list[TrackExtent]:
    return [
        TrackExtent(
            track.names,
            track.timing.count,
            *track.timing.limits,
            block.first + int(track.layout.frames[-1]),
        )
        for track in block.tracks
    ]


class BlockHeader:
    """What a ring must know to drop a block's frames, without reading their samples.

    That is each frame's arrival and size, and each track's extent.
    """

    def __init__(
        self,
        first: int,
        arrivals: Int64s,
        sizes: Int64s,
        tracks: list[TrackExtent],
        time_bytes: int = 0,
        saved_bytes: int | None = None,
    ) -> None:
        """`time_bytes` is what the block takes besides its samples, mostly for their times.

        `saved_bytes` is what compression has saved, or None if the header is not from the disk.
        """
        self.time_bytes = time_bytes
        self.saved_bytes = saved_bytes
        self.is_compressed = False
        self.first = first
        self.end = first + len(arrivals)
        self.arrivals = arrivals
        self.sizes = sizes
        self.tracks = tracks

    @property
    def times(self) -> tuple[int, int]:
        """The times of the block's first and last sample."""
        first = min((each.first_time for each in self.tracks), default=MAX_TIME)
        return first, max((each.last_time for each in self.tracks), default=MIN_TIME)

    @cached_property
    def _bytes_before(self) -> Int64s:
        return bounds_of(self.sizes)

    def bytes_between(self, first: int, end: int) -> int:
        return int(self._bytes_before[end - self.first] - self._bytes_before[first - self.first])

    def end_that_frees(self, first: int, nbytes: int) -> int:
        """Return the frame up to which to drop, from `first`, to free `nbytes`.

        If the block has too few bytes, return its end.
        """
        goal = int(self._bytes_before[first - self.first]) + nbytes
        return min(self.first + int(self._bytes_before.searchsorted(goal)), self.end)

    def first_since(self, arrival: int) -> int:
        """Return the first frame that arrived at or after this time."""
        return self.first + int(self.arrivals.searchsorted(arrival))


class ChannelPositions:
    """Where each channel lies in a block. Blocks with the same channels share one of these."""

    def __init__(self, names: _Names) -> None:
        self.names = names

    @cached_property
    def by_name(self) -> dict[str, tuple[int, int, int]]:
        """For each channel, the index of its track, of its column in that, and of its row there."""
        return {
            name: (track, column, row)
            for track, columns in enumerate(self.names)
            for column, names in enumerate(columns)
            for row, name in enumerate(names)
        }


class StoredBlock:
    """A block, and the time at which each of its frames arrived.

    `previous` is the block before it in the cache. If the two have the same channels, they share
    one set of names, which saves much memory in a ring with many channels.
    """

    def __init__(
        self, block: Block, arrivals: Int64s, previous: "StoredBlock | None" = None
    ) -> None:
        names = [[column.names for column in track.columns] for track in block.tracks]
        objects = _TRACK_BYTES * len(names) + _COLUMN_BYTES * (sum(map(len, names)) - len(names))
        if previous and names and previous.places.names == names:
            self.places: ChannelPositions = previous.places
            # Small blocks from the wire usually share their tuples of names already.
            if names[0][0] is not self.places.names[0][0]:
                block = _with_shared_names(block, self.places.names)
        else:
            self.places = ChannelPositions(names)
            every = [name for columns in names for column in columns for name in column]
            objects += _NAME_BYTES * (len(every) - 1) + sum(map(len, every[1:]))
        self.block = block
        self.arrivals = arrivals
        self.first = block.first
        self.end = block.end
        self.nbytes = block.nbytes + arrivals.nbytes
        self.time_bytes = block.nbytes - block.sample_bytes
        # The second `arrivals.nbytes` stands for the header's sizes, also 8 bytes for each frame.
        self.footprint = self.nbytes + arrivals.nbytes + objects

    @classmethod
    def merge(cls, parts: Sequence["StoredBlock"], previous: "StoredBlock | None") -> "StoredBlock":
        if len(parts) == 1:
            return parts[0]
        arrivals = np.concatenate([part.arrivals for part in parts])
        return cls(merge([part.block for part in parts]), arrivals, previous)

    @cached_property
    def header(self) -> BlockHeader:
        block = self.block
        sizes = block.frame_sizes()
        for track, empty in _empty_samples(block):
            bounds = as_array(track.layout.bounds)
            sizes[as_array(track.layout.frames)] += np.diff(bounds_of(empty)[bounds])
        return BlockHeader(self.first, self.arrivals, sizes, track_extents(block), self.time_bytes)

    def timing(self, name: str) -> Timing:
        return self.block.tracks[self.places.by_name[name][0]].timing

    def channel(self, name: str) -> Block:
        """Return the block with only this one of its channels, without visiting the others."""
        number, column, row = self.places.by_name[name]
        layout, timing, columns = self.block.tracks[number]
        only = Track(layout, timing, (columns[column].pick(row, name),))
        return Block(self.first, self.block.count, [only])

    def fragment(self, name: str, *, remember: bool = False) -> Fragment:
        """Return one column as a fragment. With `remember`, it is sorted once for all reads."""
        layout, timing, _ = self.block.tracks[self.places.by_name[name][0]]

        def read(first: int, end: int) -> FramedSamples | None:
            if not remember or first > self.first or end < self.end:
                return FramedSamples.of(self.channel(name).slice(first, end))
            if name not in self._remembered:
                self._remembered[name] = FramedSamples.of(self.channel(name))
            return self._remembered[name]

        frames = self.first + int(layout.frames[0]), self.first + int(layout.frames[-1])
        return Fragment(*timing.limits, *frames, read, lambda: timing)

    @cached_property
    def _remembered(self) -> dict[str, FramedSamples | None]:
        return {}


def counted_bytes(block: Block) -> int:
    """Return the size that a block counts for against `max_bytes`.

    This is its samples' bytes, plus one byte for each empty text or blob.
    """
    return block.sample_bytes + sum([int(empty.sum()) for _, empty in _empty_samples(block)])


def _empty_samples(block: Block) -> list[tuple[Track, NDArray[np.bool_]]]:
    """For each column of texts or blobs, return its track and which of its samples are empty."""
    return [
        (track, column.bounds[1:] == column.bounds[:-1])
        for track in block.tracks
        for column in track.columns
        if type(column) is Strings
    ]


def _with_shared_names(block: Block, names: _Names) -> Block:
    """Return the block with its tuples of channel names replaced by the equal ones in `names`."""
    tracks = []
    for track, theirs in zip(block.tracks, names, strict=True):
        columns = tuple(
            Numbers(same, column.type, column.array) if type(column) is Numbers else column
            for column, same in zip(track.columns, theirs, strict=True)
        )
        tracks.append(Track(track.layout, track.timing, columns))
    return Block(block.first, block.count, tracks, (block.nbytes, block.sample_bytes), block.flags)
