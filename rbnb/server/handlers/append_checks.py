"""What the server checks of an append before the store sees it. No client is trusted.

Decoding has checked that the bytes fit their counts. The ring checks types and times against what
it already holds.
"""

from collections import Counter
from copy import copy
from typing import NamedTuple

from rbnb.model.block import Block
from rbnb.model.channel import MAX_BLOCK_FRAMES, Channel, check_channel_count, check_frame_size
from rbnb.model.errors import InvalidFrame
from rbnb.model.names import channel_name
from rbnb.server.mirroring.destination import checked_mark
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import BlockDecoder, decode_block
from rbnb.wire.messages import decode_channel
from rbnb.wire.zero_copy import SampleBytes


class CheckedAppend(NamedTuple):
    sequence: int
    block: Block | None  # numbered by its session
    channels: list[tuple[str, Channel]]
    mark: pb.Mark | None
    allow_future: bool
    defer_ack: bool


class AppendChecker:
    """For one call's appends."""

    def __init__(self) -> None:
        self._decode = BlockDecoder(_checked_block)

    def __call__(self, append: pb.Append, bulk: SampleBytes) -> CheckedAppend:
        channels, block, sequence = [], None, append.sequence
        if append.channels:
            check_channel_count(len(append.channels), with_unfit=True)  # the ring counts exactly
            channels = [
                (_checked_name(each.name), decode_channel(each)) for each in append.channels
            ]
        # A copy, which does not keep the whole message alive.
        mark = copy(checked_mark(append.mark)) if append.HasField("mark") else None
        if sequence >= 2**63:
            raise InvalidFrame(f"a sequence number cannot be {sequence}")
        if append.HasField("block"):
            block = self._decode(append.block, sequence, bulk)
            for _, timing, columns in block.tracks:
                timing.check(columns[0].names[0])
        return CheckedAppend(sequence, block, channels, mark, append.allow_future, append.defer_ack)


def _checked_block(message: pb.Block, first: int, bulk: SampleBytes) -> Block:
    """All but its times."""
    if message.frame_count > MAX_BLOCK_FRAMES:
        raise InvalidFrame(f"a block can have {MAX_BLOCK_FRAMES:,} frames")
    check_channel_count(
        sum(len(column.channels) for track in message.tracks for column in track.columns),
        with_unfit=True,
    )
    block = decode_block(message, first, bulk)
    names = [name for track in block.tracks for name in track.names]
    if len(set(map(_checked_name, names))) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise InvalidFrame(f"channel {twice!r} appears twice in one block")
    if len(block.filled_frames()) < block.count:
        raise InvalidFrame(f"a block of {block.count} frames has a frame with no sample")
    check_frame_size(block.sample_bytes)
    return block


def _checked_name(name: str) -> str:
    if channel_name(name) != name:
        raise InvalidFrame(f"channel name {name!r} is not in Unicode's form NFC")
    return name
