"""Finds and parses the field in which a reading gives its own time.

Unless the user or a table's header has singled out a field, it is a time only if both its name and
its value look like one. So a device's `millis()` is stored as a channel, and never becomes a day in
1970.
"""

import re
from dataclasses import dataclass
from datetime import UTC, tzinfo
from decimal import Decimal
from functools import lru_cache

from rbnb.devices.readings.fields import Fields, Unreadable, Value, format_value, to_value
from rbnb.devices.readings.tally import Tally, quoted
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import DAY, MAX_TIME, SECOND, from_datetime, split_iso

DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
# September 2001. Smaller numbers count from a device's start.
EARLIEST = 10**9 * SECOND

_NAME = re.compile(
    r"(?:date[ _]?time|@?time[ _]?stamp|time|ts|epoch|unix(?:[ _]?time)?)"
    r"(?:[ _]*[(\[]?(?:(?P<unit>ns|us|ms|s)|utc)[)\]]?)?",
    re.IGNORECASE,
)
_CLOCK = re.compile(r"[0-9]{2}:[0-9]{2}")
_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_MAX_LENGTH = 64  # longer text is not tried as a time


@dataclass(eq=False)
class TimeFieldReader:
    """Takes the time out of one device's readings.

    `wanted` is the name of the time field. With the text "none", no field is a time, and with None
    the field is detected. If `lenient`, a date with no zone, or from a clock that was never set, is
    stored as an ordinary value, since the time of arrival is nearer the truth. If `required`, a
    reading with no time is `Unreadable`.
    """

    tally: Tally
    wanted: str | None
    zone: tzinfo | None
    lenient: bool = False
    required: bool = False
    column_of_dates: str | None = None  # a column that counts as the time, whatever its name

    def __post_init__(self) -> None:
        self._time_name: str | None = None  # the field that has given times
        # The last date, to tell apart the two passes of an hour that daylight saving repeats.
        self._last = -MAX_TIME
        # Fields that were seen to count from the device's start. They are remembered, since a
        # counter grows into the range of epoch numbers: micros() does within 17 minutes.
        self._counters: set[str] = set()

    def take(self, fields: Fields, now: int, prefix: str = "") -> int | None:
        """Remove the time from `fields` and return it, or return None if the reading has none."""
        if self._time_name and self._time_name in fields and not self.lenient:
            names = [self._time_name]
        elif self.wanted:
            names = [] if self.wanted == "none" else [prefix + self.wanted]
        else:
            names = [name for name in fields if is_time_name(name.removeprefix(prefix))]
            names += filter(None, [self.column_of_dates])
        for name in names:
            if name not in fields or name in self._counters:
                continue
            try:
                time = self._read(name, fields, now, prefix)
            except Unreadable as error:
                if self.required or (name == self._time_name and not self.lenient):
                    raise
                self.tally.report_once(
                    "no time", f"{error}, so it is stored as a channel, and stamped on arrival"
                )
            else:
                self._time_name = name
                del fields[name]
                return time
        if self.required:
            raise Unreadable("it has no time, which a backfill needs")
        if self._time_name and not self.lenient:
            self.tally.report_once(
                "untimed", f"lines with no {self._time_name} are stamped on arrival"
            )
        if self.wanted and not self._time_name and names and names[0] not in fields:
            self.tally.report_once("no field", f"there is no {names[0]!r} to take the time from")
        return None

    def _read(self, name: str, fields: Fields, now: int, prefix: str) -> int:
        """Parse a field as a date, a time of day beside a `date` field, or an epoch number."""
        value = fields[name]
        what = f"{name} {quoted(format_value(value))}"
        if isinstance(value, str) and len(value) <= _MAX_LENGTH:
            if DATE.match(value):
                return self._date(value, what)
            day = next((each for each in fields if each.lower() == f"{prefix.lower()}date"), "")
            if day and _CLOCK.match(value):
                time = self._date(f"{fields[day]!s}T{value}", what)
                del fields[day]
                return time
            value = to_value(value)
        if isinstance(value, float | Decimal) and (number := Decimal(str(value))).is_finite():
            found = _NAME.fullmatch(name.removeprefix(prefix))
            units = [_UNITS[found["unit"].lower()]] if found and found["unit"] else _UNITS.values()
            earliest = EARLIEST // 10 if self.wanted else EARLIEST
            # A number far ahead may be a counter, unless the field is known to give times.
            latest = MAX_TIME if self.wanted or name == self._time_name else now + DAY
            for unit in units:
                if earliest <= (time := round(number * unit)) <= latest:
                    return time
            if not self._time_name and number * max(units) < earliest:
                self._counters.add(name)
            raise Unreadable(f"{what} is too early or too late for an epoch time")
        raise Unreadable(f"{what} is not an ISO 8601 date or an epoch number")

    def _date(self, text: str, what: str) -> int:
        """Parse an ISO 8601 date, in `zone` if it names none. `what` names it in messages."""
        try:
            moment, nanoseconds = split_iso(re.sub(r" ?UTC$", "Z", text))
        except InvalidArgument:
            raise Unreadable(f"{what} is not an ISO 8601 date") from None
        if moment.tzinfo is None:
            if self.zone is None and self.lenient:
                raise Unreadable(f"{what} has no zone (--timezone gives one)")
            if self.zone is None:
                self.tally.report_once(
                    "UTC", "times with no zone are read as UTC; --timezone names another"
                )
            moment = moment.replace(tzinfo=self.zone or UTC)
            if moment.utcoffset() != moment.replace(fold=1).utcoffset():
                self.tally.report_once(
                    "fold", f"{what} falls where the clocks change in {self.zone}"
                )
                moment = moment.replace(fold=from_datetime(moment) < self._last)
        time = self._last = from_datetime(moment) + nanoseconds
        if not (EARLIEST if self.lenient else -MAX_TIME) <= time <= MAX_TIME:
            raise Unreadable(f"{what} is not a likely date")
        return time


@lru_cache(maxsize=1 << 14)
def is_time_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def looks_like_time(value: Value) -> bool:
    """Whether a value is a date, or a number large enough to be an epoch time."""
    if isinstance(value, str):
        return bool(DATE.match(value))
    return isinstance(value, float | Decimal) and value >= EARLIEST // SECOND
