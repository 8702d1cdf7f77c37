"""Samples into and out of messages, without the copies that protobuf would make of them.

protobuf copies a bytes field twice on the way in and three times on the way out, which costs more
than the rest of a large block's journey. The bytes on the wire are ordinary protobuf either way.
"""

import struct
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from rbnb.model.column import Buffer
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.field_count import LENGTH, VARINT, read_varint

# A message, or some of its fields. Joined with those of other fields, they are a message too.
Parts: TypeAlias = list[Buffer]
# What a parsed message's field of samples stands for.
SampleBytes: TypeAlias = Callable[[bytes], Buffer]

# Not the times: a series keeps those, and a view of them would keep the whole message.
_SAMPLES = pb.Column.DESCRIPTOR.fields_by_name["data"]
_PLACE = struct.Struct("<II")
# Copying this much takes as long as passing one field in Python.
_BYTES_PER_FIELD = 2 << 10
_MIN_BYTES = 64 << 10
# A view keeps the whole message alive, so that must be little more than the samples that count.
_MIN_SHARE = 7 / 8

# glibc maps each large buffer afresh, and every page of it then costs a fault, until the process
# has freed a larger one. This is that one. It is never touched, so it takes no memory.
np.empty(16 << 20, np.uint8)


@lru_cache(maxsize=1024)
def _header(number: int, size: int) -> bytes:
    header = bytearray([number << 3 | LENGTH])  # the proto has no field above 15
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])


def field(number: int, *parts: Buffer) -> Parts:
    """A field that holds these bytes, or the message that they make."""
    return [_header(number, sum(map(len, parts))), *parts]


def inline_samples(data: bytes) -> bytes:
    return data


def parse(kind: Any, data: bytes) -> tuple[Any, SampleBytes]:
    """A message and, for its fields of samples, the way to their bytes."""
    if len(data) >= _MIN_BYTES:
        lifter = _Lifter(data)
        try:
            rest = lifter.lift(0, len(data), kind.DESCRIPTOR)
        except (IndexError, _Unusual):
            pass  # protobuf will judge it
        else:
            if lifter.lifted >= len(data) * _MIN_SHARE:
                return kind.FromString(b"".join(rest)), lifter.view
    return kind.FromString(data), inline_samples


class _Unusual(Exception):
    pass


class _Lifter:
    """Rewrites a message with the place of each field of samples instead of its bytes."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._fields_left = len(data) // _BYTES_PER_FIELD
        self.lifted = 0

    def view(self, place: bytes) -> Buffer:
        if not place:
            return place
        start, end = _PLACE.unpack(place)
        return memoryview(self._data)[start:end]

    def lift(self, at: int, end: int, descriptor: Any) -> Parts:
        data, parts, fields = self._data, list[Buffer](), descriptor.fields_by_number
        while at < end:
            began, (tag, at) = at, read_varint(data, at)
            value, start = read_varint(data, at)
            at = start + value * (tag & 7 == LENGTH)
            known = fields.get(tag >> 3)
            self._fields_left -= 1
            if (
                known is None
                or tag & 7 not in (VARINT, LENGTH)
                or at > end
                or not self._fields_left
            ):
                raise _Unusual
            if tag & 7 == LENGTH and known == _SAMPLES:
                parts += field(known.number, _PLACE.pack(start, at))
                self.lifted += value
            elif tag & 7 == LENGTH and known.message_type:
                parts += field(known.number, *self.lift(start, at, known.message_type))
            else:
                parts.append(data[began:at])
        return parts
