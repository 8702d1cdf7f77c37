"""The record of a sorted copy: a late fragment whose samples come from any number of blocks.

It has three sections: the times, the frames and the values. The blocks keep the originals, for
subscribers. So the bytes here are no part of the archive's format, and can be rebuilt.
"""

import struct
from functools import cache

import numpy as np
from zlib_ng.zlib_ng import crc32

from rbnb.model.channel import SampleType
from rbnb.model.column import Buffer
from rbnb.model.frame_layout import FrameLayout, as_array
from rbnb.model.timing import Timing
from rbnb.store.damage import ChecksumError
from rbnb.store.encoding import sections
from rbnb.store.layers.samples import FramedSamples

_CHECKSUM = struct.Struct("<I")
# Whether the sections are compressed, and then the size and the checksum of each.
_HEAD = struct.Struct("<I6I")
_TIMES, _FRAMES, _VALUES = range(3)


def pack_copy(key: bytes, samples: FramedSamples, *, compressed: bool) -> bytes:
    """Return the record of a sorted copy. Its checksum covers its `key` too."""
    # The frames are stored as a layout whose frames need not rise.
    frames, bounds = FrameLayout.of_samples(samples.frames())
    arrays = as_array(frames), np.diff(as_array(bounds)).astype("<u4")
    one_frame = FrameLayout.even(1, len(samples))
    column = samples.column
    parts = [
        sections.pack_timing(samples.timing, one_frame, 1, compressed=compressed),
        sections.pack_described({"count": len(frames)}, arrays, compressed=compressed),
        sections.compress_column(column)[0] if compressed else sections.pack_column(column),
    ]
    head = _HEAD.pack(compressed, *(each for part in parts for each in (len(part), crc32(part))))
    return b"".join([_CHECKSUM.pack(crc32(head, crc32(key))), head, *parts])


class CopyReader:
    """Reads a sorted copy. Each method raises `ChecksumError` if what it needs is damaged."""

    def __init__(self, key: bytes, record: Buffer) -> None:
        view = memoryview(record)
        head = view[_CHECKSUM.size :][: _HEAD.size]
        if len(head) < _HEAD.size or _CHECKSUM.unpack_from(view)[0] != crc32(head, crc32(key)):
            raise ChecksumError
        self._compressed, *self._places = _HEAD.unpack(head)
        self._body = view[_CHECKSUM.size + _HEAD.size :]

    def verify(self) -> None:
        for place in (_TIMES, _FRAMES, _VALUES):
            self._section(place)

    def timing(self) -> Timing:
        return sections.unpack_timing(self._section(_TIMES), 1, compressed=self._compressed)[1]

    def samples(self, name: str, kind: SampleType) -> FramedSamples:
        timing, frames, values = self.timing(), self._section(_FRAMES), self._section(_VALUES)

        @cache
        def layout() -> FrameLayout:
            described = sections.Described(frames)
            numbers = described.next_array("<i8", count := described.fields["count"])
            if count == timing.count:
                return FrameLayout(numbers, range(count + 1))
            counts = described.next_array("<u4", count)
            return FrameLayout(numbers, np.append(0, counts.cumsum(dtype=np.int64)))

        if self._compressed:
            column = sections.expand_column((name,), kind, timing.count, [values])
        else:
            column = sections.unpack_column((name,), kind, timing.count, values)
        return FramedSamples(
            timing, column, lambda start, stop: layout().sample_frames(start, stop)
        )

    def _section(self, place: int) -> bytes:
        """Return a copy of a section, since LMDB's memory is valid only during the transaction."""
        start, (size, checksum) = sum(self._places[: 2 * place : 2]), self._places[2 * place :][:2]
        return sections.verified(bytes(self._body[start : start + size]), size, checksum)
