"""Where the table is in a text file: its separator, its header, and its first row.

The rows are found first, since they are the lines that look alike. The header lies above them.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rbnb.formats.cells import unguard
from rbnb.formats.recording import NoRows
from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.strays import COMMENT, filled_cells
from rbnb.formats.tables.table import BadLine, Heading
from rbnb.formats.tables.time_columns import is_dated, is_time_name
from rbnb.formats.tables.values import MISSING

# Names and numbers often hold a comma, so of those that fit equally well it comes late.
_SEPARATORS = "\t;,| "
_NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")
_UNIT = re.compile(
    r"[(\[].*[)\]]|.*[°%µ/^²³].*|deg.*|utc|pp[mbt]|psi|rpm|lux|rad|sec|min|volts?"
    r"|[kmunch]?(?:[svagmlwjncfkht]|pa|hz|bar|db)",
    re.IGNORECASE,
)
_TYPICAL_ROWS = 30


class Line(NamedTuple):
    number: int  # of its first line
    end: int  # and of its last
    cells: list[str]

    @property
    def width(self) -> int:
        """Without the separators at its end."""
        return max((at + 1 for at, cell in enumerate(self.cells) if cell), default=0)


@dataclass(slots=True)
class Layout:
    separator: str
    padded: bool  # a space after a separator is no part of the next cell
    skip: int  # the lines before the first row
    above: list[Line]
    header: Line | None
    rows: list[Line]  # the first ones
    headings: list[Heading] = field(default_factory=list)
    short_rows: bool = False  # rows may leave out their last cells
    steady: bool = False
    notes: list[str] = field(default_factory=list)


def find_layout(head: list[str], hints: Hints) -> Layout:
    head = [line.lstrip("\ufeff") for line in head]
    layouts = [each for mark in _SEPARATORS if (each := _try(head, mark, hints))]
    layout = max(layouts, key=_merit, default=None)
    if layout is None or not layout.header:
        plain = _plain(head, hints)
        # The fault in its rows is clearer than that it has no header.
        layout = plain if plain.header or layout is None else layout
    if not layout.rows:
        raise NoRows("it needs a row of column names, and at least one of values")
    layout.headings = _headings(layout, hints)
    widths = [len(row.cells) for row in layout.rows[:-1]]
    short = sum(each < len(layout.headings) for each in widths)
    layout.short_rows = short > 1 and 2 * short >= len(widths)
    return layout


def split(lines: list[str], separator: str, padded: bool, strict: bool) -> Any:
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def _lines(head: list[str], separator: str) -> list[Line]:
    reader, lines = split(head, separator, True, False), list[Line]()
    for cells in reader:
        number = lines[-1].end + 1 if lines else 1
        lines.append(Line(number, reader.line_num, [each.strip() for each in cells]))
    return lines


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell)) or is_dated(cell)


def _is_comment(line: Line) -> bool:
    return bool(line.cells and re.match(COMMENT, line.cells[0]))


def _try(head: list[str], separator: str, hints: Hints) -> Layout | None:
    if not any(separator in line for line in head):
        return None
    lines = _lines(head, separator)
    valued = [
        line
        for line in lines
        if len(line.cells) > 1
        and line.number > (hints.header_row or 0)
        and any(map(_is_value, line.cells))
        and not _is_comment(line)
    ]
    if not valued:
        return None
    last = valued[-_TYPICAL_ROWS:]
    width = Counter(len(line.cells) for line in reversed(last[:-1] or last)).most_common(1)[0][0]
    if len(last) > 1 and len(last[-1].cells) > width:  # only notes lie above a single row
        width = width if len(last) > 5 else len(last[-1].cells)
    typical = [line for line in last if len(line.cells) == width]
    first = _first_row(valued, typical, lines)
    above = [line for line in lines if line.number < first.number]
    header = _header(above, typical, hints)
    return _layout(head, separator, lines, header, first.number - 1, hints)


def _first_row(valued: list[Line], typical: list[Line], lines: list[Line]) -> Line:
    """The first that has its time where most rows do, unless a header is still to come."""
    columns = list(zip(*(line.cells for line in typical), strict=True))
    dated = [2 * sum(map(is_dated, column)) > len(typical) for column in columns]
    counts = [sum(map(_is_value, column)) for column in columns]
    key = dated.index(True) if any(dated) else counts.index(max(counts))
    fits = is_dated if any(dated) else _is_value
    candidates = [line for line in valued if key < len(line.cells) and fits(line.cells[key])]
    names = (line for line in lines if _names_time(line) and line.width >= typical[-1].width)
    if (header := next(names, None)) and header.number < candidates[-1].number:
        before = [line for line in candidates if line.number < header.number]
        if sum(line.width >= typical[-1].width for line in before) <= len(candidates) // 2:
            return candidates[len(before)]
    return next((line for line in candidates if 2 * line.width > typical[-1].width), candidates[0])


def _names_time(line: Line) -> bool:
    """`Date, 2025-03-01` is a note, and `time, 400, 410` a header."""
    cells = [each.lstrip("# ") for each in line.cells]
    noted = line.width == 2 and _is_value(cells[1])
    return not noted and any(map(is_time_name, cells)) and not any(map(is_dated, cells))


def _header(above: list[Line], typical: list[Line], hints: Hints) -> Line | None:
    if hints.header_row is not None:
        return next((line for line in above if line.number == hints.header_row), None)
    least = min(line.width for line in typical)
    wide = [line for line in above if line.width >= max(least, 2)][-8:]
    timed = [line for line in wide if _names_time(line)]
    while len(timed) > 1 and _is_units(timed[-1]):
        timed.pop()
    if timed:
        return timed[-1]
    full = [line for line in wide if all(line.cells[1:least])]
    full = [line for line in full if not _is_comment(line)] or full[-1:]
    while len(full) > 1 and not (
        full[-2].end + 1 == full[-1].number
        and (_is_units(full[-1]) or (hints.rate and not any(map(_is_value, full[-2].cells))))
    ):
        del full[-2]
    return full[-2] if len(full) > 1 else next(iter(full), None)


def _is_units(line: Line) -> bool:
    cells = [each for each in filled_cells(line.cells) if each.lower() not in MISSING]
    return 2 * sum(bool(_UNIT.fullmatch(each)) for each in cells) >= max(len(cells), 1)


def _plain(head: list[str], hints: Hints) -> Layout:
    """A table of one column, or with no number in it: its first line names it."""
    separator = max(",;\t", key="".join(head[: (hints.header_row or 1) + 1]).count)
    lines = _lines(head, separator)
    filled = [line for line in lines if line.width and line.number >= (hints.header_row or 0)]
    values = (at for at, line in enumerate(filled) if _is_value(line.cells[0]))
    first = next(values, len(filled))
    named = [line for line in filled[:first] if not _is_comment(line)] or filled[:first][-1:]
    if hints.header_row == 0 or not named:
        return _layout(head, separator, lines, None, filled[0].number - 1 if filled else 0, hints)
    return _layout(head, separator, lines, named[0], named[0].end, hints)


def _layout(
    head: list[str], separator: str, lines: list[Line], header: Line | None, skip: int, hints: Hints
) -> Layout:
    if header and hints.rate:  # no time tells a row from a note, so a doubtful line is a row
        below = [line for line in lines if line.number > header.end and line.width][:1]
        units = below and _is_units(below[0]) and not any(map(_is_value, below[0].cells))
        skip = below[0].end if units else header.end
    rows = [line for line in lines if line.number > skip and line.width and not _is_comment(line)]
    skip = rows[0].number - 1 if rows else skip
    sample = head[header.number - 1] if header else "".join(head[skip : skip + 1])
    padded = separator == " " or f"{separator} " in "".join(sample.split('"')[::2])
    above = [line for line in lines if line.number <= skip]
    return Layout(separator, padded, skip, above, header, rows)


def _merit(layout: Layout) -> tuple[bool, bool, float]:
    cells = [cell for row in layout.rows[:_TYPICAL_ROWS] for cell in row.cells if cell]
    share = sum(map(_is_value, cells)) / max(len(cells), 1)
    return layout.header is not None, layout.separator != " ", share


def _headings(layout: Layout, hints: Hints) -> list[Heading]:
    header, first = layout.header, layout.rows[0]
    if header is None:
        names = [name.strip() for text in hints.columns for name in text.split(",")]
        if len(names) < first.width:
            raise BadLine(
                first.number,
                f"this row has {first.width} values, and no row above names them all:"
                " give their names with --columns, or the header's line with --header-row",
            )
        return [*map(Heading.of, names)]
    headings = [Heading.of(unguard(each)) for each in _uncommented(header, layout.separator)]
    below = [line for line in layout.above if line.number > header.end and line.width]
    aligned = [each for each in below if len(each.cells) >= len(headings) or _is_units(each)]
    if aligned and (units := aligned[0]) and not any(map(is_dated, units.cells)):
        layout.notes.append(f"Line {units.number} is read as units.")
        below.remove(units)
        for heading, cell in zip(headings, _uncommented(units, layout.separator), strict=False):
            unit = unguard(re.sub(r"^[(\[](.*)[)\]]$", r"\1", cell).strip())
            heading.unit = unit if unit.strip("-") else heading.unit
    for place, heading in enumerate(headings):
        if not heading.name:  # a first column with no name numbers the rows
            heading.wanted = place > 0 and any(
                row.cells[place : place + 1] > [""] for row in layout.rows
            )
            if not heading.wanted:
                layout.notes.append(f"Column {place + 1} has no name, and is left out.")
    if any(line.width for line in layout.above if line.number < header.number):
        layout.notes.insert(0, f"The header is line {header.number}; --header-row names another.")
    if others := [str(line.number) for line in below if not _is_comment(line)]:
        layout.notes.append(f"Lines below the header that are no rows: {', '.join(others[:9])}.")
    return headings


def _uncommented(line: Line, separator: str) -> list[str]:
    """A lone `#` names a column of row numbers, except where spaces separate."""
    cells = line.cells[: line.width]
    if cells and cells[0] == "#":
        return cells[1:] if separator == " " else cells
    return [cell.lstrip("# ") if at == 0 else cell for at, cell in enumerate(cells)]
