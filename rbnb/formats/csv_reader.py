"""Plain CSV: a row of names, and then a row for each time.

The file is read twice, to check it and then to store it. So a bad file stores nothing, and memory
does not grow with its size.
"""

import csv
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import tzinfo
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from rbnb.formats.cells import unguard
from rbnb.formats.csv_columns import ValueColumn
from rbnb.formats.csv_numbers import BadNumber, settle_marks
from rbnb.formats.csv_times import TimeColumn, find_time_column, looks_like_data
from rbnb.formats.recording import Content, Samples
from rbnb.model.channel import MAX_FRAME_BYTES, Channel
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import channel_name, not_found
from rbnb.model.times import as_datetime64, format_time
from rbnb.model.timing import Run, time_in

_FRAME_CHARACTERS = 256 << 10
_SEPARATORS = "\t;,"  # the comma last, since names and numbers often hold one
_ONE_COLUMN = "give --rate for a single column, or separate several by commas, semicolons or tabs"


class CsvRecording:
    """A `Recording`. `progress` is told of each row as it is checked."""

    def __init__(
        self,
        path: Path,
        source: str,
        *,
        start: int | None = None,
        rate: Fraction | None = None,
        time_column: str | None = None,
        zone: tzinfo | None = None,
        progress: Callable[[], object] = lambda: None,
    ) -> None:
        self._path = path
        self._rate = rate
        self._line = 0
        self._times: TimeColumn | None = None
        self.notes: list[str] = []
        try:
            self._separator, self._padded = self._find_separator()
            self._read_header(source, time_column, zone)
            first, last = self._survey(progress)
            self._check_numbers()
        except (InvalidArgument, csv.Error) as error:
            line = error.line if isinstance(error, BadNumber) else self._line
            place = f", line {line}" if line else ""
            raise InvalidArgument(f"{path}{place}: {error}") from None
        except UnicodeDecodeError:
            raise InvalidArgument(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from None
        self._shift = self._place_in_time(start, first, last)
        self.contents = self._contents()

    def frames(self) -> Iterator[Mapping[str, Samples]]:
        rows: list[tuple[int, list[str]]] = []
        size = done = 0
        # No more rows than were checked, though a logger may have added some since.
        for row in islice(self._timed_rows(), self._row_count):
            rows.append(row)
            size += sum(map(len, row[1])) + len(row[1])
            if size >= _FRAME_CHARACTERS or done + len(rows) == self._row_count:
                yield self._frame(rows, first=done == 0)
                rows, size, done = [], 0, done + len(rows)

    def _frame(self, rows: list[tuple[int, list[str]]], *, first: bool) -> dict[str, Samples]:
        times = (np.array([time for time, _ in rows], np.int64) + self._shift).view("M8[ns]")
        frame = {}
        for place, (name, column) in self._columns.items():
            found, values = column.samples([cells[place] for _, cells in rows])
            if self._rate and column.extent[0] == self._row_count:
                start = as_datetime64(self._shift) if first else None
                frame[name] = Samples(values, start, rate=self._rate)
            elif found:
                frame[name] = Samples(
                    values, times=times if len(found) == len(rows) else times[found]
                )
        return frame

    def _open(self) -> TextIO:
        return self._path.open(encoding="utf-8-sig", newline="")

    def _find_separator(self) -> tuple[str, bool]:
        """The separator, and whether a space follows it that is no part of the next cell."""
        with self._open() as file:
            lines = ["".join(line.split('"')[::2]) for line in islice(filter(str.strip, file), 2)]
        header = lines[0] if lines else ""
        in_both = (each for each in _SEPARATORS if all(each in line for line in lines))
        separator = next(in_both, max(reversed(_SEPARATORS), key=header.count))
        return separator, f"{separator} " in header

    def _rows(self) -> Iterator[list[str]]:
        csv.field_size_limit(MAX_FRAME_BYTES)
        with self._open() as file:
            reader = csv.reader(
                file, delimiter=self._separator, skipinitialspace=self._padded, strict=True
            )
            after_empty = False
            count = 0
            for cells in reader:
                self._line = reader.line_num
                if not any(map(str.strip, cells)):
                    after_empty = count > 1
                elif after_empty and self._rate:
                    raise InvalidArgument(
                        "at a --rate, the empty row before this one may or may not take up time:"
                        " remove it, or write NA in its cells"
                    )
                else:
                    count += 1
                    yield cells

    def _read_header(self, source: str, time_name: str | None, zone: tzinfo | None) -> None:
        rows = self._rows()
        names = [unguard(name.strip()) for name in next(rows, [])]
        header_line = self._line
        first_row = next(rows, None)
        if first_row is None:
            raise InvalidArgument("it needs a row of column names, and at least one of values")
        while not names[-1]:
            names.pop()
        self._names = names
        first_row = self._fitted(first_row)
        self._line = header_line
        if looks_like_data(names[0]):
            raise InvalidArgument(
                f"the first row must name the columns, but starts with {names[0]!r}"
            )
        self._time_place = self._find_time(first_row, time_name)
        if (place := self._time_place) is not None:
            self._times = TimeColumn(names[place], first_row[place], zone, self._separator)
        self._columns: dict[int, tuple[str, ValueColumn]] = {}
        for place, name in enumerate(names):
            if place == self._time_place:
                continue
            if not name:
                raise InvalidArgument(f"column {place + 1} has no name")
            # An export has full names, and comes back under the same ones.
            name = channel_name(name.removeprefix(f"{source}/"))
            if any(name == other for other, _ in self._columns.values()):
                raise InvalidArgument(f"two columns are named {name!r}")
            self._columns[place] = name, ValueColumn(self._separator)

    def _find_time(self, first_row: list[str], name: str | None) -> int | None:
        if name is not None:
            if self._rate:
                raise InvalidArgument("give --time or --rate, not both")
            if name not in self._names:
                raise InvalidArgument(str(not_found("column", name, self._names)))
            return self._names.index(name)
        place = find_time_column(self._names, first_row)
        if place is None and not self._rate:
            advice = "choose one with --time, or give --rate"
            raise InvalidArgument(
                f"no column is named 'time': {advice if len(self._names) > 1 else _ONE_COLUMN}"
            )
        if place is not None and self._rate:
            raise InvalidArgument(
                f"column {self._names[place]!r} has times, so --rate cannot apply"
            )
        return place

    def _fitted(self, cells: list[str]) -> list[str]:
        """A separator at the end of a row adds an empty cell, which does no harm."""
        count = len(self._names)
        if len(cells) < count or any(map(str.strip, cells[count:])):
            raise InvalidArgument(
                f"the first row must name every column, and has {count}, but this has {len(cells)}"
            )
        return cells

    def _timed_rows(self) -> Iterator[tuple[int, list[str]]]:
        run = Run(0, self._rate or Fraction(1), 0, 0)
        for index, cells in enumerate(map(self._fitted, islice(self._rows(), 1, None))):
            if self._times and self._time_place is not None:
                yield self._times.read(cells[self._time_place], self._line), cells
            else:
                yield time_in(run, index), cells

    def _survey(self, progress: Callable[[], object]) -> tuple[int, int]:
        first = last = self._row_count = 0
        for moment, cells in self._timed_rows():
            if self._row_count == 0:
                first = moment
            elif moment < last:
                raise InvalidArgument(
                    f"time goes back, to {cells[self._time_place or 0]!r}: sort the rows by time"
                )
            last = moment
            self._row_count += 1
            for place, (_, column) in self._columns.items():
                column.survey(cells[place], moment, self._line)
            progress()
        return first, last

    def _check_numbers(self) -> None:
        columns = [column for _, column in self._columns.values()]
        for column in columns:
            column.check()
        if len(self._names) == 1 and columns and columns[0].first_text:
            self._line, cell = columns[0].first_text
            if columns[0].dtype == "text":
                raise InvalidArgument(
                    f"{cell[:40]!r} is not a number; if it is several,"
                    " separate them by commas, semicolons or tabs"
                )
        spellings = [column.spelling for column in columns if column.dtype != "text"]
        trusted = settle_marks([*spellings, self._times.spelling] if self._times else spellings)
        if trusted:
            line, cell = min(trusted)
            self.notes.append(f"Points are read as decimal points, as in {cell} on line {line}.")

    def _place_in_time(self, start: int | None, first: int, last: int) -> int:
        self.notes += self._times.notes if self._times else []
        if self._times and not self._times.is_relative:
            if start is not None:
                raise InvalidArgument(
                    f"{self._path} has its own times, from {format_time(first)}: leave out --start"
                )
            return 0
        if start is None:
            self.notes.append("The file has no absolute time, so it ends now; --start sets one.")
            return time.time_ns() - last
        return start

    def _contents(self) -> dict[str, Content]:
        contents = {}
        for name, column in self._columns.values():
            count, first, last = column.extent
            if not count:
                self.notes.append(f"Column {name!r} has no values.")
                continue
            if column.is_mixed and column.first_text:
                line, cell = column.first_text
                self.notes.append(f"Column {name!r} is text, since line {line} has {cell[:40]!r}.")
            channel = Channel(column.dtype, ())
            contents[name] = Content(channel, count, first + self._shift, last + self._shift)
        if not contents:
            raise InvalidArgument(f"{self._path} has no values besides its times")
        return contents
