"""Gives each row of a table its time, as the file states it."""

import re
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.number_format import FINITE, NumberFormat
from rbnb.formats.tables.stray_lines import COMMENT, StrayLines
from rbnb.formats.tables.table import RowTimes, Table, TableRows, TimeReader, to_mask
from rbnb.formats.tables.times.date_column import DateTimeReader
from rbnb.formats.tables.times.number_column import (
    SPREADSHEET,
    NumberTimeReader,
    TimestampReader,
    is_packed_date,
    stated_unit,
    unit_of,
)
from rbnb.formats.tables.times.time_columns import find_time_columns, notes_on_choice
from rbnb.formats.tables.times.zones import zone_in
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import DAY, SECOND


class RowTimeReader:
    """Finds a table's time columns and zone, and parses them with a suitable `TimeReader`.

    Rows with no readable time go to `strays`. A table that is read at a `--rate` may have no time
    column, and `reader` is then None.
    """

    def __init__(self, table: Table, hints: Hints, strays: StrayLines) -> None:
        self._table, self._hints, self._strays = table, hints, strays
        self.indexes, self._forms = find_time_columns(table.headings, table.first_row, hints)
        self._notes = notes_on_choice(
            [] if hints.time else self.indexes, table.headings, table.first_row
        )
        self.reader = self._choose_reader() if self.indexes else None
        strays.empty_rows_matter = not self.indexes
        self.dated = bool(self.reader and self.reader.dated)
        headings = [table.headings[index] for index in self.indexes]
        texts = [text for each in headings for text in (each.label, each.unit) if text]
        texts += [each for each in table.titles if re.search("(?i)time.?zone|utc.?offset", each)]
        self.zone = hints.timezone or (zone_in(texts) if self.dated else None)

    @property
    def number_formats(self) -> list[NumberFormat]:
        return [self.reader.number_format] if isinstance(self.reader, NumberTimeReader) else []

    def finish(self) -> list[str]:
        return self._notes + (self.reader.finish() if self.reader else [])

    def read(self, rows: TableRows) -> tuple[TableRows, RowTimes]:
        """Return the rows that have a time, and their times."""
        if self.reader:
            found = self.reader.read(self.cells(rows), rows.lines)
        else:
            found = self._untimed(rows)
        if found.good.all():
            return rows, found
        bad = rows.take(~found.good & ~_empty(rows) if self.reader else ~found.good)
        cells = self.cells(bad).cast(pa.string()).fill_null("") if self.reader else None
        for row, line in enumerate(bad.lines.tolist()):
            cell = cells[row].as_py().strip() if cells else ""
            cause = self.reader.why_invalid(cell) if self.reader and cell else "the row has no time"
            self._strays.add(line, bad.texts(row), cause, cell)
        return rows.take(found.good), RowTimes(*(each[found.good] for each in found))

    def ahead(self, found: RowTimes, horizon: int) -> np.ndarray:
        """Return a mask of the rows that are after `horizon`, in any zone that they may be in."""
        offset = DAY
        if self.zone:
            there = datetime.fromtimestamp(horizon // SECOND, self.zone).utcoffset()
            offset = int(there.total_seconds()) * SECOND if there else 0
        return np.asarray(found.times > np.where(found.zoned, horizon, horizon + offset))

    def cells(self, rows: TableRows) -> pa.Array:
        """Return each row's time as one cell, with spaces between parts from several columns."""
        parts = [rows.cells[index] for index in self.indexes]
        if isinstance(self.reader, TimestampReader):
            return parts[0]
        parts = [each.cast(pa.string()) for each in parts]
        if len(parts) == 1:
            return parts[0]
        parts = [*map(pc.ascii_trim_whitespace, parts)]
        forms = self._forms or (self._hints.time_format or "").split()
        for index, form in enumerate(forms if len(forms) == len(parts) else []):
            if form in ("%H%M", "%H%M%S"):  # as a number, 01:30 is 130
                parts[index] = pc.ascii_lpad(parts[index], len(form), "0")
        return pc.binary_join_element_wise(*parts, " ")

    def _choose_reader(self) -> TimeReader:
        """Choose the reader from the column's type, its first cell and `--time-format`."""
        table, hints, form = self._table, self._hints, self._hints.time_format
        heading = table.headings[self.indexes[0]]
        first = " ".join(table.first_row[index] for index in self.indexes)
        if heading.is_time and len(self.indexes) == 1:
            return TimestampReader()
        number = first.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        counted = bool(form and (unit_of(form) or form.lower() == SPREADSHEET))
        if not re.match(FINITE, number):
            if counted:
                raise InvalidArgument(f"--time-format {form} is for numbers, not {first!r}")
        elif not form and not stated_unit(heading) and is_packed_date(first):
            self._notes.append(f"{first} is read as a date; --time-format s reads it as seconds.")
        elif counted or not form:
            return NumberTimeReader(heading, float(number), hints, table.point_is_decimal)
        return DateTimeReader(
            form or " ".join(self._forms) or None, first, hints, table.short_intervals
        )

    def _untimed(self, rows: TableRows) -> RowTimes:
        """For a table with no time column, give every row the time 0.

        Blank lines, comments and repeats of the header are marked as having no time.
        """
        first, stray = rows.cells[0], np.zeros(len(rows.lines), bool)
        if self._strays.headers:  # so it is delimited text
            stray = _empty(rows)
        if self._strays.headers and first.type == pa.string():
            suspect = pc.or_(
                pc.match_substring_regex(first, COMMENT),
                pc.equal(first, self._table.headings[0].label),
            )
            for row in np.flatnonzero(to_mask(suspect)).tolist():
                stray[row] = self._strays.is_no_row(rows.texts(row))
        return RowTimes(np.zeros(len(stray), np.int64), np.ones(len(stray), bool), ~stray)


def _empty(rows: TableRows) -> np.ndarray:
    """Return a mask of the rows whose cells are all blank."""
    empty = np.ones(len(rows.lines), bool)
    for cells in rows.cells.values():
        if not empty.any():
            break
        blank = to_mask(cells.is_null())
        empty &= blank | to_mask(pc.utf8_is_space(cells)) if cells.type == pa.string() else blank
    return empty
