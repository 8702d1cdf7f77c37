"""The block: consecutive frames packed by column, as used on the wire, in the cache and on disk.

A block is made of tracks. A track groups the channels that were sampled together, and has their
layout (which frames hold samples), their timing and their columns of values.

- A block never changes once it is shared, so threads read it with no lock.
- A channel is in at most one track of a block, and no track is empty.
- A track's times may go back from one frame to the next, but not within a frame.
- Python code loops over a block's tracks and columns, never over its frames or samples.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rbnb.model.column import Column, Strings, join_columns, stack_columns
from rbnb.model.frame_layout import FrameLayout, as_array
from rbnb.model.times import Int64s
from rbnb.model.timing import Timing

# The flags of a frame. A late frame had a sample before its channel's newest when it arrived.
# A replacement has hidden other samples, so it alone may repeat some that its ring holds.
LATE, BACKFILL, REPLACEMENT = 1, 2, 4

Flags = NDArray[np.uint8]


class Track(NamedTuple):
    """Channels that appear in the same frames with the same times, which are stored once."""

    layout: FrameLayout
    timing: Timing
    columns: tuple[Column, ...]

    @property
    def names(self) -> tuple[str, ...]:
        if len(self.columns) == 1:
            return self.columns[0].names
        return tuple(name for column in self.columns for name in column.names)

    def is_even(self, frame_count: int) -> bool:
        """Whether the track takes the same number of bytes in every frame of its block."""
        frames, bounds = self.layout
        numeric = not any(isinstance(column, Strings) for column in self.columns)
        return numeric and len(frames) == frame_count and isinstance(bounds, range)

    def select(self, names: Sequence[str]) -> "Track":
        """Return a track with only these channels.

        The grouping into columns depends only on `names`, so that selections from different tracks
        can be joined.
        """
        rows = {name: (each, row) for each in self.columns for row, name in enumerate(each.names)}
        picked = [rows[name][0].pick(rows[name][1], name) for name in names]
        return Track(self.layout, self.timing, stack_columns(picked))

    def take(self, indices: Int64s) -> "Track":
        """Return the samples with these indices, which must keep the order of the frames."""
        layout = FrameLayout.of_samples(self.layout.sample_frames()[indices])
        columns = tuple(column.take(indices) for column in self.columns)
        return Track(layout, self.timing.take(indices), columns)

    def keep(self, kept: NDArray[np.bool_]) -> "Track | None":
        """Return the samples for which `kept` is true, or None if there are none."""
        if kept.all():
            return self
        return self.take(np.flatnonzero(kept)) if kept.any() else None

    def keep_frames(self, kept: NDArray[np.bool_]) -> "Track | None":
        """Like `keep`, but `kept` has an item for each frame that holds the track."""
        if kept.all() or not kept.any():
            return self.keep(kept)
        return self.keep(kept.repeat(self.layout.counts))

    def with_sorted_frames(self) -> "Track":
        """Return the track with the samples of each frame in order of time."""
        if self.timing.is_sorted or len(self.layout.frames) == self.timing.count:
            return self
        if np.isin(self.timing.steps_back(), as_array(self.layout.bounds)).all():
            return self
        return self.take(np.lexsort((self.timing.to_array(), self.layout.sample_frames())))

    def frame_times(self) -> tuple[Int64s, Int64s]:
        """Return the first and the last time of each frame that holds the track."""
        bounds = as_array(self.layout.bounds)
        return self.timing.times_at(bounds[:-1]), self.timing.times_at(bounds[1:] - 1)


class Block:
    """The frames of one source that are numbered from `first` up to, but not including, `end`.

    Its tracks count frames from 0, so a block can be renumbered without touching them. `flags` has
    the flags of each frame, or is None if no frame has any.
    """

    __slots__ = ("_places", "_sizes", "count", "end", "first", "flags", "tracks")

    def __init__(
        self,
        first: int,
        count: int,
        tracks: Iterable[Track],
        sizes: tuple[int, int] | None = None,
        flags: Flags | None = None,
    ) -> None:
        """Pass `sizes` as (`nbytes`, `sample_bytes`) if they are known, to save measuring them."""
        self.first = first
        self.count = count
        self.end = first + count
        self.tracks = tuple(tracks)
        self.flags = flags
        self._sizes = sizes
        self._places: dict[str, tuple[Track, Column, int]] | None = None

    @property
    def places(self) -> dict[str, tuple[Track, Column, int]]:
        """Maps each channel's name to its track, its column, and its row in that column."""
        if self._places is None:
            self._places = {
                name: (track, column, row)
                for track in self.tracks
                for column in track.columns
                for row, name in enumerate(column.names)
            }
        return self._places

    @property
    def nbytes(self) -> int:
        """The bytes of all the block's arrays: samples, times and layouts."""
        return (self._sizes or self._measure())[0]

    @property
    def sample_bytes(self) -> int:
        """The bytes of the samples' values alone."""
        return (self._sizes or self._measure())[1]

    def _measure(self) -> tuple[int, int]:
        samples = others = 0
        for layout, timing, columns in self.tracks:
            others += layout.nbytes + timing.nbytes
            for column in columns:
                samples += column.nbytes
                others += column.bounds.nbytes if isinstance(column, Strings) else 0
        self._sizes = samples + others, samples
        return self._sizes

    def frame_sizes(self) -> Int64s:
        """Return the bytes of sample values in each frame."""
        if self.count == 1:
            return np.array([self.sample_bytes], np.int64)
        sizes = np.zeros(self.count, np.int64)
        for track in self.tracks:
            if track.is_even(self.count):
                sizes += sum([column.nbytes for column in track.columns]) // self.count
                continue
            bounds = as_array(track.layout.bounds)
            totals = sum(column.bytes_before(bounds) for column in track.columns)
            sizes[as_array(track.layout.frames)] += np.diff(totals)
        return sizes

    def filled_frames(self) -> Sequence[int]:
        """Return the indices, counted from 0, of the frames that hold any sample."""
        for track in self.tracks:
            if len(track.layout.frames) == self.count:
                return range(self.count)
        if not self.tracks:
            return ()
        filled = np.zeros(self.count, bool)
        for track in self.tracks:
            filled[as_array(track.layout.frames)] = True
        return range(self.count) if filled.all() else np.flatnonzero(filled).tolist()

    def first_frame_from(self, time: int) -> int:
        """Return the number of the first frame with a sample at or after `time`, or else `end`."""
        frames = [
            track.layout.frame_of(index)
            for track in self.tracks
            if (index := track.timing.first_from(time)) < track.timing.count
        ]
        return self.first + min(frames, default=self.count)

    def compacted(self) -> "Block":
        """Return the block without its empty frames. Later frames move up to close the gaps."""
        filled = self.filled_frames()
        if len(filled) == self.count:
            return self
        places = np.array(filled, np.int64)
        tracks = []
        for track in self.tracks:
            frames = places.searchsorted(as_array(track.layout.frames))
            tracks.append(track._replace(layout=FrameLayout(frames, track.layout.bounds)))
        flags = None if self.flags is None else self.flags[places]
        return Block(self.first, len(places), tracks, flags=flags)

    def with_tracks(self, tracks: Iterable[Track]) -> "Block":
        """Return the same frames with other tracks."""
        return Block(self.first, self.count, tracks, flags=self.flags)

    def with_flags(self, flags: Flags | None) -> "Block":
        """Return the same frames with other flags."""
        return Block(self.first, self.count, self.tracks, self._sizes, flags)

    def flagged(self, flag: int) -> NDArray[np.bool_]:
        """Return for each frame whether it has this flag."""
        return np.zeros(self.count, bool) if self.flags is None else self.flags & flag != 0

    def only_frames(self, kept: NDArray[np.bool_]) -> "Block":
        """Return the same frames, with those emptied for which `kept` is false."""
        tracks = (track.keep_frames(kept[as_array(track.layout.frames)]) for track in self.tracks)
        return self.with_tracks(filter(None, tracks))

    def renumbered(self, first: int) -> "Block":
        """Return the same frames, numbered from `first`."""
        if first == self.first:
            return self
        return Block(first, self.count, self.tracks, self._sizes, self.flags)

    def slice(self, first: int, end: int | None = None) -> "Block":
        """Return the frames numbered from `first` up to `end`. The samples are not copied."""
        if first <= self.first and (end is None or end >= self.end):
            return self
        first = min(max(first, self.first), self.end)
        end = self.end if end is None else max(min(end, self.end), first)
        tracks = []
        for track in self.tracks:
            layout, start, stop = track.layout.slice(first - self.first, end - self.first)
            if start < stop:
                columns = tuple(column.slice(start, stop) for column in track.columns)
                tracks.append(Track(layout, track.timing.slice(start, stop), columns))
        flags = None if self.flags is None else self.flags[first - self.first : end - self.first]
        return Block(first, end - first, tracks, flags=flags)

    def select(self, names: Collection[str]) -> "Block":
        """Return the same frames with only these channels. Some frames may become empty."""
        tracks = []
        for track in self.tracks:
            kept = [name for name in track.names if name in names]
            if kept:
                tracks.append(track if len(kept) == len(track.names) else track.select(kept))
        return self.with_tracks(tracks)


