"""Packing a block into the bytes of its record, and unpacking it again.

A record is a preamble, a compressed header, and a body. The body has a section for the times of
each track, and one for each column. Everything that is read is checked against its CRC-32.
docs/internals/format.md draws the bytes.
"""

import json
import struct
import zlib
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32, crc32_combine

from rbnb.model.block import Block, Track
from rbnb.model.channel import STRING_DTYPES, SampleType
from rbnb.model.column import Buffer, Column, bytes_of, column_from_bytes
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.timing import Run, Segment, Timing, anchor_of
from rbnb.store.archive.doubled import to_json
from rbnb.store.archive.record_parts import RecordReader
from rbnb.store.archive.time_index import IndexEntry, Section
from rbnb.store.damage import ChecksumError
from rbnb.store.ring.stored_block import BlockHeader, StoredBlock, TrackExtent

_PREAMBLE = struct.Struct("<III")  # the header's size, its CRC, and the CRC of the body
_U32 = struct.Struct("<I")


class PackedBody:
    """The sections of a block's body, and their checksums. They do not depend on frame numbers."""

    def __init__(self, block: Block) -> None:
        self.tracks = [
            [_pack_timing(track, block.count), *map(_pack_column, track.columns)]
            for track in block.tracks
        ]
        self.sections = [section for sections in self.tracks for section in sections]
        self.crcs = [*map(crc32, self.sections)]


class PackedBlock:
    """A block that is laid out as a record, ready to be written."""

    def __init__(self, stored: StoredBlock, body: PackedBody) -> None:
        block, header = stored.block, stored.header
        self._stored, self._sections, self._crcs = stored, body.sections, body.crcs
        tracks = []
        for track, extent, sections in zip(block.tracks, header.tracks, body.tracks, strict=True):
            columns = [[column.names, *column.type] for column in track.columns]
            tracks.append({"reach": extent[1:], "columns": columns, "sizes": [*map(len, sections)]})
        # Arrivals are stored as differences, which compress well.
        steps = header.arrivals.astype("<i8")
        steps[1:] -= header.arrivals[:-1]
        description = {
            "first": block.first,
            "count": block.count,
            "tracks": tracks,
            "time_bytes": header.time_bytes,
        }
        plain = _pack_section(description, steps.tobytes(), header.sizes.astype("<u4").tobytes())
        packer = zlib.compressobj(1, wbits=11, memLevel=3)  # small tables, for a quick setup
        self._header = packer.compress(plain) + packer.flush()

    def sections(self) -> list[Buffer]:
        """Return buffers that, one after another, are the record."""
        body_crc = 0
        for section, crc in zip(self._sections, self._crcs, strict=True):
            body_crc = crc32_combine(body_crc, crc, len(section))
        preamble = _PREAMBLE.pack(len(self._header), crc32(self._header), body_crc)
        return [preamble, self._header, *self._sections]

    def entries(self) -> Iterator[IndexEntry]:
        """Yield an index entry for each channel, which says where its sections lie."""
        stored, sections = self._stored, zip(self._sections, self._crcs, strict=True)
        offset = _PREAMBLE.size + len(self._header)
        for track, extent in zip(stored.block.tracks, stored.header.tracks, strict=True):
            section, crc = next(sections)
            timing = Section(offset, len(section), crc)
            offset += len(section)
            for column in track.columns:
                section, crc = next(sections)
                rows, size = memoryview(section), len(section) // len(column.names)
                for row, name in enumerate(column.names):
                    if len(column.names) > 1:
                        crc = crc32(rows[row * size : (row + 1) * size])
                    own, values = TrackExtent((name,), *extent[1:]), Section(offset, size, crc)
                    yield IndexEntry(stored.first, stored.end, own, timing, values)
                    offset += size


def unpack_header(record: RecordReader, first: int) -> BlockHeader:
    return _unpack_header(record, first)[0]


def unpack_stored(record: RecordReader, first: int) -> StoredBlock:
    """Read the whole block that starts at the frame `first`, and verify its checksums."""
    header, tracks = _unpack_header(record, first)
    header_size, _, body_crc = _PREAMBLE.unpack(record.read(0, _PREAMBLE.size))
    size = sum(sum(track["sizes"]) for track in tracks)
    body = memoryview(_verified(record, _PREAMBLE.size + header_size, size, body_crc))
    count, offset, unpacked = header.end - header.first, 0, []
    for track in tracks:
        sections = []
        for size in track["sizes"]:
            sections.append(body[offset : offset + size])
            offset += size
        layout, timing = _unpack_timing(sections[0], count)
        columns = (
            _unpack_column(tuple(names), SampleType(dtype, tuple(shape)), timing.count, section)
            for (names, dtype, shape), section in zip(track["columns"], sections[1:], strict=True)
        )
        unpacked.append(Track(layout, timing, tuple(columns)))
    return StoredBlock(Block(header.first, count, unpacked), header.arrivals)


