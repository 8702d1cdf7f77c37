"""Reads a time column of numbers, or of Parquet timestamps.

Numbers count from 1970, from the start of the recording, or in a spreadsheet's days.
"""

import re
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.number_format import FINITE, NumberFormat
from rbnb.formats.tables.table import BadLine, Heading, RowTimes, to_mask
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import MAX_TIME, SECOND, Int64s, to_duration

UNITS = {
    "ns": "ns|nanos(?:ec(?:ond)?s?)?",
    "us": "[uµμ]s|[uµμ]sec|micros(?:ec(?:ond)?s?)?",
    "ms": "ms|msecs?|millis(?:ec(?:ond)?s?)?",
    "s": "%?s|sec(?:ond)?s?",
    "min": "min(?:ute)?s?",
    "h": "h|hrs?|hours?",
    "d": "d|days?",
}
SPREADSHEET = "excel"

# Numbers below this, the year 1973, count from the recording's own start.
_RELATIVE_BELOW = 10**8 * SECOND
# A spreadsheet's day numbers for 1 January 1970 and 2000.
_SPREADSHEET_1970 = 25_569
_SPREADSHEET_2000 = 36_526
_MILLISECOND = 10**6
# Below this many nanoseconds, a float's own error is a small part of one.
_EXACT_IN_FLOAT = 2**46
_FLOAT_DIGITS = 15
_PACKED_DATE = re.compile(
    r"(?:1[7-9]|20)\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
    r"(?:(?:[01]\d|2[0-4])(?:[0-5]\d(?:[0-5]\d(?:\.\d+)?)?)?)?"
)


def unit_of(text: str | None) -> str | None:
    """Return the time unit that this word names, such as "ms" for `millis`, or None."""
    named = (unit for unit, names in UNITS.items() if re.fullmatch(names, text or "", re.I))
    return next(named, None)


def stated_unit(heading: Heading) -> str | None:
    """Return the time unit that a heading states, as in `time (ms)`, `time_ms` or a units row."""
    label = re.sub(r"(?i)^(?:time(?:stamp)?|epoch|t(?=[mun]s$))", "", heading.label)
    words = [heading.unit or "", *reversed(re.findall(r"[^\W\d_]+", label))]
    return next(filter(None, map(unit_of, words)), None)


def is_packed_date(cell: str) -> bool:
    """Whether a number is really a date, like 20250301.

    A date with its hour, like 2025030112, has ten digits as an epoch time does. It counts as a date
    only if, as an epoch time, it would be over a year ahead.
    """
    next_year = time.time() + 366 * 86_400
    return bool(_PACKED_DATE.fullmatch(cell)) and (len(cell) != 10 or int(cell) > next_year)


