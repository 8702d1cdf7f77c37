"""The line formats that name their own values: JSON objects, and the Arduino plotter's pairs."""

import re
from collections.abc import Mapping

from rbnb.devices.lines.delimited_format import is_datum, is_garbled, kind_of
from rbnb.devices.readings.fields import (
    MISSING,
    Fields,
    Quantity,
    Unreadable,
    Value,
    format_value,
    json_fields,
    legal_name,
    to_value,
)
from rbnb.devices.readings.tally import quoted
from rbnb.devices.readings.time_field import DATE

# Only a well-known unit may touch its number, or stand one space before the next name. Any other
# word there is noise, or the start of that name.
_UNIT = (
    r"(?:%|[°º*][CF]?|deg[CF]?|pp[mb]|lux|rpm|psi|dBm?|[CFK]"
    r"|[kMGhcmuµn]?(?:[mgsVAWLTN]|Pa|Hz|Wh|bar|lx|rad|Ohms?|Ω))"
    r"(?:/[a-zA-Z]{1,3}(?:\^?[23²³])?)?"
)
# One `name:value` or `name=value`, with its separators. The value is a number with a unit, a date
# with its time, or any other word.
_PAIR = re.compile(
    r"""[\s,;|>]*+(?P<name>[^\s,;:={}"][^\t,;:={}"]{0,254}+)[:=] *+"""
    r"(?:(?P<number>[-+]?\d{1,15}+(?:\.\d++)?+)"
    rf"(?P<unit> ?{_UNIT}(?! *[:=])| [^\W\d][\w/^%]{{0,15}}(?= *(?:[,;|\t]|$)))"
    r"|(?P<value>\d{4}-\d\d-\d\d[T ]\d\d:[^\s,;]++|[^\s,;|:=]++))"
    r"(?:[\s,;|]++|$)"
)
# The one line of an ESP32's boot log that has the form of a reading.
_BOOT = re.compile(r"mode:\w+, clock div:")
_SPACED = re.compile(r"[:=] ")
# With more new or absent names than this, a line is not searched for garbled ones.
_MAX_COMPARED = 64


class JsonFormat:
    """Reads lines that each hold a JSON object."""

    def read(self, text: str) -> Fields:
        fields = json_fields(text) if text.lstrip().startswith("{") else None
        if fields is None:
            raise Unreadable("it is not a JSON object")
        return fields


class PlotterFormat:
    """Reads lines of `name:value` pairs.

    A new name is accepted at once, unless it may come from a start-up banner or be a garbled form
    of a known name. Such a name is accepted when it comes a second time.
    """

    def __init__(self, known: Mapping[str, str], *, spaced: bool) -> None:
        """`known` maps each name so far to the `pair_kind` of its values."""
        self.known = dict(known)
        self._spaced = spaced  # whether a space follows the colon
        self._unconfirmed: set[str] = set()  # suspect names that have come only once
        self._after_noise = False  # a line with no pairs came after the last good one

    def read(self, text: str) -> Fields:
        if (fields := pairs_of(text)) is None:
            self._unconfirmed, self._after_noise = set(), True
            raise Unreadable("it is not made of name:value pairs")
        new = fields.keys() - self.known.keys()
        if not new <= self._unconfirmed and self._is_suspect(text, fields, new):
            if len(self._unconfirmed) < _MAX_COMPARED:
                self._unconfirmed |= new
            raise Unreadable(f"the name {quoted(min(new))} has not come before")
        kinds = {name: self.known.get(name) or pair_kind(each) for name, each in fields.items()}
        for name, value in [*fields.items()]:
            if kinds[name] != "text" and pair_kind(value) not in ("", "number", kinds[name]):
                raise Unreadable(f"{quoted(format_value(value))} is not a number, as {name} needs")
            if kinds[name] != "text" and isinstance(value, str) and value.lower() in MISSING:
                del fields[name]
        self.known |= kinds
        self._after_noise = False
        return fields

    def knows(self, text: str) -> bool:
        """Whether a line consists of pairs whose names are all known."""
        fields = pairs_of(text) or {}
        return bool(fields) and fields.keys() <= self.known.keys()

    def _is_suspect(self, text: str, fields: Fields, new: set[str]) -> bool:
        """Whether a line's new names may come from a banner, or be garbled forms of known ones."""
        alien = self._after_noise or is_spaced(text) != self._spaced
        if len(new) == len(fields) and (alien or not any(map(is_datum, fields.values()))):
            return True
        absent = self.known.keys() - fields.keys()
        return max(len(new), len(absent)) <= _MAX_COMPARED and any(
            is_garbled(name, known) for name in new for known in absent
        )


def pairs_of(text: str) -> Fields | None:
    """Parse a line of `name:value` or `name=value` pairs. Returns None if it is anything else."""
    if _BOOT.match(text):
        return None
    fields, place = Fields(), 0
    while place < len(text):
        if not (found := _PAIR.match(text, place)):
            return None
        name, place = found["name"].strip(), found.end()
        if found["unit"]:
            value: Value = Quantity(float(found["number"]), found["unit"].strip())
        else:
            value = to_value(found["value"])
        if isinstance(value, str) and not (value[0].isalpha() or value == "-" or DATE.match(value)):
            return None
        # A name that starts like a number or a date is the leftover end of another line.
        if not (name[0].isalpha() or name.replace("_", "").isalnum()) or DATE.match(name):
            return None
        if (name := legal_name(name)) in fields:  # two lines have run together
            return None
        fields[name] = value
    return fields


def pair_kind(value: Value) -> str:
    """Return "number", "quantity" (with a unit), "text", or "" if the value does not show its kind.

    Quantities are told apart, since a unit after a number that usually has none is probably noise.
    """
    if isinstance(value, Quantity):
        return "quantity"
    return "number" if not isinstance(value, str) else kind_of(value) or ""


def is_spaced(text: str) -> bool:
    """Whether a line has a space after a colon or an equals sign."""
    return bool(_SPACED.search(text))
