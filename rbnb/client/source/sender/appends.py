"""One append on its way to the server: which frames it has, and how its message is encoded."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rbnb.client.source.queue.outbox import Batch
from rbnb.client.source.reports import RefusedFrames
from rbnb.client.source.sender.recheck import Recheck
from rbnb.model.block import Block, merge
from rbnb.model.channel import Channel
from rbnb.model.timing import Run, Timing, anchor_of
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_block
from rbnb.wire.messages import encode_channel
from rbnb.wire.zero_copy import Parts
from rbnb.wire.zero_copy import field as message_field


@dataclass(slots=True, eq=False)
class PendingAppend:
    """An append that is about to be sent, or is waiting for its ack.

    It has frames, or changes to channels, or neither if it only asks for an ack.

    `end` is the number in the session after its last frame. If the recheck leaves frames out, the
    others are renumbered so that they still end there. The server stores an append whole or not at
    all, so the server's count tells a later connection exactly which appends it has.
    """

    end: int
    sent: float  # on the monotonic clock
    # Its frames, as entries of a batch, a first frame number and an end frame number.
    ranges: list[tuple[Batch, int, int]] = field(default_factory=list)
    size: int = 0
    channels: dict[str, Channel] = field(default_factory=dict)
    recheck: Recheck | None = None  # for frames that were flushed before this connection
    defer_ack: bool = False  # if so, the ack of a later append covers this one
    refusals: list[RefusedFrames] = field(default_factory=list)  # to be reported with its ack

    @property
    def count(self) -> int:
        return sum([end - first for _, first, end in self.ranges])

    def encode(self) -> bytes:
        """Return the serialised `WriteRequest`. This is the heavy part of sending.

        It needs no lock. Frames that fail the `recheck` are left out, and are added to `refusals`.
        """
        blocks: list[Block] = []
        allow_future = False
        for batch, first, end in self.ranges:
            block = settled_block(batch, first, end)
            allow_future |= batch.allow_future
            if self.recheck is None:
                blocks.append(block)
                continue
            kept, refusal = self.recheck.split(block, batch.allow_future)
            blocks += kept
            if refusal:
                self.refusals.append(refusal)
        count = 0
        for place, block in enumerate(blocks):
            blocks[place], count = block.renumbered(count), count + block.count
        message = pb.Append(
            sequence=self.end - count, allow_future=allow_future, defer_ack=self.defer_ack
        )
        if self.channels:
            message.channels.extend(encode_channel(*item) for item in self.channels.items())
        parts: Parts = [message.SerializeToString()]
        if blocks:
            parts += message_field(pb.Append.BLOCK_FIELD_NUMBER, *encode_block(merge(blocks)))
        return b"".join(message_field(pb.WriteRequest.APPEND_FIELD_NUMBER, *parts))


def settled_block(batch: Batch, first: int, end: int) -> Block:
    """Return a batch's frames from `first` up to `end`, with any provisional stamps corrected.

    The stamps stay provisional if their session's `shift` is not known yet.
    """
    block = batch.block().slice(first - batch.first, end - batch.first)
    shift, leads = batch.session.shift, batch.session.leads
    if shift is None or not batch.provisional:
        return block
    return _shifted(block, {name: shift + leads.get(name, 0) for name in batch.provisional})


def _shifted(block: Block, shifts: Mapping[str, int]) -> Block:
    """Return the block with the times of each channel in `shifts` moved by its shift."""

    def moved(timing: Timing, shift: int) -> Timing:
        return Timing(
            Run(anchor_of(each) + shift, each.rate, each.first, each.count)
            if isinstance(each, Run)
            else each + np.int64(shift)
            for each in timing.segments
        )

    alike: dict[int, set[str]] = {}
    for name in block.places:
        alike.setdefault(shifts.get(name, 0), set()).add(name)
    tracks = [
        track._replace(timing=moved(track.timing, shift))
        for shift, names in alike.items()
        for track in block.select(names).tracks
    ]
    return Block(block.first, block.count, tracks)
