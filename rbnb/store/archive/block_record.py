"""Packing a block into the bytes of its record, and unpacking it again.

A record is a preamble, a header, and a body. The body has a section for the times of each track,
and then its values: raw, with a section for each column, or compressed, with one for each channel.
Everything that is read is checked against its CRC-32 before it is decoded.
docs/internals/format.md draws the bytes.
"""

import struct
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32, crc32_combine

from rbnb.model.block import Block, Flags, Track
from rbnb.model.channel import NUMBER_DTYPES, SampleType
from rbnb.model.column import Buffer, Column
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.timing import Timing
from rbnb.store.archive.record_parts import RecordReader
from rbnb.store.archive.time_index import IndexEntry, Section
from rbnb.store.damage import ChecksumError
from rbnb.store.encoding.sections import (
    Described,
    compress_column,
    expand_column,
    pack_column,
    pack_described,
    pack_timing,
    unpack_column,
    unpack_timing,
    verified,
)
from rbnb.store.ring.stored_block import BlockHeader, StoredBlock, TrackExtent, track_extents

_PREAMBLE = struct.Struct("<III")  # the header's size, its CRC, and the CRC of the body


class PackedBody:
    """The sections of a block's body, and their checksums. They do not depend on frame numbers."""

    def __init__(self, block: Block, *, compressed: bool = False) -> None:
        self.compressed = compressed
        self.tracks: list[list[Buffer]] = []
        for layout, timing, columns in block.tracks:
            sections: list[Buffer] = [
                pack_timing(timing, layout, block.count, compressed=compressed)
            ]
            for column in columns:
                sections += compress_column(column) if compressed else [pack_column(column)]
            self.tracks.append(sections)
        self.sections = [section for sections in self.tracks for section in sections]
        self.crcs = [*map(crc32, self.sections)]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.sections))


class PackedBlock:
    """A block that is laid out as a record, ready to be written.

    Its frames' arrivals and sizes are those of `header`, which may count more channels.
    """

    def __init__(self, block: Block, header: BlockHeader, body: PackedBody, saved: int = 0) -> None:
        self.first, self._block, self._body = block.first, block, body
        self._extents = track_extents(block) if body.compressed else header.tracks
        tracks = []
        for track, extent, sections in zip(block.tracks, self._extents, body.tracks, strict=True):
            columns = [[column.names, *column.type] for column in track.columns]
            tracks.append({"reach": extent[1:], "columns": columns, "sizes": [*map(len, sections)]})
        # Arrivals are stored as differences, which compress well.
        steps = header.arrivals.astype("<i8")
        steps[1:] -= header.arrivals[:-1]
        arrays: list[Any] = [steps, header.sizes.astype("<u4")]
        description = {
            "first": block.first,
            "count": block.count,
            "tracks": tracks,
            "time_bytes": header.time_bytes,
        }
        if block.flags is not None:
            description["flags"] = True
            arrays.append(block.flags)
        if body.compressed:
            description["saved"] = saved
        plain = pack_described(description, arrays, compressed=body.compressed)
        packer = zlib.compressobj(1, wbits=11, memLevel=3)  # small tables, for a quick setup
        self._header = packer.compress(plain) + packer.flush()

    def sections(self) -> list[Buffer]:
        """Return buffers that, one after another, are the record."""
        body, body_crc = self._body, 0
        for section, crc in zip(body.sections, body.crcs, strict=True):
            body_crc = crc32_combine(body_crc, crc, len(section))
        preamble = _PREAMBLE.pack(len(self._header), crc32(self._header), body_crc)
        return [preamble, self._header, *body.sections]

    def entries(self) -> Iterator[IndexEntry]:
        """Yield an index entry for each channel, which says where its sections lie."""
        block, places = self._block, self._places()
        for track, extent in zip(block.tracks, self._extents, strict=True):
            timing = next(places)
            for column in track.columns:
                raw = _raw_bytes(column) if self._body.compressed else None
                for name in column.names:
                    own = TrackExtent((name,), *extent[1:])
                    yield IndexEntry(block.first, block.end, own, timing, next(places), raw)

    def _places(self) -> Iterator[Section]:
        """Yield where each track's times lie, each followed by the values of its channels."""
        offset, body = _PREAMBLE.size + len(self._header), self._body
        rows = (
            count
            for track in self._block.tracks
            for count in (1, *(len(column.names) for column in track.columns))
        )
        for section, crc in zip(body.sections, body.crcs, strict=True):
            count = 1 if body.compressed else next(rows)
            view, size = memoryview(section), len(section) // count
            for row in range(count):
                yield Section(offset, size, crc if count == 1 else crc32(view[row * size :][:size]))
                offset += size


