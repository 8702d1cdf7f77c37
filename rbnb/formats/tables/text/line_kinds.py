"""Classifies the first lines of a text file as column names, units, rows or comments."""

import csv
import re
from typing import Any, NamedTuple

from rbnb.formats.tables.stray_lines import COMMENT, filled_cells
from rbnb.formats.tables.times.time_columns import is_time_name, looks_like_date
from rbnb.formats.tables.value_column import MISSING

_NUMBER = re.compile(r"[+\-\N{MINUS SIGN}]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?")
_SYMBOL = re.compile(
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


def split(lines: list[str], separator: str, padded: bool, strict: bool) -> Any:
    """Return a `csv.reader` for these lines. If spaces separate, tabs do too."""
    if separator == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=padded, strict=strict)


def split_lines(head: list[str], separator: str) -> list[SplitLine]:
    reader, lines = split(head, separator, True, False), list[SplitLine]()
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
    """Whether a line is a header that names a time: `time, 400, 410` is, `Date, 2025-03-01` not."""
    cells = [each.lstrip("# ") for each in line.cells]
    noted = line.width == 2 and is_value(cells[1])
    return not noted and any(map(is_time_name, cells)) and not any(map(looks_like_date, cells))


def is_units(line: SplitLine) -> bool:
    """Whether most of a line's cells look like units."""
    cells = [each for each in filled_cells(line.cells) if each.lower() not in MISSING]
    if 2 * sum(bool(_SYMBOL.fullmatch(each)) for each in cells) >= max(len(cells), 1):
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
    return bool(_SYMBOL.fullmatch(cell) or _UNIT_WORD.fullmatch(cell))
