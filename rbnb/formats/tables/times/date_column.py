"""Reads a time column of dates or times of day, and works out the order of day, month and year.

Where a date like 01/02/03 could be in several orders, each is tried until a row rules it out.
"""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.table import BadLine, RowTimes
from rbnb.formats.tables.times.date_parser import ORDERS, DateParser, ParsedDates
from rbnb.formats.tables.times.zones import wall_clock
from rbnb.model.times import DAY, HOUR, MAX_TIME, MIN_TIME, Int64s

_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(slots=True)
class _OrderStats:
    """The range and a checksum of the column's times so far, if it is read in one order."""

    least: int = MAX_TIME
    most: int = MIN_TIME
    checksum: int = 0

    @property
    def duration(self) -> int:
        return self.most - self.least

    def add(self, times: Int64s) -> None:
        self.least = min(self.least, int(times.min()))
        self.most = max(self.most, int(times.max()))
        self.checksum = zlib.crc32(times.data, self.checksum)


class _AmbiguousDate(NamedTuple):
    """A date that could be read in several orders, kept as an example for the user."""

    line: int
    cell: str
    days: dict[str, str]  # the day that it means in each order


class DateTimeReader:
    """A `TimeReader` for dates in text.

    `form` is a `strftime` format, an order such as "dmy", or None to guess. With `short_intervals`,
    the order that puts the rows closest together in time is chosen.
    """

    def __init__(
        self, form: str | None, first_cell: str, hints: Hints, short_intervals: bool
    ) -> None:
        self._form = None if form in ORDERS else form
        self._parser = DateParser(self._form, hints.timezone)
        self._hints, self._short_intervals = hints, short_intervals
        # The orders that no row has ruled out. The first of them is the one in use.
        self._candidates = {each: _OrderStats() for each in ([form] if form in ORDERS else ORDERS)}
        self._example: _AmbiguousDate | None = None
        found = self._parser.match(first_cell)
        # The groups `Y` and `c` of the pattern match only if the cell has a date.
        self.dated = not found or any(map(found.groupdict().get, "Yc"))
        self.needs_reread = False
        self.restart()

    def restart(self) -> None:
        self._candidates = {order: _OrderStats() for order in self._candidates}
        # For times with no date: how many midnights have passed, and the last time of day.
        self._midnights, self._last = 0, np.empty(0, np.int64)

    def read(self, cells: pa.Array, lines: Int64s) -> RowTimes:
        cells = cells.fill_null("")
        dates = self._parser.parse(cells, list(self._candidates))
        if dates.too_fine is not None and not self._form:
            raise BadLine(
                lines[dates.too_fine],
                f"time {cells[dates.too_fine].as_py()!r} is finer than a nanosecond:"
                " a --time-format with %f drops the further digits",
            )
        if dates.unknown_zone and not self._hints.timezone:
            row, zone = dates.unknown_zone
            raise BadLine(lines[row], f"the zone {zone} is unknown or unclear: give --timezone")
        valid = {
            order: each & (dates.has_date == self.dated) for order, each in dates.valid.items()
        }
        if dates.orders:
            self._narrow({order: valid[order] for order in valid if order in dates.orders} or valid)
            for order, stats in self._candidates.items():
                if len(times := dates.times[order][valid[order]]):
                    stats.add(times)
            self._find_example(dates, cells, lines)
        order = next(iter(self._candidates))
        if not self.dated:
            dates.times[order][valid[order]] = self._across_days(dates.times[order][valid[order]])
        return RowTimes(dates.times[order], dates.zoned | (not self.dated), valid[order])

    def why_invalid(self, cell: str) -> str:
        if self._parser.match(cell):
            return f"there is no time {cell!r}, in the years 1678 to 2261 and the others' form"
        if self._form:
            return f"time {cell!r} does not fit the --time-format {self._form!r}"
        return f"cannot read the time {cell!r}; --time-format takes a form like '%d/%m/%Y %H:%M'"

    def finish(self) -> list[str]:
        """Choose among the orders that remain, or refuse the file if they give different times."""
        if not self.dated:
            notes = ["The times have no date, so they count from --start: make that a midnight."]
            wrapped = "Where they go back by over 18 hours, the next day is taken to begin."
            return notes + [wrapped] * bool(self._midnights)
        if not self._example or self._hints.time_format:
            return []
        (line, cell, days), candidates = self._example, dict(self._candidates)
        if len(candidates) > 1 and "ymd" in candidates:
            # The year seldom comes first. That order stays only if it puts the rows closest
            # together.
            others = min(each.duration for order, each in candidates.items() if order != "ymd")
            if candidates["ymd"].duration + ("-" not in cell[:3]) > others:
                del candidates["ymd"]
        if self._short_intervals:
            least = min(each.duration for each in candidates.values())
            candidates = {
                order: each for order, each in candidates.items() if each.duration == least
            }
        if len({each.checksum for each in candidates.values()}) > 1:
            ways = " or ".join(f"{_ORDER_NAMES[order]} ({days[order]})" for order in candidates)
            raise BadLine(
                line,
                f"the date {cell!r} may be {ways}, and no other row tells:"
                f" give --time-format {' or '.join(candidates)}, or a form like '%d/%m/%Y %H:%M'",
            )
        order = next(iter(candidates))
        if order != next(iter(self._candidates)):
            self._keep(list(candidates))
        return [
            f"Dates are read {_ORDER_NAMES[order]}, so {cell} is on {days[order]};"
            " --time-format sets another order."
        ]

    def _find_example(self, dates: ParsedDates, cells: pa.Array, lines: Int64s) -> None:
        """Keep an example: the first date whose day and month differ, or else the first date."""
        known = self._example.days if self._example else None
        if known and known.get("dmy", 0) != known.get("mdy", 1):
            return
        valid = np.logical_and.reduce([dates.valid[order] for order in self._candidates])
        telling = valid & (dates.times.get("dmy", 0) != dates.times.get("mdy", 1))
        if telling.any() or (valid.any() and not known):
            row = int((telling if telling.any() else valid).argmax())
            days = {at: str(wall_clock(dates.times[at][row]).date()) for at in self._candidates}
            self._example = _AmbiguousDate(int(lines[row]), cells[row].as_py().strip(), days)

    def _across_days(self, clocks: Int64s) -> Int64s:
        """Add days to times of day. A step back of over 18 hours is taken as passing midnight."""
        if not len(clocks):
            return clocks
        steps = np.diff(clocks, prepend=self._last if len(self._last) else clocks[0])
        days = self._midnights + np.cumsum((steps > -DAY) & (steps < -18 * HOUR), dtype=np.int64)
        self._midnights, self._last = int(days[-1]), clocks[-1:]
        return np.asarray(clocks + days * DAY)

    def _narrow(self, valid: dict[str, np.ndarray]) -> None:
        """Keep the orders that read the most rows before their first failure.

        Rows that no order can read are ignored.
        """
        readable = np.logical_or.reduce(list(valid.values()))
        rows_read = {
            order: np.append(readable & ~each, True).argmax() for order, each in valid.items()
        }
        self._keep([order for order in rows_read if rows_read[order] == max(rows_read.values())])

    def _keep(self, orders: list[str]) -> None:
        """Keep only these orders. If the preferred one changes, the table must be read again."""
        self.needs_reread |= orders[0] != next(iter(self._candidates))
        self._candidates = {order: self._candidates[order] for order in orders}
