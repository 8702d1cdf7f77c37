"""The time column of a table: which one it is, and what its cells mean."""

import re
from collections.abc import Sequence
from datetime import UTC, tzinfo
from decimal import Decimal

from rbnb.model.errors import InvalidArgument
from rbnb.model.times import MAX_TIME, SECOND, from_datetime, split_iso, to_duration

# Numbers below this many seconds, the year 1973, count from the recording's own start.
_RELATIVE_BELOW = 10**8 * SECOND

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
_DATE = re.compile(r"\s*[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2}")
_NAME = re.compile(
    r"(?:date[ _]?time|time[ _]?stamp|time|date|ts|t|epoch|(?:unix|elapsed)(?:[ _]?time)?|seconds)"
    r"(?:[ _]*[(\[]?(?:(?P<unit>ns|us|µs|ms|s|min|h)|sec|seconds|utc)[)\]]?)?",
    re.IGNORECASE,
)


def find_time_column(names: Sequence[str], first_row: Sequence[str]) -> int | None:
    """A column that holds dates comes before one whose name alone says time."""
    named = [place for place, name in enumerate(names) if _NAME.fullmatch(name)]
    dated = [place for place in (*named, 0) if _DATE.match(first_row[place])]
    if len(named) > 1 and dated and ":" not in first_row[dated[0]]:
        raise InvalidArgument(
            f"the columns {names[named[0]]!r} and {names[named[1]]!r} may both be part of the time:"
            " join them into one of ISO 8601 times, or choose one with --time"
        )
    # A lone T may be a temperature, so the shortest names count only in the first column.
    plausible = [place for place in named if place == 0 or len(names[place]) > 2]
    return next(iter(dated or plausible), None)


def looks_like_data(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _DATE.match(cell))


class TimeColumn:
    """Reads one column's cells as nanoseconds. Its first cell decides between numbers and dates."""

    def __init__(self, name: str, first_cell: str, zone: tzinfo | None, point: str) -> None:
        self._zone = zone
        self._point = point
        found = _NAME.fullmatch(name)
        self._unit = to_duration(f"1{found['unit'].lower()}") if found and found["unit"] else SECOND
        self._numeric = bool(_NUMBER.fullmatch(first_cell.strip().replace(point, ".")))
        self.assumed_utc = False

    def is_relative(self, first_time: int) -> bool:
        return self._numeric and abs(first_time) < _RELATIVE_BELOW

    def read(self, cell: str) -> int:
        if not cell.strip():
            raise InvalidArgument("the row has no time")
        time = self._number(cell.strip()) if self._numeric else self._date(cell)
        if abs(time) > MAX_TIME:
            hint = "; if it is not in seconds, name the column like 'time (ms)'" * self._numeric
            raise InvalidArgument(f"time {cell!r} is outside the years 1678 to 2261{hint}")
        return time

    def _number(self, cell: str) -> int:
        if not _NUMBER.fullmatch(number := cell.replace(self._point, ".")):
            raise InvalidArgument(f"time {cell!r} is not a number, as the first one is")
        return round(Decimal(number) * self._unit)

    def _date(self, cell: str) -> int:
        moment, nanoseconds = split_iso(cell.strip().removesuffix(" UTC"))
        if moment.tzinfo is None:
            stated = cell.strip().endswith(" UTC")
            self.assumed_utc |= self._zone is None and not stated
            moment = moment.replace(tzinfo=UTC if stated else self._zone or UTC)
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise InvalidArgument(
                    f"time {cell!r} occurs twice or never in {self._zone}, as the clocks change:"
                    " write the times with their offsets, or give --timezone as one, like +01:00"
                )
        return from_datetime(moment) + nanoseconds
