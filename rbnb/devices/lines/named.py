"""Lines that name their values: JSON objects, and the pairs of the Arduino plotter."""

import re
from collections.abc import Iterable

from rbnb.devices.lines.table import is_datum, is_garbled, kind_of
from rbnb.devices.readings.fields import (
    MISSING,
    Fields,
    Unreadable,
    json_fields,
    legal_name,
    to_value,
)
from rbnb.devices.readings.stamps import DATE
from rbnb.devices.readings.tally import quoted

_PAIR = re.compile(
    r"""[\s,;]*+([^\s,;:={}"][^\t,;:={}"]{0,254}+)[:=] *+"""
    r"(\d{4}-\d\d-\d\d[T ]\d\d:[^\s,;]++|[^\s,;:=]++)(?:[\s,;]++|$)"
)
_SPACED = re.compile(r"[:=] ")
# Names that differ this much in number are not garbled but many.
_MAX_COMPARED = 64


class Objects:
    def read(self, text: str) -> Fields:
        fields = json_fields(text) if text.lstrip().startswith("{") else None
        if fields is None:
            raise Unreadable("it is not a JSON object")
        return fields


class Pairs:
    """A new name is welcome, unless it may be a banner's or a garbled one: that must come twice."""

    def __init__(self, known: Iterable[str], texts: Iterable[str], *, spaced: bool) -> None:
        self.known = set(known)
        self._texts = set(texts)
        self._spaced = spaced  # whether a space follows the colon
        self._doubted: set[str] = set()
        self._after_noise = False

    def read(self, text: str) -> Fields:
        if (fields := pairs_of(text)) is None:
            self._doubted, self._after_noise = set(), True
            raise Unreadable("it is not made of name:value pairs")
        if new := fields.keys() - self.known:
            if not new <= self._doubted and self._is_doubtful(text, fields, new):
                if len(self._doubted) < _MAX_COMPARED:
                    self._doubted |= new
                raise Unreadable(f"the name {quoted(min(new))} has not come before")
            self._texts |= {name for name in new if kind_of(fields[name]) == "text"}
        for name, value in [*fields.items()]:
            if isinstance(value, str) and name not in self._texts:
                if kind_of(value):
                    raise Unreadable(f"{quoted(value)} is not a number, as {name} needs")
                if value.lower() in MISSING:
                    del fields[name]
        self.known |= new
        self._after_noise = False
        return fields

    def _is_doubtful(self, text: str, fields: Fields, new: set[str]) -> bool:
        alien = self._after_noise or is_spaced(text) != self._spaced
        if len(new) == len(fields) and (alien or not any(map(is_datum, fields.values()))):
            return True
        absent = self.known - fields.keys()
        return max(len(new), len(absent)) <= _MAX_COMPARED and any(
            is_garbled(name, known) for name in new for known in absent
        )


def pairs_of(text: str) -> Fields | None:
    fields, place = Fields(), 0
    while place < len(text):
        if not (found := _PAIR.match(text, place)):
            return None
        name, value, place = found[1].strip(), to_value(found[2]), found.end()
        if isinstance(value, str) and not (value[0].isalpha() or value == "-" or DATE.match(value)):
            return None
        # A name twice is two lines run together, and one that starts with a number is a stray tail.
        if not (name[0].isalpha() or name.replace("_", "").isalnum()) or DATE.match(name):
            return None
        if (name := legal_name(name)) in fields:
            return None
        fields[name] = value
    return fields


def is_spaced(text: str) -> bool:
    return bool(_SPACED.search(text))
