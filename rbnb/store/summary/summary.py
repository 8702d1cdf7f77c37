"""Summarizing blocks: each channel's minimum, maximum, sum and count, in cells of time.

A cell of level L is `2**L` nanoseconds wide, and starts at a multiple of that. So the cells of
different summaries line up, and a finer one never straddles the edge of a coarser.

The bytes of a summary are no part of the archive's format. A release that changes them changes
`_LAYOUT`, and older summaries then count as missing.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from rbnb.model.block import Track
from rbnb.model.column import Buffer, Column
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.summary_cells import Cells, numbers_in, to_cells
from rbnb.model.timing import Timing
from rbnb.store.damage import ChecksumError

# Samples with more numbers get no cells, which would slow writing and serve few overviews.
MAX_SUMMARIZED_NUMBERS = 5_000

# A block's cells may take a twentieth of its samples' bytes, or `FLOOR_BYTES` if that is more.
SHARE = 20
FLOOR_BYTES = 512
# Summaries of higher tiers get larger, until they have this many cells or bytes.
FULL_CELLS = 2048
_FULL_BYTES = 4 << 20

# The level of a channel with no cells. No overview can use it, so each reads the samples.
_NO_LEVEL = 99
_ALLOWANCE_SHARE = 3  # the extra budget in `summarize` is a third of the block's size

_LAYOUT = 1
_CHECKSUM = struct.Struct("<I")
_HEADER = struct.Struct("<IQ")  # the number of rows, and the bytes of the samples


class DirectoryRow(NamedTuple):
    """One channel's row in the directory at the start of a packed summary."""

    channel: int
    level: int
    cells: int
    numbers: int  # in a sample
    sample_bytes: int
    first_time: int
    last_time: int
    keys_at: int  # the offset of its cells' keys, from the end of the directory
    stats_at: int  # and that of their statistics
    checksum: int


class ChannelCells(NamedTuple):
    """The cells of a group of channels whose samples have the same times and the same size."""

    channels: Sequence[int]
    sample_bytes: int  # of each channel
    first_time: int
    last_time: int
    level: int
    cells: Cells


class BlockSummary(NamedTuple):
    """The summary of a block, by channel name, since a new channel has no number yet."""

    groups: list[tuple[tuple[str, ...], ChannelCells]]

    def numbered(self, number_of: Callable[[str], int | None]) -> list[ChannelCells]:
        """Give each channel its number. One that has none has been dropped, and is left out."""
        numbered = []
        for names, group in self.groups:
            numbers = [number for number in map(number_of, names) if number is not None]
            if len(numbers) < len(names):
                stats = group.cells.stats[[number_of(name) is not None for name in names]]
                group = group._replace(cells=Cells(group.cells.keys, stats))
            numbered += [group._replace(channels=numbers)] if numbers else []
        return numbered


