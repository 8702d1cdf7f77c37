"""Finds which of a table's columns hold its time, from their names and the first row."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.table import Heading, column_indexes
from rbnb.formats.tables.times.date_parser import DateParser
from rbnb.formats.tables.times.number_column import unit_of
from rbnb.model.errors import InvalidArgument

# Column names that surely mean a time, with an optional unit.
_NAME = re.compile(
    r"(?:date[ _]?time|time[ _]?stamp|_?time|date|epoch|(?:unix|elapsed)(?:[ _]?time)?|seconds"
    r"|(?P<short>ts|t)(?![a-z]))"
    r"(?:[ _,]*[(\[]?(?:ns|[uµ]s|ms|s|min|h|sec|seconds|utc)[)\]]?)?",
    re.IGNORECASE,
)
# Less certain names, which count only where no column has one of those above.
_LOOSE_NAME = re.compile(
    r"(?:[a-z]*[ _.-])?(?:time|timestamp|date|datetime|epoch|elapsed|zeit|datum|temps|tiempo)"
    r"(?![a-z]).*|millis.*|micros.*|x_value|x-axis|sec(?:ond)?s?(?![a-z]).*",
    re.IGNORECASE,
)
# The names of columns that hold one part of a time, by the `strftime` format of that part.
_PARTS = {
    "%Y": "year|yyyy|yy|yr",
    "%m": "month|mon|mo|mm",
    "%j": "doy|jday|(?:day.of.year|julian.day)",
    "%d": "day|dd|dy",
    "%H%M": "hhmm|hour.?minute",
    "%H": "hour|hh|hr",
    "%M": "minute|min|mn|mm|mi",
    "%S": "second|sec|ss",
}
_ZONE_NAME = re.compile(r"tz(?:_cd)?|time.?zone|zone", re.IGNORECASE)
_CLOCK = re.compile(r"\d\d?(?:[:h]\d\d?|[.-]\d\d[.-]\d\d)(?![\d-]).*")
_AM_PM = re.compile(r"[ap]\.?m\.?", re.IGNORECASE)
_AM_PM_NAME = re.compile(r"|a\.?m[\W_]*p\.?m\.?|meridi[ae][mn]|period", re.IGNORECASE)
_SMALL_HOUR = re.compile(r"(?:.*\s)?(?:0?\d|1[0-2])(?::\d\d){1,2}(?:[.,]\d+)?")
_ONE_COLUMN = "give --rate for a single column, or separate several by commas, semicolons or tabs"


class TimeColumns(NamedTuple):
    """The columns that together make up a row's time."""

    indexes: list[int]  # their cells are joined with spaces
    forms: list[str]  # each one's `strftime` format, if they hold the year, the month and so on


@cache
def _usual_dates() -> DateParser:
    return DateParser(None)


def looks_like_date(cell: str) -> bool:
    """Whether a cell is a date or a time of day, and not a plain number."""
    likely = re.search(r"\d[-/.: ].*\d|\d[A-Za-z]+\d", cell) and not re.fullmatch(r"\d*\.\d*", cell)
    return bool(likely and _usual_dates().match(cell))


def is_time_name(name: str) -> bool:
    return bool(_LOOSE_NAME.fullmatch(name) or re.fullmatch(_PARTS["%Y"], name, re.IGNORECASE))


