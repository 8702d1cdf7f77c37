"""The line format of cells with a separator between them: CSV and its relatives."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from difflib import SequenceMatcher

from rbnb.devices.readings.fields import (
    ERROR_WORDS,
    MISSING,
    Fields,
    Unreadable,
    Value,
    legal_name,
    to_value,
)
from rbnb.devices.readings.tally import quoted
from rbnb.devices.readings.time_field import DATE, is_time_name
from rbnb.model.plurals import counted

SEPARATORS = ";\t, "
REPEATED = "it repeats the header"  # the reason given for skipping such a line

# A cell in a line that spaces separate. A date stays with its time of day, and a name with its
# unit.
_WORD = re.compile(r'"[^"]*"|\d{4}-\d\d-\d\d \d\d:\S+|\S+(?: [(\[]\S*[)\]])?')
_BRACKET = re.compile(r"[()\[\]]")
# Signs that a cell is part of a log message or of JSON, and so is not a column name.
_NOT_A_NAME = re.compile(
    r"""[{}!]|\.\.\.|[:=]\s*[-\d"]|\b(?:booting|starting|initiali[sz]\w+|hello|welcome|please)\b"""
    r"|\w (?:ready|found|started|failed|0x\w+)$",
    re.IGNORECASE,
)
# Any line of words could be a header, of one column or of columns that spaces separate. These
# patterns show that it is a start-up banner instead.
_BANNER = re.compile(
    r"[.:]$|^[-=*]|^(?:v\d+\.\S*|ready|ok|boot|init|setup|reset|start|started|done|connected|found"
    r"|test|demo|example)$",
    re.IGNORECASE,
)


class DelimitedFormat:
    """Reads lines with a fixed number of columns, each of which keeps its kind of value.

    `kinds` has "number", "bool" or "text" for each column, or None until a value shows which.
    """

    def __init__(self, separator: str, names: Sequence[str], header: Sequence[str] | None) -> None:
        self.separator = separator
        self.names = unique_names(names)
        self.header = header
        self.kinds: dict[str, str | None] = dict.fromkeys(self.names)
        self.dates: str | None = None  # the name of the first column, if it holds dates
        self._named_by_header = header is not None and list(header) == list(names)

    def infer_kinds(self, rows: Sequence[Sequence[str]]) -> None:
        """Set each column's kind by the majority of its cells, which outvotes a garbled line."""
        for name, cells in zip(self.names, zip(*rows, strict=True), strict=False):
            votes = Counter(kind_of(cell_value(cell, self.separator)) for cell in cells)
            kind = max(("number", "bool", "text"), key=votes.__getitem__)
            self.kinds[name] = kind if votes[kind] else None
        if 2 * sum(bool(DATE.match(row[0].strip())) for row in rows) > len(rows):
            self.dates = self.names[0]

    def read(self, text: str) -> Fields | None:
        """Return a line's values by name, or None if it is a new header. Raises `Unreadable`."""
        cells, kinds, fields = split(text, self.separator), self.kinds, Fields()
        if len(cells) == len(kinds) + 1 and not cells[-1].strip():
            del cells[-1]
        first = cells[0].strip() if cells else ""
        if first and not first[0].isdigit() and self._is_header(text):
            return None
        if len(cells) != len(kinds):
            raise Unreadable(f"it has {counted(len(cells), 'column')}, not {len(kinds):,}")
        learnt = {}
        for (name, kind), cell in zip(kinds.items(), cells, strict=True):
            value = cell.strip() if kind == "text" else cell_value(cell, self.separator)
            if kind == "number" and type(value) is float:
                fields[name] = value
            elif kind == "text":
                if value:
                    fields[name] = value
            elif not (isinstance(value, str) and value.lower() in MISSING):
                if (found := kind_of(value)) and kind and found != kind:
                    raise Unreadable(f"{quoted(cell.strip())} is not a {kind}, as {name} needs")
                fields[name], learnt[name] = value, kind or found
        if fields and "text" not in kinds.values() and not any(map(is_datum, fields.values())):
            raise Unreadable("it has no number")
        kinds.update(learnt)
        return fields

    def _is_header(self, text: str) -> bool:
        """Adopt a line as the new header, if it is one, and return whether it is.

        A board with new firmware, or the next file, may order its columns differently.
        """
        if (names := header_names(text, self.separator)) is None or self.header is None:
            return False
        if names == self.header:
            raise Unreadable(REPEATED)
        if not (self._named_by_header and self.is_replaced_by(names)):
            return False
        self.names, self.header = unique_names(names), names
        self.kinds = {name: self.kinds.get(name) for name in self.names}
        return True

    def is_replaced_by(self, names: Sequence[str]) -> bool:
        """Whether these names are a new header, and not a garbled copy of the current one.

        A new header has as many names, shares some, and has none that looks garbled.
        """
        new, old = set(unique_names(names)), set(self.names)
        garbled = any(is_garbled(name, other) for name in new - old for other in old - new)
        return len(new) == len(old) and bool(new & old) and not garbled


