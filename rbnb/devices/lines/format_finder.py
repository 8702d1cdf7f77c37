"""Detects the format of a device's lines, among the banners, noise and partial lines around them.

A channel's name and type can never change, so a format needs evidence: several lines that agree, or
a header that fits.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from rbnb.devices.lines.delimited_format import (
    SEPARATORS,
    DelimitedFormat,
    cell_value,
    header_names,
    is_datum,
    kind_of,
    split,
)
from rbnb.devices.lines.named_formats import (
    JsonFormat,
    PlotterFormat,
    is_spaced,
    pair_kind,
    pairs_of,
)
from rbnb.devices.lines.splitter import InputLine
from rbnb.devices.readings.fields import Value, json_fields
from rbnb.devices.readings.time_field import DATE, looks_like_time

LineFormat: TypeAlias = JsonFormat | PlotterFormat | DelimitedFormat
_Lines: TypeAlias = list[InputLine]

# This many lines that agree are data, and not a start-up banner.
CONCLUSIVE_LINES = 5

# Text with no digits, which is unlikely to be a garbled number.
_WORDS = re.compile(r"[^\W\d][^\d:={}]*")
_UNITS = re.compile(r"^[(\[]|^°|^%|^deg ?[CF]$")  # shows that a line holds units, not names


class Wait(Enum):
    """How long the unparsed lines have waited for more. A longer wait needs less evidence."""

    NOT = auto()  # they have only just arrived
    LONG = auto()  # over a second has passed with no further line
    OVER = auto()  # no more will come


class LineShape(NamedTuple):
    """What lines must share to agree: a kind ("json", "plotter" or "csv"), separator and width."""

    kind: str
    separator: str = ""
    width: int = 0


class FormatMatch(NamedTuple):
    """A detected format, and where its data begins among the lines."""

    shape: LineShape
    line_format: LineFormat
    first: InputLine  # the first line of data
    header: InputLine | None


@dataclass(frozen=True, slots=True)
class LineTraits:
    """What one line shows by itself: its shape, its values and any names for them."""

    shape: LineShape
    values: Sequence[Value]
    names: Sequence[str] = ()

    @property
    def has_words(self) -> bool:
        return any(not is_datum(value) and kind_of(value) for value in self.values)

    @property
    def may_be_prose(self) -> bool:
        """Whether it could be a log message, like "Booting in 3" or "mode:DIO, clock div:1"."""
        return self.shape.separator in ("", " ") and not all(map(is_datum, self.values))


class FormatFinder:
    """Looks for a format in lines that could not be read yet.

    `kind` and `columns` are the user's options, which narrow the search. `earlier` holds the
    formats that were used before, so that one which returns keeps its names.
    """

    def __init__(self, kind: str | None, columns: Sequence[str] | None) -> None:
        self.earlier: dict[LineShape, LineFormat] = {}
        self._kind = "csv" if columns else kind
        self._columns = columns
        self._traits = lru_cache(maxsize=256)(self._traits_of)

    def find(self, lines: _Lines, wait: Wait, current: LineShape | None) -> FormatMatch | None:
        """Return the format that these lines give enough evidence for, or None.

        `current` is the shape of an established format that has refused these lines, if there is
        one. Replacing an established format takes more evidence.
        """
        groups = defaultdict[LineShape, _Lines](list)
        for line in lines:
            if traits := self._traits(line.text):
                groups[traits.shape].append(line)
        # Try the conclusive groups first, earliest first. Then try the largest, and of equals the
        # latest, since a banner comes before the data.
        ranked = sorted(groups.items(), key=lambda each: len(each[1]))[::-1]
        conclusive = [each for each in groups.items() if self._is_conclusive(*each)]
        for shape, rows in conclusive + ranked:
            if found := self._match(shape, rows, lines, wait, current):
                return found
        return None

    def why_not(self, line: InputLine) -> str:
        """Explain why a line is skipped, for the user."""
        traits = self._traits(line.text)
        if self._columns and traits and (width := traits.shape.width) != len(self._columns):
            return f"it has {width:,} columns, and --columns has {len(self._columns):,}"
        return line.fault or "it is not a line of data"

    def _is_conclusive(self, shape: LineShape, rows: _Lines) -> bool:
        """Whether enough lines agree. Two adjacent ones do, if they have columns and no words."""
        if len(rows) >= CONCLUSIVE_LINES:
            return True
        traits = self._traits(rows[0].text)
        adjacent = len(rows) > 1 and rows[1].number == rows[0].number + 1
        return adjacent and shape.width > 1 and traits is not None and not traits.has_words

    def _traits_of(self, text: str) -> LineTraits | None:
        """Parse a line in the way that fits it best. Returns None if it cannot be data."""
        if text.lstrip().startswith("{"):
            fields = json_fields(text) if self._kind in (None, "json") else None
            return LineTraits(LineShape("json"), ()) if fields else None
        if not text or text.startswith("#") or self._kind == "json":
            return None
        if self._kind != "csv" and (fields := pairs_of(text)):
            traits = LineTraits(LineShape("plotter"), [*fields.values()], [*fields])
            return traits if any(map(is_datum, traits.values)) else None
        best, score = None, 0.0
        for separator in SEPARATORS if self._kind != "plotter" else "":
            values = [cell_value(cell, separator) for cell in split(text, separator)]
            if len(values) > 1 or (separator == "," and not set(";\t") & set(text.strip())):
                share = sum(map(is_datum, values)) / max(sum(each != "" for each in values), 1)
                # A space wins over another separator only if it makes every cell a datum, since
                # text and dates in a cell have spaces of their own.
                if share > score and not (best and separator == " " and share < 1):
                    best = LineTraits(LineShape("csv", separator, len(values)), values)
                    score = share
        return best

    def _match(
        self, shape: LineShape, rows: _Lines, lines: _Lines, wait: Wait, current: LineShape | None
    ) -> FormatMatch | None:
        """Build the format for the `rows` of one shape, if they are evidence enough."""
        parsed = [traits for row in rows if (traits := self._traits(row.text))]
        header, names = self._header(shape, rows, lines) if shape.kind == "csv" else (None, None)
        agreeing = len(rows)
        if shape.kind == "plotter":
            agreeing = max(Counter(name for traits in parsed for name in traits.names).values())
        prose = all(traits.may_be_prose for traits in parsed)
        if current:
            known = shape in self.earlier
            needed = 1 if known and shape != current else 2 if header else CONCLUSIVE_LINES
            if agreeing < needed or (prose and not known and shape.kind == "csv"):
                return None
        else:
            others = [line for line in lines if line is not header and line not in rows]
            if agreeing < _lines_needed(parsed, rows, others, bool(header), wait, prose):
                return None
        if rows[0].start and _is_partial(rows, parsed, header):
            del rows[0], parsed[0]
        if not rows:
            return None
        line_format: LineFormat | None = JsonFormat()
        if shape.kind == "plotter":
            line_format = self._plotter_format(shape, rows, parsed)
        elif shape.kind == "csv":
            line_format = self._delimited_format(shape, rows, names)
        return FormatMatch(shape, line_format, rows[0], header) if line_format else None

    def _header(
        self, shape: LineShape, rows: _Lines, lines: _Lines
    ) -> tuple[InputLine | None, list[str] | None]:
        """Return the last line before the rows that fits them as a header, and its names.

        The only row that may come before the header is a partial first line.
        """
        found: tuple[InputLine | None, list[str] | None] = None, None
        end = rows[1] if rows[0].start and len(rows) > 1 else rows[0]
        for line in lines[: lines.index(end) + 1]:
            names = header_names(line.text, shape.separator)
            # The end of a row, like ",on" of "21.5,on".
            if names and line.start == "busy port" and not names[0]:
                continue
            ends_blank = not split(end.text, shape.separator)[-1].strip()
            if not names or len(names) not in (shape.width, shape.width - ends_blank):
                continue
            if not (found[1] and any(map(_UNITS.search, names))):
                found = line, names
        if found[0] in rows:  # a header whose names are numbers looked like a row
            rows.remove(found[0])
        return found

    def _delimited_format(
        self, shape: LineShape, rows: _Lines, header: list[str] | None
    ) -> DelimitedFormat | None:
        """Build a delimited format, named by `--columns`, the header or an earlier format."""
        cells = [split(row.text, shape.separator) for row in rows]
        names = header or [""] * shape.width
        if isinstance(earlier := self.earlier.get(shape), DelimitedFormat):
            # A header that shares names with the last, and does not replace it, is a garbled copy.
            shares_names = header and set(header) & set(earlier.header or ())
            if not header or (shares_names and not earlier.is_replaced_by(header)):
                names, header = earlier.names, [*earlier.header] if earlier.header else None
        if self._columns:
            ends_blank = not any(row[-1].strip() for row in cells)
            if len(self._columns) not in (shape.width, shape.width - ends_blank):
                return None
            names = [*self._columns]
        table = DelimitedFormat(shape.separator, names, header)
        table.infer_kinds(cells)
        return table

    def _plotter_format(
        self, shape: LineShape, rows: _Lines, parsed: list[LineTraits]
    ) -> PlotterFormat:
        """Build a plotter format with the names that recur, or else the last line's names."""
        votes = defaultdict[str, Counter[str]](Counter)
        for traits in parsed:
            for name, value in zip(traits.names, traits.values, strict=True):
                votes[name][pair_kind(value)] += 1
        names = {name for name in votes if votes[name].total() > 1} or set(parsed[-1].names)
        last = [row for row, each in zip(rows, parsed, strict=True) if names & {*each.names}][-1]
        known = {
            name: max(("", "number", "quantity", "text"), key=votes[name].__getitem__)
            for name in names
        }
        if isinstance(earlier := self.earlier.get(shape), PlotterFormat):
            known = earlier.known | known
        return PlotterFormat(known, spaced=is_spaced(last.text))


