"""Encoding and decoding of blocks, and of the pieces that answer a request.

Encoding writes protobuf's bytes directly, so that samples are not copied (see `zero_copy`).
Decoding checks every count and length, and raises `InvalidFrame` for any that does not add up. It
checks only the structure: names, the order of times and the limits are for the receiver to check.
"""

from collections.abc import Callable, Hashable, Iterable
from fractions import Fraction
from functools import lru_cache

import numpy as np

from rbnb.model.block import Block, Track
from rbnb.model.channel import SampleType, check_type
from rbnb.model.column import Buffer, Column, bytes_of, column_from_bytes
from rbnb.model.errors import InvalidFrame
from rbnb.model.frame_layout import FrameLayout
from rbnb.model.timing import MAX_RATE_TERM, Run, Segment, Timing, anchor_of
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.templates import Template, shape_of
from rbnb.wire.zero_copy import Parts, SampleBytes, field, inline_samples

_MAX_RUN_INDEX = 2**62
_MAX_TEMPLATES = 2048
# By shape. None marks a shape that has been seen only once.
_templates: dict[Hashable, Template | None] = {}

_TRACKS = pb.Block.TRACKS_FIELD_NUMBER
_TIMING, _COLUMNS = pb.Track.TIMING_FIELD_NUMBER, pb.Track.COLUMNS_FIELD_NUMBER
_TIMES = pb.Segment.TIMES_FIELD_NUMBER
_DATA, _LENGTHS = pb.Column.DATA_FIELD_NUMBER, pb.Column.LENGTHS_FIELD_NUMBER


def encode_block(block: Block) -> Parts:
    """Return a serialised `Block` message, as parts that may be views of the block's samples."""
    template = _template_for(block)
    return template.encode(block) if template else _encode_fields(block)


class BlockDecoder:
    """Decodes the successive blocks of one source, with a fast path for blocks of a repeated shape.

    A small block that matches the template of the one before is not passed to `decode`, and so
    skips any checks that `decode` makes.
    """

    def __init__(self, decode: Callable[[pb.Block, int, SampleBytes], Block] | None = None) -> None:
        self._decode = decode or decode_block
        self._template: Template | None = None

    def __call__(self, message: pb.Block, first: int, sample_bytes: SampleBytes) -> Block:
        template = self._template if sample_bytes is inline_samples else None
        if template and (block := template.decode(message.SerializeToString(), first)):
            return block
        block = self._decode(message, first, sample_bytes)
        self._template = _template_for(block)
        return block


def _template_for(block: Block) -> Template | None:
    """Return the template for a block's shape. One is built only when a shape is seen again."""
    if (shape := shape_of(block)) is None:
        return None
    if template := _templates.get(shape):
        return template
    if len(_templates) >= _MAX_TEMPLATES:
        _templates.clear()
    template = _templates[shape] = Template(block, _encode_fields) if shape in _templates else None
    return template


def _encode_fields(block: Block) -> Parts:
    """Encode a block field by field, without a template."""
    parts: Parts = [_frame_count(block.count)]
    if block.flags is not None:
        parts += field(pb.Block.FLAGS_FIELD_NUMBER, block.flags.tobytes())
    for layout, timing, columns in block.tracks:
        frames, each, counts = layout.to_bytes(block.count)
        track: Parts = [_samples_per_frame(each)] if each else []
        if frames or counts:
            track.append(pb.Track(frames=frames, sample_counts=counts or None).SerializeToString())
        track += _encode_timing(_TIMING, timing)
        for column in columns:
            track += field(_COLUMNS, *_encode_column(column))
        parts += field(_TRACKS, *track)
    return parts


def decode_block(message: pb.Block, first: int, sample_bytes: SampleBytes) -> Block:
    """Decode a block whose frames are numbered from `first`."""
    count = message.frame_count
    if not count:
        raise InvalidFrame("a block needs at least one frame")
    tracks = []
    for track in message.tracks:
        layout = FrameLayout.from_bytes(
            count, track.frames, track.samples_per_frame, track.sample_counts
        )
        timing = _decode_timing(track.timing)
        if timing.count != layout.samples:
            raise InvalidFrame(f"a track has {layout.samples} samples, but {timing.count} times")
        columns = tuple(
            [_decode_column(each, timing.count, sample_bytes) for each in track.columns]
        )
        if not columns:
            raise InvalidFrame("a track needs at least one column")
        tracks.append(Track(layout, timing, columns))
    if not (flags := message.flags):
        return Block(first, count, tracks)
    if len(flags) != count:
        raise InvalidFrame(f"a block has {count} frames, but flags for {len(flags)}")
    return Block(first, count, tracks, flags=np.frombuffer(flags, np.uint8))


