"""The chunks of a WAV file (RIFF, RIFX, RF64 or Wave64): finding them, and building them.

A recorder writes the sizes last. If it was cut off, or wrote to a pipe, they are wrong, and
libsndfile would then silently drop samples. So this module works out where the samples end.
"""

import os
import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

PCM, FLOAT = 1, 3  # format tags
UNKNOWN_SIZE = 0xFFFFFFFF
# The label, rbnb's embedded metadata, is wrapped in a LIST chunk, since scipy warns of any other
# chunk that it does not know.
LABEL_LIST, LABEL_CHUNK = b"rbnb", b"time"

_RIFF_KINDS = (b"RIFF", b"RIFX", b"RF64", b"BW64")
_PLACEHOLDERS = range(2**31 - 2**20, 2**31 + 1)  # sizes that sox and arecord write to a pipe
_TAG_STARTS = (b"ID3", b"TAG", b"LIST")  # how tags that follow the samples begin
_READ_BYTES = 1 << 14  # enough of any chunk that describes the samples


def head(name: bytes, size: int, order: str = "<") -> bytes:
    """Return the header of a chunk whose body has this size."""
    return struct.pack(order + "4sI", name, size)


def chunk(name: bytes, body: bytes, order: str = "<") -> bytes:
    """Return a whole chunk, padded to an even length."""
    return head(name, len(body), order) + body + bytes(len(body) % 2)


class _RiffChunk(NamedTuple):
    """A chunk's name, and where its body lies in the file."""

    name: bytes
    start: int
    size: int
    end: int  # with its padding


class WavChunks:
    """Parses a WAV file's chunks, to find its format, tags, label and samples.

    If the file is not WAV, `format` is empty or `start` is 0.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._length = file.seek(0, os.SEEK_END)
        # The bodies of the chunks `fmt `, `bext` and LIST INFO, and of rbnb's label.
        self.format = self.broadcast = self.tags = self.label = b""
        self.start = self.nbytes = 0  # the offset and the size of the samples
        self.size_corrected = False  # there are more samples than the header says
        self.notes: list[str] = []
        # The sizes that the header gives for the file, and in RF64 for the samples.
        self._stated_file_size = self._rf64_data_size = 0

        first = self._read(0, 40)
        self.order = ">" if first.startswith(b"RIFX") else "<"  # the byte order, for `struct`
        self._wave64 = first[:4] + first[24:28] == b"riffwave"
        if not (self._wave64 or (first[:4] in _RIFF_KINDS and first[8:12] == b"WAVE")):
            return
        (whole,) = struct.unpack_from(self.order + "I", first, 16 if self._wave64 else 4)
        self._stated_file_size = whole if self._wave64 else 8 + whole
        for found in self._chunks(40 if self._wave64 else 12):
            if found.name == b"data":
                self._find_samples(found)
                break
            self._keep(found)

    def _find_samples(self, data: _RiffChunk) -> None:
        """Decide where the samples end, and keep any real chunks that follow them."""
        size = self._rf64_data_size if data.size == UNKNOWN_SIZE else data.size
        rest = self._length - data.start
        self.start, self.nbytes = data.start, min(size, rest)
        if size > rest:
            self.notes.append("The file is shorter than its header says, so it may be cut off.")
            return
        end = after = data.start + self._padded(size)
        following = []
        for found in self._chunks(after):
            if found.start + found.size <= self._length:
                following.append(found)
                end = found.end
        # Samples can look like the start of a chunk by chance. So the chunks count as real only if
        # they end where the file ends, or where its header says that it ends.
        if end >= self._length or (following and end == self._padded(self._stated_file_size)):
            for found in following:
                self._keep(found)
        elif size and self._read(after, 4).startswith(_TAG_STARTS):
            pass
        elif not size or size in _PLACEHOLDERS or rest - size >= 2**32 - 1:
            self.nbytes, self.size_corrected = rest, True
            self.notes.append(
                "Its header does not give its length, as when a recorder is cut off or writes to"
                " a pipe, so it is read to its end."
            )
        else:
            self.notes.append(
                f"Its last {self._length - after:,} bytes lie past the length in its header, and"
                " are left out. If they are samples, sox --ignore-length can mend the file."
            )

    def _keep(self, found: _RiffChunk) -> None:
        """Save the body of a chunk, if it is of a kind that matters here."""
        body = self._read(found.start, min(found.size, _READ_BYTES))
        if found.name == b"fmt ":
            self.format = body
        elif found.name == b"ds64":
            self._stated_file_size = 8 + int.from_bytes(body[:8], "little")
            self._rf64_data_size = int.from_bytes(body[8:16], "little")
        elif found.name == b"bext":
            self.broadcast = body
        elif found.name == b"LIST" and body.startswith(b"INFO"):
            self.tags += body
        elif found.name == b"LIST" and body.startswith(LABEL_LIST + LABEL_CHUNK):
            size = int.from_bytes(body[8:12], "little")
            self.label = self._read(found.start + 12, min(size, found.size))

    def _chunks(self, place: int) -> Iterator[_RiffChunk]:
        """Yield the chunks from this offset on, until the bytes no longer look like one."""
        # Wave64 names a chunk by a GUID that starts with the usual name, and its sizes include the
        # chunk's header.
        head = struct.Struct("<4s12xQ" if self._wave64 else self.order + "4sI")
        while place + head.size <= self._length:
            name, size = head.unpack(self._read(place, head.size))
            if self._wave64:
                size = max(size - head.size, 0)
            elif not all(32 <= letter < 127 for letter in name):
                return
            if not any(name):
                return
            start = place + head.size
            place = start + self._padded(size)
            yield _RiffChunk(name, start, size, place)

    def _padded(self, size: int) -> int:
        return size + -size % (8 if self._wave64 else 2)

    def _read(self, place: int, size: int) -> bytes:
        self._file.seek(place)
        return self._file.read(size)
