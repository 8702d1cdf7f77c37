"""Lines among the rows that are no rows: which do no harm, and which stop an import."""

import re
from collections.abc import Iterable, Sequence

from rbnb.formats.tables.table import BadLine

# A spreadsheet's errors, such as #N/A, are values.
COMMENT = r"^\s*(?:#(?:[^A-Z]|[A-Z][^A-Z/]|[A-Z]?$)|//|```)"
_ROW_START = re.compile(r'["+-]?\d|\{')
_MAX_FOOTER_LINES = 50


class StrayLines:
    def __init__(self, skip_bad: bool) -> None:
        self.headers: set[tuple[str, ...]] = set()
        self._names: list[str] = []
        self._commented = False  # the header itself looks like a comment
        self._skip_bad = skip_bad
        self.empty_rows_matter = False
        self.reset()

    def expect(self, labels: Sequence[str], above: Iterable[Sequence[str]]) -> None:
        """The columns of a table in text, and the lines above its rows, which may come again."""
        self.headers, self._names = set(map(filled_cells, above)), _as_names(labels)
        self._commented = any(
            _is_comment(each) for each in self.headers if _as_names(each) == self._names
        )

    def reset(self) -> None:
        self._footer: list[BadLine] = []  # if no row follows them
        self._empty: BadLine | None = None
        self._new_header: BadLine | None = None
        self._skipped = self._repeated = 0
        self._first_skipped: BadLine | None = None
        self._cut_off = ""  # the note on it

    def add(self, line: int, cells: Sequence[str], cause: str, time: str = "") -> None:
        """A line that starts with a digit, or whose `time` does, was meant as a row."""
        filled = filled_cells(cells)
        if self._is_other_header(filled):
            self._new_header = self._new_header or BadLine(
                line, "the header changes here: split the file, and import each part"
            )
        if self.is_no_row(filled):
            self._repeated += bool(filled) and filled in self.headers
            if self.empty_rows_matter and not (filled or self._empty):
                self._empty = BadLine(
                    line,
                    "at a --rate, the empty row may or may not take up time:"
                    " remove it, or write NA in its cells",
                )
        elif _ROW_START.match(time or filled[0]) or len(self._footer) >= _MAX_FOOTER_LINES:
            self._refuse([*self._footer, BadLine(line, cause)])
            self._footer = []
        else:
            self._footer.append(BadLine(line, cause))

    def is_no_row(self, cells: Sequence[str]) -> bool:
        filled = filled_cells(cells)
        return not filled or filled in self.headers or _is_comment(filled)

    def cut_off(self, line: int, sign: str = "") -> None:
        """With a `sign`, the line is only suspected of it."""
        verdict = "is cut off, and is left out."
        if sign:
            verdict = (
                f"seems cut off, and is left out: it has no line end, and {sign}."
                " If it is whole, add a line end."
            )
        self._cut_off = f"The last line, {line}, {verdict}"

    def row_at(self, line: int) -> None:
        """What lies above a good row is no footer."""
        for fault in (self._new_header, self._empty):
            if fault and fault.line < line:
                raise fault
        self._refuse([each for each in self._footer if each.line < line])
        self._footer = [each for each in self._footer if each.line > line]

    def no_rows(self) -> None:
        self._refuse(self._footer)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._repeated:
            notes.append(f"{self._repeated:,} lines that repeat the header are left out.")
        if first := self._first_skipped:
            notes.append(
                f"Bad rows are left out: {self._skipped:,}."
                f" The first is line {first.line}: {first}."
            )
        if self._footer:
            first = min(self._footer, key=lambda each: each.line)
            notes.append(f"The footer, from line {first.line} on, is left out: {first}.")
        if self._cut_off:
            notes.append(self._cut_off)
        return notes

    def _is_other_header(self, cells: tuple[str, ...]) -> bool:
        """Skipping one would put the rows below it under the wrong names."""
        ours, theirs = self._names, _as_names(cells)
        if ours == theirs or cells in self.headers or any(map(_ROW_START.match, theirs)):
            return False
        shared = set(ours) & set(theirs)
        mostly = len(shared) > max(len(theirs) / 2, 1)
        if _is_comment(cells) and not self._commented:  # it may just speak of them
            return mostly and any(ours.index(each) != theirs.index(each) for each in shared)
        return mostly or (len(ours) == len(theirs) > 1 and ours[0] == theirs[0])

    def _refuse(self, faults: list[BadLine]) -> None:
        if not faults:
            return
        first = min(faults, key=lambda each: each.line)
        if not self._skip_bad:
            raise BadLine(first.line, f"{first}; --skip-bad-rows leaves out such rows")
        self._skipped += len(faults)
        self._first_skipped = self._first_skipped or first


def filled_cells(cells: Sequence[str]) -> tuple[str, ...]:
    return tuple(filter(None, (each.strip("\ufeff\0\x1a \t\r\n\xa0") for each in cells)))


def _is_comment(filled: tuple[str, ...]) -> bool:
    return bool(filled and re.match(COMMENT, filled[0]))


def _as_names(cells: Sequence[str]) -> list[str]:
    return [name for each in cells if (name := each.lstrip("# ").casefold())]