def summarize(tracks: Sequence[Track], nbytes: int) -> BlockSummary:
    """Summarize sorted tracks of a block of `nbytes`, in the finest cells that fit their share.

    A column needs at least two cells. If even two cells exceed a twentieth of the column, they are
    paid from an extra budget, smallest cells first. Columns that this budget does not cover get no
    cells.
    """
    groups, allowance = [], max(nbytes // _ALLOWANCE_SHARE, 4 * FLOOR_BYTES)
    columns = [(track.timing, column) for track in tracks for column in track.columns]
    for timing, column in sorted(columns, key=lambda each: _cell_bytes(*_dimensions(each[1]))):
        first, last, (channels, numbers) = timing.first, timing.last, _dimensions(column)
        size, least = column.nbytes // channels, 2 * _cell_bytes(channels, numbers)
        cost = least if least * SHARE > column.nbytes else 0
        if cost <= allowance and numbers <= MAX_SUMMARIZED_NUMBERS:
            allowance -= cost
            level = _finest_level(first, last, _most_cells(0, size, channels, numbers))
            cells = to_cells(timing, column, 0, 1 << level)
        else:
            level, cells = _NO_LEVEL, _no_cells(channels)
        groups.append((column.names, ChannelCells((), size, first, last, level, cells)))
    return BlockSummary(groups)


def summarize_channel(timing: Timing, column: Column) -> ChannelCells | None:
    """Summarize sorted samples as those of channel 0. Return None if they get no cells."""
    track = Track(FrameLayout.even(1, timing.count), timing, (column,))
    (group,) = summarize([track], timing.nbytes + column.nbytes).numbered(lambda name: 0)
    return None if group.level == _NO_LEVEL else group


def combine(children: Iterable[list[ChannelCells]], tier: int) -> list[ChannelCells]:
    """Merge consecutive summaries into one of this tier.

    Channels stay in one group only if they shared a group in every child.
    """
    groups = [group for child in children for group in child]
    places: dict[int, dict[int, int]] = {}
    for place, group in enumerate(groups):
        for row, channel in enumerate(group.channels):
            places.setdefault(channel, {})[place] = row
    by_groups: dict[tuple[int, ...], list[int]] = {}
    for channel, rows in places.items():
        by_groups.setdefault(tuple(rows), []).append(channel)

    combined = []
    for found, channels in by_groups.items():
        parts = [groups[place] for place in found]
        first, last = parts[0].first_time, parts[-1].last_time
        size = sum(part.sample_bytes for part in parts)
        most = _most_cells(tier, size, len(channels), parts[0].cells.stats.shape[3])
        level = max(_finest_level(first, last, most), *(part.level for part in parts))
        if level == _NO_LEVEL:
            cells = _no_cells(len(channels))
        else:
            coarser = []
            for place, part in zip(found, parts, strict=True):
                stats = part.cells.stats[[places[channel][place] for channel in channels]]
                coarser.append(Cells(part.cells.keys >> (level - part.level), stats))
            cells = Cells.join(coarser)
        combined.append(ChannelCells(channels, size, first, last, level, cells))
    return combined


def _dimensions(column: Column) -> tuple[int, int]:
    """Return a column's count of channels, and the count of numbers in one sample."""
    return len(column.names), numbers_in(column.type)


def _cell_bytes(channels: int, numbers: int) -> int:
    return 8 + 32 * numbers * channels  # an int64 key, and four float64 for each number


def _no_cells(channels: int) -> Cells:
    return Cells(np.zeros(1, np.int64), np.empty((channels, 4, 1, 0)))


def _most_cells(tier: int, sample_bytes: int, channels: int, numbers: int) -> int:
    """Return how many cells a summary of this tier may have.

    A summary covers four times the samples of one in the tier below, in at most twice the cells.
    """
    cell_bytes = _cell_bytes(channels, numbers)
    # `finest` is the cells of all tier-0 summaries below. Halve it for each tier, up to `full`
    # cells, but never keep fewer than one of those summaries has.
    finest = max(sample_bytes * channels // SHARE, FLOOR_BYTES << 2 * tier) // cell_bytes
    full = min(FULL_CELLS, _FULL_BYTES // cell_bytes)
    return max(finest >> 2 * tier, min(finest >> tier, full), 2)


def _finest_level(first: int, last: int, most: int) -> int:
    """Return the finest level at which at most `most` cells cover the times `first` to `last`."""
    level = max(((last - first) // most).bit_length() - 1, 0)
    while (last >> level) - (first >> level) >= most:
        level += 1
    return level


def pack_summary(key: bytes, sample_bytes: int, groups: Iterable[ChannelCells]) -> bytes:
    """Encode a summary: a directory with a row for each channel, in order, and then the cells."""
    rows, sections, at = [], list[Buffer](), 0
    for channels, size, first, last, level, (keys, stats) in groups:
        keys, stats = keys.astype("<i8"), np.ascontiguousarray(stats, "<f8")
        sections += keys.data, stats.data
        keys_at, keys_crc, at = at, crc32(keys.data), at + keys.nbytes
        common = level, len(keys), stats.shape[3], size, first, last, keys_at
        for channel, own in zip(channels, stats, strict=True):
            rows.append((channel, *common, at, crc32(own.data, keys_crc)))
            at += own.nbytes
    head = _HEADER.pack(len(rows), sample_bytes) + np.array(sorted(rows), "<i8").tobytes()
    return b"".join([_CHECKSUM.pack(crc32(head, crc32(key, _LAYOUT))), head, *sections])


class Summary:
    """Reads a packed summary in place. What it returns is valid only as long as the record is."""

    def __init__(self, key: bytes, record: Buffer) -> None:
        view, start = memoryview(record), _CHECKSUM.size + _HEADER.size
        if len(view) < start:
            raise ChecksumError
        count, self.sample_bytes = _HEADER.unpack_from(view, _CHECKSUM.size)
        end = start + 8 * len(DirectoryRow._fields) * count
        head = view[_CHECKSUM.size : end]
        if end > len(view) or _CHECKSUM.unpack_from(view)[0] != crc32(head, crc32(key, _LAYOUT)):
            raise ChecksumError
        self.nbytes = len(view)
        self._rows = np.frombuffer(view[start:end], "<i8").reshape(count, len(DirectoryRow._fields))
        self._body = view[end:]

    def row(self, channel: int) -> DirectoryRow | None:
        place = self._rows[:, 0].searchsorted(channel)
        row = DirectoryRow(*self._rows[place].tolist()) if place < len(self._rows) else None
        return row if row and row.channel == channel else None

    def cells(self, *rows: DirectoryRow) -> Cells:
        """Return the cells of channels that lie one after another in the same group."""
        head, body = rows[0], self._body
        keys, size = body[head.keys_at :][: 8 * head.cells], 32 * head.cells * head.numbers
        keys_crc = crc32(keys)
        if any(crc32(body[row.stats_at :][:size], keys_crc) != row.checksum for row in rows):
            raise ChecksumError
        stats = np.frombuffer(body[head.stats_at :][: size * len(rows)], "<f8")
        shape = len(rows), 4, head.cells, head.numbers
        return Cells(np.frombuffer(keys, "<i8"), stats.reshape(shape))

    def groups(self) -> Iterator[ChannelCells]:
        """Yield the cells of all channels, in the groups in which they were packed."""
        every = map(DirectoryRow._make, self._rows.tolist())
        in_place = sorted(every, key=lambda row: row.stats_at)
        for _, same in groupby(in_place, key=lambda row: row.keys_at):
            head, *_ = rows = list(same)
            extent = head.sample_bytes, head.first_time, head.last_time
            channels = [row.channel for row in rows]
            yield ChannelCells(channels, *extent, head.level, self.cells(*rows))
