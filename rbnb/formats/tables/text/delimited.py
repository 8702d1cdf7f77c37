"""Reads CSV, and other text with a separator between its cells, as a table.

Regular chunks take the fast path in `arrow_splitter`. Any other chunk goes through the `csv`
module, which is slower, but shows which line is at fault.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.stray_lines import StrayLines, filled_cells
from rbnb.formats.tables.table import BadLine, TableRows
from rbnb.formats.tables.text.arrow_splitter import ArrowSplitter, DecimalMarks
from rbnb.formats.tables.text.layout import TextLayout, find_layout, split
from rbnb.formats.tables.text.logger_formats import apply_logger_format
from rbnb.formats.tables.text.text_file import HALF_A_CHARACTER, MAX_LINE, TextFile, lines_in
from rbnb.formats.tables.value_column import ValueColumn, is_missing_marker
from rbnb.model.channel import check_channel_count

_EXPORTED_TIME = re.compile(r"[\d-]{10}T[\d:]{8}\.\d{9}Z")
_HALF_A_NUMBER = re.compile(r"[+.]|-?[\d.,]+[eE][+-]?")
_NUMBER = re.compile(r"[+-]?[\d.,]")
_DECIMAL = re.compile(r"[+-]?\d+(?:[.,](\d*))?")
# A column counts as padded to a fixed number of decimals only with this many rows and decimals.
_MIN_PADDED_ROWS = 5
_MIN_PADDED_DECIMALS = 2  # one is no evidence, since many programs write 3 as 3.0
_CHUNK_CELLS = 1 << 19
_CHUNK_CHARACTERS = 4 << 20


class DelimitedTable:
    """A delimited text file as a `Table`."""

    def __init__(self, file: TextFile, hints: Hints, strays: StrayLines) -> None:
        csv.field_size_limit(MAX_LINE)
        self._file, self._hints, self._strays = file, hints, strays
        self._layout = layout = find_layout(file.head(), hints)
        check_channel_count(len(layout.headings) - 1)
        apply_logger_format(layout)
        self.headings, self.short_intervals = layout.headings, layout.short_intervals
        self.has_header = layout.header is not None
        self.point_is_decimal = layout.separator == ","
        count = len(self.headings)
        self.first_row = (layout.rows[0].cells + [""] * count)[:count]
        self.titles = _titles(layout)
        strays.expect([each.label for each in self.headings], [line.cells for line in layout.above])
        usual = Counter(len(row.cells) for row in layout.rows).most_common(1)[0][0]
        self._width = usual if layout.short_rows else max(usual, count)
        self._columns: dict[int, ValueColumn] = {}
        self._line = 0  # the number of the last line that has been read
        self._open_quote = ""  # lines that end inside quotes, kept for the next chunk
        self._lacks_line_end = False

    @property
    def notes(self) -> list[str]:
        warning = f"The last line, {self._line}, has no line end: check that it is whole."
        return self._layout.notes + [warning] * self._lacks_line_end

    def has_only_grown(self) -> bool:
        return self._file.has_only_grown()

    def column(self, index: int, missing: Sequence[str]) -> ValueColumn:
        # In rbnb's own exports, spaces around a text are part of it, and must not be trimmed.
        exported = self.headings[0].label == "time" and _EXPORTED_TIME.fullmatch(self.first_row[0])
        self._columns[index] = ValueColumn(
            missing, point_is_decimal=self.point_is_decimal, trim=not exported
        )
        return self._columns[index]

    def chunks(self, *, resume: bool = False) -> Iterator[TableRows]:
        if not resume:
            self._line, self._open_quote = self._layout.skip, ""
        splitter = ArrowSplitter(self._layout, self._width, keeps_markers=bool(self._hints.rate))
        chunks = self._file.chunks(self._chunk_size(), self._layout.skip, resume=resume)
        for text, columns in splitter.split_all(chunks, self._decimal_marks):
            if self._open_quote:
                text, self._open_quote = self._open_quote + text, ""
                columns = splitter.split(text, {})
            if columns is None:
                yield self._line_by_line(text, last=False)
            else:
                first, self._line = self._line + 1, self._line + len(columns[0])
                yield TableRows(np.arange(first, self._line + 1), dict(enumerate(columns)))
        if not self._hints.follow and (text := self._open_quote + self._file.rest):
            yield self._line_by_line(text, last=True)

    def _chunk_size(self) -> int:
        """Return the characters to read at a time.

        Larger chunks take more memory, and smaller ones more time in Python for each column.
        """
        cells = [cell for row in self._layout.rows[:10] for cell in row.cells]
        return min((sum(map(len, cells)) // len(cells) + 1) * _CHUNK_CELLS, _CHUNK_CHARACTERS)

    def _decimal_marks(self) -> DecimalMarks:
        """Return the columns whose numbers pyarrow may convert, with their decimal marks.

        A column whose name is a number stays text, or a repeated header might not be recognised.
        """
        return {
            index: mark
            for index, column in self._columns.items()
            if (mark := column.settled_mark) is not None
            and not _NUMBER.match(self.headings[index].label)
        }

    def _line_by_line(self, text: str, *, last: bool) -> TableRows:
        """Split a chunk with the `csv` module, and report each line that is not a row.

        `last` means that this is the end of the file, which has no line end and may be cut off.
        """
        layout, count, before = self._layout, len(self.headings), self._line
        # A memory card that lost power may have zeros at the end of the file.
        lines = lines_in(text.rstrip("\0\x1a") if last else text)
        reader = split(lines, layout.separator, layout.padded, True)
        numbers, rows = [], []
        while self._line < before + len(lines):
            number = self._line + 1
            try:
                cells = next(reader)
            except csv.Error as error:
                if "end of data" in str(error):
                    self._hold_open_quote(lines[number - before - 1 :], last)
                    break
                self._line = before + reader.line_num
                self._strays.add(number, [lines[number - before - 1]], f"bad quotes: {error}")
                continue
            self._line = before + reader.line_num
            short = len(cells) < count and not layout.short_rows
            if last and filled_cells(cells) and self._is_cut(cells, short):
                self._strays.cut_off(number)
            elif last and filled_cells(cells) and self._lacks_decimals(cells, number):
                self._strays.cut_off(number, f"{cells[-1].strip()} has fewer decimals than above")
            elif short or any(map(str.strip, cells[count:])) or not cells:
                cause = f"the header names {count} columns, but this row has {len(cells)}"
                self._strays.add(number, cells, cause)
            else:
                numbers.append(number)
                rows.append(cells if len(cells) == count else (cells + [""] * count)[:count])
        self._lacks_line_end = last and bool(rows)
        columns = (pa.array([cell or None for cell in each], pa.string()) for each in zip(*rows))  # noqa: B905
        return TableRows(np.array(numbers, np.int64), dict(enumerate(columns)))

    def _hold_open_quote(self, lines: list[str], last: bool) -> None:
        """Keep lines that end inside quotes for the next chunk, or refuse them."""
        self._open_quote = "".join(lines)
        if last and len(lines) == 1:
            self._strays.cut_off(self._line + 1)
        elif last or len(self._open_quote) > MAX_LINE:
            raise BadLine(self._line + 1, "a quote opens here, and never closes")

    def _is_cut(self, cells: list[str], short: bool) -> bool:
        """Whether the last line clearly lacks cells, or ends within a number or a character."""
        usual = min(self._width, len(self.headings))
        half = cells[-1].endswith(HALF_A_CHARACTER) or _HALF_A_NUMBER.fullmatch(cells[-1].strip())
        return short or len(cells) < usual or bool(half)

    def _lacks_decimals(self, cells: list[str], line: int) -> bool:
        """Whether the last line's last number seems cut short.

        It does if the first rows all pad that column to a fixed number of decimals, and it has
        fewer.
        """
        above = [row.cells for row in self._layout.rows if row.number < line]
        column = [row[-1] for row in above if len(row) == len(cells)] + cells[-1:]
        *numbers, last = (_DECIMAL.fullmatch(cell.strip()) for cell in column)
        decimals = [each[1] or "" for each in numbers if each]
        if not last or len(decimals) < _MIN_PADDED_ROWS:
            return False
        marks = [mark for each in self.headings[len(cells) - 1 :][:1] for mark in each.missing]
        if is_missing_marker(last[0], [*marks, *self._hints.missing]):
            return False
        width = len(decimals[0])
        padded = {*map(len, decimals)} == {width} and any(each.endswith("0") for each in decimals)
        return padded and width >= _MIN_PADDED_DECIMALS and len(last[1] or "") < width


def _titles(layout: TextLayout) -> list[str]:
    """Return the lines above the rows, in which the time zone may be named.

    Where two of them are a row of names and a row of values, each pair is returned too.
    """
    titles = [" ".join(line.cells) for line in layout.above]
    notes = [line for line in layout.above if layout.header and line.end < layout.header.number]
    for names, values in pairwise(notes):
        if names.width == values.width > 2:
            titles += map(" ".join, zip(names.cells, values.cells, strict=False))
    return titles
