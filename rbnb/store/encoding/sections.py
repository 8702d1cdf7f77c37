"""The sections of which records are made: one for a track's times, and one for some values.

Each is raw or compressed, and its reader must be told which. A raw section is read in place.
"""

import json
import struct
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from rbnb.model.channel import NUMBER_DTYPES, STRING_DTYPES, SampleType
from rbnb.model.column import Buffer, Column, Numbers, bytes_of, column_from_bytes
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.timing import Run, Segment, Timing, anchor_of
from rbnb.store.damage import ChecksumError
from rbnb.store.encoding.codecs import compress_array, compress_bytes, expand_array, expand_bytes
from rbnb.store.encoding.doubled import to_json

_U32 = struct.Struct("<I")
_NO_TIMES = np.empty(0, "<i8")


def verified(section: bytes, size: int, checksum: int) -> bytes:
    """Return a section that has been read, or raise `ChecksumError`."""
    if len(section) != size or crc32(section) != checksum:
        raise ChecksumError
    return section


def pack_described(
    description: dict[str, Any], arrays: Sequence[NDArray[Any]], *, compressed: bool = False
) -> bytes:
    """Return a section that has a JSON description, and then some flat arrays."""
    if compressed:
        parts: list[Buffer] = [compress_array(array) for array in arrays]
        description = {**description, "packed": [*map(len, parts)]}
    else:
        parts = [*map(bytes_of, arrays)]
    text = to_json(description)
    text += b" " * (-(_U32.size + len(text)) % 8)  # so that the first array is aligned
    return b"".join([_U32.pack(len(text)), text, *parts])


class Described:
    """Reads the result of `pack_described`. Its arrays must be taken in order."""

    def __init__(self, section: Buffer) -> None:
        end = _U32.size + _U32.unpack_from(section)[0]
        self.fields: dict[str, Any] = json.loads(bytes(section[_U32.size : end]))
        self._rest = memoryview(section)[end:]
        self._packed_sizes: list[int] = self.fields.get("packed", [])[::-1]

    def next_array(self, dtype: str, count: int) -> NDArray[Any]:
        if self._packed_sizes:
            size, array = self._packed_sizes.pop(), np.empty(count, dtype)
            expand_array(self._rest[:size], array)
        else:
            size = (array := np.frombuffer(self._rest, dtype, count)).nbytes
        self._rest = self._rest[size:]
        return array


def pack_timing(
    timing: Timing, layout: FrameLayout, frame_count: int, *, compressed: bool = False
) -> bytes:
    """Return the section with a track's times, and its layout in a block of `frame_count`."""
    frames, each, counts = layout.to_bytes(frame_count)
    segments: list[object] = []
    explicit = []
    for segment in timing.segments:
        if isinstance(segment, Run):
            rate = segment.rate.as_integer_ratio()
            segments.append([anchor_of(segment), *rate, segment.first, segment.count])
        else:
            segments.append(len(segment))
            explicit.append(segment.astype("<i8", copy=False))
    times = np.concatenate(explicit) if len(explicit) > 1 else (*explicit, _NO_TIMES)[0]
    description = {"segments": segments, "frames": len(frames) // 4, "each": each}
    arrays = times, np.frombuffer(frames, "<u4"), np.frombuffer(counts, "<u4")
    section = pack_described(description, arrays, compressed=compressed)
    return compress_bytes(section) if compressed else section


def unpack_timing(
    section: Buffer, frame_count: int, *, compressed: bool = False
) -> tuple[FrameLayout, Timing]:
    described = Described(expand_bytes(section) if compressed else section)
    listed, each = described.fields["frames"], described.fields["each"]
    given = described.fields["segments"]
    times = described.next_array("<i8", sum([part for part in given if isinstance(part, int)]))
    segments: list[Segment] = []
    for segment in given:
        if isinstance(segment, int):
            segments.append(times[:segment])
            times = times[segment:]
        else:
            anchor, numerator, denominator, first, count = segment
            segments.append(Run(anchor, Fraction(numerator, denominator), first, count))
    frames, counts = b"", b""
    if listed or not each:
        frames = described.next_array("<u4", listed).tobytes()
        counts = described.next_array("<u4", 0 if each else listed or frame_count).tobytes()
    return FrameLayout.from_bytes(frame_count, frames, each, counts), Timing(segments)


def pack_column(column: Column) -> Buffer:
    """Return the raw section of a column, with all its channels."""
    data, lengths = column.to_bytes()
    return lengths + data if lengths else data


def unpack_column(names: tuple[str, ...], kind: SampleType, count: int, section: Buffer) -> Column:
    split = 4 * count if kind.dtype in STRING_DTYPES else 0
    view = memoryview(section)
    return column_from_bytes(names, kind, count, view[split:], view[:split])


def compress_column(column: Column) -> list[bytes]:
    """Return a compressed section for each channel of a column."""
    if isinstance(column, Numbers):
        return [*map(compress_array, column.array)]
    return [compress_bytes(pack_column(column))]


def expand_column(
    names: tuple[str, ...], kind: SampleType, count: int, sections: Sequence[Buffer]
) -> Column:
    """Build a column from the compressed section of each of its channels."""
    if kind.dtype in STRING_DTYPES:
        return unpack_column(names, kind, count, expand_bytes(sections[0]))
    array = np.empty((len(names), count, *kind.shape), NUMBER_DTYPES[kind.dtype])
    for section, row in zip(sections, array, strict=True):
        expand_array(section, row)
    return Numbers(names, kind, array)
