"""Splitting a block's record into LMDB values of equal size, and reading across them.

The LMDB binding touches every page of a value that it gets, so reading one channel of an unsplit
record would cost as much as reading all. Also, LMDB needs adjacent pages for a value. With equal
sizes, the room that a deleted block frees always fits the next.
"""

from collections.abc import Iterable, Iterator

import lmdb

from rbnb.model.column import Buffer
from rbnb.store.archive import keys

# With LMDB's header, a whole number of pages.
PART_BYTES = (128 << 10) - 16
# One page, which fits wherever the file has any room. It is slower to read.
SMALL_PART_BYTES = (4 << 10) - 16


def cut(
    ring: int, first: int, sections: Iterable[Buffer], size: int
) -> Iterator[tuple[bytes, Buffer]]:
    """Split a record into parts of `size` bytes, and yield the key and the value of each.

    `sections` are the record's bytes, in order. The parts are views where possible, to save
    copying.
    """
    gathered, room, number = list[Buffer](), size, 0
    for section in sections:
        while len(section) >= room:
            view = memoryview(section)
            part = b"".join([*gathered, view[:room]]) if gathered else view[:room]
            yield keys.part(ring, first, number), part
            section, gathered, room, number = view[room:], [], size, number + 1
        if section:
            gathered.append(section)
            room -= len(section)
    if gathered:
        yield keys.part(ring, first, number), b"".join(gathered)


class RecordReader:
    """Reads ranges of one record, within one transaction.

    A missing part makes a read come up short.
    """

    def __init__(self, transaction: lmdb.Transaction, ring: int, first: int) -> None:
        self._get = transaction.get
        self._place = ring, first
        self._first_part: Buffer = transaction.get(keys.block(ring, first)) or b""

    def read(self, offset: int, size: int) -> bytes:
        """Return a copy, since LMDB's memory is valid only until the transaction ends."""
        part_bytes, end = len(self._first_part), offset + size
        if end <= part_bytes or not part_bytes:
            return bytes(self._first_part[offset:end])
        views = []
        for number in range(offset // part_bytes, -(-end // part_bytes)):
            part = self._get(keys.part(*self._place, number)) if number else self._first_part
            if not part:
                break
            views.append(part[max(offset - number * part_bytes, 0) : end - number * part_bytes])
        return b"".join(views)
