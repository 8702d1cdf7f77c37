"""Time zones in tables: finding the one that a header names, and converting local times to UTC."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cache
from itertools import pairwise, product
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from rbnb.formats.tables.table import BadLine
from rbnb.model.errors import InvalidArgument
from rbnb.model.times import DAY, HOUR, SECOND, Int64s

# Hours east of UTC, for the abbreviations that have only one meaning.
ABBREVIATIONS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1}
ABBREVIATIONS |= {"MESZ": 2, "EET": 2, "EEST": 3, "JST": 9, "AWST": 8, "AEST": 10, "AEDT": 11}
ABBREVIATIONS |= {"NZST": 12, "NZDT": 13, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6}
ABBREVIATIONS |= {"PST": -8, "PDT": -7, "AKST": -9, "AKDT": -8, "HST": -10}

_ZONES_BY_PAIR = {
    "EST/EDT": "America/New_York",
    "CST/CDT": "America/Chicago",
    "MST/MDT": "America/Denver",
    "PST/PDT": "America/Los_Angeles",
    "CET/CEST": "Europe/Berlin",
    "GMT/BST": "Europe/London",
    "AEST/AEDT": "Australia/Sydney",
}
_OFFSET = re.compile(
    r"(?:(?:UTC|GMT|\(|zone)[\s:=]*(?=[+-])|(?:UTC|GMT|zone).?offset(?![\s:=+-]*\d{3}\b)[\s:=]*)"
    r"(?P<sign>[+-]?)\s?(?P<hours>[01]?\d(?:\.(?:0|50?|75)\b)?)"
    r"(?:[:.]?(?P<minutes>[0-5]\d))?(?!\.?\d| min)",
    re.IGNORECASE,
)
# `UTC` followed by an offset that cannot be read must not be taken to mean UTC itself.
_OTHER_OFFSET = re.compile(r"(?:UTC|GMT)(?:.?offset|[+-])", re.IGNORECASE)
_OFFSET_SECONDS = re.compile(r"offset.seconds[\s:=]*(-?[0-5]?\d{1,4})\b", re.IGNORECASE)
_PLACE = re.compile(
    r"\b(?:Africa|America|Antarctica|Asia|Atlantic|Australia|Europe|Indian|Pacific)/[\w/-]+"
)
_ALIAS = re.compile(r"\bEtc/[\w+-]+|\b(?:US|Canada)/(?:Eastern|Central|Mountain|Pacific)")
_AMBIGUOUS_ABBREVIATIONS = {"CST", "IST", "BST", "AST"}
_QUARTER = HOUR // 4  # clocks only ever change on a quarter of an hour
_TAIL_ROWS = 10_000


def zone_in(texts: Iterable[str]) -> tzinfo | None:
    """Return the zone that a header names, as in `Date Time, GMT+01:00`, or None."""
    for text in texts:
        words = re.findall(r"[A-Za-z]+", _OTHER_OFFSET.sub(" ", text))
        # A name takes priority over an offset: Etc/GMT+6 lies west of UTC, and a place has rules
        # for daylight saving.
        if place := _PLACE.search(text) or _ALIAS.search(text):
            try:
                return ZoneInfo(place[0])
            except (KeyError, OSError, ValueError):
                raise InvalidArgument(
                    f"the zone {place[0]!r} is unknown: give --timezone"
                ) from None
        elif found := _OFFSET.search(re.sub(r"[\N{MINUS SIGN}\N{EN DASH}](?=\d)", "-", text)):
            offset = timedelta(hours=float(found["hours"]), minutes=int(found["minutes"] or 0))
            return timezone(-offset if found["sign"] == "-" else offset)
        elif found := _OFFSET_SECONDS.search(text):
            return timezone(timedelta(seconds=int(found[1])))
        elif pair := next((each for each in _ZONES_BY_PAIR if each in text), None):
            return ZoneInfo(_ZONES_BY_PAIR[pair])
        elif "utc" in map(str.lower, words):
            return UTC
        elif name := next((each for each in words if each in ABBREVIATIONS), None):
            return timezone(timedelta(hours=ABBREVIATIONS[name]))
        elif unclear := _AMBIGUOUS_ABBREVIATIONS.intersection(words):
            raise InvalidArgument(f"the zone {unclear.pop()} has several meanings: give --timezone")
    return None


def abbreviations_with(zone: tzinfo | None) -> dict[str, float]:
    """Return the known abbreviations, and any ambiguous one, like CST, that `zone` itself uses."""
    seasons = [datetime(2025, month, 1, tzinfo=zone) for month in (1, 7) if zone]
    hour = timedelta(hours=1)
    own = {str(each.tzname()): (each.utcoffset() or timedelta()) / hour for each in seasons}
    return {**ABBREVIATIONS, **{name: own[name] for name in _AMBIGUOUS_ABBREVIATIONS & own.keys()}}


def wall_clock(local: int) -> datetime:
    """Convert a local time in nanoseconds to a naive `datetime`."""
    return datetime(1970, 1, 1) + timedelta(microseconds=int(local) // 1000)


def zone_that_repeats(local: int, offset: timedelta | None, *, any_zone: bool) -> str | None:
    """Return a zone whose clocks show this local time twice, at `offset` if that is given.

    Well-known zones are tried first, and without `any_zone` only they are tried.
    """
    others = [*_places()] if any_zone else []
    # Try the offset from before the clocks went back first, since headers usually give that one.
    for names, fold in product([[*_ZONES_BY_PAIR.values()], others], (0, 1)):
        for name in names:
            early = wall_clock(local).replace(tzinfo=ZoneInfo(name))
            offsets = early.utcoffset(), early.replace(fold=1).utcoffset()
            if offsets[0] > offsets[1] and offset in (None, offsets[fold]):  # type: ignore[operator]
                return name
    return None


def first_repeated(local: Int64s) -> int | None:
    """Return the index of the first of these local times that any zone's clocks show twice."""
    quarters, firsts = np.unique(local // _QUARTER * _QUARTER, return_index=True)
    for first, time in sorted(zip(firsts.tolist(), quarters.tolist(), strict=True)):
        if _clocks_go_back_near(time // DAY) and zone_that_repeats(time, None, any_zone=True):
            return int(first)
    return None


@cache
def _places() -> dict[str, ZoneInfo]:
    return {
        name: ZoneInfo(name) for name in sorted(available_timezones()) if _PLACE.fullmatch(name)
    }


@cache
def _clocks_go_back_near(day: int) -> bool:
    before, after = wall_clock((day - 1) * DAY), wall_clock((day + 2) * DAY)
    offsets = ((zone.utcoffset(before), zone.utcoffset(after)) for zone in _places().values())
    return any(early > late for early, late in offsets)  # type: ignore[operator]


class LocalTimeConverter:
    """Converts a table's local times to UTC, taking the rows in order.

    When daylight saving ends, an hour occurs twice. The order of the rows then shows whether a time
    is in the first pass through that hour or the second.
    """

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone
        self._tail = np.empty(0, np.int64)  # the last rows' times
        # The error to raise if a repeated hour gets no second pass.
        self._pending_error: BadLine | None = None
        self._second_pass = False  # the rows are in the second pass through a repeated hour
        self._had_unambiguous_row = False  # a row has come from outside a repeated hour

    def to_utc(self, local: Int64s, lines: Int64s) -> Int64s:
        if (fixed := self._zone.utcoffset(None)) is not None:
            return local - _nanoseconds(fixed)
        quarters = local // _QUARTER
        starts = np.flatnonzero(np.diff(quarters, prepend=quarters[0] - 1))
        # The offsets from UTC before and after a change of the clocks. They differ only in an hour
        # that is skipped or repeated.
        early, late = (
            np.repeat(self._offsets(quarters[starts], fold), np.diff(starts, append=len(local)))
            for fold in (0, 1)
        )
        if (never := early < late).any():
            row = never.argmax()
            raise self._fault(local[row], lines[row], "never occurs")
        twice = early > late
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(twice)) + 1), len(local)]):
            if twice[start]:
                start_late = start + self._rows_in_first_pass(local[start:stop], lines[start])
                early[start_late:stop] = late[start_late:stop]
            elif self._pending_error:
                raise self._pending_error
            else:
                self._second_pass, self._had_unambiguous_row = False, True
            self._tail = np.append(self._tail, local[start:stop][-_TAIL_ROWS:])[-_TAIL_ROWS:]
        return np.asarray(local - early)

    def finish(self) -> None:
        """Refuse a file that ends in a repeated hour, unless earlier rows show which pass it is."""
        if self._pending_error and not self._had_unambiguous_row:
            raise self._pending_error

    def _rows_in_first_pass(self, local: Int64s, line: int) -> int:
        """Return how many of these rows in a repeated hour come before the clocks go back."""
        if self._second_pass:
            return 0
        if len(self._tail) and self._tail[-1] > local[0] + HOUR:  # it comes from later rows
            raise self._fault(local[0], line, "occurs twice")
        back = np.diff(local, prepend=self._tail[-1:] if len(self._tail) else local[0]) < 0
        earlier = self._tail[self._tail < local[0]]
        if not back.any() and len(earlier) and local[0] - earlier[-1] >= HOUR:
            # In hourly rows, time never goes back. The repeated hour shows as more rows with this
            # time than with the time before.
            usual = (earlier == earlier[-1]).sum() - (self._tail == local[0]).sum()
            back = (local == local[0]) & (np.arange(len(local)) >= usual)
        elif not len(earlier) and (local == local[0]).all():  # the file begins with them
            back = np.arange(len(local)) + len(self._tail) >= max(len(local) // 2, 1)
        self._second_pass = bool(back.any())
        if self._second_pass:
            self._pending_error = None
            return int(back.argmax())
        self._pending_error = self._pending_error or self._fault(local[0], line, "occurs twice")
        return len(local)

    def _offsets(self, quarters: Int64s, fold: int) -> list[int]:
        moments = (wall_clock(each * _QUARTER).replace(fold=fold) for each in quarters.tolist())
        return [_nanoseconds(self._zone.utcoffset(each) or timedelta()) for each in moments]

    def _fault(self, local: int, line: int, what: str) -> BadLine:
        offset = wall_clock(local).replace(tzinfo=self._zone).isoformat()[-6:]
        return BadLine(
            line,
            f"{wall_clock(local)} {what} in {self._zone}, as daylight saving changes, and the rows"
            f" do not show the change: if the clock kept one offset, give --timezone={offset}",
        )


def _nanoseconds(offset: timedelta) -> int:
    return round(offset.total_seconds()) * SECOND
