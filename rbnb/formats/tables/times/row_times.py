"""The time of each row of a table, as the file states it."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.number_format import FINITE, Spelling
from rbnb.formats.tables.stray_lines import COMMENT, Strays
from rbnb.formats.tables.table import Rows, RowTimes, Table, TimeReader, flags
from rbnb.formats.tables.times.date_column import DatedTimes
from rbnb.formats.tables.times.number_column import (
    SPREADSHEET,
    CountedTimes,
    StampedTimes,
    is_packed_date,
    stated_unit,
    unit_of,
)
from rbnb.formats.tables.times.time_columns import find_time_columns, notes_on_choice
from rbnb.formats.tables.times.zones import zone_in
from rbnb.model.errors import InvalidArgument


class RowClock:
    """Rows with no time that can be read go to `strays`."""

    def __init__(self, table: Table, hints: Hints, strays: Strays) -> None:
        self._table, self._hints, self._strays = table, hints, strays
        self.places, self._forms = find_time_columns(table.headings, table.first_row, hints)
        self._notes = notes_on_choice(
            [] if hints.time else self.places, table.headings, table.first_row
        )
        self.reader = self._choose_reader() if self.places else None
        strays.empty_rows_matter = not self.places
        self.dated = bool(self.reader and self.reader.dated)
        headings = [table.headings[place] for place in self.places]
        texts = [text for each in headings for text in (each.label, each.unit) if text]
        texts += [each for each in table.titles if re.search("(?i)time.?zone|utc.?offset", each)]
        self.zone = hints.timezone or (zone_in(texts) if self.dated else None)

    @property
    def spellings(self) -> list[Spelling]:
        return [self.reader.spelling] if isinstance(self.reader, CountedTimes) else []

    def settle(self) -> list[str]:
        return self._notes + (self.reader.settle() if self.reader else [])

    def read(self, rows: Rows) -> tuple[Rows, RowTimes]:
        found = self.reader.read(self.cells(rows), rows.lines) if self.reader else self._all(rows)
        if found.good.all():
            return rows, found
        bad = rows.take(~found.good & ~_empty(rows) if self.reader else ~found.good)
        cells = self.cells(bad).cast(pa.string()).fill_null("") if self.reader else None
        for row, line in enumerate(bad.lines.tolist()):
            cell = cells[row].as_py().strip() if cells else ""
            cause = self.reader.cause(cell) if self.reader and cell else "the row has no time"
            self._strays.add(line, bad.texts(row), cause, cell)
        return rows.take(found.good), RowTimes(*(each[found.good] for each in found))

    def cells(self, rows: Rows) -> pa.Array:
        parts = [rows.cells[place] for place in self.places]
        if isinstance(self.reader, StampedTimes):
            return parts[0]
        parts = [each.cast(pa.string()) for each in parts]
        if len(parts) == 1:
            return parts[0]
        parts = [*map(pc.ascii_trim_whitespace, parts)]
        forms = self._forms or (self._hints.time_format or "").split()
        for place, form in enumerate(forms if len(forms) == len(parts) else []):
            if form in ("%H%M", "%H%M%S"):  # as a number, 01:30 is 130
                parts[place] = pc.ascii_lpad(parts[place], len(form), "0")
        return pc.binary_join_element_wise(*parts, " ")

    def _choose_reader(self) -> TimeReader:
        table, hints, form = self._table, self._hints, self._hints.time_format
        heading = table.headings[self.places[0]]
        first = " ".join(table.first_row[place] for place in self.places)
        if heading.is_time and len(self.places) == 1:
            return StampedTimes()
        number = first.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        counted = bool(form and (unit_of(form) or form.lower() == SPREADSHEET))
        if not re.match(FINITE, number):
            if counted:
                raise InvalidArgument(f"--time-format {form} is for numbers, not {first!r}")
        elif not form and not stated_unit(heading) and is_packed_date(first):
            self._notes.append(f"{first} is read as a date; --time-format s reads it as seconds.")
        elif counted or not form:
            return CountedTimes(heading, float(number), hints, table.points)
        return DatedTimes(form or " ".join(self._forms) or None, first, hints, table.steady)

    def _all(self, rows: Rows) -> RowTimes:
        """At a rate, the rows are all that is not empty, a comment or the header."""
        first, stray = rows.cells[0], np.zeros(len(rows.lines), bool)
        if self._strays.headers:  # so it is delimited text
            stray = _empty(rows)
        if self._strays.headers and first.type == pa.string():
            suspect = pc.or_(
                pc.match_substring_regex(first, COMMENT),
                pc.equal(first, self._table.headings[0].label),
            )
            for row in np.flatnonzero(flags(suspect)).tolist():
                stray[row] = self._strays.is_no_row(rows.texts(row))
        return RowTimes(np.zeros(len(stray), np.int64), np.ones(len(stray), bool), ~stray)


def _empty(rows: Rows) -> np.ndarray:
    empty = np.ones(len(rows.lines), bool)
    for cells in rows.cells.values():
        if not empty.any():
            break
        blank = flags(cells.is_null())
        empty &= blank | flags(pc.utf8_is_space(cells)) if cells.type == pa.string() else blank
    return empty
