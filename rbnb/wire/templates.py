"""A fast path for encoding and decoding small blocks that repeat the same shape.

A slow sensor sends a block of the same shape in each message, and only the times and values differ.
A template holds all the other bytes. Comparing a message with it is several times quicker than
decoding and checking the message field by field.
"""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from rbnb.model.block import Block, Track
from rbnb.model.column import Buffer, Numbers
from rbnb.model.timing import Timing
from rbnb.wire.zero_copy import Parts

MAX_BYTES = 4 << 10  # the largest arrays, in all, for which a template is used
_MAX_NAMES = 64
_TIME = np.dtype("<i8")


def shape_of(block: Block) -> Hashable | None:
    """Return a key that is equal for blocks that can share a template, or None if none applies.

    A template needs a small block with no flags, one track of numbers, explicit times, and the same
    number of samples in every frame.
    """
    if len(block.tracks) != 1 or block.flags is not None:
        return None
    (frames, bounds), timing, columns = block.tracks[0]
    if type(bounds) is not range or len(frames) != block.count or len(timing.segments) != 1:
        return None
    shape: list[object] = [block.count, timing.count]
    size, names = 8 * timing.count, 0
    for column in columns:
        if type(column) is not Numbers:
            return None
        shape += column.names, column.type
        size, names = size + column.array.nbytes, names + len(column.names)
    is_small = size <= MAX_BYTES and names <= _MAX_NAMES
    return tuple(shape) if is_small and type(timing.segments[0]) is np.ndarray else None


class Template:
    """The constant bytes of a serialised block of one shape, and where its arrays go among them."""

    def __init__(self, block: Block, encode: Callable[[Block], Parts]) -> None:
        """Build the template from a block for which `shape_of` gives a key.

        `encode` serialises a block the slow way, and must give each array a part of its own.
        """
        self._count, (self._layout, timing, columns) = block.count, block.tracks[0]
        self._sizes = block.nbytes, block.sample_bytes
        numbers = [each for each in columns if isinstance(each, Numbers)]
        self._columns = [(c.names, c.type, c.array.shape, c.array.dtype) for c in numbers]
        self._bools = [place for place, c in enumerate(columns) if c.type.dtype == "bool"]
        self._samples = timing.count
        # Encode a block of zeros and a block of ones. The parts that differ are the arrays.
        zeros, ones = (encode(self._block_of(bytes([byte]) * block.nbytes)) for byte in (0, 1))
        self._fixed: list[bytes] = []  # what comes before each array
        self._starts: list[int] = []  # and where the array starts
        self._length, fixed = 0, b""
        for part, other in zip(map(bytes, zeros), map(bytes, ones), strict=True):
            if part == other:
                fixed += part
            else:
                self._fixed.append(fixed)
                self._starts.append(self._length)
                fixed = b""
            self._length += len(part)
        self._places = [(f, at - len(f)) for f, at in zip(self._fixed, self._starts, strict=True)]

    def encode(self, block: Block) -> Parts:
        _, timing, columns = block.tracks[0]
        times: Any = timing.segments[0]
        parts: list[Buffer] = [self._fixed[0], times.astype(_TIME, copy=False).tobytes()]
        for column in columns:
            parts += self._fixed[len(parts) // 2], column.array.tobytes()  # type: ignore[union-attr]
        return [b"".join(parts)]

    def decode(self, data: bytes, first: int) -> Block | None:
        """Decode a serialised block, or return None if it does not match. Times are not checked."""
        if len(data) != self._length:
            return None
        for fixed, place in self._places:
            if not data.startswith(fixed, place):
                return None
        block = self._block_of(data, self._starts, first)
        for place in self._bools:
            if max(block.tracks[0].columns[place].to_bytes()[0]) > 1:
                return None
        return block

    def _block_of(self, data: bytes, starts: list[int] | None = None, first: int = 0) -> Block:
        """Build a block of views into `data`. With no `starts`, every array starts at byte 0."""
        starts = starts or [0] * (len(self._columns) + 1)
        timing = Timing((np.ndarray(self._samples, _TIME, data, starts[0]),))
        columns: list[Numbers] = []
        for names, kind, shape, dtype in self._columns:
            array = np.ndarray(shape, dtype, data, starts[len(columns) + 1])
            columns.append(Numbers(names, kind, array))
        return Block(
            first, self._count, (Track(self._layout, timing, tuple(columns)),), self._sizes
        )
