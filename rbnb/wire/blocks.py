"""Blocks and pieces, to and from the proto. Decoding trusts no count and no length."""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from rbnb.model.block import Block, Track
from rbnb.model.channel import SampleType, check_type
from rbnb.model.column import Column, column_from_bytes
from rbnb.model.errors import InvalidFrame
from rbnb.model.layout import Layout
from rbnb.model.timing import MAX_RATE_TERM, Run, Segment, Timing, anchor_of
from rbnb.wire import rbnb_pb2 as pb

_MAX_RUN_INDEX = 2**62


def encode_block(block: Block, message: pb.Block) -> None:
    """Fill a field in place: building a message apart and assigning it would copy the samples."""
    message.frame_count = block.count
    for track in block.tracks:
        frames, each, counts = track.layout.to_bytes(block.count)
        encoded = message.tracks.add(frames=frames, timing=_encode_timing(track.timing))
        if each:
            encoded.samples_per_frame = each
        else:
            encoded.sample_counts = counts
        for column in track.columns:
            _encode_column(column, encoded.columns.add())


def decode_block(message: pb.Block, first: int) -> Block:
    count = message.frame_count
    if not count:
        raise InvalidFrame("a block needs at least one frame")
    tracks = []
    for track in message.tracks:
        layout = Layout.from_bytes(
            count, track.frames, track.samples_per_frame, track.sample_counts
        )
        timing = _decode_timing(track.timing)
        if timing.count != layout.samples:
            raise InvalidFrame(f"a track has {layout.samples} samples, but {timing.count} times")
        if not track.columns:
            raise InvalidFrame("a track needs at least one column")
        columns = tuple([_decode_column(column, timing.count) for column in track.columns])
        tracks.append(Track(layout, timing, columns))
    return Block(first, count, tracks)


def encode_piece(timing: Timing, column: Column, message: pb.Piece) -> None:
    message.timing.extend(_encode_timing(timing))
    _encode_column(column, message.column)


def decode_piece(message: pb.Piece) -> tuple[Timing, Column]:
    timing = _decode_timing(message.timing)
    return timing, _decode_column(message.column, timing.count)


def _encode_timing(timing: Timing) -> list[pb.Segment]:
    return [
        pb.Segment(
            run=pb.Run(
                anchor=anchor_of(segment),
                rate_numerator=segment.rate.numerator,
                rate_denominator=segment.rate.denominator,
                first=segment.first,
                count=segment.count,
            )
        )
        if isinstance(segment, Run)
        else pb.Segment(times=segment.astype("<i8", copy=False).tobytes())
        for segment in timing.segments
    ]


def _decode_timing(messages: Iterable[pb.Segment]) -> Timing:
    return Timing([_decode_segment(message) for message in messages])


def _decode_segment(message: pb.Segment) -> Segment:
    if not message.HasField("run"):
        times = message.times
        if not times or len(times) % 8:
            raise InvalidFrame(f"{len(times)} bytes of times are not one or more int64")
        return np.frombuffer(times, "<i8")
    run = message.run
    terms = run.rate_numerator, run.rate_denominator
    if min(terms) < 1 or max(terms) > MAX_RATE_TERM:
        raise InvalidFrame(f"a run cannot have the rate {terms[0]}/{terms[1]}")
    if not run.count or run.first + run.count > _MAX_RUN_INDEX:
        raise InvalidFrame(f"a run cannot have {run.count} samples from index {run.first}")
    return Run(run.anchor, Fraction(*terms), run.first, run.count)


def _encode_column(column: Column, message: pb.Column) -> None:
    message.channels.extend(column.names)
    message.dtype = column.type.dtype
    message.shape.extend(column.type.shape)
    message.data, message.lengths = column.to_bytes()


def _decode_column(message: pb.Column, count: int) -> Column:
    names = tuple(message.channels)
    if not names:
        raise InvalidFrame("a column needs at least one channel")
    kind = SampleType(message.dtype, tuple(message.shape))
    check_type(names[0], kind)
    return column_from_bytes(names, kind, count, message.data, message.lengths)
