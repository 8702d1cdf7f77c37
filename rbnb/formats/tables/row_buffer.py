"""Keeps a table's parsed rows until they are stored, so that the file is parsed only once."""

import mmap
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np

from rbnb.model.errors import Error
from rbnb.model.times import Int64s

_MAX_MEMORY_BYTES = 32 << 20
_ALIGNMENT = 16


class Samples(NamedTuple):
    """The samples that one column has in a chunk of rows."""

    present: np.ndarray | None  # a mask of the rows that have a sample; None if all do
    values: np.ndarray


class ParsedRows(NamedTuple):
    """A chunk of rows: their line numbers, their times, and each column's samples."""

    lines: Int64s
    times: Int64s
    zoned: np.ndarray  # true where the time is UTC, and false where it is local
    samples: dict[int, Samples]  # by the column's index

    def reversed(self) -> "ParsedRows":
        samples = {
            index: Samples(None if present is None else present[::-1], values[::-1])
            for index, (present, values) in self.samples.items()
        }
        return ParsedRows(self.lines[::-1], self.times[::-1], self.zoned[::-1], samples)


class _FilePosition(NamedTuple):
    """Where a chunk lies in the temporary file."""

    offset: int
    parts: list[slice]  # relative to `offset`: a pickle, and the arrays that it refers to


class RowBuffer:
    """A sequence of parsed chunks. Those that do not fit in memory go to a temporary file.

    They are memory-mapped from there one at a time, so a pass that needs only the times reads
    nothing else. The file has no name and only this process writes it, so its pickles can be
    trusted.
    """

    def __init__(self) -> None:
        self._file: BinaryIO | None = None
        self._chunks: list[ParsedRows | _FilePosition] = []
        self._bytes = 0

    def __del__(self) -> None:
        if self._file:
            with suppress(OSError):  # `add` has already reported a failed write
                self._file.close()

    def add(self, parsed: ParsedRows) -> None:
        arrays: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(parsed, 5, buffer_callback=arrays.append)
        parts = [memoryview(rest), *(each.raw() for each in arrays)]
        self._bytes += sum(map(len, parts))
        try:
            self._chunks.append(parsed if self._bytes <= _MAX_MEMORY_BYTES else self._write(parts))
        except OSError as error:
            raise Error(
                f"cannot keep the table's rows in {tempfile.gettempdir()}: {error.strerror};"
                " $TMPDIR names another folder"
            ) from None

    def read(self, backward: bool) -> Iterator[ParsedRows]:
        for chunk in reversed(self._chunks) if backward else self._chunks:
            parsed = chunk if isinstance(chunk, ParsedRows) else self._map(chunk)
            yield parsed.reversed() if backward else parsed

    def _write(self, parts: list[memoryview]) -> _FilePosition:
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        file.write(bytes(-file.tell() % mmap.ALLOCATIONGRANULARITY))
        position = _FilePosition(file.tell(), [])
        for part in parts:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            start = file.tell() - position.offset
            position.parts.append(slice(start, start + file.write(part)))
        file.flush()
        return position

    def _map(self, position: _FilePosition) -> ParsedRows:
        assert self._file
        size = position.parts[-1].stop
        view = memoryview(
            mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=position.offset)
        )
        rest, *arrays = (view[each] for each in position.parts)
        parsed: ParsedRows = pickle.loads(rest, buffers=arrays)
        # The times are copied, since a source's queue would keep the map alive, and each map holds
        # a file descriptor.
        return parsed._replace(times=parsed.times.copy())
