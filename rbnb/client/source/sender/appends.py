"""One append on its way to the server: which frames it has, and how its message is encoded."""

from dataclasses import dataclass, field

from rbnb.client.source.queue.outbox import Batch
from rbnb.client.source.reports import UnstoredFrames
from rbnb.client.source.sender.descriptions import Descriptions
from rbnb.client.source.sender.recheck import Recheck
from rbnb.model.block import Block, merge
from rbnb.model.channel import Channel
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_block
from rbnb.wire.messages import encode_channel
from rbnb.wire.zero_copy import Parts
from rbnb.wire.zero_copy import field as message_field

# Refusing is the source's own check, so the server gets no word of it.
_MODES = {
    "refuse": pb.LATE_UNSPECIFIED,
    "merge": pb.LATE_MERGE,
    "replace": pb.LATE_REPLACE,
    "keep": pb.LATE_UNSPECIFIED,
}


@dataclass(slots=True, eq=False)
class PendingAppend:
    """An append that is about to be sent, or is waiting for its ack.

    It has changes to channels, then frames that all have one mode. Either may be missing, and both
    are if it only asks for an ack.

    `end` is the number in the session after its last frame. If the recheck leaves frames out, the
    others are renumbered so that they still end there. The server stores an append whole or not at
    all, so the server's count tells a later connection exactly which appends it has.
    """

    end: int
    sent: float  # on the monotonic clock
    # Its frames, as entries of a batch, a first frame number and an end frame number.
    ranges: list[tuple[Batch, int, int]] = field(default_factory=list)
    size: int = 0
    # Its changes to channels, and the batch that they are from.
    changes: tuple[tuple[str, Channel], ...] = ()
    changes_from: Batch | None = None
    is_cut_short: bool = False  # the next batch had to wait only since it cannot share an append
    descriptions: Descriptions | None = None  # those of its call, unless it only asks for an ack
    recheck: Recheck | None = None  # for frames that were flushed before this connection
    defer_ack: bool = False  # if so, the ack of a later append covers this one
    refusals: list[UnstoredFrames] = field(default_factory=list)  # to be reported with its ack

    @property
    def count(self) -> int:
        return sum([end - first for _, first, end in self.ranges])

    def encode(self) -> bytes:
        """Return the serialised `WriteRequest`. This is the heavy part of sending.

        It needs no lock. Frames that fail the `recheck` are left out, and are added to `refusals`.
        """
        blocks: list[Block] = []
        descriptions = self.descriptions
        allow_future, late = False, pb.LATE_UNSPECIFIED
        for batch, first, end in self.ranges:
            block = settled_block(batch, first, end)
            allow_future, late = allow_future or batch.allow_future, _MODES[batch.late]
            if self.recheck is None:
                blocks.append(block)
                continue
            kept, refusal = self.recheck.split(block, batch)
            blocks += kept
            if refusal and descriptions:
                self.refusals.append(UnstoredFrames.of(refusal[0], descriptions.sent, refusal[1]))
        count = 0
        for place, block in enumerate(blocks):
            blocks[place], count = block.renumbered(count), count + block.count
        message = pb.Append(
            sequence=self.end - count,
            allow_future=allow_future,
            defer_ack=self.defer_ack,
            late=late,
        )
        if descriptions and (self.changes or descriptions.missing):
            channels = dict(self.changes) | descriptions.take_missing(blocks)
            message.channels.extend(encode_channel(*item) for item in channels.items())
        parts: Parts = [message.SerializeToString()]
        if blocks:
            parts += message_field(pb.Append.BLOCK_FIELD_NUMBER, *encode_block(merge(blocks)))
        return b"".join(message_field(pb.WriteRequest.APPEND_FIELD_NUMBER, *parts))


def settled_block(batch: Batch, first: int, end: int) -> Block:
    """Return a batch's frames from `first` up to `end`, with any provisional stamps corrected.

    The stamps stay provisional if their session's `shift` is not known yet.
    """
    block = batch.block().slice(first - batch.first, end - batch.first)
    if not (batch.provisional and (shift := batch.session.shift)):
        return block
    return block.with_tracks(
        track._replace(timing=track.timing.shifted(shift))
        if track.names[0] in batch.provisional
        else track
        for track in block.tracks
    )
