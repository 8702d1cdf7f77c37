"""A table's columns of values: what type each has, and its cells as samples."""

import re
from collections.abc import Sequence

import numpy as np

from rbnb.formats.cells import unguard
from rbnb.formats.csv_numbers import BadNumber, Spelling, is_foreign_number
from rbnb.model.samples import EXACT_IN_FLOAT64

_MISSING = frozenset(["", "na", "n/a", "#n/a", "null", "none", "-"])
_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_FLOAT = re.compile(r"[+-]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan|inf|infinity)")


class ValueColumn:
    """`survey` every cell first, since the last of them may change the type of all."""

    def __init__(self, separator: str) -> None:
        self.spelling = Spelling(separator)
        self._kinds: set[str] = set()
        self._low = self._high = 0
        self.first_text: tuple[int, str] | None = None
        # For the cells that are not empty, and for those that are not a mark of a missing number
        # either: how many, and the times of the first and the last.
        self._filled = [0, 0, 0]
        self._valued = [0, 0, 0]

    @property
    def dtype(self) -> str:
        if self._kinds == {"bool"}:
            return "bool"
        if self._kinds & {"bool", "foreign", "text"}:
            return "text"
        if max(-self._low, self._high) <= EXACT_IN_FLOAT64 or "float" in self._kinds:
            return "float64"
        if self._low >= -(2**63) and self._high < 2**63:
            return "int64"
        return "uint64" if self._low >= 0 and self._high < 2**64 else "text"

    @property
    def is_mixed(self) -> bool:
        return self.dtype == "text" and bool(self._kinds & {"bool", "integer", "float"})

    @property
    def extent(self) -> list[int]:
        """How many samples, and the `time` of the first and of the last."""
        return self._filled if self.dtype == "text" else self._valued

    def survey(self, cell: str, time: int, line: int) -> None:
        if not cell:
            return
        _count(self._filled, time)
        plain = self.spelling.plain(cell)
        if plain in _MISSING:
            return
        _count(self._valued, time)
        if _INTEGER.fullmatch(plain):
            self._kinds.add("integer")
            self._low, self._high = min(self._low, int(plain)), max(self._high, int(plain))
        elif _FLOAT.fullmatch(plain):
            self._kinds.add("float")
            self.spelling.observe(cell, line)
        else:
            other = "foreign" if is_foreign_number(cell) else "text"
            self._kinds.add("bool" if plain in ("true", "false") else other)
            self.first_text = self.first_text or (line, cell)

    def check(self) -> None:
        """A channel's type is for good, so numbers must not become text for their spelling."""
        if self._kinds - {"integer", "float"} == {"foreign"} and self.first_text:
            line, cell = self.first_text
            raise BadNumber(line, f"cannot read {cell!r} as a number")

    def samples(self, cells: Sequence[str]) -> tuple[list[int], np.ndarray]:
        """The rows that have a sample, and those samples."""
        dtype = self.dtype
        if dtype == "text":
            rows = [row for row, cell in enumerate(cells) if cell]
            return rows, np.array([unguard(cells[row]) for row in rows], object)
        plain = [self.spelling.plain(cell) for cell in cells]
        rows = [row for row, cell in enumerate(plain) if cell not in _MISSING]
        if dtype == "bool":
            return rows, np.array([plain[row] == "true" for row in rows], bool)
        read = float if dtype == "float64" else int
        return rows, np.array([read(plain[row]) for row in rows], dtype)


def _count(extent: list[int], time: int) -> None:
    extent[:] = extent[0] + 1, extent[1] if extent[0] else time, time
