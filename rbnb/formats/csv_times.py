"""The time column of a table: which one it is, and what its cells mean."""

import re
from collections.abc import Sequence
from datetime import UTC, tzinfo
from decimal import Decimal

from rbnb.formats.csv_numbers import Spelling
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import MAX_TIME, SECOND, from_datetime, split_iso, to_duration

# Numbers below this many seconds, the year 1973, count from the recording's own start.
_RELATIVE_BELOW = 10**8 * SECOND

_NUMBER = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?")
_DATE = re.compile(r"\s*[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{2}")
_NAME = re.compile(
    r"(?:date[ _]?time|time[ _]?stamp|time|date|epoch|(?:unix|elapsed)(?:[ _]?time)?|seconds"
    r"|(?P<short>ts|t)(?![a-z]))"
    r"(?:[ _,]*[(\[]?(?:(?P<unit>ns|[uµ]s|ms|s|min|h)|sec|seconds|utc)[)\]]?)?",
    re.IGNORECASE,
)


def find_time_column(names: Sequence[str], first_row: Sequence[str]) -> int | None:
    """A column that holds dates comes before one whose name alone says time."""
    named = [
        place
        for place, found in enumerate(map(_NAME.fullmatch, names))
        # A lone T may be a temperature, so the shortest names count only in the first column.
        if found and (place == 0 or not found["short"])
    ]
    dated = [place for place in (*named, 0) if _DATE.match(first_row[place])]
    if len(named) > 1 and dated and ":" not in first_row[dated[0]]:
        raise InvalidArgument(
            f"the columns {names[named[0]]!r} and {names[named[1]]!r} may both be part of the time:"
            " join them into one of ISO 8601 times, or choose one with --time"
        )
    return next(iter(dated or named), None)


def looks_like_data(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.replace(",", ".")) or _DATE.match(cell))


class TimeColumn:
    """Reads one column's cells as nanoseconds. Its first cell decides between numbers and dates."""

    def __init__(self, name: str, first_cell: str, zone: tzinfo | None, separator: str) -> None:
        self.name = name
        self._zone = zone
        self.spelling = Spelling(separator)
        found = _NAME.fullmatch(name)
        self._states_unit = bool(found and found["unit"])
        unit = found["unit"].lower() if found and found["unit"] else "s"
        self._unit = to_duration("1" + unit.replace("\N{GREEK SMALL LETTER MU}", "u"))
        self._numeric = bool(_NUMBER.fullmatch(self.spelling.plain(first_cell)))
        self._assumed_utc = False
        self.is_relative = self._numeric and abs(self._number(first_cell)) < _RELATIVE_BELOW
        if self.is_relative and name.lower().startswith("date"):
            raise InvalidArgument(
                f"column {name!r} starts with the number {first_cell!r}:"
                " write dates as ISO 8601 times, such as '2025-03-01T12:00:00Z'"
            )

    @property
    def notes(self) -> list[str]:
        """What was assumed in reading the cells so far."""
        if self._assumed_utc:
            return ["Times with no zone are read as UTC; --timezone names another."]
        if self.is_relative and not self._states_unit:
            return [
                f"Column {self.name!r} is read as seconds; a name like 'time (ms)' sets a unit."
            ]
        return []

    def read(self, cell: str, line: int) -> int:
        if not cell.strip():
            raise InvalidArgument("the row has no time")
        if self._numeric:
            self.spelling.observe(cell, line)
        time = self._number(cell.strip()) if self._numeric else self._date(cell)
        if abs(time) > MAX_TIME:
            hint = "; if it is not in seconds, name the column like 'time (ms)'" * self._numeric
            raise InvalidArgument(f"time {cell!r} is outside the years 1678 to 2261{hint}")
        return time

    def _number(self, cell: str) -> int:
        if not _NUMBER.fullmatch(number := self.spelling.plain(cell)):
            raise InvalidArgument(f"time {cell!r} is not a number, as the first one is")
        return round(Decimal(number) * self._unit)

    def _date(self, cell: str) -> int:
        moment, nanoseconds = split_iso(cell.strip().removesuffix(" UTC"))
        if moment.tzinfo is None:
            stated = cell.strip().endswith(" UTC")
            self._assumed_utc |= self._zone is None and not stated
            moment = moment.replace(tzinfo=UTC if stated else self._zone or UTC)
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                raise InvalidArgument(
                    f"time {cell!r} occurs twice or never in {self._zone}, as the clocks change:"
                    " write the times with their offsets, or give --timezone as one, like +01:00"
                )
        return from_datetime(moment) + nanoseconds