def split(text: str, separator: str) -> list[str]:
    """Split a line into cells, keeping quoted cells whole."""
    if text[:1] + text[-1:] in ("()", "[]") and not _BRACKET.search(text[1:-1]):
        text = text[1:-1]  # as MicroPython prints a tuple or a list
    if separator == " ":
        return [word.strip('"') for word in _WORD.findall(text)]
    if '"' not in text:
        return text.split(separator)
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return [text]


def cell_value(cell: str, separator: str) -> Value:
    value = to_value(cell)
    if type(value) is str and separator in ";\t" and "," in value:  # a decimal comma
        number = to_value(value.replace(",", "."))
        return value if isinstance(number, str) else number
    return value


def kind_of(value: Value) -> str | None:
    """Return "number", "bool" or "text", or None for a word that stands in for a missing number."""
    if isinstance(value, str):
        return None if value.lower() in ERROR_WORDS else "text"
    return "number" if isinstance(value, float | Decimal) else "bool"


def is_datum(value: Value) -> bool:
    """Whether a value is a number, a bool or a date. Banners and headers have only words."""
    return not isinstance(value, str) or bool(DATE.match(value))


def header_names(text: str, separator: str) -> list[str] | None:
    """Return the column names if the line could be a header, and otherwise None."""
    names = [cell.strip() for cell in split(text.lstrip("# "), separator)]
    if names and not names[-1]:
        del names[-1]
    if len(names) > 1 and all(name.endswith(":") for name in names):  # the plotter's labels
        names = [name[:-1] for name in names]
    if not any(names) or any(map(_NOT_A_NAME.search, names)):
        return None
    # A spectrometer names its columns by their wavelengths.
    words = names[:1] if is_time_name(names[0]) else filter(None, names)
    if any(is_datum(to_value(name)) or not any(map(str.isalpha, name)) for name in words):
        return None
    if len(names) == 1 and (text.startswith("#") or len(split(names[0], " ")) > 2):
        return None
    if len(names) == 1 or separator == " ":
        return None if any(map(_BANNER.search, " ".join(names).split())) else names
    return names


def unique_names(names: Sequence[str]) -> list[str]:
    """Make column names legal and distinct, and name the unnamed ones `col1`, `col2` and so on."""
    unique: dict[str, None] = {}
    for number, given in enumerate(names, start=1):
        name = legal_name(given or f"col{number}")
        while name in unique:
            name = legal_name(f"{name}_{number}")
        unique[name] = None
    return [*unique]


def is_garbled(name: str, known: str) -> bool:
    """Whether `name` looks like `known` with bytes lost or changed.

    Siblings that differ only in digits or in the last letter, like `accX` and `accY`, do not.
    """
    if name[:-1] == known[:-1] or re.sub(r"\d", "", name) == re.sub(r"\d", "", known):
        return False
    cut_or_joined = known.endswith(name) or name.endswith(known)
    return cut_or_joined or SequenceMatcher(None, name, known).ratio() > 0.7
