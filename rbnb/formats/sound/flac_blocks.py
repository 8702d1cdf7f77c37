"""Reads and edits the metadata blocks that come before the samples of a FLAC file.

rbnb stores its own metadata, the *label*, in blocks of the kind APPLICATION.
"""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO

# Two kinds of block, and the flag that marks the last block.
_STREAMINFO, _APPLICATION, _LAST = 0, 2, 0x80
_APPLICATION_ID = b"rbnb"
_PART_BYTES = 2**24 - 5  # a block's size has 24 bits, so a long label takes several
_MOVE_BYTES = 4 << 20


class FlacBlocks:
    """A FLAC file's metadata: bits in a sample, number of samples, MD5 checksum and rbnb's label.

    All are empty or 0 if the file is not FLAC. An encoder that wrote to a pipe leaves `count` 0 and
    `md5` empty.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self.bits = self.count = 0
        self.md5 = b""
        parts = []
        for kind, _, length in _blocks(file):
            if kind == _STREAMINFO:
                info = file.read(34)
                # These 64 bits end with the bit depth less one (5 bits) and the count (36 bits).
                fields = int.from_bytes(info[10:18])
                self.bits, self.count = (fields >> 36) % 32 + 1, fields % 2**36
                self.md5 = info[18:] if any(info[18:]) else b""
            elif kind == _APPLICATION and length > 4 and file.read(4) == _APPLICATION_ID:
                parts.append(file.read(length - 4))
        self.label = b"".join(parts)


def add_label(file: IO[bytes], label: IO[bytes]) -> None:
    """Insert the label into a finished file, as application blocks after the other metadata."""
    size = label.seek(0, os.SEEK_END)
    label.seek(0)
    *_, (kind, start, length) = _blocks(file)
    _make_room(file, start + length, size + 8 * -(-size // _PART_BYTES))
    file.seek(start - 4)
    file.write(bytes([kind]))  # clear the flag that marked this block as the last
    file.seek(start + length)
    while part := label.read(_PART_BYTES):
        kind = _APPLICATION | (_LAST if label.tell() == size else 0)
        file.write(bytes([kind]) + (4 + len(part)).to_bytes(3) + _APPLICATION_ID)
        file.write(part)


def copy_as_24_bits(path: Path, copy: Path) -> None:
    """Make a copy of a FLAC file whose metadata claims 24 bits, so that libsndfile opens it.

    libsndfile opens only files of 8, 16 and 24 bits. But it decodes each FLAC frame by that frame's
    own header, which can also name 12, 20 and 32 bits.
    """
    shutil.copyfile(path, copy)
    with copy.open("r+b") as file:
        _, start, _ = next(_blocks(file))
        fields = int.from_bytes(file.read(18)[10:])
        file.seek(start + 10)
        # Set the 5 bits that hold the bit depth less one.
        file.write((fields & ~(31 << 36) | 23 << 36).to_bytes(8))


def _blocks(file: IO[bytes]) -> Iterator[tuple[int, int, int]]:
    """Yield the kind, offset and length of each block, with the file positioned at its content."""
    file.seek(0)
    if file.read(4) != b"fLaC":
        return
    while len(head := file.read(4)) == 4 and any(head):
        start, length = file.tell(), int.from_bytes(head[1:])
        yield head[0] & ~_LAST, start, length
        if head[0] & _LAST:
            return
        file.seek(start + length)


def _make_room(file: IO[bytes], place: int, size: int) -> None:
    """Open a gap of `size` bytes at `place`, by moving all that follows.

    Unlike a copy, this needs no disk space for a second file.
    """
    end = file.seek(0, os.SEEK_END)
    for start in reversed(range(place, end, _MOVE_BYTES)):
        file.seek(start)
        part = file.read(min(_MOVE_BYTES, end - start))
        file.seek(start + size)
        file.write(part)