def merge(blocks: Sequence[Block]) -> Block:
    """Join blocks, given in order of frame number, into one. Frames between them are empty."""
    if len(blocks) == 1:
        return blocks[0]
    first = blocks[0].first
    by_columns: dict[tuple[tuple[str, ...], ...], list[tuple[int, Track]]] = {}
    for block in blocks:
        for track in block.tracks:
            key = tuple([column.names for column in track.columns])
            by_columns.setdefault(key, []).append((block.first - first, track))

    # A group is the tracks that have the same columns. Two channels share a track in the result
    # only if they are in exactly the same groups.
    groups = list(by_columns.values())
    seen_in: dict[str, list[int]] = {}
    for number, parts in enumerate(groups):
        for name in parts[0][1].names:
            seen_in.setdefault(name, []).append(number)
    names_by_groups: dict[tuple[int, ...], list[str]] = {}
    for name, numbers in seen_in.items():
        names_by_groups.setdefault(tuple(numbers), []).append(name)

    tracks = []
    for found, names in names_by_groups.items():
        parts = [part for number in found for part in groups[number]]
        if len(found) > 1 or len(names) < len(parts[0][1].names):
            parts.sort(key=lambda part: part[0])
            parts = [(offset, track.select(names)) for offset, track in parts]
        tracks.append(_join_tracks(parts))
    flags = None
    for block in blocks:
        if block.flags is not None:
            flags = np.zeros(blocks[-1].end - first, np.uint8) if flags is None else flags
            flags[block.first - first : block.end - first] = block.flags
    return Block(first, blocks[-1].end - first, tracks, flags=flags)


def interleave(tracks: Sequence[Track]) -> Track:
    """Join tracks that have the same columns, and lie in different frames of one block."""
    tracks = sorted(tracks, key=lambda track: track.layout.frames[0])
    if all(a.layout.frames[-1] < b.layout.frames[0] for a, b in pairwise(tracks)):
        return _join_tracks([(0, track) for track in tracks])
    frames = np.concatenate([track.layout.sample_frames() for track in tracks])
    order = frames.argsort(kind="stable")
    columns = zip(*(track.columns for track in tracks), strict=True)
    return Track(
        FrameLayout.of_samples(frames[order]),
        Timing.join(track.timing for track in tracks).take(order),
        tuple(join_columns(same).take(order) for same in columns),
    )


def _join_tracks(parts: Sequence[tuple[int, Track]]) -> Track:
    """Concatenate tracks that have the same columns, each given with its offset in frames."""
    columns = zip(*(track.columns for _, track in parts), strict=True)
    return Track(
        FrameLayout.join([(offset, track.layout) for offset, track in parts]),
        Timing.join(track.timing for _, track in parts),
        tuple(join_columns(same) for same in columns),
    )
