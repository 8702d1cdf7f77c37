"""The keys of the archive's one LMDB database.

A ring's key is a letter for the kind of record, the ring's number, and then any further numbers.
Numbers are big-endian, so keys sort by them. The functions `blocks`, `entries` and `spans` return
the prefix that all keys from `block`, `entry` and `span` share.
"""

import struct

from rbnb.model.times import MAX_TIME, MIN_TIME
from rbnb.store.layers.late_index import late_prefixes
from rbnb.store.summary.tree import summary_prefix

VERSION = b"version"
RESTORED = b"restored"  # marks a backup, whose rings get new ids when a server first loads it
HEADS, EXTENTS = b"H", b"E"
# The key of a record that belongs to no ring starts with one of these. Its owner defines the rest.
RECORD_PREFIXES = (b"J", b"K", b"N", b"O", b"T")

_RING = struct.Struct(">cI")
_CHANNEL = struct.Struct(">cII")
_BLOCK = struct.Struct(">cIQ")
_PART = struct.Struct(">cIQI")
_ENTRY = struct.Struct(">cIIQQ")

ENTRY_BYTES = _ENTRY.size


def head(ring: int) -> bytes:
    return _RING.pack(HEADS, ring)


def extents(ring: int) -> bytes:
    return _RING.pack(EXTENTS, ring)


def corrections(ring: int) -> bytes:
    return _RING.pack(b"R", ring)


def spans(ring: int) -> bytes:
    return _RING.pack(b"X", ring)


def span(ring: int, number: int) -> bytes:
    return _BLOCK.pack(b"X", ring, number)


def channel(ring: int, number: int) -> bytes:
    return _CHANNEL.pack(b"C", ring, number)


def blocks(ring: int) -> bytes:
    return _RING.pack(b"B", ring)


def block(ring: int, first: int) -> bytes:
    return _BLOCK.pack(b"B", ring, first)


def part(ring: int, first: int, number: int) -> bytes:
    """Return the key of one part of a block. The key of part 0 is a prefix of the other parts'."""
    return _PART.pack(b"B", ring, first, number) if number else block(ring, first)


def entries(ring: int, number: int) -> bytes:
    return _CHANNEL.pack(b"I", ring, number)


def entry(ring: int, number: int, last_time: int, end: int) -> bytes:
    """Return the key of an index entry of the channel with this `number`.

    In a column that is in order both times and frames rise, so its keys are in the order of both.
    """
    biased = min(max(last_time, MIN_TIME - 1), MAX_TIME + 1) + 2**63
    return _ENTRY.pack(b"I", ring, number, biased, end)


def entry_end(key: bytes | memoryview) -> tuple[int, int]:
    """Return the last time and the end frame that an index entry's key holds."""
    *_, biased, end = _ENTRY.unpack(key)
    return biased - 2**63, end


def frame_prefixes(ring: int) -> list[bytes]:
    """Return the prefixes of the keys of a ring's blocks, and of all that is made from them."""
    return [blocks(ring), _RING.pack(b"I", ring), *derived_prefixes(ring)]


def derived_prefixes(ring: int) -> list[bytes]:
    """Return the prefixes of a ring's summaries and late layers, which can be rebuilt."""
    return [summary_prefix(ring), *late_prefixes(ring)]


def prefixes(ring: int) -> list[bytes]:
    """Return the prefixes that together cover every key of a ring."""
    others = head(ring), extents(ring), corrections(ring), spans(ring), _RING.pack(b"C", ring)
    return [*frame_prefixes(ring), *others]


def first_frame(key: bytes | memoryview) -> int:
    """Return the first frame of the block that has a part with this key."""
    return int.from_bytes(key[_RING.size : _BLOCK.size], "big")
