"""Parses dates in text, a whole column at a time.

Cells that differ only in their digits have the same *shape*. A pattern is matched once for each
shape, and numpy then picks the digits out of all cells of that shape.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from rbnb.formats.tables.times.date_patterns import MONTHS, ORDERS, patterns_for
from rbnb.formats.tables.times.zones import abbreviations_with
from rbnb.model.times import DAY, SECOND, Int64s

_FIRST_YEAR, _LAST_YEAR = 1678, 2261
_MONTHS = np.arange(f"{_FIRST_YEAR}-01", f"{_LAST_YEAR + 2}-01", dtype="M8[M]")
_MONTH_STARTS = _MONTHS.astype("M8[D]").astype(np.int64)
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_MAX_LENGTH = 80

_Rows = Int64s | slice


@dataclass(slots=True)
class ParsedDates:
    """The times of some cells, and which are valid, in each order of day, month and year."""

    times: dict[str, Int64s]
    valid: dict[str, np.ndarray]
    zoned: np.ndarray  # the cell had a zone, so its time is UTC
    has_date: bool = True
    orders: set[str] = field(default_factory=set)  # the orders that the ambiguous dates could have
    too_fine: int | None = None  # a row with digits finer than a nanosecond
    unknown_zone: tuple[int, str] | None = None


class DateParser:
    """Parses cells by one `strftime` format or, with None, by any of the usual forms."""

    def __init__(self, form: str | None, zone: tzinfo | None = None) -> None:
        self._patterns = patterns_for(form)
        self._zones = abbreviations_with(zone)

    def match(self, cell: str) -> re.Match[str] | None:
        """Match one cell's shape.

        The groups show which fields it has, but their digits are all 0.
        """
        return self._match(cell.encode().translate(_ZEROS))

    def parse(self, cells: pa.Array, orders: list[str]) -> ParsedDates:
        """Parse cells in each of these orders. The cells must have no nulls."""
        count = len(cells)
        dates = ParsedDates(
            {order: np.zeros(count, np.int64) for order in orders},
            {order: np.zeros(count, bool) for order in orders},
            np.zeros(count, bool),
        )
        for shape, rows, table in _by_shape(cells):
            if found := self._match(shape):
                _fill(dates, rows, _DateFields(found, table), self._zones)
        return dates

    def _match(self, shape: bytes) -> re.Match[str] | None:
        # In Latin-1, each character has the same offset as its byte.
        text = shape.decode("latin-1") if 0 < len(shape) <= _MAX_LENGTH else "?"
        return next(filter(None, (each.fullmatch(text) for each in self._patterns)), None)


def _by_shape(cells: pa.Array) -> Iterator[tuple[bytes, _Rows, np.ndarray]]:
    """Yield each shape, its rows, and a table of their digits with a column for each byte."""
    count, (_, offsets, data) = len(cells), cells.buffers()
    bounds = np.frombuffer(offsets, np.int32)[cells.offset : cells.offset + count + 1]
    text = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    bounds = bounds - bounds[0]
    digits = text - np.uint8(ord("0"))
    digits *= digits < 10
    zeroed = (text - digits).tobytes()
    first = zeroed[: len(zeroed) // max(count, 1)]
    if zeroed == first * count and (np.diff(bounds) == len(first)).all():
        yield first, slice(None), digits.reshape(count, len(first))
        return
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(zeroed)]
    shapes = pa.Array.from_buffers(pa.binary(), count, buffers).dictionary_encode()
    kinds = shapes.indices.to_numpy()
    for kind, shape in enumerate(shapes.dictionary.to_pylist()):
        if 0 < len(shape) <= _MAX_LENGTH:
            rows = np.flatnonzero(kinds == kind)
            yield shape, rows, sliding_window_view(digits, len(shape))[bounds[rows]]


class _DateFields:
    """Extracts fields, such as the year or the hour, from all cells of one shape."""

    def __init__(self, found: re.Match[str], table: np.ndarray) -> None:
        self._found = found
        self._table = table
        self.texts = {name: text for name, text in found.groupdict().items() if text}

    def number(self, name: str, first: int = 0, most: int = 9) -> Int64s:
        """Return a field's digits from `first` to `most` as numbers, or 0 if the shape lacks it."""
        number = np.zeros(len(self._table), np.int32)
        for place in range(*self._found.span(name) if name in self.texts else (0,))[first:most]:
            number *= 10
            number += self._table[:, place]
        return number.astype(np.int64)

    def year(self, name: str) -> Int64s:
        year = self.number(name)
        return year + np.where(year < 69, 2000, 1900) if len(self.texts[name]) < 3 else year


