"""The index that finds one channel's samples by time, in a ring's sealed blocks."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import lmdb

from rbnb.model.channel import STRING_DTYPES, SampleType
from rbnb.model.column import Buffer
from rbnb.model.errors import Damaged
from rbnb.store.archive import doubled, keys
from rbnb.store.damage import ChecksumError
from rbnb.store.ring.ring import Ring
from rbnb.store.ring.stored_block import TrackExtent

# The block's first frame; the channel's last frame, first time and samples; and two `Section`s.
_PAYLOAD = struct.Struct("<QQqI3I3I")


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

    def item(self, ring: Ring) -> tuple[bytes, bytes]:
        """Return the entry's LMDB key and value."""
        (name,), samples, first_time, last_time, last_frame = self.extent
        key = keys.entry(ring.number, ring.catalog.numbers[name], last_time, self.end)
        fields = self.first, last_frame, first_time, samples, *self.timing, *self.values
        return key, doubled.doubled(key, _PAYLOAD.pack(*fields))

    def sample_bytes(self, kind: SampleType) -> int:
        lengths = 4 * self.extent.samples if kind.dtype in STRING_DTYPES else 0
        return max(self.values.size - lengths, 0)


class TimeIndex:
    """Reads the index entries of one channel.

    A damaged key can lead a seek astray, so the entries on both sides of each seek are checked.
    """

    def __init__(self, transaction: lmdb.Transaction, ring: Ring, name: str) -> None:
        self._transaction = transaction
        self._ring = ring
        self._name = name
        self._place = ring.number, ring.catalog.numbers[name]
        self._prefix = keys.entries(*self._place)

    def entries(self, time: int, frame: int) -> Iterator[IndexEntry]:
        """Yield the entries from the first block that reaches this time and this frame."""
        cursor = self._seek(keys.entry(*self._place, time, frame + 1))
        self._entry(*cursor.item())  # only to check it for damage
        while cursor.next() and (entry := self._entry(*cursor.item())):
            if entry.end > frame:
                yield entry

    def last_until(self, time: int) -> IndexEntry | None:
        """Return the entry of the last block in which the channel ends at or before this time."""
        cursor = self._seek(keys.entry(*self._place, time + 1, 0))
        entry = self._entry(*cursor.item())
        if cursor.next():
            self._entry(*cursor.item())  # only to check it for damage
        return entry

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
        first, last_frame, first_time, samples, *places = _PAYLOAD.unpack(payload)
        extent = TrackExtent((self._name,), samples, first_time, last_time, last_frame)
        return IndexEntry(first, end, extent, Section(*places[:3]), Section(*places[3:]))

    def _damaged(self, where: str) -> Damaged:
        return Damaged(
            f"ring {self._ring.name!r}: the index of channel {self._name!r} is damaged{where};"
            " a subscription can still read its frames"
        )