def fingerprint(record: RecordReader) -> bytes:
    """Return a few bytes that differ whenever the record does."""
    return record.read(0, _PREAMBLE.size)


def unpack_header(record: RecordReader, first: int) -> BlockHeader:
    return _unpack_header(record, first)[0]


def unpack_stored(
    record: RecordReader, first: int, wanted: Collection[str] | None = None
) -> StoredBlock:
    """Read the whole block that starts at the frame `first`, and verify its checksums.

    If it is compressed, it may lack the columns that are not `wanted`.
    """
    header, fields, flags = _unpack_header(record, first)
    header_size, _, body_crc = _PREAMBLE.unpack(record.read(0, _PREAMBLE.size))
    size = sum(sum(track["sizes"]) for track in fields["tracks"])
    body = memoryview(_verified(record, _PREAMBLE.size + header_size, size, body_crc))
    count, offset, tracks, compressed = header.end - header.first, 0, [], header.is_compressed
    for track in fields["tracks"]:
        sections = []
        for size in track["sizes"]:
            sections.append(body[offset : offset + size])
            offset += size
        layout, timing = unpack_timing(sections[0], count, compressed=compressed)
        columns, values = list[Column](), iter(sections[1:])
        for names, dtype, shape in track["columns"]:
            kind = SampleType(dtype, tuple(shape))
            if not compressed:
                columns.append(unpack_column(tuple(names), kind, timing.count, next(values)))
                continue
            own = zip(names, islice(values, len(names)), strict=True)
            if kept := {name: each for name, each in own if wanted is None or name in wanted}:
                columns.append(expand_column(tuple(kept), kind, timing.count, [*kept.values()]))
        tracks += [Track(layout, timing, tuple(columns))] if columns else []
    return StoredBlock(Block(header.first, count, tracks, flags=flags), header.arrivals)


def unpack_times(record: RecordReader, entry: IndexEntry) -> tuple[FrameLayout, Timing]:
    section, compressed = _verified(record, *entry.timing), entry.raw_bytes is not None
    return unpack_timing(section, entry.end - entry.first, compressed=compressed)


def unpack_channel(record: RecordReader, entry: IndexEntry, kind: SampleType) -> Block:
    """Read one channel of a block without the others, and without the frames' flags."""
    layout, timing = unpack_times(record, entry)
    names, values = entry.extent.names, _verified(record, *entry.values)
    if entry.raw_bytes is None:
        column = unpack_column(names, kind, timing.count, values)
    else:
        column = expand_column(names, kind, timing.count, [values])
    return Block(entry.first, entry.end - entry.first, [Track(layout, timing, (column,))])


def unpack_flagged_header(record: RecordReader, first: int) -> tuple[BlockHeader, Flags | None]:
    header, _, flags = _unpack_header(record, first)
    return header, flags


def _raw_bytes(column: Column) -> int:
    """Return the size that one channel of a column has in a raw section."""
    lengths = 0 if column.type.dtype in NUMBER_DTYPES else 4 * len(column)
    return column.nbytes // len(column.names) + lengths


def _verified(record: RecordReader, offset: int, size: int, crc: int) -> bytes:
    return verified(record.read(offset, size), size, crc)


def _unpack_header(
    record: RecordReader, first: int
) -> tuple[BlockHeader, dict[str, Any], Flags | None]:
    """Return a record's header, its JSON description, and its frames' flags."""
    if len(preamble := record.read(0, _PREAMBLE.size)) < _PREAMBLE.size:
        raise ChecksumError
    size, crc, _ = _PREAMBLE.unpack(preamble)
    if not size:  # zeros would pass, since the CRC of nothing is 0
        raise ChecksumError
    described = Described(zlib.decompress(_verified(record, _PREAMBLE.size, size, crc)))
    head = described.fields
    if head["first"] != first:  # an intact record under a damaged key
        raise ChecksumError
    arrivals = np.cumsum(described.next_array("<i8", head["count"]))
    sizes = described.next_array("<u4", head["count"]).astype(np.int64)
    flags = described.next_array("u1", head["count"]) if "flags" in head else None
    tracks = [
        TrackExtent(
            tuple(name for names, _, _ in track["columns"] for name in names), *track["reach"]
        )
        for track in head["tracks"]
    ]
    sums = head.get("time_bytes", 0), head.get("saved", 0)
    header = BlockHeader(first, arrivals, sizes, tracks, *sums)
    header.is_compressed = "packed" in head
    return header, head, flags