def _fill(dates: ParsedDates, rows: _Rows, fields: _DateFields, zones: dict[str, float]) -> None:
    """Compute the times of the cells of one shape, and write them to these rows of `dates`."""
    texts = fields.texts
    dates.has_date &= "Y" in texts or "c" in texts
    within, valid = _time_of_day(fields, dates.has_date)
    if len(texts.get("f", "")) > 9 and (finer := fields.number("f", 9, 18)).any():
        dates.too_fine = int(np.arange(len(dates.zoned))[rows][(finer > 0).argmax()])
    zone = texts.get("zone", "").upper()
    if "sign" in texts:
        minutes = 60 * fields.number("zh") + fields.number("zm")
        within -= minutes * (-60 * SECOND if texts["sign"] == "-" else 60 * SECOND)
        valid &= minutes < 24 * 60
    elif zone in zones:
        within -= int(zones[zone] * 3600) * SECOND
    elif zone:
        dates.unknown_zone = int(np.arange(len(dates.zoned))[rows][0]), zone
    dates.zoned[rows] = "sign" in texts or zone in zones
    if "c" in texts:
        dates.orders |= {"dmy", "mdy", "ymd"} if len(texts["c"]) == 2 else {"dmy", "mdy"}
    day = None
    for order, times in dates.times.items():
        if day is None or "c" in texts:
            day, exists = _day(fields, order)
            moments, exists = day * DAY + within, exists & valid
        times[rows], dates.valid[order][rows] = moments, exists


def _time_of_day(fields: _DateFields, has_date: bool) -> tuple[Int64s, np.ndarray]:
    """Return the nanoseconds since midnight, and whether each is a valid time of day."""
    hour, minute, second = map(fields.number, "HMS")
    valid = ((minute < 60) | ("H" not in fields.texts)) & (second <= 60)
    if half := fields.texts.get("p"):
        valid &= hour <= 12
        hour = hour % 12 + 12 * (half.lower() == "p")
    seconds = (hour * 60 + minute) * 60 + second
    if has_date:  # some loggers end a day at 24:00
        valid &= seconds <= 86_400
    scale = 10 ** max(9 - len(fields.texts.get("f", "")), 0)
    return seconds * SECOND + fields.number("f") * scale, valid


def _day(fields: _DateFields, order: str) -> tuple[Int64s, np.ndarray]:
    """Return the days since 1970, and whether each date exists."""
    texts = fields.texts
    if "c" in texts:
        year, month, day = ORDERS[order]
        if len(texts[day]) > 2:
            year, month, day = ORDERS["dmy"]
    elif "Y" in texts:
        year, month, day = "Y", "m", "j" if "j" in texts else "d"
    else:
        return (zeros := fields.number("Y")), zeros == 0
    years, months, days = fields.year(year), fields.number(month), fields.number(day)
    if month not in texts:
        months += MONTHS.index(texts["mon"][:3].lower()) + 1 if "mon" in texts else 1
    days += day not in texts
    valid = (years >= _FIRST_YEAR) & (years <= _LAST_YEAR) & (months >= 1) & (months <= 12)
    place = np.where(valid, (years - _FIRST_YEAR) * 12 + months - 1, 0)
    found = _MONTH_STARTS[place] + days - 1
    return found, valid & (days >= 1) & (found < _MONTH_STARTS[place + (12 if day == "j" else 1)])
