"""Parses dates in text, a whole column at a time.

A cell's *shape* is its text with every digit replaced by 0. A pattern is matched once for each
shape, and numpy then picks the digits out of all cells of that shape. The patterns' groups are
named as in `strftime`. A date that could be in several orders has the groups `a`, `b` and `c`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from rbnb.formats.tables.times.zones import abbreviations_with
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import DAY, SECOND, Int64s

_FIRST_YEAR, _LAST_YEAR = 1678, 2261
_MONTHS = np.arange(f"{_FIRST_YEAR}-01", f"{_LAST_YEAR + 2}-01", dtype="M8[M]")
_MONTH_STARTS = _MONTHS.astype("M8[D]").astype(np.int64)
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
_MAX_LENGTH = 80  # a longer cell is not a date

_Rows = Int64s | slice

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
# For each order, the groups that hold the year, the month and the day.
ORDERS = {"dmy": ("c", "b", "a"), "mdy": ("c", "a", "b"), "ymd": ("a", "b", "c")}
_SPACE = r"[\s\xc2\xa0\xe2\x80\xaf]*"  # with the bytes of no-break spaces
_MONTH = rf"(?P<mon>(?:{'|'.join(MONTHS)})[a-z]*)\.?"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?"
_DAY = r"(?P<d>00?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<Y>0000|00)"
_SECOND = r"(?P<S>00?)(?:[.,](?P<f>0+))?"
_AM_PM = r"(?P<p>[ap])(?:\.?\s?m\.?|(?![a-z]))"
_ZONE = r"(?P<zone>z|[a-z]{3,5})?\s?(?:(?P<sign>[+-])(?P<zh>00?)(?::?(?P<zm>00))?)?"
# The forms of a time of day.
_CLOCKS = (
    r"(?P<H>00?):(?P<M>00?)(?::(?P<S>00?)(?:(?:[.,]|:(?=000))(?P<f>0+))?)?",
    rf"(?P<H>00?)[.\-_](?P<M>00)[.\-_]{_SECOND}",  # 12.30 alone may be decimal hours
    r"(?P<H>00)(?:(?P<M>00)(?:(?P<S>00)(?:[.,](?P<f>0+))?)?)?",
    r"(?P<H>00?)",
    rf"(?P<H>00?)[h ](?P<M>00?)(?:[m ]{_SECOND}s?)?",
)
_DATES = (
    r"(?P<Y>0000)[-/. _](?P<m>00?)[-/. _](?P<d>00?)\.?",
    r"(?P<Y>0000)(?P<m>00)(?P<d>00)",
    r"(?P<a>00?)[-/.] ?(?P<b>00?)[-/.] ?(?P<c>0000|00)",
    rf"(?P<Y>0000)[-/. ]{_MONTH}[-/. ](?P<d>00?)",
    rf"{_DAY}[-/. ]*{_MONTH}[-/, ]*{_YEAR}",
    rf"{_MONTH}[-/ ]+{_DAY}[-/, ]+{_YEAR}",
)
# What may stand between a date and its time of day.
_BETWEEN = r"(?:[\s,_T@-]+|\s+at\s+|:|(?<=0{8}))"
# The pattern for each `strftime` directive.
_DIRECTIVES = {
    "Y": _YEAR,
    "y": r"(?P<Y>00)",
    "m": r"(?P<m>00?)",
    "d": r"(?P<d>00?)",
    "j": r"(?P<j>0{1,3})",
    "b": _MONTH,
    "a": _WEEKDAY,
    "H": r"(?P<H>00?)",
    "M": r"(?P<M>00?)",
    "S": _SECOND,
    "f": r"(?P<f>0+)",
    "p": _AM_PM,
    "z": _ZONE,
    "%": "%",
}
_SYNONYMS = {"e": "%d", "B": "%b", "h": "%b", "A": "%a", "I": "%H", "Z": "%z"}
_SYNONYMS |= {"F": "%Y-%m-%d", "D": "%m/%d/%y", "T": "%H:%M:%S", "R": "%H:%M"}


@dataclass(slots=True)
class ParsedDates:
    """The times of some cells, and which are valid, in each order of day, month and year."""

    times: dict[str, Int64s]
    valid: dict[str, np.ndarray]
    zoned: np.ndarray  # the cell had a zone, so its time is UTC
    has_date: bool = True
    orders: set[str] = field(default_factory=set)  # the orders that the ambiguous dates could have
    too_fine: int | None = None  # a row with digits finer than a nanosecond
    unknown_zone: tuple[int, str] | None = None  # a row whose zone is not known, and that zone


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
        """Return a field's digits as a number for each cell, or zeros if the shape lacks it.

        Only the digits in the slice `first:most` are used.
        """
        number = np.zeros(len(self._table), np.int32)
        for place in range(*self._found.span(name) if name in self.texts else (0,))[first:most]:
            number *= 10
            number += self._table[:, place]
        return number.astype(np.int64)

    def year(self, name: str) -> Int64s:
        """Return a field as years. One of two digits is taken to lie from 1969 to 2068."""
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


def patterns_for(form: str | None) -> list[re.Pattern[str]]:
    """Return the patterns for a `strftime` format or, with None, for all usual forms.

    A time of day may follow a date, even if the format has none.
    """
    if form is None:
        texts = [each for date in _DATES for each in _with_clocks(rf"(?:{_WEEKDAY},?\s+)?{date}")]
        texts.append(rf"{_WEEKDAY} {_MONTH} +{_DAY} {_CLOCKS[0]} (?:{_ZONE} )?(?P<Y>0000)")
        texts.append(rf"{_CLOCKS[0].replace('00?', '0{1,6}', 1)}(?:{_SPACE}{_AM_PM})?")
    else:
        text = _translated(form)
        zone = "" if "<zone>" in text else rf"\s*{_ZONE}"
        texts = [text + zone] if re.search("<[HM]>", text) or not zone else _with_clocks(text)
    try:
        return [re.compile(rf"\s*{text}\s*", re.IGNORECASE) for text in texts]
    except re.error:
        raise InvalidArgument(f"--time-format {form!r} has a part of the time twice") from None


def _with_clocks(date: str) -> list[str]:
    """Return patterns for this date alone, and followed by each form of a time of day."""
    timed = [rf"{date}{_BETWEEN}{clock}(?:{_SPACE}{_AM_PM})?\s*{_ZONE}" for clock in _CLOCKS]
    return [rf"{date}(?:\s+(?P<zone>utc))?", *timed]


def _translated(form: str) -> str:
    """Translate a `strftime` format into a pattern."""
    plain = re.sub(r"%-?(.)", lambda found: _SYNONYMS.get(found[1], f"%{found[1]}"), form)
    directives = _DIRECTIVES | ({"S": r"(?P<S>00?)"} if "%f" in plain else {})
    parts = []
    for part in re.findall(r"%.?|\s+|.", plain.strip().encode().decode("latin-1"), re.ASCII):
        if part.startswith("%") and part[1:] not in directives:
            raise InvalidArgument(f"--time-format cannot have {part!r}")
        literal = r"\s+" if part[0] in " \t" else re.escape("0" if part in "123456789" else part)
        parts.append(directives[part[1]] if part.startswith("%") else literal)
    text = "".join(parts)
    if "<Y>" not in text and (re.search("<(?:m|d|j|mon)>", text) or not re.search("<[HM]>", text)):
        raise InvalidArgument(
            f"--time-format {form!r} is not a format with a year, such as '%d/%m/%Y %H:%M',"
            " nor dmy, mdy, ymd, excel, or a unit such as ms"
        )
    return text
