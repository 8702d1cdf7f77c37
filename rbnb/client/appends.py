"""A batch of the outbox as the message that carries it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from rbnb.client.outbox import Batch
from rbnb.client.rows import pack
from rbnb.client.server_clock import settled_timing
from rbnb.model.block import Block, Track
from rbnb.model.channel import Channel
from rbnb.model.column import Column, stack_columns
from rbnb.model.errors import InvalidFrame
from rbnb.model.samples import to_column
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_block
from rbnb.wire.bulk import Parts, field
from rbnb.wire.messages import encode_channel


def to_request(batch: Batch) -> bytes:
    """Made once, without the outbox's lock, and kept for a resend."""
    frames = batch.frames  # read first: the sender of an old connection may be finishing this too
    if batch.message is None:
        append = pb.Append(sequence=batch.sequence, allow_future=batch.allow_future)
        if batch.channels:
            append.channels.extend(encode_channel(*item) for item in batch.channels.items())
        parts: Parts = [append.SerializeToString()]
        if frames:
            block = pack(frames, batch.count)
            block = _retyped(block, batch.types) if batch.types else block
            block = _settled(block, batch.shift) if batch.shift else block
            parts += field(pb.Append.BLOCK_FIELD_NUMBER, *encode_block(block))
        batch.message = b"".join(field(pb.WriteRequest.APPEND_FIELD_NUMBER, *parts))
        batch.frames = []
    return batch.message


def _settled(block: Block, shift: int) -> Block:
    tracks = [each._replace(timing=settled_timing(each.timing, shift)) for each in block.tracks]
    return Block(block.first, block.count, tracks)


def _retyped(block: Block, types: Mapping[str, Channel]) -> Block:
    """Frames that were flushed offline, converted as `flush` would have with the ring's types."""

    def columns(track: Track) -> Iterator[Column]:
        for column in track.columns:
            for row, name in enumerate(column.names):
                converted = None
                if name in types:
                    values = column.values(row, 0, len(column))
                    # A value that does not fit goes as it is, for the server to refuse.
                    with suppress(InvalidFrame):
                        converted = to_column(name, values, types[name], many=True)
                yield converted or column.pick(row, name)

    tracks = [track._replace(columns=stack_columns([*columns(track)])) for track in block.tracks]
    return Block(block.first, block.count, tracks)