def find_time_columns(headings: list[Heading], row: Sequence[str], hints: Hints) -> TimeColumns:
    """Return the time columns. There may be none only if the user gave a `--rate`.

    `row` is the table's first row. The first of these that is found is used: the columns of
    `--time`; a column of dates; separate columns for the year, the month and so on; a column with
    the name of a time; a column of times of day.
    """
    labels = [each.label for each in headings]
    if hints.time:
        indexes = column_indexes(hints.time, headings)
        if hints.time_format:
            return TimeColumns(indexes, [])
        chosen_labels = [label if at in indexes else "" for at, label in enumerate(labels)]
        chosen_cells = [cell if at in indexes else "" for at, cell in enumerate(row)]
        parts = _part_columns(chosen_labels, chosen_cells)
        return parts if sorted(parts.indexes) == sorted(indexes) else TimeColumns(indexes, [])
    named = [
        index
        for index, found in enumerate(map(_NAME.fullmatch, labels))
        # A lone T may be a temperature, so the shortest names count only in the first column.
        if found and (index == 0 or not found["short"])
    ]
    loose = [at for at, each in enumerate(labels) if not hints.rate and _LOOSE_NAME.fullmatch(each)]
    others = [] if hints.rate or named else [*loose, *range(len(labels))]
    candidates = dict.fromkeys([*named, 0, *(loose if named else others)])
    if (date := next((at for at in candidates if _has(row[at], "Yc")), None)) is not None:
        return _with_date(date, labels, row, named)
    if not hints.rate and (parts := _part_columns(labels, row)).indexes:
        return parts
    if len(named) > 1 and labels[named[0]].lower() == "date" and labels[named[1]].lower() == "time":
        return TimeColumns(named[:2], [])
    clocks = (at for at in others[: len(loose) + 1] if looks_like_date(row[at]))
    by_unit = [0] * bool(others and labels[0].lower() == "x" and unit_of(headings[0].unit))
    if indexes := [*named, *(at for at in loose if row[at][-1:].isdigit()), *clocks, *by_unit][:1]:
        return TimeColumns(indexes + _am_pm_after(indexes, labels, row), [])
    if not hints.rate:
        advice = "choose one with --time, or give --rate" if len(labels) > 1 else _ONE_COLUMN
        raise InvalidArgument(f"no column is named 'time', or holds dates: {advice}")
    return TimeColumns([], [])


def notes_on_choice(indexes: list[int], headings: list[Heading], row: Sequence[str]) -> list[str]:
    """Return a note on which columns were chosen, if their names do not make that obvious."""
    labels = [headings[at].label for at in indexes]
    if len(indexes) > 1 and not all(map(_is_plain_part, labels)):
        return [f"The time is made of {', '.join(map(repr, labels))}; --time names others."]
    if len(indexes) != 1 or _NAME.fullmatch(labels[0]):
        return []
    rivals = [headings[at].label for at, cell in enumerate(row) if _has(cell, "Yc")]
    others = [each for each in rivals if each != labels[0]][:1]
    return [f"The time is {labels[0]!r}, not {each!r}; --time names another." for each in others]


def _is_plain_part(label: str) -> bool:
    """Whether a label clearly names a time, a part of one, or a zone."""
    part = label.lower() != "min" and any(_names_part(form, label) for form in _PARTS)
    return part or is_time_name(label) or bool(_ZONE_NAME.fullmatch(label))


def _has(cell: str, fields: str) -> bool:
    """Whether a cell is a date or time with any of these fields, as `date_parser` names them.

    "Yc" asks whether it has a date, and "H" whether it has a time of day.
    """
    found = _usual_dates().match(cell) if looks_like_date(cell) else None
    return bool(found and any(map(found.groupdict().get, fields)))


def _with_date(date: int, labels: list[str], row: Sequence[str], named: list[int]) -> TimeColumns:
    """Return the column of dates, with those that add the time of day and the zone."""
    indexes = [date]
    if not _has(row[date], "H"):
        timed = (at for at, each in enumerate(labels) if is_time_name(each))
        near = [*named, date + 1, date - 1, *timed]
        near = [at for at in near if 0 <= at < len(row) and at != date]
        if full := [at for at in near if _has(row[at], "Yc") and _has(row[at], "H")]:
            indexes = full[:1]
        elif clocks := [at for at in near if _CLOCK.fullmatch(row[at]) and not _has(row[at], "Y")]:
            indexes += clocks[:1]
        elif hours := [at for at in near if _is_hour(labels[at], row[at])]:
            indexes += _from_the_hour(hours[0], labels)
        elif others := [at for at in named if at != date]:
            raise _unclear_part(labels[date], labels[others[0]])
    indexes += _am_pm_after(indexes, labels, row)
    zones = [at for at, label in enumerate(labels) if _ZONE_NAME.fullmatch(label)]
    if zones and looks_like_date(" ".join(row[at] for at in [*indexes, zones[0]])):
        indexes.append(zones[0])
    return TimeColumns(indexes, [])


