"""Frames on their way to followers: encoded once, for all that are at the same place."""

from collections.abc import Hashable
from typing import NamedTuple

from rbnb.model.block import Block
from rbnb.wire import rbnb_pb2 as pb
from rbnb.wire.blocks import encode_block
from rbnb.wire.zero_copy import Parts, field

_SHARED_BYTES = 8 << 20
_SHARED_OVERHEAD = 4 << 10


class EncodedFrames(NamedTuple):
    """The frames `first` up to `end`, and a delivery's field with their samples, if any."""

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
        return cls(frame, frame, [])


class EncodingCache:
    """What was last read from the caches. For the event loop alone, which clears it at a commit."""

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
    """A `StreamReply` in the making. `head` has all its fields but the deliveries."""

    def __init__(self) -> None:
        self.head = pb.StreamReply()
        self.deliveries: list[tuple[pb.Delivery, Parts]] = []

    @property
    def nbytes(self) -> int:
        return sum([each.ByteSize() + sum(map(len, block)) for each, block in self.deliveries])

    def encode(self) -> bytes:
        """It keeps no samples afterwards, since the sink may be slow to take them."""
        parts: Parts = [self.head.SerializeToString()]
        for delivery, block in self.deliveries:
            number = pb.StreamReply.DELIVERIES_FIELD_NUMBER
            parts += field(number, delivery.SerializeToString(), *block)
        self.deliveries = []
        return b"".join(parts)
