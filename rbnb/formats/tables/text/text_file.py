"""Reads a text file, gzipped or not, in chunks of whole lines, and can resume once it has grown."""

import codecs
import gzip
import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from rbnb.model.channel import MAX_FRAME_BYTES
from rbnb.model.errors import InvalidArgument

MAX_LINE = MAX_FRAME_BYTES
# Stands for a character that the end of the file cuts in two.
HALF_A_CHARACTER = "\N{REPLACEMENT CHARACTER}"

_HEAD_LINES = 1000
_HEAD_CHARACTERS = 1 << 20
_FINGERPRINT_BYTES = 4096


def _half_a_character(error: UnicodeError) -> tuple[str, int]:
    """A codec error handler that tolerates a file which ends within a character.

    A logger writes whole buffers, so its file may end anywhere.
    """
    assert isinstance(error, UnicodeDecodeError)
    if error.reason not in ("unexpected end of data", "truncated data"):
        raise error
    return HALF_A_CHARACTER, error.end


codecs.register_error("rbnb.cut-off", _half_a_character)


class TextFile:
    """A text file that is opened anew for each read, and remembers how far it has been read."""

    def __init__(self, path: Path, encoding: str | None, progress: Callable[[int], object]) -> None:
        self._path = path
        self._encoding = encoding or "utf-8-sig"
        self._progress = progress
        # Where reading stopped: as a position in the text for `seek`, and in bytes of the file.
        self._position = self._size = 0
        self._fingerprint = b""
        self.rest = ""  # the last line, if it has no line end

    def head(self) -> list[str]:
        """Return the first lines, with their line ends.

        Raises `UnicodeError` if they are full of zeros, as UTF-16 is when it is read as UTF-8.
        """
        lines: list[str] = []
        size = 0  # in characters, since the file may be compressed
        with self._open() as (file, _):
            while len(lines) < _HEAD_LINES and size < (
                MAX_LINE if len(lines) < 10 else _HEAD_CHARACTERS
            ):
                if not (line := _line_of(file)):
                    break
                lines.append(line)
                size += len(line)
        if lines and lines[0].count("\0") * 3 > len(lines[0]):
            raise UnicodeError
        return lines

    def chunks(self, size: int, skip: int, *, resume: bool) -> Iterator[str]:
        """Yield about `size` characters at a time, after `skip` lines or from the last stop."""
        with self._open() as (file, raw):
            if resume:
                file.seek(self._position)
            else:
                self.rest = ""
                for _ in range(skip):
                    file.readline()
            done = raw.tell() if resume else 0
            while text := file.read(size):
                text, self.rest = self.rest + text + _line_of(file), ""
                if not text.endswith(("\n", "\r")):
                    end = max(text.rfind("\n"), text.rfind("\r")) + 1
                    text, self.rest = text[:end], text[end:]
                self._progress(raw.tell() - done)
                done = raw.tell()
                if text:
                    yield text
            self._position, self._size = file.tell(), raw.tell()
        self._fingerprint = self._both_ends()

    def has_only_grown(self) -> bool:
        """Whether reading can resume: the part that was read still starts and ends as it did."""
        resumable = self._path.suffix.lower() != ".gz" and not self.rest.endswith(HALF_A_CHARACTER)
        return resumable and self._both_ends() == self._fingerprint

    def _both_ends(self) -> bytes:
        """Return the first and last bytes of the part that has been read, as its fingerprint."""
        with self._path.open("rb") as raw:
            start = raw.read(size := min(self._size, _FINGERPRINT_BYTES))
            raw.seek(self._size - size)
            return start + raw.read(size)

    @contextmanager
    def _open(self) -> Iterator[tuple[TextIO, BinaryIO]]:
        with self._path.open("rb") as raw:
            data = gzip.GzipFile(fileobj=raw) if self._path.suffix.lower() == ".gz" else raw
            with io.TextIOWrapper(data, self._encoding, "rbnb.cut-off", newline="") as file:
                yield file, raw


def lines_in(text: str) -> list[str]:
    """Split text into lines. Unlike `str.splitlines`, this splits only at CR and LF."""
    return io.StringIO(text, newline="").readlines()


def _line_of(file: TextIO) -> str:
    line = file.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise InvalidArgument(f"it has a line of over {MAX_LINE >> 20} MiB")
    return line