def _names_part(form: str, label: str) -> bool:
    """Whether this label names the part of a time that has this `strftime` format."""
    return bool(re.fullmatch(rf"(?:{_PARTS[form]})s?", label, re.IGNORECASE))


def _is_hour(label: str, cell: str) -> bool:
    """Whether a column holds the hour. `HR` can also be a heart rate or a humidity."""
    if label.lower() == "hr":
        return cell.isdecimal() and int(cell) <= 24
    return bool(re.fullmatch(_PARTS["%H"], label, re.IGNORECASE))


def _from_the_hour(hour: int, labels: list[str]) -> list[int]:
    """Return the hour's column, and the minute's and the second's if they follow it."""
    indexes = [hour]
    for form, label in zip(("%M", "%S"), labels[hour + 1 :], strict=False):
        if not _names_part(form, label):
            break
        indexes.append(indexes[-1] + 1)
    _check_minute(indexes, labels)
    return indexes


def _check_minute(indexes: list[int], labels: list[str]) -> None:
    """Refuse to take `min` for the minute in a table that also has a column `max`."""
    names = [each.lower() for each in labels]
    if "max" in names and names.count("min") == 1 and names.index("min") in indexes:
        raise InvalidArgument(
            f"column {labels[names.index('min')]!r} may be the minute or a minimum:"
            " name the time's columns with --time, separated by commas"
        )


def _am_pm_after(indexes: list[int], labels: list[str], row: Sequence[str]) -> list[int]:
    """Return the column after the time's, if it holds the time's AM or PM."""
    last, after = indexes[-1], indexes[-1] + 1
    is_am_pm = after < len(row) and _AM_PM.fullmatch(row[after])
    if not (is_am_pm and _AM_PM_NAME.fullmatch(labels[after])):
        return []
    numbered = any(_names_part(form, labels[last]) for form in ("%H", "%M", "%S"))
    return [after] * bool(_SMALL_HOUR.fullmatch(row[last]) or (numbered and len(indexes) > 1))


def _unclear_part(date: str, other: str) -> InvalidArgument:
    return InvalidArgument(
        f"the columns {date!r} and {other!r} may both be part of the"
        " time: choose one with --time, or both with --time and a --time-format"
    )


def _part_columns(labels: list[str], row: Sequence[str]) -> TimeColumns:
    """Find separate columns for the year, the month and so on.

    `MM` is the month, and a later `mm` the minute.
    """
    found: dict[str, int] = {}
    for index, label in enumerate(labels):
        fits = (form for form in _PARTS if _names_part(form, label) and form not in found)
        if (form := next(fits, None)) and (label.lower() != "hr" or _is_hour(label, row[index])):
            found[form] = index
    date = ["%Y", "%m", "%d"] if "%m" in found or "%j" not in found else ["%Y", "%j"]
    if not found.keys() >= set(date[:2]):
        return TimeColumns([], [])
    forms = []
    for form in [*date, *(["%H%M"] if "%H%M" in found else ["%H", "%M"]), "%S"]:
        if form not in found:
            break
        forms.append(form)
    indexes = [found[form] for form in forms]
    _check_minute(indexes, labels)
    if forms[1] == "%m" and row[indexes[1]].isalpha():
        forms[1] = "%b"
    if len(forms) == len(date):
        timed = [at for at, each in enumerate(labels) if is_time_name(each) and at not in indexes]
        if clocks := [at for at in timed if _CLOCK.fullmatch(row[at])]:
            indexes += clocks[:1]
        elif others := [at for at in timed if labels[at].lower() == "time"]:
            # With fewer digits, it may be hours, or hours and minutes.
            if not re.fullmatch(r"(?:[01]\d|2[0-4])[0-5]\d", row[others[0]]):
                raise _unclear_part(",".join(labels[at] for at in indexes), labels[others[0]])
            indexes, forms = [*indexes, others[0]], [*forms, "%H%M"]
    half = _am_pm_after(indexes, labels, row)
    return TimeColumns(indexes + half, forms + ["%p"] * bool(half and "%H" in forms))