def encode_piece(timing: Timing, column: Column) -> Parts:
    """Return a serialised `Piece` message, in parts."""
    parts = field(pb.Piece.COLUMN_FIELD_NUMBER, *_encode_column(column))
    return parts + _encode_timing(pb.Piece.TIMING_FIELD_NUMBER, timing)


def decode_piece(message: pb.Piece, sample_bytes: SampleBytes) -> tuple[Timing, Column]:
    timing = _decode_timing(message.timing)
    return timing, _decode_column(message.column, timing.count, sample_bytes)


@lru_cache(maxsize=256)
def _frame_count(count: int) -> bytes:
    return pb.Block(frame_count=count).SerializeToString()


@lru_cache(maxsize=256)
def _samples_per_frame(count: int) -> bytes:
    return pb.Track(samples_per_frame=count).SerializeToString()


def _encode_timing(number: int, timing: Timing) -> Parts:
    """Encode a timing as the repeated `Segment` field with this field number."""
    parts: Parts = []
    anchored, rest, before = pb.Run(), b"", None
    for segment in timing.segments:
        if not isinstance(segment, Run):
            parts += field(number, *field(_TIMES, bytes_of(segment.astype("<i8", copy=False))))
            continue
        # A source may begin a new run with each flush. Such runs differ only in their anchors, so
        # the other fields are serialised once.
        if (fields := (segment.rate, segment.first, segment.count)) != before:
            before, (samples, seconds) = fields, segment.rate.as_integer_ratio()
            rest = pb.Run(
                rate_numerator=samples, rate_denominator=seconds, first=fields[1], count=fields[2]
            ).SerializeToString()
        anchored.anchor = anchor_of(segment)
        run = anchored.SerializeToString() + rest
        parts.append(_run_headers(number, len(run)) + run)
    return parts


@lru_cache(maxsize=256)
def _run_headers(number: int, size: int) -> bytes:
    """Return the tags and lengths that precede a serialised run of `size` bytes."""
    return b"".join(field(number, *field(pb.Segment.RUN_FIELD_NUMBER, bytes(size))))[:-size]


def _decode_timing(messages: Iterable[pb.Segment]) -> Timing:
    return Timing([_decode_segment(message) for message in messages])


def _decode_segment(message: pb.Segment) -> Segment:
    if not message.HasField("run"):
        times = message.times
        if not times or len(times) % 8:
            raise InvalidFrame(f"{len(times)} bytes of times are not one or more int64")
        return np.frombuffer(times, "<i8")
    run = message.run
    first, count = run.first, run.count
    if not count or first + count > _MAX_RUN_INDEX:
        raise InvalidFrame(f"a run cannot have {count} samples from index {first}")
    return Run(run.anchor, _checked_rate(run.rate_numerator, run.rate_denominator), first, count)


@lru_cache(maxsize=256)
def _checked_rate(numerator: int, denominator: int) -> Fraction:
    if not (0 < numerator <= MAX_RATE_TERM and 0 < denominator <= MAX_RATE_TERM):
        raise InvalidFrame(f"a run cannot have the rate {numerator}/{denominator}")
    return Fraction(numerator, denominator)


def _encode_column(column: Column) -> list[Buffer]:
    data, lengths = column.to_bytes()
    # Only columns with few names are cached, so that the cache stays small.
    head = (_cached_head if len(column.names) <= 32 else _column_head)(column.names, column.type)
    parts = [head, *field(_DATA, data)]
    return parts + field(_LENGTHS, lengths) if lengths else parts


def _column_head(names: tuple[str, ...], kind: SampleType) -> bytes:
    return pb.Column(channels=names, dtype=kind.dtype, shape=kind.shape).SerializeToString()


_cached_head = lru_cache(maxsize=512)(_column_head)
_checked_types: set[SampleType] = set()


def _decode_column(message: pb.Column, count: int, sample_bytes: SampleBytes) -> Column:
    names = tuple(message.channels[:])
    if not names:
        raise InvalidFrame("a column needs at least one channel")
    kind = SampleType(message.dtype, tuple(message.shape[:]))
    if kind not in _checked_types:
        check_type(names[0], kind)
        if len(_checked_types) < 1024:
            _checked_types.add(kind)
    return column_from_bytes(names, kind, count, sample_bytes(message.data), message.lengths)
