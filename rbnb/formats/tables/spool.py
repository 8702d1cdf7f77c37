"""Rows that have been read, kept until they are stored, so that a table is parsed only once."""

import pickle
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbnb.formats.tables.table import Samples
from rbnb.model.errors import Error
from rbnb.model.times import Int64s

_IN_MEMORY = 32 << 20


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


class Spool:
    """Its file has no name and only this process writes it, so its pickles can be trusted."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._starts: list[int] = []

    def __len__(self) -> int:
        return len(self._starts)

    def __del__(self) -> None:
        self._file.close()

    def add(self, parsed: Parsed) -> None:
        self._starts.append(self._file.tell())
        try:
            pickle.dump(parsed, self._file, pickle.HIGHEST_PROTOCOL)
        except OSError as error:
            raise Error(
                f"cannot keep the table's rows in {tempfile.gettempdir()}: {error.strerror};"
                " $TMPDIR names another folder"
            ) from None

    def read(self, backward: bool) -> Iterator[Parsed]:
        for start in reversed(self._starts) if backward else self._starts:
            self._file.seek(start)
            parsed = pickle.load(self._file)
            yield parsed.reversed() if backward else parsed