def _lines_needed(
    parsed: list[LineTraits],
    rows: _Lines,
    others: _Lines,
    has_header: bool,
    wait: Wait,
    prose: bool,
) -> int:
    """Return how many lines must agree on a format, when none is established yet.

    `rows` are the lines that agree, `parsed` their traits, and `others` the remaining lines.
    `prose` means that all the rows could be log messages.
    """
    traits = parsed[-1]
    if traits.shape.kind == "json":
        return 1
    if prose:
        alone = wait is Wait.OVER and (has_header or traits.shape.kind == "plotter")
        return CONCLUSIVE_LINES if others or wait is Wait.NOT else 1 if alone else 2
    if not has_header and sum(bool(line.fault) for line in others) > 2 * len(rows) + 2:
        return CONCLUSIVE_LINES  # noise looks like a number now and then
    if wait is Wait.OVER:
        return 1
    if any(each.has_words for each in parsed):  # which may be garbled numbers
        plain = all(
            is_datum(value) or _WORDS.fullmatch(str(value)) for value in traits.values if value
        )
        return 3 if wait is Wait.NOT else 1 if plain and (has_header or not others) else 2
    if has_header:
        return 1
    if wait is Wait.NOT or rows[0].start == "busy port":
        return 2
    like_a_banner = others or is_spaced(rows[0].text)  # as "Version: 1.2" is
    return 2 if like_a_banner and len(traits.values) == 1 else 1


def _is_partial(rows: _Lines, parsed: list[LineTraits], header: InputLine | None) -> bool:
    """Whether the input's first line may have lost its beginning.

    If data was already flowing when the port was opened, the line counts as partial unless it is
    clearly whole. Otherwise it counts as partial only if it looks cut, like `.5` above `21.5`.
    """
    first, (traits, *others) = rows[0], parsed
    if traits.shape.kind == "json":  # the tail of an object is no object
        return False
    if traits.shape.kind == "plotter":  # the next lines show whether its names are whole
        name, later = traits.names[0], {name for other in others for name in other.names}
        tail_of_one = any(each.endswith(name) for each in later)
        return name not in later and (first.start == "busy port" or tail_of_one)
    cell, *cells = (split(row.text, traits.shape.separator)[0].strip() for row in rows)
    if header and header.number > first.number:
        return True
    if DATE.match(cell):
        return False
    if first.start == "busy port":
        return True
    if not others:
        return False
    if all(looks_like_time(each.values[0]) for each in others):
        return not looks_like_time(traits.values[0])
    tail = re.compile(r"\.\d|0\d|[eE]").match
    return kind_of(others[0].values[0]) == "number" and bool(tail(cell)) > any(map(tail, cells))
