"""Handles the lines in a table that are not rows: which are harmless, and which are errors."""

import re
from collections.abc import Iterable, Sequence

from rbnb.formats.tables.table import BadLine

# The start of a comment line. It does not match a spreadsheet's errors, such as #N/A, since those
# are values.
COMMENT = r"^\s*(?:#(?:[^A-Z]|[A-Z][^A-Z/]|[A-Z]?$)|//|```)"
_ROW_START = re.compile(r'["+-]?\d|\{')
_MAX_FOOTER_LINES = 50


class StrayLines:
    """Collects the lines that could not be read as rows, and decides what each means.

    Blank lines, comments and repeats of the header are harmless. Other text is a footer if no row
    follows it. Anything else is a bad row, which stops the import unless `skip_bad` is set. A
    changed header always stops it.
    """

    def __init__(self, skip_bad: bool) -> None:
        self.headers: set[tuple[str, ...]] = set()  # the cells of each line above the rows
        self._names: list[str] = []
        self._commented = False  # the header itself looks like a comment
        self._skip_bad = skip_bad
        self.empty_rows_matter = False  # true if rows are timed only by their count
        self.reset()

    def expect(self, labels: Sequence[str], above: Iterable[Sequence[str]]) -> None:
        """Note a text table's column labels, and the lines above its rows, which may recur."""
        self.headers, self._names = set(map(filled_cells, above)), _as_names(labels)
        self._commented = any(
            _is_comment(each) for each in self.headers if _as_names(each) == self._names
        )

    def reset(self) -> None:
        self._footer: list[BadLine] = []  # lines that are a footer, unless a row follows them
        self._empty_row_error: BadLine | None = None
        self._new_header_error: BadLine | None = None
        self._skipped = self._repeated = 0
        self._first_skipped: BadLine | None = None
        self._cut_off = ""  # the note on a last line that is cut off

    def add(self, line: int, cells: Sequence[str], cause: str, time: str = "") -> None:
        """Handle a line that is not a valid row, for the reason `cause`.

        If it starts with a digit, or its `time` cell does, it was meant as a row and is a bad one.
        """
        filled = filled_cells(cells)
        if self._is_other_header(filled):
            self._new_header_error = self._new_header_error or BadLine(
                line, "the header changes here: split the file, and import each part"
            )
        if self.is_no_row(filled):
            self._repeated += bool(filled) and filled in self.headers
            if self.empty_rows_matter and not (filled or self._empty_row_error):
                self._empty_row_error = BadLine(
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
        """Whether these cells are blank, a comment or a repeat of the header."""
        filled = filled_cells(cells)
        return not filled or filled in self.headers or _is_comment(filled)

    def cut_off(self, line: int, sign: str = "") -> None:
        """Note that the last line is incomplete, and is left out.

        If that is only a suspicion, `sign` gives the reason for it.
        """
        verdict = "is cut off, and is left out."
        if sign:
            verdict = (
                f"seems cut off, and is left out: it has no line end, and {sign}."
                " If it is whole, add a line end."
            )
        self._cut_off = f"The last line, {line}, {verdict}"

    def row_at(self, line: int) -> None:
        """Note a good row. Stray lines above it are then no footer, and count as errors."""
        for fault in (self._new_header_error, self._empty_row_error):
            if fault and fault.line < line:
                raise fault
        self._refuse([each for each in self._footer if each.line < line])
        self._footer = [each for each in self._footer if each.line > line]

    def bad_rows(self, first: BadLine, count: int) -> None:
        """Raise for the first of so many bad rows, or only count them if they may be skipped."""
        if not self._skip_bad:
            raise BadLine(first.line, f"{first}; --skip-bad-rows leaves out such rows")
        self._skipped += count
        if not self._first_skipped or first.line < self._first_skipped.line:
            self._first_skipped = first

    def no_rows(self) -> None:
        """Note that the table has no good row, so that its stray lines count as errors."""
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
        """Whether this is a different header. Skipping one would misname the values below it."""
        ours, theirs = self._names, _as_names(cells)
        if ours == theirs or cells in self.headers or any(map(_ROW_START.match, theirs)):
            return False
        shared = set(ours) & set(theirs)
        mostly = len(shared) > max(len(theirs) / 2, 1)
        if _is_comment(cells) and not self._commented:  # a comment may merely mention the columns
            return mostly and any(ours.index(each) != theirs.index(each) for each in shared)
        return mostly or (len(ours) == len(theirs) > 1 and ours[0] == theirs[0])

    def _refuse(self, faults: list[BadLine]) -> None:
        if faults:
            self.bad_rows(min(faults, key=lambda each: each.line), len(faults))


def filled_cells(cells: Sequence[str]) -> tuple[str, ...]:
    """Return the cells that are not blank, without white space and control bytes around them."""
    return tuple(filter(None, (each.strip("\ufeff\0\x1a \t\r\n\xa0") for each in cells)))


def _is_comment(filled: tuple[str, ...]) -> bool:
    return bool(filled and re.match(COMMENT, filled[0]))


def _as_names(cells: Sequence[str]) -> list[str]:
    return [name for each in cells if (name := each.lstrip("# ").casefold())]
