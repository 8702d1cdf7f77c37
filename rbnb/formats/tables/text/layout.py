"""Finds the table within a text file: its separator, its header and its first row.

Each of the first lines is classified as column names, units, a row or a comment. The rows are found
first, since they are the lines that look alike. The header lies above them.
"""

import csv
import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from rbnb.formats.formula_escape import unescape_formula
from rbnb.formats.recording import NoRows
from rbnb.formats.tables.hints import Hints
from rbnb.formats.tables.stray_lines import COMMENT, filled_cells
from rbnb.formats.tables.table import BadLine, Heading
from rbnb.formats.tables.times.time_columns import is_time_name, looks_like_date
from rbnb.formats.tables.value_column import MISSING

# In order of preference, where several fit equally well. The comma comes late, since names and
# numbers often contain one.
_SEPARATORS = "\t;,| "
_TYPICAL_ROWS = 30  # how many rows are examined to judge a layout

_NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")
_UNIT_SYMBOL = re.compile(
    r"[(\[].*[)\]]|.*[°%µ/^²³].*|deg.*|utc|pp[mbt]|psi|rpm|lux|rad|sec|min|volts?"
    r"|[kmunch]?(?:[svagmlwjncfkht]|pa|hz|bar|db)",
    re.IGNORECASE,
)
_PLAIN_TIME = re.compile(r"(?:date.?time|time(?:stamp)?|date)(?: ?[(\[/].*)?", re.IGNORECASE)
# Units that are written as words. These can also be the names of columns.
_UNIT_WORD = re.compile(
    r"(?:milli|micro|kilo|[mun])?(?:sec|second|volt|amp|ampere|watt|ohm|meter|metre|gram)s?"
    r"|yr|mo|dy|hr|mn|hhmm|minutes|hours|celsius|fahrenheit|kelvin|percent|pascals?|newtons?"
    r"|counts|sequence",
    re.IGNORECASE,
)


