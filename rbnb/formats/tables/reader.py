"""Reads a table file for import, and presents it as a `Recording`.

The whole table is read before any frame is given, since its last row may change what the first ones
mean: a column's type, the order of day and month, or the direction of time. If a meaning does
change, the table is read again from the start.
"""

import csv
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from gzip import BadGzipFile
from pathlib import Path

import numpy as np
import pyarrow as pa

from rbnb.formats.recording import NoRows
from rbnb.formats.tables.channel_type import converted, stored_dtype
from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.number_format import check_decimal_marks
from rbnb.formats.tables.parquet import ParquetTable
from rbnb.formats.tables.row_buffer import ParsedRows, RowBuffer
from rbnb.formats.tables.row_order import sorted_rows
from rbnb.formats.tables.stray_lines import StrayLines
from rbnb.formats.tables.table import BadLine, Column, RowTimes, Table, TableRows, column_indexes
from rbnb.formats.tables.text.delimited import DelimitedTable
from rbnb.formats.tables.text.json_lines import JsonTable
from rbnb.formats.tables.text.text_file import TextFile
from rbnb.formats.tables.times.date_column import DateTimeReader
from rbnb.formats.tables.times.row_times import RowTimeReader
from rbnb.formats.tables.times.timeline import RunFinder, Timeline
from rbnb.formats.tables.value_column import ValueColumn, notes_on_likely_markers
from rbnb.model.channel import Channel, check_channel_count
from rbnb.model.errors import InvalidArgument
from rbnb.model.names import MAX_NAME_BYTES, channel_name
from rbnb.model.series import Series, empty_series
from rbnb.model.times import format_time
from rbnb.model.timing import Timing

PARQUET = (".parquet", ".pq")
_DAMAGE = csv.Error, pa.ArrowException, BadGzipFile, zlib.error, EOFError
_MAX_NAMES_IN_NOTE = 8


