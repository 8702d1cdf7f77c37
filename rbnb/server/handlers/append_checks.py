"""Checks the frames and channels of an append before the store sees them. No client is trusted.

The checks here are those that need no ring: sizes, names, and the range of times. Decoding has
already checked that the bytes fit their counts. The store's ring then checks the types against
what it holds. Times may come in any order, so each frame is sorted here.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rbnb.model.block import BACKFILL, LATE, REPLACEMENT, Block
from rbnb.model.channel import MAX_BLOCK_FRAMES, Channel, check_channel_count, check_frame_size
from rbnb.model.errors import InvalidFrame
from rbnb.model.names import channel_name
from rbnb.server.mirroring.appends import MirrorFields, mirror_fields
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import BlockDecoder, decode_block
from rbnb.wire.messages import decode_channel
from rbnb.wire.zero_copy import SampleBytes

_LATE_VALUES = frozenset(pb.Late.values())


class CheckedAppend(NamedTuple):
    """An append that has been decoded, and has passed the checks of this module."""

    sequence: int  # the session's number for the first frame
    block: Block | None  # its frames have the session's numbers, not the ring's
    channels: list[tuple[str, Channel]]
    mirror: MirrorFields | None
    allow_future: bool
    late: int  # the proto's `Late`
    defer_ack: bool  # the ack of a later append may cover this one


class AppendChecker:
    """Decodes and checks the appends of one Write call.

    Its decoder remembers the last block's layout, so that a block with the same layout needs only
    its times checked.
    """

    def __init__(self) -> None:
        self._decode = BlockDecoder(_checked_block)

    def __call__(self, append: pb.Append, bulk: SampleBytes) -> CheckedAppend:
        channels, block, sequence = [], None, append.sequence
        if append.channels:
            check_channel_count(len(append.channels), with_unfit=True)  # the ring's check is exact
            channels = [
                (_checked_name(each.name), decode_channel(each)) for each in append.channels
            ]
        mirror = mirror_fields(append)
        if sequence >= 2**63:
            raise InvalidFrame(f"a sequence number cannot be {sequence}")
        if append.HasField("block"):
            block = self._decode(append.block, sequence, bulk)
            for _, timing, columns in block.tracks:
                timing.check_range(columns[0].names[0])
            if not all(track.timing.is_sorted for track in block.tracks):
                block = block.with_tracks(track.with_sorted_frames() for track in block.tracks)
            if block.flags is not None:  # the server sets these, but a copy keeps its origin's
                flags = (block.flags & (LATE | BACKFILL | REPLACEMENT)).astype(np.uint8)
                block = block.with_flags(flags if mirror and flags.any() else None)
        if channels and not mirror:
            channels = [(name, replace(channel, history=())) for name, channel in channels]
        if append.late not in _LATE_VALUES:
            raise InvalidFrame(f"an append's `late` cannot be {append.late}")
        return CheckedAppend(
            sequence, block, channels, mirror, append.allow_future, append.late, append.defer_ack
        )


def _checked_block(message: pb.Block, first: int, bulk: SampleBytes) -> Block:
    """Decode a block, and check everything about it except its times."""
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