class SplitLine(NamedTuple):
    """One record of a file, split into cells. Quotes can make it span several lines."""

    number: int  # the number of its first line
    end: int  # the number of its last line
    cells: list[str]

    @property
    def width(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return max((at + 1 for at, cell in enumerate(self.cells) if cell), default=0)


_Lines = list[SplitLine]


@dataclass(slots=True)
class TextLayout:
    """How a delimited file is laid out, as found from its first lines."""

    separator: str
    padded: bool  # a space after a separator is no part of the next cell
    skip: int  # the number of lines before the first row
    above: _Lines  # all lines before the first row, including the header
    header: SplitLine | None
    rows: _Lines  # the first rows, as a sample
    headings: list[Heading] = field(default_factory=list)
    short_rows: bool = False  # rows may leave out their last cells
    short_intervals: bool = False  # the file is from a logger that writes rows at short intervals
    notes: list[str] = field(default_factory=list)


def find_layout(head: list[str], hints: Hints) -> TextLayout:
    """Try each separator on a file's first lines, and return the layout that fits best."""
    head = [line.lstrip("\ufeff") for line in head]
    layouts = [each for mark in _SEPARATORS if (each := _layout_with(head, mark, hints))]
    layout = max(layouts, key=_score, default=None)
    if layout is None or not layout.header:
        plain = _fallback_layout(head, hints)
        # If the fallback layout has a header, prefer it: an error about its rows is clearer to the
        # user than one about a missing header.
        if layout is None or (plain.header and not _is_first_row(plain.header, layout)):
            layout = plain
    if not layout.rows:
        raise NoRows("it needs a row of column names, and at least one of values")
    layout.headings = _headings(layout, hints)
    widths = [len(row.cells) for row in layout.rows[:-1]]
    short = sum(each < len(layout.headings) for each in widths)
    layout.short_rows = short > 1 and 2 * short >= len(widths)
    return layout


def _is_first_row(line: SplitLine, layout: TextLayout) -> bool:
    return line.number == layout.rows[0].number and is_value(layout.rows[0].cells[0])


def _layout_with(head: list[str], separator: str, hints: Hints) -> TextLayout | None:
    """Return the layout that this separator gives, or None if it yields no rows of values."""
    if not any(separator in line for line in head):
        return None
    lines = split_lines(head, separator)
    with_values = [
        line
        for line in lines
        if len(line.cells) > 1
        and line.number > (hints.header_row or 0)
        and has_values(line.cells)
        and not is_comment(line)
    ]
    if not with_values:
        return None
    last = with_values[-_TYPICAL_ROWS:]
    width = Counter(len(line.cells) for line in reversed(last[:-1] or last)).most_common(1)[0][0]
    # In a very short file, a wider last line may be the only row, with notes above it.
    if len(last) > 1 and len(last[-1].cells) > width:
        width = width if len(last) > 5 else len(last[-1].cells)
    typical = [line for line in last if len(line.cells) == width]
    first = _first_row(with_values, typical, lines)
    above = [line for line in lines if line.number < first.number]
    header = _header(above, typical, hints)
    return _complete_layout(head, separator, lines, header, first.number - 1, hints)


def _first_row(with_values: _Lines, typical: _Lines, lines: _Lines) -> SplitLine:
    """Return the first row of the table.

    It is the first line below the header with a date, or else a value, in the column where the
    `typical` rows have one.
    """
    columns = list(zip(*(line.cells for line in typical), strict=True))
    dated = [2 * sum(map(looks_like_date, column)) > len(typical) for column in columns]
    counts = [sum(map(is_value, column)) for column in columns]
    key = dated.index(True) if any(dated) else counts.index(max(counts))
    fits = looks_like_date if any(dated) else is_value
    candidates = [line for line in with_values if key < len(line.cells) and fits(line.cells[key])]
    names = (line for line in lines if names_time(line) and line.width >= typical[-1].width)
    if (header := next(names, None)) and header.number < candidates[-1].number:
        before = [line for line in candidates if line.number < header.number]
        if sum(line.width >= typical[-1].width for line in before) <= len(candidates) // 2:
            return next(line for line in candidates if line.number > header.number)
    return next((line for line in candidates if 2 * line.width > typical[-1].width), candidates[0])


def _header(above: _Lines, typical: _Lines, hints: Hints) -> SplitLine | None:
    """Choose the header among the lines above the rows, preferring one that names a time.

    `typical` is a sample of the rows, all of the usual width.
    """
    if hints.header_row is not None:
        return next((line for line in above if line.number == hints.header_row), None)
    least = min(line.width for line in typical)
    wide = [line for line in above if line.width >= max(least, 2)][-8:]
    timed = [line for line in wide if names_time(line)]
    while (
        len(timed) > 1
        and (timed[-2], timed[-1]) in pairwise(wide)
        and is_units_of(timed[-1], timed[-2])
    ):
        timed.pop()
    # An oscilloscope has `Second,Volt` below `X,CH1`.
    if timed and not (len(wide) > 1 and wide[-2].cells[0].lower() == "x" and is_units(wide[-1])):
        return timed[-1]
    if not wide and (names := _without_row_names(above, typical)):
        return names
    full = [line for line in wide if all(line.cells[1:least])]
    full = [line for line in full if not is_comment(line)] or full[-1:]
    while len(full) > 1 and not (
        full[-2].end + 1 == full[-1].number
        and (is_units(full[-1]) or (hints.rate and not has_values(full[-2].cells)))
    ):
        del full[-2]
    return full[-2] if len(full) > 1 else next(iter(full), None)


def _without_row_names(above: _Lines, typical: _Lines) -> SplitLine | None:
    """Recognise a header written by R, which has no name for its first column of row numbers."""
    firsts = [line.cells[0] for line in typical]
    if not (above and above[-1].width + 1 == typical[0].width and all(map(str.isdecimal, firsts))):
        return None
    counted = [int(each) - int(firsts[0]) for each in firsts] == [*range(len(firsts))]
    named = counted and len(firsts) > 1 and names_time(above[-1]) and above[-1].width > 1
    return above[-1]._replace(cells=["", *above[-1].cells]) if named else None


def _fallback_layout(head: list[str], hints: Hints) -> TextLayout:
    """Return the layout for a table with one column or no numbers, headed by its first line."""
    separator = max(",;\t", key="".join(head[: (hints.header_row or 1) + 1]).count)
    lines = split_lines(head, separator)
    filled = [line for line in lines if line.width and line.number >= (hints.header_row or 0)]
    values = (at for at, line in enumerate(filled) if is_value(line.cells[0]))
    first = next(values, len(filled))
    named = [line for line in filled[:first] if not is_comment(line)] or filled[:first][-1:]
    if hints.header_row == 0 or not named:
        lines_before = filled[0].number - 1 if filled else 0
        return _complete_layout(head, separator, lines, None, lines_before, hints)
    return _complete_layout(head, separator, lines, named[0], named[0].end, hints)


def _complete_layout(
    head: list[str],
    separator: str,
    lines: _Lines,
    header: SplitLine | None,
    skip: int,
    hints: Hints,
) -> TextLayout:
    """Complete a layout from its header, and settle on which line the rows begin."""
    if header and hints.rate:  # with no times to go by, an unclear line is a row
        below = [line for line in lines if line.number > header.end and line.width]
        width = max((line.width for line in below[1:]), default=None)
        units = below and is_units(below[0]) and not has_values(below[0].cells[:width])
        skip = below[0].end if units else header.end
    rows = [line for line in lines if line.number > skip and line.width and not is_comment(line)]
    skip = rows[0].number - 1 if rows else skip
    if header:
        between = (line for line in lines if header.end < line.number <= skip)
        wide = (line for line in between if len(line.cells) >= header.width)
        skip = next((line.number - 1 for line in wide if is_spoiled_row(line)), skip)
    sample = head[header.number - 1] if header else "".join(head[skip : skip + 1])
    padded = separator == " " or f"{separator} " in "".join(sample.split('"')[::2])
    above = [line for line in lines if line.number <= skip]
    return TextLayout(separator, padded, skip, above, header, rows)


def _score(layout: TextLayout) -> tuple[bool, bool, float]:
    """Rank a layout: first by having a header, then a separator other than space.

    Ties go to the layout in which the largest share of cells are values.
    """
    cells = [cell for row in layout.rows[:_TYPICAL_ROWS] for cell in row.cells if cell]
    share = sum(map(is_value, cells)) / max(len(cells), 1)
    return layout.header is not None, layout.separator != " ", share


def _headings(layout: TextLayout, hints: Hints) -> list[Heading]:
    """Make the headings from the header and any row of units, or else from `--columns`."""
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
    labels = _uncommented(header, layout.separator)
    headings = [Heading.of(unescape_formula(each)) for each in labels]
    below = [line for line in layout.above if line.number > header.end and line.width]
    aligned = [each for each in below if len(each.cells) >= len(headings) or is_units(each)]
    if aligned and (units := aligned[0]) and may_be_units(units):
        layout.notes.append(f"Line {units.number} is read as units.")
        below.remove(units)
        for heading, cell in zip(headings, _uncommented(units, layout.separator), strict=False):
            unit = unescape_formula(re.sub(r"^[(\[](.*)[)\]]$", r"\1", cell).strip())
            heading.unit = unit if unit.strip("-") else heading.unit
    for index, heading in enumerate(headings):
        # Keep an unnamed column if it has values, but not the first, which holds row numbers.
        if not heading.name:
            filled = any(index < row.width and row.cells[index] for row in layout.rows)
            heading.wanted = index > 0 and filled
            if not heading.wanted:
                layout.notes.append(f"Column {index + 1} has no name, and is left out.")
    if any(line.width for line in layout.above if line.number < header.number):
        layout.notes.insert(0, f"The header is line {header.number}; --header-row names another.")
    if others := [str(line.number) for line in below if not is_comment(line)]:
        layout.notes.append(f"Lines below the header that are no rows: {', '.join(others[:9])}.")
    return headings


def _uncommented(line: SplitLine, separator: str) -> list[str]:
    """Return a header's cells without a leading comment sign.

    A lone `#` names a column of row numbers, except where spaces are the separator.
    """
    cells = line.cells[: line.width]
    if cells and cells[0] == "#":
        return cells[1:] if separator == " " else cells
    return [cell.lstrip("# ") if at == 0 else cell for at, cell in enumerate(cells)]


def split(lines: list[str], separator: str, padded: bool, strict: bool) -> Any:
    """Return a `csv.reader` for these lines. If spaces separate, tabs do too."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def split_lines(head: list[str], separator: str) -> _Lines:
    reader, lines = split(head, separator, True, False), _Lines()
    for cells in reader:
        number = lines[-1].end + 1 if lines else 1
        lines.append(SplitLine(number, reader.line_num, [each.strip() for each in cells]))
    return lines


def is_value(cell: str) -> bool:
    """Whether a cell is a number, a date or a time of day."""
    return bool(_NUMBER.fullmatch(cell)) or looks_like_date(cell)


def has_values(cells: list[str]) -> bool:
    return any(map(is_value, cells))


def is_comment(line: SplitLine) -> bool:
    return bool(line.cells and re.match(COMMENT, line.cells[0]))


def names_time(line: SplitLine) -> bool:
    """Whether a line is a header with a time column.

    `time, 400, 410` is one, but the note `Date, 2025-03-01` is not.
    """
    cells = [each.lstrip("# ") for each in line.cells]
    noted = line.width == 2 and is_value(cells[1])
    return not noted and any(map(is_time_name, cells)) and not any(map(looks_like_date, cells))


def is_units(line: SplitLine) -> bool:
    """Whether most of a line's cells look like units."""
    cells = [each for each in filled_cells(line.cells) if each.lower() not in MISSING]
    if 2 * sum(bool(_UNIT_SYMBOL.fullmatch(each)) for each in cells) >= max(len(cells), 1):
        return True
    words = [each.lstrip("# ") for each in cells if not is_value(each)]
    return 2 * sum(map(_is_unit, words)) > len(words) and _is_unit(words[0])


def is_units_of(line: SplitLine, names: SplitLine) -> bool:
    """Whether `line` holds the units for the header `names`.

    `time,V` looks like units, but is itself the header below a title like `Time series, March`.
    """
    pairs = zip(line.cells, names.cells, strict=False)
    return is_units(line) and all(
        _PLAIN_TIME.fullmatch(name) for cell, name in pairs if _PLAIN_TIME.fullmatch(cell)
    )


def may_be_units(line: SplitLine) -> bool:
    """Whether a line below the header could be units: it has no date, and is not mostly numbers."""
    cells = filled_cells(line.cells)
    numbers = 2 * sum(map(is_value, cells)) > len(cells) and not any(map(_is_unit, cells))
    return not numbers and not any(map(looks_like_date, cells))


def is_spoiled_row(line: SplitLine) -> bool:
    """Whether a line was meant as a row: it starts like a date or a time, or has only values."""
    cells = filled_cells(line.cells)
    return bool(cells and (re.match(r"\d+[-/.:]\d+[-/.:]", cells[0]) or all(map(is_value, cells))))


def _is_unit(cell: str) -> bool:
    return bool(_UNIT_SYMBOL.fullmatch(cell) or _UNIT_WORD.fullmatch(cell))
