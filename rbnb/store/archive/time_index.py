"""The index that finds one channel's samples by time, in a ring's sealed blocks."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import lmdb

from rbnb.model.channel import STRING_DTYPES
from rbnb.model.column import Buffer
from rbnb.model.errors import Damaged
from rbnb.store.archive import keys
from rbnb.store.damage import ChecksumError
from rbnb.store.encoding import doubled
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import LATE_MARK, TrackExtent

# The block's first frame; the channel's last frame, first time and samples; and two `Section`s.
_PAYLOAD = struct.Struct("<QQqI3I3I")
_RAW_BYTES = struct.Struct("<I")  # follows if the sections are compressed


class Section(NamedTuple):
    """A range of bytes in a block's record."""

    offset: int
    size: int
    checksum: int


# Stands for the data of a damaged block. Reading it always fails, since the CRC of no bytes is 0.
LOST = Section(0, 0, 1)


class IndexEntry(NamedTuple):
    """Where one channel's times and values lie, in the block from `first` up to `end`."""

    first: int
    end: int
    extent: TrackExtent
    timing: Section = LOST
    values: Section = LOST
    raw_bytes: int | None = None  # if the sections are compressed, the size of the raw values

    def value(self, key: bytes) -> bytes:
        """Return the entry's LMDB value."""
        _, samples, first_time, _, last_frame = self.extent
        payload = _PAYLOAD.pack(
            self.first, last_frame, first_time, samples, *self.timing, *self.values
        )
        rest = b"" if self.raw_bytes is None else _RAW_BYTES.pack(self.raw_bytes)
        return doubled.doubled(key, payload + rest)

    def sample_bytes(self, ring: Ring) -> int:
        kind = ring.catalog.channels[ring.catalog.name_of(self.extent.names[0])].type
        lengths = 4 * self.extent.samples if kind.dtype in STRING_DTYPES else 0
        return max((self.values.size if self.raw_bytes is None else self.raw_bytes) - lengths, 0)


def entry_key(ring: Ring, column: str, last_time: int, end: int) -> bytes | None:
    """Return the key of a column's entry, or None if its channel has been dropped.

    The times of late columns do not rise, so their keys have the time 0, and sort by frame.
    """
    if (number := ring.catalog.number_of(column)) is None:
        return None
    return keys.entry(ring.number, number, 0 if column[0] == LATE_MARK else last_time, end)


class TimeIndex:
    """Reads the index entries of one column.

    A damaged key can lead a seek astray, so the entries on both sides of each seek are checked.
    """

    def __init__(self, transaction: lmdb.Transaction, ring: Ring, name: str) -> None:
        self._transaction = transaction
        self._ring = ring
        self._name = name
        number = ring.catalog.number_of(name)
        assert number is not None
        self._place = ring.number, number
        self._prefix = keys.entries(*self._place)

    def entries(self, time: int, frame: int) -> Iterator[IndexEntry]:
        """Yield the entries from the first block that reaches this time and, at it, this frame."""
        cursor = self._seek(keys.entry(*self._place, time, frame + 1))
        self._entry(*cursor.item())  # only to check it for damage
        while cursor.next() and (entry := self._entry(*cursor.item())):
            yield entry

    def entries_back(self, time: int) -> Iterator[IndexEntry]:
        """Yield the entries of the blocks that begin at or before this time, the latest first."""
        cursor = self._seek(keys.entry(*self._place, time + 1, 0))
        cursor.next()
        if (entry := self._entry(*cursor.item())) and entry.extent.first_time <= time:
            yield entry
        while cursor.prev() and (entry := self._entry(*cursor.item())):
            yield entry

    def entry_at(self, last_time: int, frame: int) -> IndexEntry | None:
        """Return the entry of the block that holds this frame, if the column is in that block.

        `last_time` is the column's last time there. It does not matter for a late column.
        """
        entry = next(self.entries(0 if self._name[0] == LATE_MARK else last_time, frame), None)
        return entry if entry and entry.first <= frame < entry.end else None

    def _seek(self, key: bytes) -> lmdb.Cursor:
        """Return a cursor on the record before this key. There is always one on either side."""
        cursor = self._transaction.cursor()
        found = cursor.set_range(key) and bytes(cursor.key()) >= key
        if not (found and cursor.prev() and bytes(cursor.key()) < key):
            raise self._damaged("")
        return cursor

    def _entry(self, key: Buffer, value: Buffer) -> IndexEntry | None:
        """Decode a record, or return None if it is not an entry of this channel."""
        if len(key) != keys.ENTRY_BYTES:
            return None
        ours, (last_time, end) = key[: len(self._prefix)] == self._prefix, keys.entry_end(key)
        try:
            payload = doubled.payload_of(key, value)
        except ChecksumError:
            raise self._damaged(f" at frame {end - 1}" if ours else "") from None
        if not ours:
            return None
        first, last_frame, first_time, samples, *places = _PAYLOAD.unpack_from(payload)
        rest = payload[_PAYLOAD.size :]
        raw_bytes = _RAW_BYTES.unpack(rest)[0] if rest else None
        extent = TrackExtent((self._name,), samples, first_time, last_time, last_frame)
        return IndexEntry(first, end, extent, Section(*places[:3]), Section(*places[3:]), raw_bytes)

    def _damaged(self, where: str) -> Damaged:
        name = self._ring.catalog.name_of(self._name)
        return Damaged(
            f"ring {self._ring.name!r}: the index of channel {name!r} is damaged{where};"
            " a subscription can still read its frames"
        )