@dataclass(eq=False)
class TableRecording:
    """A CSV, JSON Lines or Parquet file as a `Recording`, with a channel for each column.

    The constructor parses the file, and calls `progress` with each number of bytes read. `types`
    has the dtypes of the ring's existing channels, which the columns then follow.
    """

    path: Path
    source: str
    hints: Hints
    progress: Callable[[int], object]
    types: Mapping[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        path, hints = self.path, self.hints
        self._strays = StrayLines(hints.skip_bad_rows)
        self._horizon = hints.horizon
        self._columns: dict[int, Column] = {}
        self._names: dict[int, str] = {}
        self._renames: list[str] = []  # notes on columns whose channels have other names
        self._time_notes: list[str] = []
        self._sorted: RowBuffer | None = None  # the rows in order of time, once that is needed
        # How often a row's time was later, or earlier, than the last.
        self._rises = self._falls = 0
        self._headings_seen = 0  # how many of the table's headings have been looked at
        with self._errors_explained():
            self._table = _open(path, hints, self._strays, self.progress)
            self._row_times = RowTimeReader(self._table, hints, self._strays)
            self.dated = self._row_times.dated
            while not self._read(resume=False):  # read again until no column changes its meaning
                pass
            if not self._filled:
                self._strays.no_rows()
                raise NoRows("it has no values besides its times")
        self._backward = self._falls > self._rises  # the rows are newest first
        steps_back = min(self._falls, self._rises)
        self._timeline = Timeline(
            self._row_times.zone,
            hints,
            self._time_text_on,
            timed=bool(self._row_times.indexes),
            dateless=isinstance(self._row_times.reader, DateTimeReader) and not self.dated,
            jumbled=steps_back > 2 + (self._falls + self._rises) // 100,
        )
        self._timeline_after = self._timeline  # the timeline as `frames` last left it
        if self.dated and hints.start is not None:
            first = format_time(int(next(self._buffer.read(self._backward)).times[0]))
            raise InvalidArgument(f"{path} has its own times, from {first}: leave out --start")

    @property
    def notes(self) -> list[str]:
        notes = [*self._table.notes, *self._strays.notes, *self._notes, *self._time_notes]
        notes += ["The rows are newest first, and are stored oldest first."] * self._backward
        columns = {self._names[at]: each for at, each in self._value_columns().items()}
        for name, column in columns.items():
            notes += column.notes(name)
        notes += notes_on_likely_markers(columns)
        if empty := [repr(name) for at, name in self._names.items() if at not in self._filled]:
            more = ", …" * (len(empty) > _MAX_NAMES_IN_NOTE)
            shown = ", ".join(empty[:_MAX_NAMES_IN_NOTE]) + more
            verb = f"Columns {shown} have" if len(empty) > 1 else f"Column {shown} has"
            notes.append(f"{verb} no values.")
        return notes + self._renames

    def frames(self) -> Iterator[Mapping[str, Series]]:
        channels = {index: self._channel(index) for index in self._columns}
        headings = self._table.headings
        finders = {at: RunFinder(rate) for at in channels if (rate := headings[at].rate)}
        # Even a channel with no samples is described.
        yield {name: empty_series(name, channels[at]) for at, name in self._names.items()}
        with self._errors_explained():
            for whole, rows in self._in_order():
                frame = {}
                for index, (present, values) in rows.samples.items():
                    timing = whole if present is None else Timing([whole.to_array()[present]])
                    if index in finders:
                        timing = finders[index].runs_in(timing.to_array())
                    name = self._names[index]
                    frame[name] = Series(name, channels[index], timing, values)
                yield frame

    def _timed(self) -> Iterator[tuple[Timing, ParsedRows]]:
        """Yield each chunk of rows with its times in UTC, which depend on the order of the rows."""
        timeline = self._timeline.fork()
        for rows in self._buffer.read(self._backward):
            timing = timeline.advance(rows.times, rows.zoned, rows.lines)
            # Skipping these rows would store all the others in what is probably the wrong zone.
            if self.dated and self._horizon is not None and not rows.zoned.all():
                for line in rows.lines[timing.to_array() > self._horizon][:1]:
                    raise BadLine(
                        line,
                        f"{self._time_text_on(line)!r} is over an hour ahead; if the file's times"
                        " are local, give --timezone, or else pass --allow-future",
                    )
            yield timing, rows
        self._time_notes, self._timeline_after = timeline.finish(), timeline

    def _in_order(self) -> Iterator[tuple[Timing, ParsedRows]]:
        """Yield what `_timed` does, but sorted by time."""
        # Even rising times may go back in UTC, if only some of them state their zone.
        goes_back = len(self._zoned) > 1 or (self._rises if self._backward else self._falls)
        if self.hints.rate or not goes_back:
            return self._timed()
        if self._sorted is None:
            chunks = (rows._replace(times=whole.to_array()) for whole, rows in self._timed())
            self._sorted = sorted_rows(chunks)
        return ((Timing([rows.times]), rows) for rows in self._sorted.read(False))

    def grow(self, horizon: int | None) -> bool:
        """Parse the rows added since the last read. From then on, `frames` gives only those.

        `horizon` takes the place of that of the hints. Returns false if the reading cannot go on,
        and the file must be opened anew.
        """
        if self._backward or not self._table.has_only_grown():
            return False
        self._timeline, self._horizon = self._timeline_after, horizon
        with self._errors_explained():
            return self._read(resume=True)

    def _read(self, *, resume: bool) -> bool:
        """Parse rows into a new buffer.

        Returns false if a column's type or the order of dates changed, and the rows must be reread.
        """
        self._buffer, reader = RowBuffer(), self._row_times.reader
        self._sorted = None
        self._first_ahead: BadLine | None = None
        self._rows_ahead = 0
        if not resume:
            self._filled: set[int] = set()  # the indexes of the columns that have samples
            self._rises = self._falls = 0
            self._last_time = np.empty(0, np.int64)
            self._zoned: set[bool] = set()  # whether rows state their zone
            self._strays.reset()
            if reader:
                reader.restart()
        valid = True
        for rows in self._table.chunks(resume=resume):
            self._add_columns()
            first = not len(self._last_time)
            parsed = self._parse(rows) if len(rows.lines) else None
            valid &= not self._has_changed() or first
            if parsed and valid:
                self._buffer.add(parsed)
        if valid:
            self._notes = self._row_times.finish() + self._check_numbers()
        if not valid or self._has_changed():
            return False
        # Only now is the order of day and month certain, and so which rows are ahead.
        if self._first_ahead:
            if not self._filled:
                raise self._first_ahead
            self._strays.bad_rows(self._first_ahead, self._rows_ahead)
        return True

    def _has_changed(self) -> bool:
        """Whether a column's type or the order of dates has changed since the last call."""
        readers = filter(None, [self._row_times.reader, *self._columns.values()])
        changed = [each for each in readers if each.needs_reread]
        for each in changed:
            each.needs_reread = False
        return bool(changed)

    def _parse(self, rows: TableRows) -> ParsedRows | None:
        """Convert a chunk's cells to times and samples. Returns None if no row has a time."""
        rows, stated = self._row_times.read(rows)
        if len(rows.lines):
            self._strays.row_at(rows.lines[-1])
        rows, (times, zoned, _) = self._without_rows_ahead(rows, stated)
        if not len(times):
            return None
        joined, self._last_time = np.concatenate([self._last_time, times]), times[-1:]
        self._rises += int(np.count_nonzero(joined[1:] > joined[:-1]))
        self._falls += int(np.count_nonzero(joined[1:] < joined[:-1]))
        self._zoned |= {bool(zoned.all()), bool(zoned.any())}
        samples = {}
        for index, cells in rows.cells.items():
            if (column := self._columns.get(index)) and cells.null_count < len(cells):
                found = column.read(cells, rows.lines)
                if not len(found.values):
                    continue
                if (dtype := self._dtype(index)) and dtype != column.channel.dtype:
                    name = f"{self.source}/{self._names[index]}"
                    found = converted(found, dtype, rows.lines, name)
                samples[index] = found
        self._filled.update(samples)
        return ParsedRows(rows.lines, times, zoned, samples)

    def _without_rows_ahead(self, rows: TableRows, stated: RowTimes) -> tuple[TableRows, RowTimes]:
        """Leave out the rows that are dated after the horizon, and count them."""
        if not self.dated or self._horizon is None:
            return rows, stated
        if not (ahead := self._row_times.ahead(stated, self._horizon)).any():
            return rows, stated
        at = ahead.argmax()
        time = format_time(int(stated.times[at])).removesuffix("" if stated.zoned[at] else "Z")
        self._first_ahead = self._first_ahead or BadLine(
            rows.lines[at], f"{time} is over an hour ahead, which takes --allow-future"
        )
        self._rows_ahead += int(ahead.sum())
        return rows.take(~ahead), RowTimes(*(each[~ahead] for each in stated))

    def _add_columns(self) -> None:
        """Make a column and a channel name for each wanted heading that is new."""
        table, hints = self._table, self.hints
        if self._headings_seen == len(table.headings):
            return
        chosen = hints.columns if table.has_header else ()
        indexes = set(column_indexes(chosen, table.headings)) if chosen else None
        for index, heading in list(enumerate(table.headings))[self._headings_seen :]:
            wanted = index in indexes if indexes else heading.wanted
            if not wanted or index in self._row_times.indexes:
                continue
            self._names[index] = self._channel_name(heading.name or f"column {index + 1}")
            self._columns[index] = column = table.column(index, [*heading.missing, *hints.missing])
            if isinstance(column, ValueColumn):
                column.expect(self.types.get(self._names[index]))
        self._headings_seen = len(table.headings)
        check_channel_count(len(self._columns))

    def _channel_name(self, column: str) -> str:
        """Return a legal, unused channel name for a column, and add a note if it had to change."""
        # An export's columns include the source, so an import to that source restores the names.
        given, taken = column.removeprefix(f"{self.source}/"), {*self._names.values()}
        text = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", re.sub(r"[*?]", "_", given))
        levels = ["_" if each == "..." else each for each in text.split("/") if each]
        text = "/".join(levels) or "_"
        if len(text.encode()) > MAX_NAME_BYTES:
            text = text.encode()[: MAX_NAME_BYTES - 8].decode(errors="ignore").rstrip("/")
        name, number = channel_name(text), 1
        while name in taken:
            name = channel_name(f"{text}_{(number := number + 1)}")
        if number > 1:
            self._renames.append(f"Another column is named {given!r}, so its channel is {name!r}.")
        elif text != given:
            self._renames.append(f"No channel can be named {given!r}, so it is {name!r}.")
        return name

    def _dtype(self, index: int) -> str | None:
        return stored_dtype(self._columns[index].channel.dtype, self.types.get(self._names[index]))

    def _channel(self, index: int) -> Channel:
        heading = self._table.headings[index]
        channel = replace(self._columns[index].channel, dtype=self._dtype(index))
        if index not in self._filled and isinstance(self._columns[index], ValueColumn):
            channel = Channel()  # later rows may show what it is
        described = Channel(unit=heading.unit, description=heading.description)
        return channel.updated(self._names[index], described)

    def _value_columns(self) -> dict[int, ValueColumn]:
        """Return the columns whose type is inferred from their cells."""
        return {at: each for at, each in self._columns.items() if isinstance(each, ValueColumn)}

    def _check_numbers(self) -> list[str]:
        """After the last row, refuse numbers that are unreadable or ambiguous, and return notes."""
        columns = self._value_columns().values()
        for column in columns:
            column.check(alone=len(self._table.headings) == 1)
        number_formats = [each.number_format for each in columns if not each.is_text]
        return check_decimal_marks(number_formats + self._row_times.number_formats)

    def _time_text_on(self, line: int) -> str:
        """Read the file again to find the text of the time on this line, for an error message."""
        for rows in self._table.chunks():
            if line in rows.lines:
                return str(self._row_times.cells(rows.take(rows.lines == line))[0].as_py()).strip()
        return ""

    @contextmanager
    def _errors_explained(self) -> Iterator[None]:
        """Add the file's name, and the line if it is known, to any error in reading it."""
        try:
            yield
        except BadLine as error:
            noun = "row" if self.path.suffix.lower() in PARQUET else "line"
            raise InvalidArgument(f"{self.path}, {noun} {error.line}: {error}") from None
        except UnicodeError:
            raise InvalidArgument(
                f"{self.path} is not {self.hints.encoding or 'UTF-8'} text: name its encoding, as"
                " --encoding cp1252 for Windows or utf-16, or save it as 'CSV UTF-8'"
            ) from None
        except (InvalidArgument, *_DAMAGE) as error:
            kind = NoRows if isinstance(error, NoRows) else InvalidArgument
            raise kind(f"{self.path}: {error}") from None


def _open(path: Path, hints: Hints, strays: StrayLines, progress: Callable[[int], object]) -> Table:
    if path.suffix.lower() in PARQUET:
        return ParquetTable(path, progress)
    file = TextFile(path, hints.encoding, progress)
    if {".jsonl", ".ndjson", ".json"}.intersection(each.lower() for each in path.suffixes[-2:]):
        return JsonTable(file, hints, strays)
    return DelimitedTable(file, hints, strays)
