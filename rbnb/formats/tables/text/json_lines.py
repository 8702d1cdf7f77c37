"""Reads JSON Lines as a table, with an object for each row. Nested fields are named like `a/b`."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbnb.formats.recording import NoRows
from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.row_buffer import Samples
from rbnb.formats.tables.stray_lines import StrayLines
from rbnb.formats.tables.table import BadLine, Heading, TableRows, to_mask
from rbnb.formats.tables.text.text_file import TextFile, lines_in
from rbnb.formats.tables.value_column import MISSING, ValueColumn
from rbnb.model.channel import MAX_CHANNELS, MAX_DIMENSIONS, Channel, check_channel_count
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import Int64s

# Numbers that JSON or JavaScript cannot hold, and that an export therefore puts in quotes.
_QUOTED_NUMBER = re.compile(r"-?(?:Infinity|[1-9]\d{15,19})")
_NULL = "NaN"  # the cell for a null among numbers
_MAX_CELLS = 4 << 20  # in one chunk of rows, where even an absent field takes memory
_MAX_PREFIX = 1000  # the longest path of a nested object, which each of its fields' names repeats


class _RawNumber(str):
    """A JSON number, kept as its text so that no digit is lost."""

    __slots__ = ()


_decode = json.JSONDecoder(
    parse_float=_RawNumber, parse_int=_RawNumber, parse_constant=_RawNumber
).decode


class JsonColumn(ValueColumn):
    """A field that holds numbers, text, or arrays of one shape. `null` among numbers is NaN."""

    _formulas_escaped = False

    def __init__(self, missing: Sequence[str]) -> None:
        super().__init__(missing, point_is_decimal=True, trim=False)
        self._shape: tuple[int, ...] | None = None
        self._nulls = False  # a null has been seen

    @property
    def channel(self) -> Channel:
        return replace(super().channel, shape=self._shape or ())

    def cell(self, value: Any, line: int) -> str | None:
        """Return a JSON value as a text cell, with commas between an array's elements.

        The value's type and shape are noted and checked on the way.
        """
        if value is None:
            self._nulls = True
            return None if self._shape or super().channel.dtype != "float64" else _NULL
        if type(value) is str and not _QUOTED_NUMBER.fullmatch(value):
            if value.lower() not in MISSING and value not in self.markers:
                self.become_text(line, value)
        elif type(value) is _RawNumber:
            self.has_numbers = True
        shape, items = list[int](), [value]
        while type(items[0]) is list and len(shape) <= MAX_DIMENSIONS:
            shape.append(len(items[0]))
            even = all(type(each) is list and len(each) == shape[-1] for each in items)
            if not (shape[-1] and even):
                raise BadLine(line, "an array is empty or uneven: choose other fields by --columns")
            items = [item for each in items for item in each]
        if self._shape is None:
            self._shape = tuple(shape)
            self.needs_reread |= bool(shape and self._nulls)
        if self._shape != tuple(shape):
            raise BadLine(line, f"a value has the shape {tuple(shape)}, and others {self._shape}")
        if shape and not all(map(_is_element, items)):
            raise BadLine(
                line, "an array holds more than numbers: choose other fields by --columns"
            )
        return ",".join(_NULL if each is None else str(each) for each in items)

    def read(self, cells: pa.Array, lines: Int64s) -> Samples:
        if not self._shape:
            return super().read(cells, lines)
        present = to_mask(cells.is_valid())
        elements = pc.split_pattern(cells, ",").flatten()
        found = super().read(elements, np.repeat(lines[present], math.prod(self._shape)))
        if found.present is not None or self.is_text:
            raise BadLine(lines[0], "from here on, an array mixes numbers with other values")
        return Samples(None if present.all() else present, found.values.reshape(-1, *self._shape))


class JsonTable:
    """A JSON Lines file as a `Table`. A new field may appear on any line, and adds a column."""

    has_header = point_is_decimal = True
    short_intervals = False

    def __init__(self, file: TextFile, hints: Hints, strays: StrayLines) -> None:
        self._file, self._hints, self._strays = file, hints, strays
        self.titles: list[str] = []
        self.notes: list[str] = []
        self.headings: list[Heading] = []
        self._indexes: dict[str, int] = {}
        self._columns: dict[int, JsonColumn] = {}
        self._line = 0
        head = file.head()
        if not "".join(head).strip():
            raise NoRows("it has no rows")
        objects = (line for line in head if line.lstrip().startswith("{"))
        try:
            first = dict(_fields_of(next(objects).rstrip().rstrip(",")))
        except (StopIteration, ValueError, RecursionError):
            raise InvalidArgument(
                "it is not JSON Lines, with one whole object on each line"
            ) from None
        self.first_row = [each if isinstance(each, str) else "" for each in first.values()]
        for name in first:
            self._index_of(name)

    def has_only_grown(self) -> bool:
        return self._file.has_only_grown()

    def column(self, index: int, missing: Sequence[str]) -> JsonColumn:
        self._columns[index] = column = JsonColumn(missing)
        return column

    def chunks(self, *, resume: bool = False) -> Iterator[TableRows]:
        self._line = self._line if resume else 0
        for text in self._file.chunks(1 << 20, 0, resume=resume):
            yield from self._rows(lines_in(text), last=False)
        if self._file.rest and not self._hints.follow:
            yield from self._rows([self._file.rest], last=True)

    def _index_of(self, name: str) -> int:
        """Return the column index of a field, and add a heading if the field is new."""
        if name not in self._indexes:
            check_channel_count(len(self._indexes))
            self._indexes[name] = len(self.headings)
            self.headings.append(Heading.of(name))
        return self._indexes[name]

    def _rows(self, lines: list[str], *, last: bool) -> Iterator[TableRows]:
        """Parse lines into chunks of rows. `last` means the file's last line, with no line end."""
        numbers: list[int] = []
        found: dict[int, list[tuple[int, Any]]] = {}
        for self._line, line in enumerate(lines, self._line + 1):  # noqa: B020
            if (text := line.strip().rstrip(",")) in ("", "[", "]"):
                continue
            try:
                fields = _fields_of(text)
            except (ValueError, AttributeError, RecursionError) as error:
                if last and text.startswith("{"):
                    self._strays.cut_off(self._line)
                else:
                    why = getattr(error, "msg", "it is another value, or nested too deeply")
                    self._strays.add(self._line, [text], f"it is not a JSON object: {why}")
                continue
            for name, value in fields:
                found.setdefault(self._index_of(name), []).append((len(numbers), value))
            numbers.append(self._line)
            if len(numbers) * (len(found) + len(self.first_row)) > _MAX_CELLS:
                yield from self._joined(numbers, found)
                numbers, found = [], {}
        yield from self._joined(numbers, found)

    def _joined(
        self, numbers: list[int], found: dict[int, list[tuple[int, Any]]]
    ) -> Iterator[TableRows]:
        """Yield the fields gathered from some lines as a chunk of rows."""
        found = {index: [] for index in range(len(self.first_row))} | found
        yield TableRows(np.empty(0, np.int64), {})  # lets the reader make columns for new headings
        cells = {index: self._cells(index, each, numbers) for index, each in found.items()}
        yield TableRows(np.array(numbers, np.int64), cells)

    def _cells(self, index: int, values: list[tuple[int, Any]], lines: list[int]) -> pa.Array:
        """Return one field's values, given with their rows, as a column of text cells."""
        cells: list[str | None] = [None] * len(lines)
        column = self._columns.get(index)
        # Text and arrays first, since they decide what a null is.
        for row, value in sorted(values, key=lambda each: each[1] is None):
            if column:
                cells[row] = column.cell(value, lines[row])
            elif isinstance(value, str):
                cells[row] = value
        return pa.array(cells, pa.string())


def _fields_of(line: str) -> list[tuple[str, Any]]:
    """Return a line's flattened fields, stopping just past the limit on channels."""
    return list(islice(_fields(_decode(line)), MAX_CHANNELS + 2))


def _fields(row: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    if len(prefix) > _MAX_PREFIX:
        raise ValueError
    for name, value in row.items():
        if type(value) is dict:
            yield from _fields(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value


def _is_element(value: Any) -> bool:
    quoted = type(value) is str and _QUOTED_NUMBER.fullmatch(value)
    return bool(quoted) or value is None or type(value) in (_RawNumber, bool)
