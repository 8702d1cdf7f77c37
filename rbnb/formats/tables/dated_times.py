"""A time column of dates. Where day and month could be either way, each way is tried to the end."""

import zlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rbnb.formats.tables.date_patterns import ORDERS
from rbnb.formats.tables.dates import DateParser
from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.table import BadLine, RowTimes
from rbnb.formats.tables.zones import wall_clock
from rbnb.model.times import MAX_TIME, MIN_TIME, Int64s

_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(slots=True)
class _Reading:
    """What the column has come to, in one order."""

    first: int | None = None
    least: int = MAX_TIME
    most: int = MIN_TIME
    checksum: int = 0

    @property
    def span(self) -> int:
        return self.most - self.least


class DatedTimes:
    """A `TimeReader`."""

    def __init__(self, form: str | None, first_cell: str, hints: Hints, steady: bool) -> None:
        self._form = None if form in ORDERS else form
        self._parser = DateParser(self._form)
        self._hints, self._steady = hints, steady
        self._readings = {each: _Reading() for each in ([form] if form in ORDERS else ORDERS)}
        self._unclear: tuple[int, str] | None = None  # the first date that has several orders
        found = self._parser.match(first_cell)
        self.dated = not found or any(map(found.groupdict().get, "Yc"))
        self.stale = False

    def restart(self) -> None:
        self._readings = {order: _Reading() for order in self._readings}

    def read(self, cells: pa.Array, lines: Int64s) -> RowTimes:
        cells = cells.fill_null("")
        dates = self._parser.parse(cells, list(self._readings))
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
            for order, reading in self._readings.items():
                if len(times := dates.times[order][valid[order]]):
                    row = int(valid[order].argmax())
                    self._unclear = self._unclear or (int(lines[row]), cells[row].as_py().strip())
                    _record(reading, times)
        order = next(iter(self._readings))
        return RowTimes(dates.times[order], dates.zoned | (not self.dated), valid[order])

    def cause(self, cell: str) -> str:
        if self._parser.match(cell):
            return f"there is no time {cell!r}, in the years 1678 to 2261 and the others' form"
        if self._form:
            return f"time {cell!r} does not fit the --time-format {self._form!r}"
        return f"cannot read the time {cell!r}; --time-format takes a form like '%d/%m/%Y %H:%M'"

    def settle(self) -> list[str]:
        if not self.dated:
            return ["The times have no date, so they count from --start: make that a midnight."]
        if not self._unclear or self._hints.time_format:
            return []
        (line, cell), readings = self._unclear, dict(self._readings)
        if len(readings) > 1 and "ymd" in readings:
            # The year seldom comes first, and if it did, the rows would lie closer together so.
            others = min(each.span for order, each in readings.items() if order != "ymd")
            if readings["ymd"].span + ("-" not in cell[:3]) > others:
                del readings["ymd"]
        if self._steady:
            least = min(each.span for each in readings.values())
            readings = {order: each for order, each in readings.items() if each.span == least}
        if len({each.checksum for each in readings.values()}) > 1:
            ways = " or ".join(f"{_WORDS[order]} ({_day(readings[order])})" for order in readings)
            raise BadLine(
                line,
                f"the date {cell!r} may be {ways}, and no other row tells:"
                f" give --time-format {' or '.join(readings)}, or a form like '%d/%m/%Y %H:%M'",
            )
        order, reading = next(iter(readings.items()))
        if order != next(iter(self._readings)):
            self._keep(list(readings))
        return [
            f"Dates are read {_WORDS[order]}, so {cell} is on {_day(reading)};"
            " --time-format sets another order."
        ]

    def _narrow(self, valid: dict[str, np.ndarray]) -> None:
        """Keep the orders that read furthest. A row that none can read tells nothing."""
        readable = np.logical_or.reduce(list(valid.values()))
        reach = {order: np.append(readable & ~each, True).argmax() for order, each in valid.items()}
        self._keep([order for order in reach if reach[order] == max(reach.values())])

    def _keep(self, orders: list[str]) -> None:
        self.stale |= orders[0] != next(iter(self._readings))
        self._readings = {order: self._readings[order] for order in orders}


def _record(reading: _Reading, times: Int64s) -> None:
    reading.first = int(times[0]) if reading.first is None else reading.first
    reading.least = min(reading.least, int(times.min()))
    reading.most = max(reading.most, int(times.max()))
    reading.checksum = zlib.crc32(times.data, reading.checksum)


def _day(reading: _Reading) -> str:
    return wall_clock(reading.first or 0).date().isoformat()
