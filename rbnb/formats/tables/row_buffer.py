"""Rows that have been read, kept until they are stored, so that a table is parsed only once."""

import mmap
import pickle
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np

from rbnb.formats.tables.table import Samples
from rbnb.model.errors import Error
from rbnb.model.times import Int64s

_IN_MEMORY = 32 << 20
_ALIGNMENT = 16


class Parsed(NamedTuple):
    lines: Int64s
    times: Int64s
    zoned: np.ndarray
    samples: dict[int, Samples]

    def reversed(self) -> "Parsed":
        samples = {
            place: Samples(None if present is None else present[::-1], values[::-1])
            for place, (present, values) in self.samples.items()
        }
        return Parsed(self.lines[::-1], self.times[::-1], self.zoned[::-1], samples)


class _Place(NamedTuple):
    offset: int
    parts: list[slice]  # from there: a pickle, and the arrays that it refers to


class Spool:
    """What does not fit in memory is in a file, and mapped from there a piece at a time.

    So a pass that needs only the times touches nothing else. The file has no name and only this
    process writes it, so its pickles can be trusted.
    """

    def __init__(self) -> None:
        self._file: BinaryIO | None = None
        self._pieces: list[Parsed | _Place] = []
        self._bytes = 0

    def __del__(self) -> None:
        if self._file:
            with suppress(OSError):  # what it could not write has been reported
                self._file.close()

    def add(self, parsed: Parsed) -> None:
        arrays: list[pickle.PickleBuffer] = []
        rest = pickle.dumps(parsed, 5, buffer_callback=arrays.append)
        parts = [memoryview(rest), *(each.raw() for each in arrays)]
        self._bytes += sum(map(len, parts))
        try:
            self._pieces.append(parsed if self._bytes <= _IN_MEMORY else self._write(parts))
        except OSError as error:
            raise Error(
                f"cannot keep the table's rows in {tempfile.gettempdir()}: {error.strerror};"
                " $TMPDIR names another folder"
            ) from None

    def read(self, backward: bool) -> Iterator[Parsed]:
        for piece in reversed(self._pieces) if backward else self._pieces:
            parsed = piece if isinstance(piece, Parsed) else self._map(piece)
            yield parsed.reversed() if backward else parsed

    def _write(self, parts: list[memoryview]) -> _Place:
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        file.write(bytes(-file.tell() % mmap.ALLOCATIONGRANULARITY))
        place = _Place(file.tell(), [])
        for part in parts:
            file.write(bytes(-file.tell() % _ALIGNMENT))
            start = file.tell() - place.offset
            place.parts.append(slice(start, start + file.write(part)))
        file.flush()
        return place

    def _map(self, place: _Place) -> Parsed:
        assert self._file
        size = place.parts[-1].stop
        view = memoryview(
            mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=place.offset)
        )
        rest, *arrays = (view[each] for each in place.parts)
        parsed: Parsed = pickle.loads(rest, buffers=arrays)
        # A source's queue keeps the times as they are, and each map holds a file descriptor.
        return parsed._replace(times=parsed.times.copy())
