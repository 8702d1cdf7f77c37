"""Building and parsing protobuf messages without copying the samples in them.

protobuf copies a bytes field twice when parsing and three times when serialising, which costs more
than all the other handling of a large block. So a message is built here as a list of buffers, and
parsed with its samples left in the received bytes. The bytes on the wire are ordinary protobuf.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from rbnb.model.column import Buffer
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.field_count import LENGTH, VARINT, read_varint

# A serialised message, or some of its fields, as buffers to be joined. Lists can be concatenated,
# since a protobuf message is just its fields one after another.
Parts: TypeAlias = list[Buffer]
# Given the `data` field of a column that `parse` returned, this gives the samples' bytes.
SampleBytes: TypeAlias = Callable[[bytes], Buffer]

# Only values are left in place, not times: a series keeps its times, and a view of them would keep
# the whole message alive.
_SAMPLES = pb.Column.DESCRIPTOR.fields_by_name["data"]
_PLACE = struct.Struct("<II")  # where samples start and end in the received bytes
# Copying this many bytes takes as long as stepping over one field in Python. So a message with
# fewer bytes than this for each field is left to protobuf.
_BYTES_PER_FIELD = 2 << 10
_MIN_BYTES = 64 << 10  # a smaller message is left to protobuf
# A view keeps the whole message alive, so views are used only if samples are most of the message.
_MIN_SHARE = 7 / 8

# glibc serves each large allocation with a new mmap, whose pages then each cost a fault, until the
# process has freed a larger one. Allocating and freeing this array raises that threshold. It is
# never touched, so it takes no memory.
np.empty(16 << 20, np.uint8)


@lru_cache(maxsize=1024)
def _header(number: int, size: int) -> bytes:
    """Return the tag and the length that precede a field of `size` bytes."""
    header = bytearray()
    for value in (number << 3 | LENGTH, size):
        while value > 0x7F:
            header.append(value & 0x7F | 0x80)
            value >>= 7
        header.append(value)
    return bytes(header)


def field(number: int, *parts: Buffer) -> Parts:
    """Serialise a bytes field or a nested message with this field number and this content."""
    return [_header(number, sum(map(len, parts))), *parts]


def inline_samples(data: bytes) -> bytes:
    """The `SampleBytes` of a message that was parsed normally: the field holds the samples."""
    return data


def parse(kind: Any, data: bytes) -> tuple[Any, SampleBytes]:
    """Parse a message of the class `kind`. Also return the function that gives its samples.

    In a large message, each column's `data` field then holds only the position of its samples, so
    always read that field through the function.
    """
    if len(data) >= _MIN_BYTES:
        lifter = _Lifter(data)
        try:
            rest = lifter.lift(0, len(data), kind.DESCRIPTOR)
        except (IndexError, _NotLiftable):
            pass  # let protobuf parse it or refuse it
        else:
            if lifter.lifted >= len(data) * _MIN_SHARE:
                return kind.FromString(b"".join(rest)), lifter.view
    return kind.FromString(data), inline_samples


class _NotLiftable(Exception):
    """The message has an unknown or malformed field, or too many fields for the fast path."""


class _Lifter:
    """Lifts the samples out of a serialised message, leaving their positions in their place."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._fields_left = len(data) // _BYTES_PER_FIELD
        self.lifted = 0

    def view(self, place: bytes) -> Buffer:
        """Return the samples at a position that `lift` wrote."""
        if not place:
            return place
        start, end = _PLACE.unpack(place)
        return memoryview(self._data)[start:end]

    def lift(self, at: int, end: int, descriptor: Any) -> Parts:
        """Return the message from `at` up to `end`, rewritten without its samples."""
        data, parts, fields = self._data, list[Buffer](), descriptor.fields_by_number
        while at < end:
            began, (tag, at) = at, read_varint(data, at)
            value, start = read_varint(data, at)
            at = start + value * (tag & 7 == LENGTH)
            known = fields.get(tag >> 3)
            self._fields_left -= 1
            is_malformed = tag & 7 not in (VARINT, LENGTH) or at > end
            if known is None or is_malformed or not self._fields_left:
                raise _NotLiftable
            if tag & 7 == LENGTH and known == _SAMPLES:
                parts += field(known.number, _PLACE.pack(start, at))
                self.lifted += value
            elif tag & 7 == LENGTH and known.message_type:
                parts += field(known.number, *self.lift(start, at, known.message_type))
            else:
                parts.append(data[began:at])
        return parts
