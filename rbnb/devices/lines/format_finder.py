"""Which form some lines have, among the banners, noise and half lines around them.

Names and types are for good, so a form needs evidence: lines that agree, or a header that fits.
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
    Table,
    cell_value,
    heading,
    is_datum,
    kind_of,
    split,
)
from rbnb.devices.lines.named_formats import Objects, Pairs, is_spaced, pair_kind, pairs_of
from rbnb.devices.lines.splitter import Line
from rbnb.devices.readings.fields import Value, json_fields
from rbnb.devices.readings.time_field import DATE, looks_like_time

Form: TypeAlias = Objects | Pairs | Table

# So many lines that agree are no banner.
CONVINCING = 5

_WORDS = re.compile(r"[^\W\d][^\d:={}]*")
_UNITS = re.compile(r"^[(\[]|^°|^%|^deg ?[CF]$")


class Wait(Enum):
    """How long the lines have waited for more."""

    NOT = auto()
    LONG = auto()
    OVER = auto()  # no more will come


class Shape(NamedTuple):
    kind: str
    separator: str = ""
    width: int = 0


class Found(NamedTuple):
    shape: Shape
    form: Form
    first: Line  # of data; those before it are not
    header: Line | None


@dataclass(frozen=True, slots=True)
class Look:
    """One line on its own."""

    shape: Shape
    values: Sequence[Value]
    names: Sequence[str] = ()

    @property
    def has_words(self) -> bool:
        return any(not is_datum(value) and kind_of(value) for value in self.values)

    @property
    def may_be_prose(self) -> bool:
        """As "Booting in 3" and "mode:DIO, clock div:1" are."""
        return self.shape.separator in ("", " ") and not all(map(is_datum, self.values))


class Finder:
    def __init__(self, kind: str | None, columns: Sequence[str] | None) -> None:
        self.earlier: dict[Shape, Form] = {}
        self._kind = "csv" if columns else kind
        self._columns = columns
        self._look = lru_cache(maxsize=256)(self._look_at)

    def find(self, lines: Sequence[Line], wait: Wait, rivalled: Shape | None) -> Found | None:
        """`rivalled` is that of a form that has proved itself, and has refused these lines."""
        groups = defaultdict[Shape, list[Line]](list)
        for line in lines:
            if look := self._look(line.text):
                groups[look.shape].append(line)
        # The earliest that convinces, or else the largest and latest: a banner comes first.
        ranked = sorted(groups.items(), key=lambda each: len(each[1]))[::-1]
        for shape, rows in [*(each for each in groups.items() if self._convinces(*each)), *ranked]:
            if found := self._try(shape, rows, lines, wait, rivalled):
                return found
        return None

    def why_not(self, line: Line) -> str:
        look = self._look(line.text)
        if self._columns and look and look.shape.width != len(self._columns):
            return f"it has {look.shape.width:,} columns, and --columns has {len(self._columns):,}"
        return line.fault or "it is not a line of data"

    def _convinces(self, shape: Shape, rows: list[Line]) -> bool:
        """Fewer will do if they follow each other, and are several numbers and nothing else."""
        if len(rows) >= CONVINCING:
            return True
        look = self._look(rows[0].text)
        adjacent = len(rows) > 1 and rows[1].number == rows[0].number + 1
        return adjacent and shape.width > 1 and look is not None and not look.has_words

    def _look_at(self, text: str) -> Look | None:
        if text.lstrip().startswith("{"):
            fields = json_fields(text) if self._kind in (None, "json") else None
            return Look(Shape("json"), ()) if fields else None
        if not text or text.startswith("#") or self._kind == "json":
            return None
        if self._kind != "csv" and (fields := pairs_of(text)):
            look = Look(Shape("plotter"), [*fields.values()], [*fields])
            return look if any(map(is_datum, look.values)) else None
        best, score = None, 0.0
        for separator in SEPARATORS if self._kind != "plotter" else "":
            values = [cell_value(cell, separator) for cell in split(text, separator)]
            if len(values) > 1 or (separator == "," and not set(";\t") & set(text.strip())):
                share = sum(map(is_datum, values)) / max(sum(each != "" for each in values), 1)
                # Text in a cell has spaces of its own, and a lone date is not a reading.
                if share > score and not (best and separator == " " and share < 1):
                    best, score = Look(Shape("csv", separator, len(values)), values), share
        return best

    def _try(
        self,
        shape: Shape,
        rows: list[Line],
        lines: Sequence[Line],
        wait: Wait,
        rivalled: Shape | None,
    ) -> Found | None:
        looks = [look for row in rows if (look := self._look(row.text))]
        header, names = self._header(shape, rows, lines) if shape.kind == "csv" else (None, None)
        agreeing = len(rows)
        if shape.kind == "plotter":
            agreeing = max(Counter(name for look in looks for name in look.names).values())
        prose = all(look.may_be_prose for look in looks)
        if rivalled:
            known = shape in self.earlier
            needed = 1 if known and shape != rivalled else 2 if header else CONVINCING
            if agreeing < needed or (prose and not known and shape.kind == "csv"):
                return None
        else:
            others = [line for line in lines if line is not header and line not in rows]
            if agreeing < _needed(looks, rows, others, bool(header), wait, prose):
                return None
        if rows[0].start and _is_half(rows, looks, header):
            del rows[0], looks[0]
        if not rows:
            return None
        form: Form | None = Objects()
        if shape.kind == "plotter":
            form = self._pairs(shape, rows, looks)
        elif shape.kind == "csv":
            form = self._table(shape, rows, names)
        return Found(shape, form, rows[0], header) if form else None

    def _header(
        self, shape: Shape, rows: list[Line], lines: Sequence[Line]
    ) -> tuple[Line | None, list[str] | None]:
        """The last line before the rows that fits them. Only a half line may come before it."""
        found: tuple[Line | None, list[str] | None] = None, None
        end = rows[1] if rows[0].start and len(rows) > 1 else rows[0]
        for line in lines[: lines.index(end) + 1]:
            names = heading(line.text, shape.separator)
            if names and line.start == "busy port" and not names[0]:  # as ",on" of "21.5,on"
                continue
            spare = not split(end.text, shape.separator)[-1].strip()
            if not names or len(names) not in (shape.width, shape.width - spare):
                continue
            if not (found[1] and any(map(_UNITS.search, names))):
                found = line, names
        if found[0] in rows:  # it has numbers for names
            rows.remove(found[0])
        return found

    def _table(self, shape: Shape, rows: list[Line], header: list[str] | None) -> Table | None:
        cells = [split(row.text, shape.separator) for row in rows]
        names = header or [""] * shape.width
        if isinstance(earlier := self.earlier.get(shape), Table):
            # A header that shares names with the last, and does not replace it, is a garbled copy.
            akin = header and set(header) & set(earlier.header or ())
            if not header or (akin and not earlier.is_replaced_by(header)):
                names, header = earlier.names, [*earlier.header] if earlier.header else None
        if self._columns:
            spare = not any(row[-1].strip() for row in cells)
            if len(self._columns) not in (shape.width, shape.width - spare):
                return None
            names = [*self._columns]
        table = Table(shape.separator, names, header)
        table.survey(cells)
        return table

    def _pairs(self, shape: Shape, rows: list[Line], looks: list[Look]) -> Pairs:
        """The names that recur are known. If none does, those of the last line are."""
        votes = defaultdict[str, Counter[str]](Counter)
        for look in looks:
            for name, value in zip(look.names, look.values, strict=True):
                votes[name][pair_kind(value)] += 1
        names = {name for name in votes if votes[name].total() > 1} or set(looks[-1].names)
        last = next(
            row for row, look in zip(rows[::-1], looks[::-1], strict=True) if names & {*look.names}
        )
        known = {
            name: max(("", "number", "quantity", "text"), key=votes[name].__getitem__)
            for name in names
        }
        if isinstance(earlier := self.earlier.get(shape), Pairs):
            known = earlier.known | known
        return Pairs(known, spaced=is_spaced(last.text))


def _needed(
    looks: list[Look], rows: list[Line], others: list[Line], headed: bool, wait: Wait, prose: bool
) -> int:
    """How many lines must agree on a first form."""
    look = looks[-1]
    if look.shape.kind == "json":
        return 1
    if prose:
        alone = wait is Wait.OVER and (headed or look.shape.kind == "plotter")
        return CONVINCING if others or wait is Wait.NOT else 1 if alone else 2
    if not headed and sum(bool(line.fault) for line in others) > 2 * len(rows) + 2:
        return CONVINCING  # noise spells a number now and then
    if wait is Wait.OVER:
        return 1
    if any(each.has_words for each in looks):  # which may be garbled numbers
        plain = all(
            is_datum(value) or _WORDS.fullmatch(str(value)) for value in look.values if value
        )
        return 3 if wait is Wait.NOT else 1 if plain and (headed or not others) else 2
    if headed:
        return 1
    if wait is Wait.NOT or rows[0].start == "busy port":
        return 2
    like_a_banner = others or is_spaced(rows[0].text)  # as "Version: 1.2" is
    return 2 if like_a_banner and len(look.values) == 1 else 1


def _is_half(rows: list[Line], looks: list[Look], header: Line | None) -> bool:
    """Whether a first line may have lost its beginning. Only a busy port's need not show it."""
    first, (look, *others) = rows[0], looks
    if look.shape.kind == "json":  # the tail of an object is no object
        return False
    if look.shape.kind == "plotter":  # the next lines show whether its names are whole
        name, later = look.names[0], {name for other in others for name in other.names}
        tail_of_one = any(each.endswith(name) for each in later)
        return name not in later and (first.start == "busy port" or tail_of_one)
    cell, *cells = (split(row.text, look.shape.separator)[0].strip() for row in rows)
    if header and header.number > first.number:
        return True
    if DATE.match(cell):
        return False
    if first.start == "busy port":
        return True
    if not others:
        return False
    if all(looks_like_time(each.values[0]) for each in others):
        return not looks_like_time(look.values[0])
    tail = re.compile(r"\.\d|0\d|[eE]").match
    return kind_of(others[0].values[0]) == "number" and bool(tail(cell)) > any(map(tail, cells))