def unpack_channel(record: RecordReader, entry: IndexEntry, kind: SampleType) -> Block:
    """Read one channel of a block without the others."""
    count = entry.end - entry.first
    layout, timing = _unpack_timing(_verified(record, *entry.timing), count)
    values = _verified(record, *entry.values)
    column = _unpack_column(entry.extent.names, kind, timing.count, values)
    return Block(entry.first, count, [Track(layout, timing, (column,))])


def _verified(record: RecordReader, offset: int, size: int, crc: int) -> bytes:
    section = record.read(offset, size)
    if len(section) != size or crc32(section) != crc:
        raise ChecksumError
    return section


def _pack_section(description: dict[str, Any], *arrays: Buffer) -> bytes:
    """Return a section that has a JSON description, and then some arrays."""
    text = to_json(description)
    text += b" " * (-(_U32.size + len(text)) % 8)  # so that the first array is aligned
    return b"".join([_U32.pack(len(text)), text, *arrays])


def _unpack_section(section: Buffer) -> tuple[dict[str, Any], memoryview]:
    """Split the result of `_pack_section` into its description and its arrays."""
    end = _U32.size + _U32.unpack_from(section)[0]
    return json.loads(bytes(section[_U32.size : end])), memoryview(section)[end:]


def _unpack_header(record: RecordReader, first: int) -> tuple[BlockHeader, list[dict[str, Any]]]:
    """Return a record's header, and the JSON description of each of its tracks."""
    if len(preamble := record.read(0, _PREAMBLE.size)) < _PREAMBLE.size:
        raise ChecksumError
    size, crc, _ = _PREAMBLE.unpack(preamble)
    if not size:  # zeros would pass, since the CRC of nothing is 0
        raise ChecksumError
    head, arrays = _unpack_section(zlib.decompress(_verified(record, _PREAMBLE.size, size, crc)))
    if head["first"] != first:  # an intact record under a damaged key
        raise ChecksumError
    split = 8 * head["count"]
    arrivals = np.cumsum(np.frombuffer(arrays[:split], "<i8"))
    sizes = np.frombuffer(arrays[split:], "<u4").astype(np.int64)
    tracks = [
        TrackExtent(
            tuple(name for names, _, _ in track["columns"] for name in names), *track["reach"]
        )
        for track in head["tracks"]
    ]
    return BlockHeader(first, arrivals, sizes, tracks, head.get("time_bytes", 0)), head["tracks"]


def _pack_timing(track: Track, frame_count: int) -> bytes:
    """Return the section with a track's times and its layout in frames."""
    frames, each, counts = track.layout.to_bytes(frame_count)
    segments: list[object] = []
    times = []
    for segment in track.timing.segments:
        if isinstance(segment, Run):
            rate = segment.rate.as_integer_ratio()
            segments.append([anchor_of(segment), *rate, segment.first, segment.count])
        else:
            segments.append(len(segment))
            times.append(bytes_of(segment.astype("<i8", copy=False)))
    description = {"segments": segments, "frames": len(frames) // 4, "each": each}
    return _pack_section(description, *times, frames, counts)


def _unpack_timing(section: Buffer, frame_count: int) -> tuple[FrameLayout, Timing]:
    description, rest = _unpack_section(section)
    segments: list[Segment] = []
    for segment in description["segments"]:
        if isinstance(segment, int):
            segments.append(np.frombuffer(rest, "<i8", segment))
            rest = rest[8 * segment :]
        else:
            anchor, numerator, denominator, first, count = segment
            segments.append(Run(anchor, Fraction(numerator, denominator), first, count))
    split = 4 * description["frames"]
    layout = FrameLayout.from_bytes(frame_count, rest[:split], description["each"], rest[split:])
    return layout, Timing(segments)


def _pack_column(column: Column) -> Buffer:
    data, lengths = column.to_bytes()
    return lengths + data if lengths else data


def _unpack_column(names: tuple[str, ...], kind: SampleType, count: int, section: Buffer) -> Column:
    split = 4 * count if kind.dtype in STRING_DTYPES else 0
    view = memoryview(section)
    return column_from_bytes(names, kind, count, view[split:], view[:split])
