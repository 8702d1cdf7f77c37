"""Encodes frames for Subscribe and Monitor, once for all streams at the same position."""

from collections.abc import Hashable
from typing import NamedTuple

from rbnb.model.block import Block
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_block
from rbnb.wire.zero_copy import Parts, field

_SHARED_BYTES = 8 << 20  # the cache is emptied when it has grown beyond this
_SHARED_OVERHEAD = 4 << 10  # added to each entry's size, so that small ones count too


class EncodedFrames(NamedTuple):
    """The frames from `first` up to `end`, encoded as the `block` field of a delivery.

    `parts` is empty if the frames have no selected samples.
    """

    first: int
    end: int
    parts: Parts
    nbytes: int = 0

    @classmethod
    def of(cls, block: Block) -> "EncodedFrames":
        parts = field(pb.Delivery.BLOCK_FIELD_NUMBER, *encode_block(block)) if block.tracks else []
        return cls(block.first, block.end, parts, block.nbytes)

    @classmethod
    def nothing(cls, frame: int) -> "EncodedFrames":
        """Return an empty range at this frame. Delivering it just moves a cursor there."""
        return cls(frame, frame, [])


class EncodingCache:
    """Keeps recently encoded frames, so that other streams need not encode them again.

    Only the event loop uses it, and the hub clears it at each commit.
    """

    def __init__(self) -> None:
        self._encoded: dict[Hashable, EncodedFrames] = {}
        self._nbytes = 0

    def get(self, key: Hashable) -> EncodedFrames | None:
        return self._encoded.get(key)

    def put(self, key: Hashable, encoded: EncodedFrames) -> None:
        if self._nbytes > _SHARED_BYTES:
            self.clear()
        self._encoded[key] = encoded
        self._nbytes += encoded.nbytes + _SHARED_OVERHEAD

    def clear(self) -> None:
        self._encoded, self._nbytes = {}, 0


class ReplyBuilder:
    """A `StreamReply` that is being put together.

    `head` has all fields but the deliveries. Each delivery is kept beside its encoded block, so
    that the samples are copied only once.
    """

    def __init__(self) -> None:
        self.head = pb.StreamReply()
        self.deliveries: list[tuple[pb.Delivery, Parts]] = []

    @property
    def nbytes(self) -> int:
        return sum([each.ByteSize() + sum(map(len, block)) for each, block in self.deliveries])

    def encode(self) -> bytes:
        """Return the message's bytes, and let go of the samples, since sending may take long."""
        parts: Parts = [self.head.SerializeToString()]
        for delivery, block in self.deliveries:
            number = pb.StreamReply.DELIVERIES_FIELD_NUMBER
            parts += field(number, delivery.SerializeToString(), *block)
        self.deliveries = []
        return b"".join(parts)