class NumberTimeReader:
    """A `TimeReader` for numbers.

    The column's first number shows whether they count from 1970 or from the recording's start, and
    often their unit.
    """

    needs_reread = False

    def __init__(
        self, heading: Heading, first: float, hints: Hints, point_is_decimal: bool
    ) -> None:
        self.number_format = NumberFormat(point_is_decimal)
        self._hints = hints
        self._notes: list[str] = []
        self._rounded = False  # a time had digits finer than a nanosecond
        self._spreadsheet = (hints.time_format or "").lower() == SPREADSHEET
        name = unit_of(hints.time_format) or ("d" if self._spreadsheet else stated_unit(heading))
        self._unit = to_duration(f"1{name or self._infer_unit(heading.label, abs(first))}")
        self.dated = self._spreadsheet or abs(first) * self._unit >= _RELATIVE_BELOW
        self.restart()

    def restart(self) -> None:
        # The last row's time in nanoseconds: as a rounded integer, and as a float.
        self._last = np.empty(0, np.int64), np.empty(0)

    def read(self, cells: pa.Array, lines: Int64s) -> RowTimes:
        plain = self.number_format.plain(cells)
        try:
            floats = plain.cast(pa.float64())
        except pa.ArrowInvalid:
            plain = pc.utf8_trim_whitespace(plain)
            plain = pc.if_else(pc.match_substring_regex(plain, FINITE), plain, None)
            floats = plain.cast(pa.float64())
        numbers = floats.to_numpy(zero_copy_only=False) - _SPREADSHEET_1970 * self._spreadsheet
        good = np.abs(numbers) < MAX_TIME // SECOND * SECOND / self._unit
        if not good.all():
            numbers, plain = np.where(good, numbers, 0), pc.if_else(pa.array(good), plain, "0")
        self.number_format.observe(cells, lines)
        times = self._nanoseconds(numbers, plain)
        if self._rounded and not (self._hints.rate or self._spreadsheet):
            self._check_steps(times[good], numbers[good] * self._unit, lines[good])
        if good.any():
            row = len(good) - 1 - int(good[::-1].argmax())
            self._last = times[row : row + 1], numbers[row : row + 1] * self._unit
        return RowTimes(times, np.full(len(times), not self._spreadsheet), good)

    def why_invalid(self, cell: str) -> str:
        if re.match(FINITE, cell.replace(",", ".")):
            return f"time {cell!r} is outside the years 1678 to 2261; --time-format sets its unit"
        return f"time {cell!r} is not a number, as the first one is"

    def finish(self) -> list[str]:
        return self._notes + ["Times are rounded to the nanosecond."] * self._rounded

    def _infer_unit(self, label: str, first: float) -> str:
        """Guess the unit from the first number's size. Raises if it may be a spreadsheet's date."""
        today = _SPREADSHEET_1970 + time.time() / 86_400
        recent = _SPREADSHEET_2000 <= first <= today + 366 and self._hints.start is None
        if recent or (first < 10**8 and label.lower().startswith("date")):
            raise InvalidArgument(
                f"column {label!r} starts with {first:.12g}, which may be a spreadsheet's date or"
                f" seconds: give --time-format {SPREADSHEET} or s, or write ISO 8601 dates"
            )
        # As seconds, 10**11 would be after the year 5000, so it is milliseconds, and so on.
        unit = ("s", "ms", "us", "ns")[sum(first >= 10**power for power in (11, 14, 17))]
        if unit != "s" or first < 10**8:
            what = "seconds" if unit == "s" else f"{unit} since 1970"
            self._notes.append(
                f"Column {label!r} is read as {what}; --time-format sets a unit, such as ms."
            )
        return unit

    def _nanoseconds(self, numbers: np.ndarray, plain: pa.Array) -> Int64s:
        """Convert to nanoseconds, from the cells' text wherever a float would lose digits."""
        scaled = numbers * self._unit
        if self._spreadsheet:  # a spreadsheet's days are precise only to a millisecond
            return np.asarray(np.rint(scaled / _MILLISECOND), np.int64) * _MILLISECOND
        if self._unit > SECOND or np.abs(scaled).max() < _EXACT_IN_FLOAT:
            whole = np.rint(scaled)
            self._rounded |= bool((np.abs(scaled - whole) > 1e-6 + np.abs(whole) * 1e-15).any())
            return np.asarray(whole, np.int64)
        digits = len(str(self._unit)) - 1
        # Numbers of up to 15 digits all have different floats, so their digits can be recovered
        # exactly from the float.
        places = min(_FLOAT_DIGITS - len(str(int(np.abs(numbers).max()))), digits)
        if places >= 0 and pc.max(pc.binary_length(plain)).as_py() <= _FLOAT_DIGITS:
            whole = np.rint(numbers * 10**places)
            if (whole / 10**places == numbers).all():
                return np.asarray(whole.astype(np.int64) * 10 ** (digits - places))
        try:
            exact = plain.cast(pa.decimal128(38, digits))
        except pa.ArrowInvalid:
            finer = plain.cast(pa.decimal128(38, 18), safe=False)
            exact, self._rounded = pc.round(finer, digits).cast(pa.decimal128(38, digits)), True
        return np.frombuffer(exact.buffers()[1], np.int64)[::2][: len(exact)].copy()

    def _check_steps(self, times: Int64s, scaled: np.ndarray, lines: Int64s) -> None:
        """Refuse times that differ in the file, but become equal when rounded to nanoseconds."""
        times, scaled = np.append(self._last[0], times), np.append(self._last[1], scaled)
        steps = np.abs(np.diff(scaled))
        lost = (times[1:] == times[:-1]) & (steps > 1e-6 + np.abs(scaled[1:]) * 1e-14)
        if lost.any():
            rate = SECOND * len(steps) / abs(scaled[-1] - scaled[0] or 1)
            raise BadLine(
                lines[lost.argmax() - len(steps)],
                f"the time steps by {steps[lost.argmax()]:.3g} ns, which is finer than a"
                f" nanosecond, the finest that rbnb stores: if the rows are evenly spaced,"
                f" --rate {rate:.9g} keeps that",
            )


class TimestampReader:
    """A `TimeReader` for a Parquet column whose type is a timestamp."""

    dated, needs_reread = True, False

    def restart(self) -> None:
        pass

    def read(self, cells: pa.Array, lines: Int64s) -> RowTimes:
        scale = to_duration(f"1{cells.type.unit}")
        counts = cells.cast(pa.int64()).fill_null(0).to_numpy()
        good = to_mask(cells.is_valid()) & (np.abs(counts) <= MAX_TIME // scale)
        return RowTimes(counts * scale, np.full(len(cells), bool(cells.type.tz)), good)

    def why_invalid(self, cell: str) -> str:
        return f"time {cell!r} is outside the years 1678 to 2261"

    def finish(self) -> list[str]:
        return []
